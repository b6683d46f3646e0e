"""Plain requests for the kinds that scenarios use."""

from reconciler.kube.client import KubeClient
from reconciler.model.objects import Obj
from reconciler.sandbox.manifests import KINDS


class Api:
    def __init__(self, client: KubeClient) -> None:
        self.client = client

    async def create(self, obj: Obj, namespace: str = "") -> None:
        await self.client.request("POST", KINDS[obj["kind"]].path(namespace), body=obj)

    async def apply(self, obj: Obj, namespace: str) -> None:
        await self.client.request(
            "PATCH",
            KINDS[obj["kind"]].path(namespace, obj["metadata"]["name"]),
            params={"fieldManager": "lockstep-loadtest", "force": "true"},
            body=obj,
            content_type="application/apply-patch+yaml",
        )

    async def patch(self, kind: str, namespace: str, name: str, patch: Obj, subresource: str = "") -> int:
        """Returns the object's new version."""
        path = KINDS[kind].path(namespace, name, subresource)
        reply = await self.client.json("PATCH", path, body=patch, content_type="application/merge-patch+json")
        return int(reply["metadata"]["resourceVersion"])

    async def list(self, kind: str, namespace: str = "", labels: str = "") -> list[Obj]:
        params = {"labelSelector": labels}
        return list((await self.client.json("GET", KINDS[kind].path(namespace), params=params, timeout=120))["items"])
