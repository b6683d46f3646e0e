"""Writes a manifest to a cluster, or asks what that would do. docs/reference/diffing.md describes the cases.

Afterwards the object is what Git says plus what others own. A server-side apply mostly gives that. Where it would not,
the result is worked out here and patched in. Nothing here deletes, and no error quotes a Secret.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Literal, NamedTuple, TypeAlias

import structlog

from reconciler.diff import IgnoreRules, differs, normalize
from reconciler.diff.desired import Manifest
from reconciler.diff.extras import dropped_keys, extras, has_atomic_maps, with_foreign_keys
from reconciler.diff.manifest import is_secret, recorded_text, with_record
from reconciler.diff.masking import mask_parts_of_values
from reconciler.diff.merge import empties_a_field, merged
from reconciler.diff.ownership import Ownership, entries_of, fields_of, ownership_of
from reconciler.diff.paths import Path, without
from reconciler.diff.values import Place
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.rehearsals import INVALID, in_the_way, stale_defaults
from reconciler.kube.resource import ApiResource
from reconciler.kube.schema import field_path
from reconciler.kube.writes import Writes
from reconciler.model.objects import CRD, Obj, dig, kind_of
from reconciler.model.options import Options
from reconciler.sync.progress import MOST_CONFLICTS, UNCHANGED

log = structlog.get_logger()

_ATTEMPTS = 5
# The server quotes the whole object when it cannot decode the result of a patch.
_QUOTED_OBJECT = re.compile(r'^ ?"" is invalid: patch: Invalid value: "(?:[^"\\]|\\.)*+": ')

# Makes the object to send anew, from a newer live one.
Rework: TypeAlias = Callable[[Obj | None], Awaitable[Obj]]


@dataclass(frozen=True)
class ApplyOptions:
    replace: bool = False
    force: bool = False
    validate: bool = True
    server_side: bool = False  # ServerSideApply=true: what fits no schema is refused, not patched in
    client_side: bool = False  # ServerSideApply=false on the object
    migrate: bool = True  # as in Argo CD, False has an effect only with `server_side`
    migration_manager: str = ""
    autoscaled: bool = False  # an autoscaler for it comes with the same render
    ignored_managers: tuple[str, ...] = ()  # of `managedFieldsManagers`
    last_synced: Obj | None = None  # stands in for a last-applied record that the object lacks
    dry_run: bool = False


def apply_options(options: Options, manifest: Manifest | None = None, migration_manager: str = "") -> ApplyOptions:
    return ApplyOptions(
        replace=options.on("Replace"),
        force=options.on("Force"),
        validate=not options.off("Validate"),
        server_side=options.on("ServerSideApply"),
        client_side=options.off("ServerSideApply"),
        migrate=not options.off("ClientSideApplyMigration"),
        migration_manager=migration_manager,
        autoscaled=manifest is not None and manifest.autoscaled,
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
    """Give `rework` if `desired` holds values from `live`. They are then never written over newer ones."""
    writes, sent = Writes(client, resource, desired, options.validate, options.dry_run), normalize(desired)
    with _safe_errors(desired, live or {}):
        if live is not None and (reason := _reason_to_recreate(sent, live, options)):
            await _check_as_new(writes, sent)
            raise RecreateNeeded(reason)
        try:
            result, before = await _write_with_retries(writes, options, sent, live, rework)
        except ApiError as error:
            if live is None or not options.force or error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            await _check_as_new(writes, sent)
            raise RecreateNeeded(_safe_text(error.message, desired, live)) from None
    if before is None or dig(before, "metadata", "uid") != dig(result, "metadata", "uid"):
        return Applied(result, "created")
    if options.replace:
        return Applied(result, "replaced")
    return Applied(result, "configured" if differs(sent, before, result, IgnoreRules()) else UNCHANGED)


async def create(client: KubeClient, resource: ApiResource, obj: Obj, options: ApplyOptions) -> Obj:
    """Fails with 409 if the object exists."""
    with _safe_errors(obj):
        return await Writes(client, resource, obj, options.validate, options.dry_run).create(normalize(obj))


async def predict(
    client: KubeClient, resource: ApiResource, desired: Obj, live: Obj | None, options: ApplyOptions
) -> Obj:
    """What an apply would make of `live`, for comparison. To learn whether a sync would pass, use a dry-run `apply`.

    A replace also wipes what controllers added, and a migration what another tool did. Neither counts here.
    """
    options = replace(options, dry_run=True, replace=False, migration_manager="")
    writes, sent = Writes(client, resource, desired, options.validate, dry_run=True), normalize(desired)
    with _safe_errors(desired, live or {}):
        current = await _in_version(writes, live)
        try:
            predicted, _ = await _write_with_retries(writes, options, sent, current)
        except ApiError as error:
            if current is None or error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            await _check_as_new(writes, sent)
            predicted = estimate(sent, current)  # valid, but it changes an immutable field
        if current is not None and _met_newer_version(sent, current, predicted):
            predicted = await _rebased(writes, options, sent, current, predicted)
    if live is not None and current is not None and current is not live:
        return predicted if differs(sent, current, predicted, IgnoreRules()) else live
    return predicted


def estimate(sent: Obj, live: Obj, ownership: Ownership | None = None) -> Obj:
    """What an apply would make of it, by a local merge. Defaults and webhooks can mislead that."""
    return _Merge.of(sent, live, ownership or ownership_of(live)).result


class _Merge(NamedTuple):
    result: Obj
    needs_patch: bool  # a server-side apply would give another result

    @classmethod
    def of(cls, sent: Obj, live: Obj, ownership: Ownership, last_synced: Obj | None = None) -> "_Merge":
        whole = with_foreign_keys(sent, live, last_synced)
        result = merged(whole, live, ownership)
        aliases = [each.path for each in extras(sent, live, result, ownership) if each.is_alias]
        merge = cls(result, whole is not sent or empties_a_field(sent, ownership.ours, Place.root_of(live)))
        return merge.without([*aliases, *dropped_keys(sent, live, result)])

    def without(self, paths: list[Path]) -> "_Merge":
        return _Merge(without(self.result, paths), needs_patch=True) if paths else self


def _met_newer_version(sent: Obj, live: Obj, predicted: Obj) -> bool:
    """Whether the dry run met a newer object than `live`, so that another writer's change may pass for a difference."""
    versions = {dig(obj, "metadata", "resourceVersion") for obj in (live, predicted)}
    return len(versions) > 1 and differs(sent, live, predicted, IgnoreRules())


