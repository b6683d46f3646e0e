"""Names the fields in which two entries of the history differ. Values are left out, since they may be secret. Pure."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from reconciler.model.application import Sources

_MOST = 20
_DEEPEST = 8


def changed_fields(before: Sources, after: Sources) -> tuple[str, ...]:
    """Such as `helm.valuesObject.image.tag`. The revisions are shown anyway, so `targetRevision` is not among them."""
    names: list[str] = []
    for index, pair in enumerate(zip_longest(before.items, after.items)):
        place = (f"sources[{index}]",) if max(len(before.items), len(after.items)) > 1 else ()
        old, new = (source and source | {"targetRevision": ""} for source in pair)
        paths = [place] if None in pair else _paths(old, new, place)
        names += (".".join(path) or "source" for path in paths)
    return (*names[:_MOST], *[f"and {len(names) - _MOST} more"] * (len(names) > _MOST))


def _paths(before: Any, after: Any, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    # Argo CD leaves out empty fields when it copies a source. Helm values mean what they say.
    if before == after or not (before or after or "valuesObject" in path[:-1]):
        return
    old, new = _fields(before), _fields(after)
    if old is None or new is None or old == new or len(path) >= _DEEPEST:
        yield path
        return
    for name in sorted(old.keys() | new.keys()):
        yield from _paths(old.get(name), new.get(name), (*path, name))


def _fields(value: Any) -> dict[str, Any] | None:
    """A list of named items, such as Helm's parameters, counts as a map."""
    if isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value):
        return {str(each["name"]): repr(sorted(each.items())) for each in value}
    return {} if value is None else value if isinstance(value, dict) else None
