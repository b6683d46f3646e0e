"""The parts of a live object that Git does not name: what others added, and what the server filled in.

They stay, as under `kubectl apply`. What goes is an alias or a default of a value that Git gives up, and whatever the
server will not accept beside Git's values.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from reconciler.diff.fields import Fields, field_steps, members
from reconciler.diff.manifest import last_applied, recorded_text
from reconciler.diff.ownership import Ownership, entries_of, fields_of, is_our_apply
from reconciler.diff.paths import Path
from reconciler.diff.values import SHARED_MAPS, Place, stored_as
from reconciler.model.objects import FIELD_MANAGER, Obj

_NO_CONTENT = {"metadata", "status"}


def has_atomic_maps(sent: Any, shape: Fields | None) -> bool:
    """Whether a server-side apply would replace a map as a whole, with whatever has just been added to it."""
    if not shape:
        return shape is not None and isinstance(sent, dict) and bool(sent)
    return any(has_atomic_maps(part, shape.get(key)) for key, part in (members(sent, shape) or {}).items())


def with_foreign_keys(sent: Obj, live: Obj, last_synced: Obj | None = None) -> Obj:
    """`sent` with the keys that others added to its atomic maps, such as a Service's selector. Itself if none did.

    Such a map has one owner, whoever changed it last. So the last-applied record tells which of its keys were Git's.
    For an object that was applied without one, only the `last_synced` manifest can tell.
    """
    entries = _entries_beside_status(live)
    if all(map(is_our_apply, entries)):
        return sent
    record = last_applied(live) or last_synced
    if record is None and any(entry.get("manager") == FIELD_MANAGER for entry in entries):
        return sent
    applied = fields_of(list(filter(is_our_apply, entries)))
    found: Obj = _with_foreign_keys(sent, live, record, fields_of(entries), applied, Place.root_of(live))
    return sent if found == sent else found


def needs_last_synced(sent: Obj, live: Obj) -> bool:
    """Whether its atomic maps have keys that may be others', or may be ones that Git has dropped."""
    return recorded_text(live) is None and with_foreign_keys(sent, live, sent) != with_foreign_keys(sent, live)


def dropped_keys(sent: Obj, live: Obj, merged: Obj) -> list[Path]:
    """Git's keys in an atomic map that Git has dropped whole, and that stays for the keys of others."""
    entries = _entries_beside_status(live)
    record = None if all(map(is_our_apply, entries)) else last_applied(live)
    return [] if record in (None, sent) else list(_dropped_keys(sent, merged, record, fields_of(entries), ()))


def _entries_beside_status(live: Obj) -> list[Obj]:
    return [entry for entry in entries_of(live) if entry.get("subresource") != "status"]


def _dropped_keys(sent: Any, merged: Any, record: Any, shape: Fields | None, path: Path) -> Iterator[Path]:
    if shape == {} and sent is None and isinstance(merged, dict) and isinstance(record, dict) and merged != record:
        for name in merged.keys() & record.keys():
            below = merged[name], record[name], shape, (*path, name)
            yield from [(*path, name)] if merged[name] == record[name] else _dropped_keys(None, *below)
    elif shape:
        named, recorded = members(sent, shape) or {}, members(record, shape) or {}
        for step, key in field_steps(merged, shape):
            if key in recorded and named.get(key) != recorded[key]:
                yield from _dropped_keys(named.get(key), merged[step], recorded[key], shape.get(key), (*path, step))


def _with_foreign_keys(
    sent: Any, live: Any, record: Any, shape: Fields | None, applied: Fields | None, place: Place
) -> Any:
    """What is `applied` is as our last server-side apply left it."""
    if shape is None or not isinstance(sent, dict | list):
        return sent
    if not shape:
        is_a_value = place.typed and not sent  # such as a selector for all Pods
        return sent if applied is not None or is_a_value else _overlaid(sent, live, record, place)
    present, recorded, result = members(live, shape) or {}, members(record, shape) or {}, sent.copy()
    for step, key in field_steps(sent, shape):
        below = present.get(key), recorded.get(key), shape.get(key), (applied or {}).get(key), place.at(key)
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
    may_be_stale: bool  # the fields beside it change, and it may be a default of theirs


def extras(sent: Obj, live: Obj, merged: Obj, ownership: Ownership) -> list[Extra]:
    """The largest parts of `merged` that `sent` does not name."""
    owned = fields_of([{"fieldsV1": ownership.ours}, *ownership.other_entries])
    content = {name: value for name, value in merged.items() if name not in _NO_CONTENT}
    return list(_extras(sent, live, content, fields_of(entries_of(live)) or owned, owned, Place.root_of(live), ()))


def _extras(
    sent: Any, live: Any, merged: Any, shape: Fields | None, owned: Fields | None, place: Place, path: Path
) -> Iterator[Extra]:
    if isinstance(merged, dict) and isinstance(sent, dict):
        before = live if isinstance(live, dict) else {}
        named, present = ({f"f:{name}": value for name, value in each.items()} for each in (sent, before))
        is_struct = shape != {} and place.typed and place.name not in SHARED_MAPS  # no user chose its names
        given_up = {
            name: value
            for name, value in before.items()
            if is_struct and isinstance(value, str) and merged.get(name) != value
        }
        is_reshaped = before.keys() - _NO_CONTENT != merged.keys() - _NO_CONTENT or "type" in given_up
        changes_defaults = bool(is_struct and before and is_reshaped)
    else:
        named, present = members(sent, shape) or {}, members(live, shape) or {}
        given_up, changes_defaults = {}, False
    for step, key in field_steps(merged, shape):
        if key in named:
            below = shape and shape.get(key), (owned or {}).get(key), place.at(key), (*path, step)
            yield from _extras(named[key], present.get(key), merged[step], *below)
        else:
            twins = [name for name, value in given_up.items() if value and value == merged[step] and step.isalnum()]
            # Whoever once edited the value by hand also owns its alias.
            is_alias = any(key not in (owned or {}) or name.startswith(step) or step.startswith(name) for name in twins)
            yield Extra((*path, step), is_alias, changes_defaults)


def near(field: str, paths: Collection[Path]) -> list[Path]:
    """Those that may conflict with a field that the server names: in, around or beside it or its list item."""
    named = [int(index) if index else name for index, name in re.findall(r"\[(\d+)]|([^.\[\]]+)", field)]
    item = max((at for at, step in enumerate(named) if isinstance(step, int)), default=-1)

    def is_near(path: Path) -> bool:
        parent = list(path[:-1])
        is_beside = parent == named[: len(parent)] and len(parent) >= len(named) - 2
        is_along = list(path[: len(named)]) == named[: len(path)]
        return is_along or is_beside or (item > 0 and parent == named[:item])

    return [path for path in paths if named and is_near(path)]
