"""The object that results when a manifest is merged into a live one."""

from typing import Any, NamedTuple

from reconciler.diff.fields import ITSELF, Fields, item_keys, members
from reconciler.diff.ownership import Ownership, entries_of, fields_of
from reconciler.diff.values import SHARED_MAPS, Place, identical, stored_as
from reconciler.model.objects import Obj


class _Owners(NamedTuple):
    ours: Fields | None
    others: Fields | None
    shape: Fields | None

    def child(self, key: str) -> "_Owners":
        return _Owners(*(fields.get(key) if fields else None for fields in self))


def merged(desired: Obj, live: Obj, ownership: Ownership) -> Obj:
    """`live` with the values of `desired`, and without the fields of ours that `desired` no longer has."""
    ours = {key: child for key, child in ownership.ours.items() if key != "f:status"}
    owners = _Owners(ours, fields_of(ownership.other_entries), fields_of(entries_of(live)) or ours)
    return _merge_map(desired, live, owners, Place.root_of(live))


def json_patch(before: Obj, after: Obj, *, with_tests: bool, path: str = "") -> list[Obj]:
    """Maps are patched key by key. The tests are for what is replaced as a whole, and so may hold others' news."""
    operations: list[Obj] = []
    for name in before | after:
        old, new, at = before.get(name), after.get(name), f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
        if name in before and name in after and identical(old, new):
            continue
        if isinstance(old, dict) and isinstance(new, dict):
            operations += json_patch(old, new, with_tests=with_tests, path=at)
            continue
        if with_tests and (isinstance(old, dict | list) or isinstance(new, dict | list)):
            operations.append({"op": "test", "path": at, "value": old})
        operations.append({"op": "add", "path": at, "value": new} if name in after else {"op": "remove", "path": at})
    return operations


def empties_a_field(sent: Any, ours: Fields | None, place: Place) -> bool:
    """Whether `sent` has `{}` or `[]` where we had parts. A server-side apply would store null there."""
    if not ours:
        return False
    if sent == {} or (sent == [] and not place.typed):
        return not stored_as(sent, None, place)
    return any(empties_a_field(part, ours.get(key), place.at(key)) for key, part in (members(sent, ours) or {}).items())


def _merge(sent: Any, live: Any, owners: _Owners, place: Place) -> Any:
    if stored_as(sent, live, place):
        return live
    if isinstance(sent, dict) and isinstance(live, dict):
        return sent if owners.shape == {} else _merge_map(sent, live, owners, place)
    if isinstance(sent, list) and isinstance(live, list):
        return _merge_list(sent, live, owners, place)
    return sent


def _merge_map(sent: Obj, live: Obj, owners: _Owners, place: Place) -> Obj:
    result = {}
    for name in live | sent:
        below, stored = (owners.child(f"f:{name}"), place.child(name)), live.get(name)
        value = _merge(sent[name], stored, *below) if name in sent else _remainder(stored, *below)
        is_null = sent[name] is None if name in sent else stored is None and below[0].ours is None
        if value is not None or is_null:
            result[name] = value
    return result


def _remainder(live: Any, owners: _Owners, place: Place) -> Any:
    """What stays of a value that Git does not have; None if nothing does."""
    if owners.ours is None or (not owners.ours and owners.others is not None):
        return live
    if owners.ours and isinstance(live, list):
        return _merge_list([], live, owners, place) or None
    if owners.ours and isinstance(live, dict) and place.name in SHARED_MAPS:
        return _merge_map({}, live, owners, place) or None
    if owners.ours and owners.others and isinstance(live, dict):
        theirs = {name: value for name, value in live.items() if f"f:{name}" in owners.others}
        return _merge_map({}, theirs, owners, place) or None
    return None  # with its defaults


def _merge_list(sent: list[Any], live: list[Any], owners: _Owners, place: Place) -> list[Any]:
    wanted, present = item_keys(sent, owners.shape), item_keys(live, owners.shape)
    if wanted is None or present is None:
        return sent
    stored = dict(zip(present, live, strict=True))
    result = [
        _merge(item, stored[key], owners.child(key), place) if present.count(key) == wanted.count(key) == 1 else item
        for key, item in zip(wanted, sent, strict=True)
    ]
    position = 0
    for key, item in zip(present, live, strict=True):
        ours, others, _ = owners.child(key)
        if key in wanted:
            position += 1
        elif ours is None or others == {} or ITSELF in (others or ()):
            result.insert(position, item)  # somebody else's item keeps its place
            position += 1
    return result
