"""Proves, without asking the server, that an apply would change nothing."""

from typing import Any

from reconciler.diff.extras import dropped_keys, with_foreign_keys
from reconciler.diff.fields import Fields, item_keys
from reconciler.diff.ignore import IgnoreRules, Selection
from reconciler.diff.manifest import LAST_APPLIED, normalize, recorded_text, with_annotation
from reconciler.diff.ownership import entries_of, fields_of, is_our_apply, ownership_of
from reconciler.diff.values import SHARED_MAPS, Place, identical, stored_as
from reconciler.model.objects import Obj, dig


def proven_in_sync(desired: Obj, live: Obj, rules: IgnoreRules) -> bool:
    """True only if applying `desired`, its ignored fields aside, would change nothing. False means: ask the server."""
    entries = entries_of(live)
    if not entries:
        return False  # nothing tells which values are atomic
    version = desired.get("apiVersion")
    if version != live.get("apiVersion") or any(is_our_apply(e) and e.get("apiVersion") != version for e in entries):
        return False  # only the server can convert between versions
    ours, shape, place = ownership_of(live).ours, fields_of(entries), Place.root_of(live)
    sent = _comparable(desired, live)
    if dropped_keys(sent, live, live):
        return False
    if _holds(sent, live, ours, shape, place):
        return True
    whole = with_foreign_keys(sent, live)
    if whole is not sent and _holds(whole, live, ours, shape, place):
        return True
    if not rules:
        return False
    excused = _excused(whole, live, rules.select(whole, live), rules.select(live, live), shape, place)
    return _holds(excused, live, ours, shape, place)


def _comparable(desired: Obj, live: Obj) -> Obj:
    sent = normalize(desired)
    if isinstance(metadata := sent.get("metadata"), dict) and not dig(live, "metadata", "namespace"):
        metadata.pop("namespace", None)
    record = recorded_text(live)
    return sent if record is None else with_annotation(sent, LAST_APPLIED, record)


def _excused(sent: Any, live: Any, in_sent: Selection, in_live: Selection, shape: Fields | None, place: Place) -> Any:
    """`sent` with live values in ignored fields, but only where that hides no effect on other fields.

    A field that comes or goes can bring defaults with it, and an item that does shifts the others.
    """
    if not in_sent and not in_live:
        return sent
    if isinstance(sent, list) and isinstance(live, list):
        return _excused_items(sent, live, in_sent, in_live, shape, place)
    independent = place.name in SHARED_MAPS
    sent_map: Any = {} if sent is None and independent else sent
    live_map: Any = {} if live is None and independent else live
    if not isinstance(sent_map, dict) or not isinstance(live_map, dict):
        return sent
    result = dict(sent_map)
    for name in map(str, in_sent | in_live):
        below = in_sent.get(name, {}), in_live.get(name, {})
        if True not in below:
            owners = (shape or {}).get(f"f:{name}")
            result[name] = _excused(result.get(name), live_map.get(name), *below, owners, place.child(name))
        elif below == (True, True) or (independent and (name not in sent_map or name not in live_map)):
            result[name] = live_map.get(name)
    result = {name: value for name, value in result.items() if value is not None or name not in in_sent | in_live}
    return None if independent and not result else result


def _excused_items(
    sent: list[Any], live: list[Any], in_sent: Selection, in_live: Selection, shape: Fields | None, place: Place
) -> list[Any]:
    wanted, present = item_keys(sent, shape), item_keys(live, shape)
    if wanted is None or present is None:
        return sent
    result = list(sent)
    for index, key in enumerate(wanted):
        if index in in_sent and key in present:
            twin = present.index(key)
            below = in_sent[index], in_live.get(twin, {})
            if True not in below:
                result[index] = _excused(sent[index], live[twin], *below, (shape or {}).get(key), place)
    return result


def _holds(sent: Any, live: Any, ours: Fields | None, shape: Fields | None, place: Place) -> bool:
    if isinstance(sent, dict) and isinstance(live, dict) and (shape or place[:2] == ("<root>", "metadata")):
        return _map_holds(sent, live, ours or {}, shape or {}, place)
    if isinstance(sent, list) and isinstance(live, list) and shape:
        return identical(sent, live) or _list_holds(sent, live, ours or {}, shape, place)
    return stored_as(sent, live, place)


def _map_holds(sent: Obj, live: Obj, ours: Fields, shape: Fields, place: Place) -> bool:
    for name, value in sent.items():
        stored = live.get(name)
        if isinstance(value, str) and value == stored:
            continue
        key = f"f:{name}"
        if (value is None and name not in live) or not _holds(
            value, stored, ours.get(key), shape.get(key), place.child(name)
        ):
            return False
    dropped = {key[2:] for key in ours} - sent.keys()
    are_gone = all(live.get(name) is None if place.typed else name not in live for name in dropped)
    return are_gone or (place.name == "<root>" and dropped == {"status"})


def _list_holds(sent: list[Any], live: list[Any], ours: Fields, shape: Fields, place: Place) -> bool:
    wanted, present = item_keys(sent, shape), item_keys(live, shape)
    if wanted is None or present is None or len(set(present)) < len(present):
        return stored_as(sent, live, place)
    items, stored = dict(zip(wanted, sent, strict=True)), dict(zip(present, live, strict=True))
    if [key for key in present if key in items or key in ours] != wanted:
        return False  # an item is missing, dropped or out of order
    if not place.typed and any(
        '"protocol":' in key and "protocol" not in item for key, item in items.items() if key[0] == "k"
    ):
        return False  # a custom resource may have another default for that part of the key
    return all(_holds(item, stored[key], ours.get(key), shape.get(key), place) for key, item in items.items())
