"""How parameters are shaped and combined. They are nested for Go templates, and otherwise flat strings. Pure."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from posixpath import basename
from typing import Any

import msgspec

from reconciler.generators.templates import StringList
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj

_NOT_IN_A_NAME = re.compile(r"[^-a-z0-9.]")


def normalized(name: str) -> str:
    lower = name.replace("\u0130", "i").lower()  # Python would make two characters of that one
    return _NOT_IN_A_NAME.sub("-", lower)[:253].strip("-.")


def flattened(params: Obj) -> dict[str, str]:
    return dict(_flat_items(params, ""))


def _flat_items(value: Any, prefix: str) -> Iterator[tuple[str, str]]:
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list) and not isinstance(item, StringList):  # Argo CD keeps that one whole
            yield from _flat_items(item, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", _printed(item)


def _printed(value: object) -> str:
    """As Go prints what it has read from JSON, where every number is a float."""
    if value is None or isinstance(value, bool):
        return {None: "<nil>", True: "true", False: "false"}[value]
    if isinstance(value, list):
        return f"[{' '.join(map(_printed, value))}]"
    if isinstance(value, dict):
        return f"map[{' '.join(f'{name}:{_printed(value[name])}' for name in sorted(value))}]"
    if not isinstance(value, int | float):
        return str(value)
    number = Decimal(repr(float(value))).normalize()
    if not number or -4 <= number.adjusted() < 6:
        return f"{number:f}"
    return f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03d}"


def path_params(folder: str, filename: str, prefix: str, *, go: bool) -> Obj:
    """Of a folder in Git, or of a file in it."""
    names = {"basename": basename(folder)} | ({"filename": filename} if filename else {})
    names |= {f"{name}Normalized": normalized(value) for name, value in names.items()}
    if go:
        nested = {"path": {"path": folder, **names, "segments": StringList(folder.split("/"))}}
        return {prefix: nested} if prefix else nested
    path = f"{prefix}.path" if prefix else "path"
    segments = {f"{path}[{index}]": segment for index, segment in enumerate(folder.split("/"))}
    return {path: folder, **{f"{path}.{name}": value for name, value in names.items()}, **segments}


def overridden(base: Obj, override: Obj) -> Obj:
    result = type(base)(base)
    for name, value in override.items():
        are_maps = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = overridden(result[name], value) if are_maps else value
    return result


def combined(first: Obj, second: Obj, *, go: bool) -> Obj:
    """One entry of a matrix."""
    if go:
        return overridden(second, first)
    ours, theirs = ({name: _printed(value) for name, value in each.items()} for each in (first, second))
    if clash := next((name for name in ours if theirs.get(name, ours[name]) != ours[name]), None):
        raise InvalidSpecError(f"both generators of a matrix give the parameter {clash}, with different values")
    return ours | theirs


def merged(results: Sequence[Sequence[Obj]], keys: Sequence[str], *, go: bool) -> list[Obj]:
    """The first generator's parameters, each overridden by those of later ones that have the same merge keys."""
    base, *others = (_by_merge_key(each, keys) for each in results)
    for other in others:
        for key in base.keys() & other.keys():
            base[key] = overridden(base[key], other[key]) if go else base[key] | other[key]
    return list(base.values())


def _by_merge_key(results: Sequence[Obj], keys: Sequence[str]) -> dict[bytes, Obj]:
    found: dict[bytes, Obj] = {}
    for params in results:
        values = {name: params.get(name) for name in keys}
        whole = {name: int(value) for name, value in values.items() if isinstance(value, float) and value.is_integer()}
        key = msgspec.json.encode(values | whole, order="sorted")
        if key in found:
            raise InvalidSpecError(f"a generator of a merge gives the merge keys {key.decode()[:200]} twice")
        found[key] = params
    return found
