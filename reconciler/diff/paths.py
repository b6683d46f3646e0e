"""Paths into an object, as names and indexes."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any, TypeAlias

from reconciler.model.objects import Obj

Path: TypeAlias = tuple[str | int, ...]


def value_at(value: Any, path: Path) -> Any:
    """None if there is none."""
    for step in path:
        if isinstance(step, str):
            value = value.get(step) if isinstance(value, dict) else None
        else:
            value = value[step] if isinstance(value, list) and step < len(value) else None
    return value


def without(value: Any, paths: Collection[Path]) -> Any:
    if not paths:
        return value
    below: defaultdict[str | int, list[Path]] = defaultdict(list)
    for path in paths:
        below[path[0]].append(path[1:])
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {step: without(part, below[step]) for step, part in pairs if () not in below[step]}
    return kept if isinstance(value, dict) else list(kept.values())


def null_paths(value: Any, path: Path = ()) -> Iterator[Path]:
    """Of the members of maps that are null."""
    if isinstance(value, dict):
        for name, part in value.items():
            yield from [(*path, name)] if part is None else null_paths(part, (*path, name))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from null_paths(item, (*path, index))


def with_nulls_of(other: Obj | None, obj: Obj) -> Obj:
    """`obj` with only those of its nulls that `other` has too."""
    nulls = set(null_paths(obj))
    kept: Obj = without(obj, nulls and nulls - set(null_paths(other)))
    return kept
