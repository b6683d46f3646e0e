"""The fields of an object whose differences do not count."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from reconciler.diff import jqpaths
from reconciler.diff.fields import Fields, field_steps, item_keys
from reconciler.diff.manifest import normalize
from reconciler.diff.ownership import entries_of, fields_of
from reconciler.diff.paths import Path
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj

# Paths into one object, as a tree of names and indexes. True marks a value that is ignored as a whole.
Selection: TypeAlias = dict[str | int, Any]

_POINTER = re.compile(r"(?:/(?:[^/~]|~[01])*+)++")
_IDENTITY = {("apiVersion",), ("kind",), ("metadata",), ("metadata", "name"), ("metadata", "namespace")}


@dataclass(frozen=True)
class IgnoreRules:
    pointers: tuple[str, ...] = ()
    expressions: tuple[str, ...] = ()
    managers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for pointer in self.pointers:
            if not _POINTER.fullmatch(pointer):
                raise InvalidSpecError(
                    f"ignoreDifferences: {pointer!r} is not a JSON pointer: "
                    "it must start with /, and spell ~ as ~0 and a / within a name as ~1"
                )
        for expression in self.expressions:
            jqpaths.check(expression)

    def __bool__(self) -> bool:
        return bool(self.pointers or self.expressions or self.managers)

    @property
    def needs_thread(self) -> bool:
        """Whether using these rules waits for a child process, and so must stay off the event loop."""
        return not all(map(jqpaths.runs_in_process, self.expressions))

    def plus_pointers(self, *pointers: str) -> "IgnoreRules":
        return replace(self, pointers=self.pointers + pointers)

    def select(self, obj: Obj, live: Obj) -> Selection:
        """What is ignored in `obj`, which is `live` or another version of it."""
        return _selection([*self._named_paths(obj), *self._managed_paths(obj, live)])

    def _named_paths(self, obj: Obj) -> Iterator[Path]:
        for pointer in self.pointers:
            yield from _resolve(obj, [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]])
        for expression in self.expressions:
            for steps in jqpaths.selected_paths(expression, obj):
                yield from _resolve(obj, steps)

    def _managed_paths(self, obj: Obj, live: Obj) -> Iterator[Path]:
        entries = entries_of(live)
        if theirs := fields_of([entry for entry in entries if entry.get("manager") in self.managers]):
            yield from _leaves(obj, theirs, fields_of(entries), ())


def respect_ignored(desired: Obj, live: Obj, rules: IgnoreRules) -> Obj:
    """`desired` with live values in its ignored fields, so that applying it leaves them as they are."""
    sent = normalize(desired)
    if not rules:
        return sent
    shape = fields_of(entries_of(live))
    # An apply leaves other managers' fields alone unless it names them, so only those that it names are copied.
    named = IgnoreRules(rules.pointers, rules.expressions)
    grafted = _graft(sent, live, named.select(sent, live), named.select(live, live), shape)
    managed = IgnoreRules(managers=rules.managers).select(grafted, live)
    return normalize(_overwrite(grafted, live, managed, shape))


def _resolve(value: Any, steps: Sequence[Any], path: Path = ()) -> Iterator[Path]:
    """The existing paths that `steps` lead to. A step into a list is an index or one of jq's slices."""
    if not steps:
        if path in _IDENTITY or not path:  # an object keeps its identity, even if all of it is ignored
            children = value if isinstance(value, dict) else ()
            yield from (found for name in children for found in _resolve(value, [name], path))
        else:
            yield path
    elif isinstance(value, dict):
        if isinstance(steps[0], str) and steps[0] in value:
            yield from _resolve(value[steps[0]], steps[1:], (*path, steps[0]))
    elif isinstance(value, list):
        yield from _resolve_in_list(value, range(len(value)), steps, path)