async def _rebased(writes: Writes, options: ApplyOptions, sent: Obj, live: Obj, predicted: Obj) -> Obj:
    try:
        return await writes.overwrite(estimate(sent, live, await _ownership(writes, options, sent, live)), live)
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


async def _check_as_new(writes: Writes, sent: Obj) -> None:
    """Raises if `sent` is invalid in itself. The server checks that before it notices that the name is taken."""
    try:
        await writes.as_dry_run().create(sent)
    except ApiError as error:
        held_by_the_old_object = "already allocated" in error.message
        if error.transient or (error.status in INVALID and not held_by_the_old_object):
            raise


async def _in_version(writes: Writes, live: Obj | None) -> Obj | None:
    if live is None or live.get("apiVersion") == writes.resource.api_version:
        return live
    return await writes.read()


async def _write_with_retries(
    writes: Writes, options: ApplyOptions, sent: Obj, cached: Obj | None, rework: Rework | None = None
) -> tuple[Obj, Obj | None]:
    """The result, and the object as it was before. A write that rests on a stale object is worked out again."""
    live, conflicts = await _in_version(writes, cached), 0
    while True:
        if rework and live is not cached:
            sent = normalize(await rework(live))
        try:
            with _safe_errors(live or {}):  # it may have values that the caller has not seen
                if live is None:
                    return await _create(writes, options, sent), None
                any_version = conflicts >= MOST_CONFLICTS
                return await _update(writes, options, sent, live, guarded=bool(rework), any_version=any_version), live
        except ApiError as error:
            conflicts += 1
            stale = error.status == HTTPStatus.CONFLICT or (error.status == HTTPStatus.NOT_FOUND and live is not None)
            if not stale or conflicts == _ATTEMPTS:
                raise
        live = await writes.read()


async def _create(writes: Writes, options: ApplyOptions, sent: Obj) -> Obj:
    body = _recorded(sent, None, options)
    if not (options.replace or options.client_side):
        try:
            return await writes.apply_server_side(body)
        except ApiError as error:
            if options.server_side or not _fits_no_schema(error):
                raise
    return await writes.create(body)


