"""A convenience client for tests, which names objects by their kind."""

import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.discovery import discover
from reconciler.kube.errors import ApiError
from tests.support.waiting import eventually

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


@asynccontextmanager
async def connect(sandbox):
    """`async with connect(own_sandbox) as kube`"""
    async with KubeClient(load_connection(sandbox.kubeconfig)) as client:
        yield Kube(sandbox, client)


class Kube:
    """A kind is "Deployment", or "Deployment.apps" where two groups have it. `.client` is the KubeClient."""

    def __init__(self, sandbox, client):
        self.sandbox = sandbox
        self.client = client
        self.kubectl = sandbox.kubectl
        self._discovery = None

    async def resource(self, kind, api_version=None):
        """Waits for the kind to be served, as that of a new CRD is only after a moment."""

        def known():
            if api_version:
                return self._discovery.resource(api_version, kind)
            return next((r for r in self._discovery.resources() if kind in (r.kind, str(r.group_kind))), None)

        async def discovered():
            self._discovery = await discover(self.client, self._discovery)
            assert known(), f"the cluster serves no kind {kind}"
            return known()

        return (self._discovery and known()) or await eventually(discovered)

    async def create(self, obj, namespace=""):
        return await self.client.json("POST", await self._path_of(obj, namespace), body=obj)

    async def apply(self, obj, namespace="", *, manager="test", force=True):
        """A server-side apply. `namespace` is for an object that names none."""
        return await self.client.json(
            "PATCH",
            await self._path_of(obj, namespace, obj["metadata"]["name"]),
            params={"fieldManager": manager, "force": str(force).lower()},
            body=obj,
            content_type="application/apply-patch+yaml",
        )

    async def get(self, kind, name, namespace=""):
        """None if it is absent."""
        return await self._unless_absent("GET", await self._path(kind, name, namespace))

    async def list(self, kind, namespace="", *, labels="", fields=""):
        resource = await self.resource(kind)
        params = {"labelSelector": labels, "fieldSelector": fields}
        found = await self.client.json("GET", resource.path(namespace), params=params)
        return [{"apiVersion": resource.api_version, "kind": resource.kind} | item for item in found["items"]]

    async def patch(self, kind, name, namespace, patch, *, type=None, subresource="", manager="test"):
        """A merge patch for a dict and a JSON patch for a list, unless `type` is "strategic"."""
        return await self.client.json(
            "PATCH",
            await self._path(kind, name, namespace, subresource),
            params={"fieldManager": manager},
            body=patch,
            content_type=_PATCH_TYPES[type or ("merge" if isinstance(patch, dict) else "json")],
        )

    async def delete(self, kind, name, namespace="", *, propagation="Background", grace=None):
        """Does not wait for the object to go. None if it was absent."""
        options = {"propagationPolicy": propagation, "gracePeriodSeconds": grace}
        return await self._unless_absent("DELETE", await self._path(kind, name, namespace), body=options)

    async def create_namespace(self, name):
        """Returns once Pods can be created in it."""
        await self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        await eventually(lambda: self.get("ServiceAccount", "default", name))
        return name

    async def kubeconfig_for(self, account, namespace, *, url=None):
        """A kubeconfig with the rights of a ServiceAccount, which is created if need be. `url` may be a proxy's."""
        if not await self.get("ServiceAccount", account, namespace):
            await self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}, namespace)
        path = await self._path("ServiceAccount", account, namespace, "token")
        request = await self.client.json("POST", path, body={"spec": {"expirationSeconds": 86400}})
        file = Path(tempfile.mkdtemp(dir=self.sandbox.folder)) / "kubeconfig"
        return self.sandbox.api_server.write_kubeconfig(file, user={"token": request["status"]["token"]}, url=url)

    async def _path(self, kind, name, namespace, subresource=""):
        resource = await self.resource(kind)
        if resource.namespaced and not namespace:  # or the 404 would pass for an absent object
            raise ValueError(f"{kind} {name} needs a namespace")
        return resource.path(namespace, name, subresource)

    async def _path_of(self, obj, namespace, name=""):
        resource = await self.resource(obj["kind"], obj["apiVersion"])
        return resource.path(obj["metadata"].get("namespace") or namespace, name)

    async def _unless_absent(self, method, path, body=None):
        try:
            return await self.client.json(method, path, body=body)
        except ApiError as error:
            if error.status != 404:
                raise
            return None