def _resolve_in_list(items: list[Any], indexes: range, steps: Sequence[Any], path: Path) -> Iterator[Path]:
    step, *rest = steps
    if isinstance(step, dict):
        part = indexes[slice(*(None if step.get(end) is None else int(step[end]) for end in ("start", "end")))]
        yield from _resolve_in_list(items, part, rest, path) if rest else ((*path, index) for index in part)
    elif re.fullmatch(r"-?[0-9]{1,9}", str(step)) and -len(indexes) <= int(step) < len(indexes):
        index = indexes[int(step)]
        yield from _resolve(items[index], rest, (*path, index))


def _leaves(value: Any, fields: Fields, shape: Fields, path: Path) -> Iterator[Path]:
    if not shape:
        yield path
    for step, key in field_steps(value, shape):
        if key in fields:
            yield from _leaves(value[step], fields[key], shape[key], (*path, step))


def _selection(paths: list[Path]) -> Selection:
    root: Selection = {}
    for *steps, last in sorted(paths, key=len, reverse=True):  # a shorter path overwrites those below it
        tree = root
        for step in steps:
            tree = tree.setdefault(step, {})
        tree[last] = True
    return root


def _graft(sent: Any, live: Any, cut: Selection, copied: Selection, shape: Fields | None) -> Any:
    """`sent` without the parts in `cut`, and with the parts of `live` that are in `copied`."""
    if not cut and not copied:
        return sent
    if isinstance(sent, list):
        return _graft_list(sent, live if isinstance(live, list) else [], cut, copied, shape)
    if not isinstance(sent, dict) and not (sent is None and isinstance(live, dict)):
        return sent
    result, stored = dict(sent or {}), live if isinstance(live, dict) else {}
    for name in (name for name in cut | copied if isinstance(name, str)):
        if cut.get(name) is True or copied.get(name) is True:
            result[name] = stored.get(name)
        else:
            below = cut.get(name, {}), copied.get(name, {}), (shape or {}).get(f"f:{name}")
            result[name] = _graft(result.get(name), stored.get(name), *below)
    kept = {name: value for name, value in result.items() if value is not None or name not in cut | copied}
    return kept or (None if sent is None else {})


def _graft_list(sent: list[Any], live: list[Any], cut: Selection, copied: Selection, shape: Fields | None) -> list[Any]:
    kept = [index for index in range(len(sent)) if cut.get(index) is not True]
    staying = [index for index in range(len(live)) if copied.get(index) is not True]
    wanted, present = _identities(sent, kept, shape), _identities(live, staying, shape)
    places = {key: index for index, key in present.items()}
    result = []
    for index, key in wanted.items():
        twin = places.get(key)
        stored, below = (None, {}) if twin is None else (live[twin], copied.get(twin, {}))
        result.append(_graft(sent[index], stored, cut.get(index, {}), below, (shape or {}).get(key)))
    keys = item_keys(live, shape)
    for index, item in enumerate(live):
        if index not in present and not (keys and keys[index] in wanted.values()):
            result.insert(index, item)
    return result


def _identities(items: list[Any], indexes: list[int], shape: Fields | None) -> dict[int, str]:
    """What pairs these items with those of another version of the list: a key, else a name, else a position."""
    chosen = [items[index] for index in indexes]
    names = [str(item["name"]) for item in chosen if isinstance(item, dict) and "name" in item]
    keys = item_keys(chosen, shape) or names
    unique = keys if len(set(keys)) == len(chosen) else map(str, range(len(chosen)))
    return dict(zip(indexes, unique, strict=True))


def _overwrite(sent: Any, live: Any, selection: Selection, shape: Fields) -> Any:
    """`sent` with the live value in each selected field."""
    stored = {key: live[step] for step, key in field_steps(live, shape)}
    result = sent.copy()
    for step, key in field_steps(sent, shape):
        if step in selection and key in stored:
            whole = selection[step] is True
            result[step] = stored[key] if whole else _overwrite(sent[step], stored[key], selection[step], shape[key])
    return result
