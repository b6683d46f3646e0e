"""Sets of fields, in the tree form of `metadata.managedFields`.

A key is `f:<name>` for a member of a map, `k:<JSON>` for an item of a keyed list, `v:<JSON>` for an item of a set,
and `.` for the node itself. A node with no children is owned as a whole. The trees therefore also tell which lists
are keyed and which values are atomic, so that no OpenAPI schema is needed.
"""

from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

Fields: TypeAlias = dict[str, Any]

ITSELF = "."
_KEY_DEFAULTS = {"protocol": "TCP", "name": ""}
_encode = msgspec.json.Encoder(order="sorted").encode


def union(first: Fields | None, second: Fields) -> Fields:
    if first is None:
        return second
    if not first or not second:
        either = first or second
        return {ITSELF: {}, **either} if either else {}
    return first | {key: union(first.get(key), child) for key, child in second.items()}


def subtract(fields: Fields, taken: Fields) -> Fields | None:
    """What is left of `fields`, or None if nothing is."""
    left = {}
    for key, child in (fields or {ITSELF: {}}).items():
        if key == ITSELF:
            if taken and ITSELF not in taken:
                left[key] = child
        elif (rest := subtract(child, taken[key]) if key in taken else child) is not None:
            left[key] = rest
    return node(left)


def node(children: Fields) -> Fields | None:
    """The tree with these children, as the server spells it; None if there are none."""
    if not children:
        return None
    return {} if children.keys() == {ITSELF} else children


def members(value: Any, shape: Fields | None) -> dict[str, Any] | None:
    """The parts of `value` by field key, or None unless `shape` shows that it is merged part by part."""
    if isinstance(value, dict) and shape and any(key.startswith("f:") for key in shape):
        return {f"f:{name}": child for name, child in value.items()}
    if isinstance(value, list) and (keys := item_keys(value, shape)) is not None:
        return dict(zip(keys, value, strict=True))
    return None


def field_steps(value: Any, shape: Fields | None) -> list[tuple[Any, str]]:
    """Each name or index of `value`, with its field key."""
    if isinstance(value, dict):
        return [(name, f"f:{name}") for name in value]
    return list(enumerate(item_keys(value, shape) or ())) if isinstance(value, list) else []


def item_keys(items: list[Any], shape: Fields | None) -> list[str] | None:
    """The field key of each item, or None unless `shape` shows a keyed list or a set."""
    known = {key: _parse(key) for key in shape or () if key.startswith(("k:", "v:"))}
    if not known:
        return None
    spelling = {canonical: key for key, (canonical, _) in known.items()}
    names = {name for _, key_names in known.values() for name in key_names}
    keys = (_item_key(item, names) for item in items)
    return [spelling.get(key, key) for key in keys]


def _item_key(item: Any, names: set[str]) -> str:
    if not names or not isinstance(item, dict):
        return "v:" + _encode(item).decode()
    key = {name: value for name in names if (value := item.get(name, _KEY_DEFAULTS.get(name))) is not None}
    return "k:" + _encode(key).decode()


@lru_cache(maxsize=4096)
def _parse(key: str) -> tuple[str, tuple[str, ...]]:
    """The key with our escaping in place of the server's, and the names of the fields that it is made of."""
    value = msgspec.json.decode(key[2:])
    return key[:2] + _encode(value).decode(), tuple(value) if key.startswith("k:") else ()