async def _update(
    writes: Writes, options: ApplyOptions, sent: Obj, live: Obj, *, guarded: bool, any_version: bool
) -> Obj:
    """`any_version` is for an object that others change faster than a read and a write take."""
    body = _recorded(sent, live, options)
    if options.replace:
        if await _leaves_replicas_to_autoscaler(writes, options, sent, live):
            body, guarded = body | {"spec": body["spec"] | {"replicas": live["spec"]["replicas"]}}, True
        return await (writes.overwrite(body, live) if any_version and not guarded else writes.put(body, live))
    ownership = await _ownership(writes, options, sent, live)
    merge = _Merge.of(body, live, ownership, options.last_synced)
    defaults = [each.path for each in extras(body, live, merge.result, ownership) if each.may_be_stale]
    merge = merge.without(await stale_defaults(writes, live, merge.result, defaults))
    needs_patch = (
        merge.needs_patch
        or any_version
        or options.client_side
        or (ownership.untracked and not options.server_side)  # a server-side apply would never drop its present fields
        or (ownership.needs_takeover and options.dry_run)  # one dry run cannot see the result of another
    )
    if not needs_patch:
        try:
            return await _apply_server_side(writes, options, body, live, ownership, guarded=guarded)
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY and (options.server_side or not _fits_no_schema(error)):
                raise
    try:
        return await writes.patch(live, merge.result, any_version=any_version)
    except ApiError as error:
        others = [each.path for each in extras(body, live, merge.result, ownership)]
        if not (excluded := await in_the_way(writes, live, merge.result, others, error)):
            raise
    if not writes.dry_run:
        fields = [field_path(path) for path in excluded]
        log.info("removing fields that exclude Git's", kind=live["kind"], name=live["metadata"]["name"], fields=fields)
    return await writes.patch(live, without(merge.result, excluded), any_version=any_version)


async def _ownership(writes: Writes, options: ApplyOptions, sent: Obj, live: Obj) -> Ownership:
    ownership = ownership_of(
        live,
        options.migration_manager,
        server_side=options.server_side,
        migrate=options.migrate,
        ignored_managers=options.ignored_managers,
    )
    has_replicas = dig(ownership.ours, "f:spec", "f:replicas") == {}
    if has_replicas and await _leaves_replicas_to_autoscaler(writes, options, sent, live):
        return ownership.releasing({"f:spec": {"f:replicas": {}}})
    return ownership


async def _leaves_replicas_to_autoscaler(writes: Writes, options: ApplyOptions, sent: Obj, live: Obj) -> bool:
    """They must then stay as they are, or the workload would go down to 1 first."""
    spec = sent.get("spec")
    drops_them = isinstance(spec, dict) and "replicas" not in spec and dig(live, "spec", "replicas") is not None
    return drops_them and (options.autoscaled or await writes.has_autoscaler())


async def _apply_server_side(
    writes: Writes, options: ApplyOptions, body: Obj, live: Obj, ownership: Ownership, *, guarded: bool
) -> Obj:
    if ownership.needs_takeover:
        if not options.server_side:
            # Or an object that can only be patched would change hands on each sync.
            await writes.as_dry_run().apply_server_side(body)
        live = await writes.take_over(live, ownership)
    is_guarded = guarded or has_atomic_maps(body, fields_of(entries_of(live)))
    return await writes.apply_server_side(body, live if is_guarded else None)


def _fits_no_schema(error: ApiError) -> bool:
    """Such as duplicate keys in a list, or unknown fields."""
    return "failed to create typed" in error.message or "to smd typed" in error.message


def _recorded(sent: Obj, live: Obj | None, options: ApplyOptions) -> Obj:
    """The record tells Git's keys from others' in an atomic map. Argo CD needs it to drop fields, should it come back.

    People ask for a server-side apply to keep it off bulky kinds. Those have no atomic maps.
    """
    is_bulky = "spec" not in sent or kind_of(sent) == CRD
    return sent if options.server_side and is_bulky and recorded_text(live or {}) is None else with_record(sent, live)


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
        message = mask_parts_of_values(message, obj)
    return message
