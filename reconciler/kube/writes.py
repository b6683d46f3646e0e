"""The single requests that an apply is made of. `apply.py` chooses among them."""

import re
from dataclasses import dataclass, replace
from http import HTTPStatus

import msgspec

from reconciler.diff.merge import json_patch
from reconciler.diff.ownership import Ownership
from reconciler.kube.client import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH, KubeClient
from reconciler.kube.errors import ApiError, KubeError, suppress_status
from reconciler.kube.resource import ApiResource
from reconciler.model.objects import FIELD_MANAGER, Obj, dig, mappings

_AUTOSCALERS = ApiResource("autoscaling", "v1", "HorizontalPodAutoscaler", "horizontalpodautoscalers", True)


@dataclass(frozen=True)
class Writes:
    client: KubeClient
    resource: ApiResource
    manifest: Obj  # says which object
    validate: bool
    dry_run: bool

    def as_dry_run(self) -> "Writes":
        return replace(self, dry_run=True)

    async def read(self) -> Obj | None:
        with suppress_status(HTTPStatus.NOT_FOUND):
            return await self.client.json("GET", self._path)
        return None

    async def has_autoscaler(self) -> bool:
        itself = self.resource.kind, self._metadata("name")
        with suppress_status(HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
            listed = await self.client.json("GET", _AUTOSCALERS.path(self._metadata("namespace")))
            targets = (dig(each, "spec", "scaleTargetRef") for each in mappings(listed, "items"))
            return any((dig(each, "kind"), dig(each, "name")) == itself for each in targets)
        return False

    async def create(self, obj: Obj) -> Obj:
        return await self._send("POST", self.resource.path(self._metadata("namespace")), obj)

    async def put(self, obj: Obj, live: Obj) -> Obj:
        if self.resource.kind == "Application" and "status" in live:
            obj = obj | {"status": live["status"]}  # it is no subresource, and has the app's pause, hold and history
        return await self._send("PUT", self._path, _at_version_of(live, obj))

    async def apply_server_side(self, obj: Obj, live: Obj | None = None) -> Obj:
        """With `live`, it fails with 409 if the object has changed since."""
        body = obj if live is None or self.dry_run else _at_version_of(live, obj)
        return await self._send("PATCH", self._path, body, APPLY_PATCH, force="true")

    async def patch(self, live: Obj, after: Obj, *, any_version: bool = False) -> Obj:
        """With `any_version`, it fails with 409 only if a list or a map that it replaces has changed."""
        operations = json_patch(live, after, with_tests=any_version and not self.dry_run)
        guard = "uid" if any_version else "resourceVersion"
        test = {"op": "test", "path": f"/metadata/{guard}", "value": live["metadata"][guard]}
        return await self._send_operations(operations if self.dry_run else [test, *operations])

    async def overwrite(self, obj: Obj, live: Obj) -> Obj:
        """Like a replace, but whatever the present version is."""
        values = {f"/{name}": value for name, value in obj.items() if name not in ("metadata", "status")}
        for name, empty in (("labels", {}), ("annotations", {}), ("finalizers", []), ("ownerReferences", [])):
            values[f"/metadata/{name}"] = dig(obj, "metadata", name) or empty
        removals = [{"op": "remove", "path": f"/{name}"} for name in live.keys() - obj.keys() - {"status"}]
        return await self._send_operations(
            [*removals, *({"op": "add", "path": path, "value": value} for path, value in values.items())]
        )

    async def take_over(self, live: Obj, ownership: Ownership) -> Obj:
        patch = {"metadata": {"managedFields": ownership.managed_fields(live["apiVersion"])}}
        return await self._send("PATCH", self._path, _at_version_of(live, patch), MERGE_PATCH)

    @property
    def _path(self) -> str:
        if not (name := self._metadata("name")):  # the path would be that of the collection
            raise KubeError(f"a {self.resource.kind} has no metadata.name")
        return self.resource.path(self._metadata("namespace"), name)

    def _metadata(self, field: str) -> str:
        return str(dig(self.manifest, "metadata", field) or "")

    async def _send_operations(self, operations: list[Obj]) -> Obj:
        # A test compares strings as they are spelt, and the server escapes these three.
        body = re.sub(rb"[<>&]", lambda found: b"\\u%04x" % ord(found[0]), msgspec.json.encode(operations))
        try:
            return await self._send("PATCH", self._path, body, JSON_PATCH)
        except ApiError as error:
            if error.is_failed_patch:
                raise ApiError(HTTPStatus.CONFLICT, "Conflict", "the object has been modified") from None
            raise

    async def _send(self, method: str, path: str, body: object, content_type: str = JSON, **params: str) -> Obj:
        params |= {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict" if self.validate else "Ignore"}
        if self.dry_run:
            params["dryRun"] = "All"
        return await self.client.json(method, path, params=params, body=body, content_type=content_type)


def _at_version_of(live: Obj, body: Obj) -> Obj:
    version = dig(live, "metadata", "resourceVersion")
    return {**body, "metadata": {**body.get("metadata", {}), "resourceVersion": version}}
