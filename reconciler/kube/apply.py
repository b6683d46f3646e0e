"""Writes a manifest to a cluster, or asks what that would do. docs/reference/diffing.md describes the cases.

An apply is server-side where the server and the object's field managers allow it, and client-side otherwise. A write
that was worked out from a stale object is worked out again. Nothing here deletes, and no error quotes a Secret.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Literal, NamedTuple, TypeAlias

from reconciler.diff import IgnoreRules, differs, mask_secret_values, normalize
from reconciler.diff.manifest import is_secret, recorded_text, with_record
from reconciler.diff.merge import empties_a_field, merge_patch, merged
from reconciler.diff.ownership import Ownership, ownership_of
from reconciler.diff.values import Place
from reconciler.kube.client import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH, KubeClient
from reconciler.kube.errors import ApiError, KubeError, suppress_status
from reconciler.kube.resource import ApiResource
from reconciler.model.objects import FIELD_MANAGER, Obj, dig
from reconciler.model.options import Options
from reconciler.sync.progress import UNCHANGED

_ATTEMPTS = 5
_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
# The server quotes the whole object when it cannot decode the result of a patch.
_QUOTED_OBJECT = re.compile(r'^ ?"" is invalid: patch: Invalid value: "(?:[^"\\]|\\.)*+": ')

# Makes the object to send anew, from a newer live one.
Rework: TypeAlias = Callable[[Obj | None], Awaitable[Obj]]


@dataclass(frozen=True)
class ApplyOptions:
    replace: bool = False
    force: bool = False
    validate: bool = True
    server_side: bool = False  # ServerSideApply=true: never fall back to a client-side apply
    migrate: bool = True  # as in Argo CD, False has an effect only with `server_side`
    migration_manager: str = ""
    dry_run: bool = False


def apply_options(options: Options, migration_manager: str = "") -> ApplyOptions:
    return ApplyOptions(
        replace=options.on("Replace"),
        force=options.on("Force"),
        validate=not options.off("Validate"),
        server_side=options.on("ServerSideApply"),
        migrate=not options.off("ClientSideApplyMigration"),
        migration_manager=migration_manager,
    )


class Applied(NamedTuple):
    object: Obj
    verb: Literal["created", "configured", "replaced", "unchanged"]


class RecreateNeeded(KubeError):
    """The object must be deleted first. Nothing was deleted, and the server found no fault with the new one."""


async def apply(
    client: KubeClient,
    resource: ApiResource,
    desired: Obj,
    live: Obj | None,
    options: ApplyOptions,
    rework: Rework | None = None,
) -> Applied:
    """Give `rework` if `desired` holds values from `live`. They are then never written over a newer version."""
    requests = _Requests(client, resource, desired, options, guards_applies=rework is not None)
    sent = normalize(desired)
    with _safe_errors(desired, live or {}):
        if live is not None and (reason := _reason_to_recreate(sent, live, options)):
            await _check_as_new(requests, sent)
            raise RecreateNeeded(reason)
        try:
            result, before = await _write_with_retries(requests, sent, live, rework)
        except ApiError as error:
            if live is None or not options.force or error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            await _check_as_new(requests, sent)
            raise RecreateNeeded(_safe_text(error.message, desired, live)) from None
    if before is None or dig(before, "metadata", "uid") != dig(result, "metadata", "uid"):
        return Applied(result, "created")
    if options.replace:
        return Applied(result, "replaced")
    return Applied(result, "configured" if differs(sent, before, result, IgnoreRules()) else UNCHANGED)


async def create(client: KubeClient, resource: ApiResource, obj: Obj, options: ApplyOptions) -> Obj:
    """Fails with 409 if the object exists."""
    with _safe_errors(obj):
        return await _Requests(client, resource, obj, options).create(normalize(obj))


async def predict(
    client: KubeClient, resource: ApiResource, desired: Obj, live: Obj | None, options: ApplyOptions
) -> Obj:
    """What an apply would make of `live`, for comparison. To learn whether a sync would pass, use a dry-run `apply`.

    A replace also wipes what controllers added, and a migration what another tool did. Neither counts here.
    """
    options = replace(options, dry_run=True, replace=False, migration_manager="")
    requests = _Requests(client, resource, desired, options)
    sent = normalize(desired)
    with _safe_errors(desired, live or {}):
        current = await _in_version(requests, live)
        try:
            predicted, _ = await _write_with_retries(requests, sent, current)
        except ApiError as error:
            if current is None or error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            await _check_as_new(requests, sent)
            predicted = merged(sent, current, ownership_of(current))  # valid, but it changes an immutable field
        if current is not None and _met_newer_version(sent, current, predicted):
            predicted = await _rebased(requests, sent, current, predicted)
    if live is not None and current is not None and current is not live:
        return predicted if differs(sent, current, predicted, IgnoreRules()) else live
    return predicted


@dataclass(frozen=True)
class _Requests:
    """The single requests that an apply is made of."""

    client: KubeClient
    resource: ApiResource
    manifest: Obj  # says which object
    options: ApplyOptions
    guards_applies: bool = False  # whether a server-side apply, too, fails if the object has changed

    def as_dry_run(self) -> "_Requests":
        return replace(self, options=replace(self.options, dry_run=True))

    async def read(self) -> Obj | None:
        with suppress_status(HTTPStatus.NOT_FOUND):
            return await self.client.json("GET", self._path)
        return None

    async def create(self, obj: Obj) -> Obj:
        return await self._send("POST", self.resource.path(self._metadata("namespace")), obj)

    async def put(self, obj: Obj, live: Obj) -> Obj:
        return await self._send("PUT", self._path, _guarded(obj, live))

    async def apply_server_side(self, obj: Obj, live: Obj | None = None) -> Obj:
        if live is not None and self.guards_applies and not self.options.dry_run:
            obj = _guarded(obj, live)
        return await self._send("PATCH", self._path, obj, APPLY_PATCH, force="true")

    async def apply_client_side(self, desired: Obj, live: Obj, ownership: Ownership) -> Obj:
        patch = merge_patch(live, merged(desired, live, ownership))
        body = patch if self.options.dry_run else _guarded(patch, live)
        return await self._send("PATCH", self._path, body, MERGE_PATCH)

    async def overwrite(self, obj: Obj) -> Obj:
        """Like a replace, but whatever the present version is."""
        values = {f"/{name}": value for name, value in obj.items() if name not in ("metadata", "status")}
        for name, empty in (("labels", {}), ("annotations", {}), ("finalizers", []), ("ownerReferences", [])):
            values[f"/metadata/{name}"] = dig(obj, "metadata", name) or empty
        patch = [{"op": "add", "path": path, "value": value} for path, value in values.items()]
        return await self._send("PATCH", self._path, patch, JSON_PATCH)

    async def take_over(self, live: Obj, ownership: Ownership) -> Obj:
        patch = {"metadata": {"managedFields": ownership.managed_fields(live["apiVersion"])}}
        return await self._send("PATCH", self._path, _guarded(patch, live), MERGE_PATCH)

    @property
    def _path(self) -> str:
        if not (name := self._metadata("name")):  # the path would be that of the collection
            raise KubeError(f"a {self.resource.kind} has no metadata.name")
        return self.resource.path(self._metadata("namespace"), name)

    def _metadata(self, field: str) -> str:
        return str(dig(self.manifest, "metadata", field) or "")

    async def _send(self, method: str, path: str, body: object, content_type: str = JSON, **params: str) -> Obj:
        params |= {"fieldManager": FIELD_MANAGER, "fieldValidation": "Strict" if self.options.validate else "Ignore"}
        if self.options.dry_run:
            params["dryRun"] = "All"
        return await self.client.json(method, path, params=params, body=body, content_type=content_type)


def _guarded(body: Obj, live: Obj) -> Obj:
    version = dig(live, "metadata", "resourceVersion")
    return {**body, "metadata": {**body.get("metadata", {}), "resourceVersion": version}}


def _met_newer_version(sent: Obj, live: Obj, predicted: Obj) -> bool:
    """Whether the dry run met a newer object than `live`, so that another writer's change may pass for a difference."""
    versions = {dig(obj, "metadata", "resourceVersion") for obj in (live, predicted)}
    return len(versions) > 1 and differs(sent, live, predicted, IgnoreRules())


