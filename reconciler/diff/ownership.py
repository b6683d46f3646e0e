"""Which fields of a live object came from Git, whether they were applied server-side or client-side."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from reconciler.diff.fields import ITSELF, Fields, members, node, subtract, union
from reconciler.diff.manifest import LAST_APPLIED, is_secret, last_applied, recorded_text, with_annotation
from reconciler.diff.paths import with_nulls_of
from reconciler.diff.values import Place, stored_as
from reconciler.model.objects import FIELD_MANAGER, Obj, dig

_CLIENT_SIDE_MANAGERS = (FIELD_MANAGER, "kubectl-client-side-apply")
_NAMED_LISTS = frozenset({"containers", "initContainers", "env", "volumes"})


@dataclass(frozen=True)
class Ownership:
    """The owners of an object's fields, once what was applied client-side has been taken over."""

    ours: Fields
    other_entries: list[Obj]
    needs_takeover: bool  # whether the object's managedFields say otherwise so far
    untracked: bool = False  # the server keeps no managedFields for it, so `ours` was read off its last-applied record

    def releasing(self, fields: Fields) -> "Ownership":
        """Those fields then keep their values, though Git no longer has them."""
        return replace(self, ours=subtract(self.ours, fields) or {}, needs_takeover=not self.untracked)

    def managed_fields(self, api_version: str) -> list[Obj]:
        entry = {"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1"}
        return [{**entry, "fieldsV1": self.ours}, *self.other_entries]


def entries_of(obj: Obj) -> list[Obj]:
    return [entry for entry in dig(obj, "metadata", "managedFields") or () if entry.get("fieldsV1")]


def fields_of(entries: list[Obj]) -> Fields:
    return reduce(union, (entry["fieldsV1"] for entry in entries), None) or {}


def is_our_apply(entry: Obj) -> bool:
    return entry.get("manager") == FIELD_MANAGER and entry.get("operation") == "Apply" and not entry.get("subresource")


def ownership_of(
    live: Obj,
    migration_manager: str = "",
    *,
    server_side: bool = False,
    migrate: bool = True,
    ignored_managers: Container[str] = (),
) -> Ownership:
    """Client-side apply also owns the defaults that the server filled in. Those are released, not taken over.

    Taken over, the next apply would reset them, and a default can come out differently the second time:
    `imagePullPolicy` follows the tag, so Pods would restart.
    """
    entries = entries_of(live)
    updates = [entry for entry in entries if entry.get("operation") == "Update" and not entry.get("subresource")]
    # What is ignored for being a manager's has to stay that manager's.
    updates = (
        [] if server_side and not migrate else [each for each in updates if each.get("manager") not in ignored_managers]
    )
    record = _record(live) if updates or not entries else None
    if record is not None and not entries:
        return Ownership(_fields_set_by(record, Place.root_of(live)), [], needs_takeover=False, untracked=True)
    # A manifest for ServerSideApply=true may be a patch on another tool's object, whose values stay that tool's.
    writers = updates if server_side else entries
    record_is_ours = any(entry.get("manager") == FIELD_MANAGER and _owns_record(entry) for entry in writers)
    applied = fields_of([entry for entry in entries if is_our_apply(entry)])
    ours, others = _folded(applied) if is_secret(live) else applied, []
    for entry in entries:
        if is_our_apply(entry):
            continue
        taken, left = (
            _split(entry, live, record, record_is_ours, migration_manager) if entry in updates else _keep(entry)
        )
        if left and entry in updates and not server_side:
            # Applying a value that is already there leaves it with its first writer too, who would keep it for ever.
            left = subtract(left, applied) if applied else left
        if taken:
            ours = union(ours or None, taken)
        if left:
            others.append({**entry, "fieldsV1": left})
    return Ownership(ours, others, ours != applied or others != [entry for entry in entries if not is_our_apply(entry)])


def _keep(entry: Obj) -> tuple[None, Fields]:
    return None, entry["fieldsV1"]


def _split(
    entry: Obj, live: Obj, record: Obj | None, record_is_ours: bool, migration_manager: str
) -> tuple[Fields | None, Fields | None]:
    """The fields of an Update entry that become ours, and those that it keeps."""
    manager, fields = entry.get("manager"), entry["fieldsV1"]
    if record is not None and manager in _CLIENT_SIDE_MANAGERS:
        return _named_by(record, fields), None
    if manager == FIELD_MANAGER:  # a create or a replace, which sent everything and got fresh defaults
        return _without(fields, "f:status", at_any_depth=False), None
    if manager == migration_manager:
        return _without(_without(fields, "f:status", at_any_depth=False), "f:imagePullPolicy", at_any_depth=True), None
    if record is not None and record_is_ours:
        # Applying a value that is already there leaves it with its first writer, such as Helm.
        taken = _named_by(_unchanged(record, live, fields, Place.root_of(live)), fields)
        return taken, subtract(fields, taken) if taken else fields
    return _keep(entry)


def _record(live: Obj) -> Obj | None:
    manifest = last_applied(live)
    return (
        None
        if manifest is None
        else with_annotation(with_nulls_of(live, manifest), LAST_APPLIED, recorded_text(live) or "")
    )


def _owns_record(entry: Obj) -> bool:
    return dig(entry, "fieldsV1", "f:metadata", "f:annotations", f"f:{LAST_APPLIED}") is not None


def _fields_set_by(manifest: Any, place: Place) -> Fields:
    """A guess made without a schema: only the lists of a Pod template are taken to be keyed."""
    keyed = place.typed and place.name in _NAMED_LISTS and isinstance(manifest, list)
    parts = members(manifest, {'k:{"name":""}' if keyed else "f:": {}}) or {}
    return {key: _fields_set_by(part, place.at(key)) for key, part in parts.items()}


def _named_by(manifest: Any, fields: Fields) -> Fields | None:
    """Those of `fields` that `manifest` sets."""
    if not fields:
        return {}
    parts = {ITSELF: None, **(members(manifest, fields) or {})}
    named = {key: _named_by(parts[key], child) for key, child in fields.items() if key in parts}
    return node({key: child for key, child in named.items() if child is not None})


def _unchanged(manifest: Any, live: Any, fields: Fields, place: Place) -> Any:
    """The part of `manifest` within `fields` that nobody has changed since, or None."""
    parts, present = members(manifest, fields), members(live, fields)
    if parts is None or present is None:
        return manifest if stored_as(manifest, live, place) else None
    kept = {key: _unchanged(part, present.get(key), fields.get(key, {}), place.at(key)) for key, part in parts.items()}
    if isinstance(manifest, list):
        return [item for item in kept.values() if item is not None]
    return {key[2:]: part for key, part in kept.items() if part is not None}


def _without(fields: Fields, unwanted: str, *, at_any_depth: bool) -> Fields:
    return {
        key: _without(child, unwanted, at_any_depth=True) if at_any_depth else child
        for key, child in fields.items()
        if key != unwanted
    }


def _folded(fields: Fields) -> Fields:
    """Whoever applied a Secret's `stringData` owns keys that were never stored, and not the ones that were."""
    if not (plain := fields.get("f:stringData")):
        return fields
    return _without(fields, "f:stringData", at_any_depth=False) | {"f:data": union(fields.get("f:data"), plain)}
