"""Compares a live object with what the server says an apply would make of it."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from reconciler.diff.ignore import IgnoreRules, Selection
from reconciler.diff.manifest import LAST_APPLIED, SERVER_METADATA, is_secret, recorded_text
from reconciler.diff.masking import HIDDEN, SECRET_FIELDS, mask_annotation
from reconciler.diff.ownership import entries_of
from reconciler.diff.paths import Path
from reconciler.diff.values import Place, identical
from reconciler.model.objects import Obj, dig

_NULL = msgspec.Raw(b"null")


class Change(NamedTuple):
    """One field that an apply would change. None stands for absent."""

    path: str  # such as spec.template.spec.containers[name=web].image
    before: Any
    after: Any


class _Side(NamedTuple):
    value: Any
    ignored: Selection

    def child(self, step: str | int | None) -> "_Side":
        if step is None or self.value is None or self.ignored.get(step) is True:
            return _Side(None, {})
        return _Side(self.value.get(step) if isinstance(step, str) else self.value[step], self.ignored.get(step, {}))


class _Item(str):
    """A step of a path that names an item of a list."""

    __slots__ = ()


def differs(desired: Obj, live: Obj, predicted: Obj, rules: IgnoreRules) -> bool:
    return any(
        not _is_stamp(desired, path, after) and not _is_inherited_label(desired, path, before)
        for path, before, after in _differences(live, predicted, rules)
    )


def changes(live: Obj, predicted: Obj, rules: IgnoreRules) -> list[Change]:
    """The differences, safe to show. Pass `{}` for the side on which the object does not exist."""
    found = list(_differences(live, predicted, rules))
    if is_secret(live) or is_secret(predicted):
        found = [(at, _masked(at, old, live, predicted), _masked(at, new, live, predicted)) for at, old, new in found]
    return [Change(_spelled(path), before, after) for path, before, after in found]


def fingerprint(live: Obj) -> bytes:
    """A digest of all that a verdict on `live` rests on: its UID, its content, and who owns which part of that."""
    owners = (
        (entry.get("manager"), entry.get("operation"), entry.get("apiVersion"), fields)
        for entry in entries_of(live)
        if entry.get("subresource") != "status"
        and (fields := {key: child for key, child in entry["fieldsV1"].items() if key != "f:status"})
    )
    digest = hashlib.blake2b(digest_size=16)
    digest.update(
        msgspec.json.encode((dig(live, "metadata", "uid"), recorded_text(live), _content(live)), order="sorted")
    )
    for owner in sorted(msgspec.json.encode(owner, order="sorted") for owner in owners):
        digest.update(owner)
    return digest.digest()


def _content(obj: Obj) -> Obj:
    content = {name: value for name, value in obj.items() if name != "status"}
    if isinstance(obj.get("metadata"), dict):
        metadata = content["metadata"] = {k: v for k, v in obj["metadata"].items() if k not in SERVER_METADATA}
        if isinstance(annotations := metadata.get("annotations"), dict):
            metadata["annotations"] = {k: v for k, v in annotations.items() if k != LAST_APPLIED} or None
    return content


def _differences(live: Obj, predicted: Obj, rules: IgnoreRules) -> Iterator[tuple[Path, Any, Any]]:
    before, after = _content(live), _content(predicted)
    if not identical(before, after):
        if not Place.root_of(live or predicted).typed:
            before, after = (_with_visible_nulls(each) | {"metadata": each.get("metadata")} for each in (before, after))
        yield from _walk(_Side(before, rules.select(live, live)), _Side(after, rules.select(predicted, live)), ())


def _with_visible_nulls(value: Any) -> Any:
    """In a custom resource, null is not the same as absent."""
    if isinstance(value, dict):
        return {name: _NULL if part is None else _with_visible_nulls(part) for name, part in value.items()}
    return [_with_visible_nulls(item) for item in value] if isinstance(value, list) else value


def _walk(before: _Side, after: _Side, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    if identical(before.value, after.value) and before.ignored == after.ignored:
        return
    present = [side.value for side in (before, after) if side.value is not None]
    if any(present) and all(isinstance(value, dict) for value in present):
        if path and isinstance(path[-1], _Item) and len(present) == 1:
            yield path, before.value, after.value
            return
        for name in sorted({name for value in present for name in value}):
            yield from _walk(before.child(name), after.child(name), (*path, name))
    elif any(present) and all(isinstance(value, list) for value in present):
        for label, old, new in _pairs(before, after):
            yield from _walk(before.child(old), after.child(new), (*path, _Item(label)))
    elif not identical(before.value, after.value):
        yield path, before.value, after.value


def _pairs(before: _Side, after: _Side) -> list[tuple[str, int | None, int | None]]:
    """Pairs the items of two lists: by name where that hides no change of order, else by position."""
    old, new = ([i for i in range(len(s.value or ())) if s.ignored.get(i) is not True] for s in (before, after))
    first, second = _by_name(before, old), _by_name(after, new)
    shared_in_order = [name for name in first if name in second] == [name for name in second if name in first]
    if len(first) == len(old) and len(second) == len(new) and shared_in_order:
        return [(f"name={name}", first.get(name), second.get(name)) for name in first | second]
    at, to = dict(enumerate(old)), dict(enumerate(new))
    return [(str(position), at.get(position), to.get(position)) for position in at | to]


def _by_name(side: _Side, indexes: list[int]) -> dict[str, int]:
    items = {index: item for index in indexes if isinstance((item := side.child(index)).value, dict)}
    return {name: index for index, item in items.items() if isinstance(name := item.child("name").value, str)}


def _is_stamp(desired: Obj, path: Path, after: Any) -> bool:
    """Whether this is a label or an annotation that the server or a webhook sets on a write. No apply settles it."""
    if after is None or path[-3:-1] not in (("metadata", "annotations"), ("metadata", "labels")):
        return False
    return not any(isinstance(step, _Item) for step in path) and dig(desired, *map(str, path)) is None


def _is_inherited_label(desired: Obj, path: Path, before: Any) -> bool:
    """A Job that is created without labels gets those of its template, and they count as its creator's."""
    if (desired.get("apiVersion"), desired.get("kind")) != ("batch/v1", "Job") or dig(desired, "metadata", "labels"):
        return False
    is_label = len(path) == 3 and path[:2] == ("metadata", "labels")
    return is_label and before is not None and dig(desired, "spec", "template", *map(str, path)) == before


def _masked(path: Path, value: Any, live: Obj, predicted: Obj) -> Any:
    if value is not None and path[0] in SECRET_FIELDS:
        return HIDDEN
    if value is not None and path[:2] == ("metadata", "annotations"):
        return mask_annotation(str(path[-1]), value, live, predicted)
    return value


def _spelled(path: Path) -> str:
    def spell(step: str) -> str:
        if isinstance(step, _Item):
            return f"[{step}]"
        return f".{step}" if step.replace("-", "_").isidentifier() else f"[{json.dumps(step)}]"

    return "".join(spell(step if isinstance(step, str) else str(step)) for step in path).removeprefix(".")