async def _rebased(requests: _Requests, sent: Obj, live: Obj, predicted: Obj) -> Obj:
    try:
        return await requests.overwrite(merged(sent, live, ownership_of(live)))
    except ApiError as error:
        if error.transient:
            raise
        return predicted  # the other writer's change cannot be undone, even in a dry run


def _reason_to_recreate(sent: Obj, live: Obj, options: ApplyOptions) -> str:
    if options.replace and options.force:
        return "Replace and Force are both set"
    if str(live.get("apiVersion")).startswith("rbac.authorization.k8s.io/") and "roleRef" in sent and "roleRef" in live:
        changed = any(dig(sent, "roleRef", field) != dig(live, "roleRef", field) for field in ("kind", "name"))
        return "the roleRef of a binding cannot be changed" if changed else ""
    return ""


async def _check_as_new(requests: _Requests, sent: Obj) -> None:
    """Raises if `sent` is invalid in itself. The server checks that before it notices that the name is taken."""
    try:
        await requests.as_dry_run().create(sent)
    except ApiError as error:
        held_by_the_old_object = "already allocated" in error.message
        if error.transient or (error.status in _INVALID and not held_by_the_old_object):
            raise


async def _in_version(requests: _Requests, live: Obj | None) -> Obj | None:
    if live is None or live.get("apiVersion") == requests.resource.api_version:
        return live
    return await requests.read()


