"""The namespaces that a trial makes, and its identity in the cluster."""

import json
import secrets
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

import anyio
import yaml

from queues.tasks import for_each
from reconciler.kube.errors import ApiError, KubeError
from reconciler.loadtest.api import Api
from reconciler.loadtest.errors import TimedOutError
from reconciler.model.objects import HOOK_FINALIZER, Obj
from reconciler.sandbox.manifests import KINDS, binding, manifest

_ACCOUNT_TIMEOUT = 120
_REMOVAL_TIMEOUT = 600


class Namespaces:
    """Every name starts with `prefix`. So must those of apps, since the name is all that marks an app's objects."""

    def __init__(self, api: Api) -> None:
        self.prefix = f"loadtest-{secrets.token_hex(3)}"
        self.home = f"{self.prefix}-home"  # the side's control namespace
        self.made: list[str] = []
        self._api = api

    async def make(self, suffix: str) -> str:
        """Returns once Pods can be created in it. One that exists already is an error, and is left alone."""
        name = f"{self.prefix}-{suffix}"
        with anyio.CancelScope(shield=True):  # or an interruption could leave one that nobody knows of
            await self._api.create(manifest("Namespace", name))
            self.made.append(name)
        with anyio.move_on_after(_ACCOUNT_TIMEOUT):
            while not await self._exists(KINDS["ServiceAccount"].path(name, "default")):
                await anyio.sleep(0.05)
            return name
        raise TimedOutError(f"the namespace {name} got no default ServiceAccount within {_ACCOUNT_TIMEOUT} s")

    async def remove(self) -> list[str]:
        """Returns those that are left."""
        left = set(self.made)

        async def remove_one(name: str) -> None:
            path = KINDS["Namespace"].path(name=name)
            if await self._exists(path):
                await self._api.client.request("DELETE", path)
                # With its controller gone, nothing else would release a hook that was under way.
                for kind in ("Job", "Secret", "ServiceAccount"):
                    for obj in await self._api.list(kind, name):
                        await self._remove_hook_finalizer(kind, name, obj["metadata"])
            while await self._exists(path):
                await anyio.sleep(0.5)
            left.remove(name)

        with anyio.move_on_after(_REMOVAL_TIMEOUT, shield=True), suppress(KubeError):
            await for_each(self.made, remove_one)
        return sorted(left)

    async def _remove_hook_finalizer(self, kind: str, namespace: str, metadata: Obj) -> None:
        if HOOK_FINALIZER in (finalizers := metadata.get("finalizers", ())):
            others = [each for each in finalizers if each != HOOK_FINALIZER]
            await self._api.patch(kind, namespace, metadata["name"], {"metadata": {"finalizers": others}})

    async def _exists(self, path: str) -> bool:
        try:
            await self._api.client.request("GET", path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True


async def own_identity(api: Api, home: str, admin_kubeconfig: Path, file: Path) -> Path:
    """A kubeconfig of a new administrator, whose requests are never queued and have the FlowSchema `home`."""
    account = {"name": "controller", "namespace": home}
    await api.create(manifest("ServiceAccount", account["name"]), home)
    await api.create(binding(home, "ClusterRole", "cluster-admin", account=account["name"], namespace=home))
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": True}
    rule = {
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": account}],
        "resourceRules": [everything],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    }
    flow = {"matchingPrecedence": 2, "priorityLevelConfiguration": {"name": "exempt"}, "rules": [rule]}
    await api.create(manifest("FlowSchema", home, spec=flow))

    path = KINDS["ServiceAccount"].path(home, account["name"], "token")
    granted = await api.client.json("POST", path, body={"spec": {"expirationSeconds": 86400}})
    config = yaml.safe_load(admin_kubeconfig.read_text())
    for user in config["users"]:
        user["user"] = {"token": granted["status"]["token"]}
    file.touch(mode=0o600)
    file.write_text(json.dumps(config))
    return file
