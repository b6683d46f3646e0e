"""The single requests that an apply is made of."""

from dataclasses import dataclass
from http import HTTPStatus

from reconciler.diff.merge import merge_patch, merged
from reconciler.diff.ownership import Ownership
from reconciler.kube.client import JSON, KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import ApiResource
from reconciler.model.objects import FIELD_MANAGER, Obj, dig

_APPLY = "application/apply-patch+yaml"
_MERGE_PATCH = "application/merge-patch+json"


@dataclass(frozen=True)
class Requests:
    """Requests about one object."""

    client: KubeClient
    resource: ApiResource
    namespace: str
    name: str
    validate: bool
    dry_run: bool
    guards_applies: bool = False

    async def read(self) -> Obj | None:
        try:
            return await self.client.json("GET", self._path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def create(self, obj: Obj) -> Obj:
        return await self._write("POST", self.resource.path(self.namespace), obj)

    async def replace(self, obj: Obj, live: Obj) -> Obj:
        return await self._write("PUT", self._path, _guarded(obj, live))

    async def apply_server_side(self, obj: Obj, live: Obj | None = None) -> Obj:
        if live is not None and self.guards_applies and not self.dry_run:
            obj = _guarded(obj, live)
        return await self._write("PATCH", self._path, obj, _APPLY, force="true")

    async def apply_client_side(self, desired: Obj, live: Obj, ownership: Ownership) -> Obj:
        patch = merge_patch(live, merged(desired, live, ownership))
        return await self._write("PATCH", self._path, patch if self.dry_run else _guarded(patch, live), _MERGE_PATCH)

    async def overwrite(self, obj: Obj) -> Obj:
        """Like a replace, but whatever the present version is."""
        values = {f"/{name}": value for name, value in obj.items() if name not in ("metadata", "status")}
        for name, empty in (("labels", {}), ("annotations", {}), ("finalizers", []), ("ownerReferences", [])):
            values[f"/metadata/{name}"] = dig(obj, "metadata", name) or empty
        patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        return await self._write("PATCH", self._path, patch, "application/json-patch+json")

    async def take_over(self, live: Obj, ownership: Ownership) -> Obj:
        patch = {"metadata": {"managedFields": ownership.managed_fields(live["apiVersion"])}}
        return await self._write("PATCH", self._path, _guarded(patch, live), _MERGE_PATCH)

    @property
    def _path(self) -> str:
        if not self.name:  # the path would be that of the collection
            raise KubeError(f"a {self.resource.kind} has no metadata.name")
        return self.resource.path(self.namespace, self.name)

    async def _write(self, method: str, path: str, body: object, content_type: str = JSON, **params: str) -> Obj:
        params |= {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict" if self.validate else "Ignore"}
        if self.dry_run:
            params["dryRun"] = "All"
        return await self.client.json(method, path, params=params, body=body, content_type=content_type)


def _guarded(body: Obj, live: Obj) -> Obj:
    version = dig(live, "metadata", "resourceVersion")
    return {**body, "metadata": {**body.get("metadata", {}), "resourceVersion": version}}