async def _write_with_retries(
    requests: _Requests, sent: Obj, cached: Obj | None, rework: Rework | None = None
) -> tuple[Obj, Obj | None]:
    """The result, and the object as it was before. A write that rests on a stale object is worked out again."""
    live, attempts_left = await _in_version(requests, cached), _ATTEMPTS
    while True:
        if rework and live is not cached:
            sent = normalize(await rework(live))
        try:
            with _safe_errors(live or {}):  # it may have values that the caller has not seen
                return await _write(requests, sent, live), live
        except ApiError as error:
            attempts_left -= 1
            stale = error.status == HTTPStatus.CONFLICT or (error.status == HTTPStatus.NOT_FOUND and live is not None)
            if not stale or not attempts_left:
                raise
        live = await requests.read()


async def _write(requests: _Requests, sent: Obj, live: Obj | None) -> Obj:
    options = requests.options
    if options.replace:
        return await (requests.create(sent) if live is None else requests.put(_recorded(sent, live), live))
    ownership = ownership_of(live or {}, options.migration_manager)
    if ownership.untracked and not options.server_side:  # a server-side apply would never drop its present fields
        return await _apply_client_side(requests, sent, live, ownership)
    body, latest = _recorded(sent, live), live
    if live is not None and (options.migrate or not options.server_side or not ownership.needs_takeover):
        if empties_a_field(sent, ownership.ours, Place.root_of(live)):
            return await requests.apply_client_side(body, live, ownership)
        if ownership.needs_takeover:
            # A dry run cannot see the result of another one, so it cannot rehearse a takeover and then an apply.
            if options.dry_run or not (options.server_side or await _accepted(requests, body)):
                return await _apply_client_side(requests, sent, live, ownership)
            latest = await requests.take_over(live, ownership)
    try:
        return await requests.apply_server_side(body, latest)
    except ApiError as error:
        if options.server_side or not _client_side_may_pass(error, live):
            raise
    return await _apply_client_side(requests, sent, live, ownership)


async def _accepted(requests: _Requests, body: Obj) -> bool:
    """Asked before a takeover, or an object that can only be applied client-side would change hands on each sync."""
    try:
        await requests.as_dry_run().apply_server_side(body)
    except ApiError as error:
        if not _client_side_may_pass(error, body):
            raise
        return False
    return True


async def _apply_client_side(requests: _Requests, sent: Obj, live: Obj | None, ownership: Ownership) -> Obj:
    if live is None:
        return await requests.create(with_record(sent, None))
    return await requests.apply_client_side(with_record(sent, live), live, ownership)


def _client_side_may_pass(error: ApiError, live: Obj | None) -> bool:
    """Duplicate keys and unknown fields fit no schema; and defaults left over from old values can be invalid."""
    if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
        return live is not None
    return "failed to create typed" in error.message or "to smd typed" in error.message


def _recorded(sent: Obj, live: Obj | None) -> Obj:
    """Argo CD needs a current record to drop fields, should it come back."""
    return sent if live is None or recorded_text(live) is None else with_record(sent, live)


@contextmanager
def _safe_errors(*objects: Obj) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        details = {} if any(map(is_secret, objects)) else error.details
        raise ApiError(error.status, error.reason, _safe_text(error.message, *objects), details) from None


def _safe_text(message: str, *objects: Obj) -> str:
    message = _QUOTED_OBJECT.sub("", message)
    for obj in objects:
        message = mask_secret_values(message, obj)
    return message
