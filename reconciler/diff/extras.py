"""The parts of a live object that Git does not name: what others added, and what the server filled in.

They stay, as under `kubectl apply`. Only an alias of a value that Git gives up goes, and whatever the server will not
accept beside Git's values.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from reconciler.diff.fields import Fields, field_steps, members
from reconciler.diff.manifest import last_applied
from reconciler.diff.ownership import Ownership, entries_of, fields_of, is_our_apply
from reconciler.diff.paths import Path
from reconciler.diff.values import SHARED_MAPS, Place, stored_as
from reconciler.model.objects import Obj

_UNRECORDED = object()


def has_atomic_maps(sent: Any, shape: Fields | None) -> bool:
    """Whether a server-side apply would replace a map as a whole, with whatever has just been added to it."""
    if not shape:
        return shape is not None and isinstance(sent, dict) and bool(sent)
    return any(has_atomic_maps(part, shape.get(key)) for key, part in (members(sent, shape) or {}).items())


def with_foreign_keys(sent: Obj, live: Obj, ownership: Ownership) -> Obj:
    """`sent` with the keys that others added to its atomic maps, such as a Service's selector. Itself if none did.

    Such a map has one owner, whoever changed it last. So the last-applied record tells which of its keys were Git's.
    """
    entries = [entry for entry in entries_of(live) if entry.get("subresource") != "status"]
    if all(map(is_our_apply, entries)):
        return sent
    applied = fields_of(list(filter(is_our_apply, entries)))
    owners = _Owners(fields_of(entries), ownership.ours, applied)
    record = last_applied(live)
    found: Obj = _with_foreign_keys(sent, live, _UNRECORDED if record is None else record, owners, Place.root_of(live))
    return sent if found == sent else found


class _Owners(NamedTuple):
    shape: Fields | None
    ours: Fields | None
    applied: Fields | None  # as our last server-side apply left them

    def child(self, key: str) -> "_Owners":
        return _Owners(*(fields.get(key) if fields else None for fields in self))


def _with_foreign_keys(sent: Any, live: Any, record: Any, owners: _Owners, place: Place) -> Any:
    if owners.shape is None or not isinstance(sent, dict | list):
        return sent
    if not owners.shape:
        is_all_ours = owners.applied is not None or (record is _UNRECORDED and owners.ours is not None)
        is_a_value = place.typed and not sent  # such as a selector for all Pods
        return sent if is_all_ours or is_a_value else _overlaid(sent, live, record, place)
    present, recorded = members(live, owners.shape) or {}, members(record, owners.shape) or {}
    absent, result = record if record is _UNRECORDED else None, sent.copy()
    for step, key in field_steps(sent, owners.shape):
        below = present.get(key), recorded.get(key, absent), owners.child(key), place.at(key)
        result[step] = _with_foreign_keys(sent[step], *below)
    return result


def _overlaid(sent: Any, live: Any, record: Any, place: Place) -> Any:
    if not isinstance(sent, dict) or not isinstance(live, dict):
        return sent
    recorded = record if isinstance(record, dict) else {}
    foreign = {
        name: value
        for name, value in live.items()
        if name not in recorded and not stored_as(None, value, place.child(name))
    }
    return foreign | {
        name: _overlaid(value, live.get(name), recorded.get(name), place.child(name)) for name, value in sent.items()
    }


class Extra(NamedTuple):
    path: Path
    is_alias: bool  # it repeats a value beside it that Git changes or drops, and would bring that value back


def extras(sent: Obj, live: Obj, merged: Obj, ownership: Ownership) -> list[Extra]:
    """The largest parts of `merged` that `sent` does not name."""
    owned = fields_of([{"fieldsV1": ownership.ours}, *ownership.other_entries])
    content = {name: value for name, value in merged.items() if name not in ("metadata", "status")}
    return list(_extras(sent, live, content, fields_of(entries_of(live)) or owned, owned, Place.root_of(live), ()))


def _extras(
    sent: Any, live: Any, merged: Any, shape: Fields | None, owned: Fields | None, place: Place, path: Path
) -> Iterator[Extra]:
    if isinstance(merged, dict) and isinstance(sent, dict):
        before = live if isinstance(live, dict) else {}
        named, present = ({f"f:{name}": value for name, value in each.items()} for each in (sent, before))
        has_aliases = shape and place.typed and place.name not in SHARED_MAPS  # a struct, whose names no user chose
        given_up = {
            name: value
            for name, value in before.items()
            if has_aliases and isinstance(value, str) and merged.get(name) != value
        }
    else:
        named, present, given_up = members(sent, shape) or {}, members(live, shape) or {}, {}
    for step, key in field_steps(merged, shape):
        if key in named:
            below = (shape or {}).get(key), (owned or {}).get(key), place.at(key), (*path, step)
            yield from _extras(named[key], present.get(key), merged[step], *below)
        else:
            twins = [name for name, value in given_up.items() if value and value == merged[step] and step.isalnum()]
            # Whoever once edited the value by hand also owns its alias.
            is_alias = any(key not in (owned or {}) or name.startswith(step) or step.startswith(name) for name in twins)
            yield Extra((*path, step), is_alias)


def near(field: str, paths: Collection[Path]) -> list[Path]:
    """Those that may conflict with a field that the server names: inside it, beside it, or beside its list item."""
    named = [int(index) if index else name for index, name in re.findall(r"\[(\d+)]|([^.\[\]]+)", field)]
    item = max((at for at, step in enumerate(named) if isinstance(step, int)), default=-1)

    def is_near(path: Path) -> bool:
        parent = list(path[:-1])
        is_beside = parent == named[: len(parent)] and len(parent) >= len(named) - 2
        return list(path[: len(named)]) == named or is_beside or (item > 0 and parent == named[:item])

    return [path for path in paths if named and is_near(path)]
