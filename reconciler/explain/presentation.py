"""Turns two versions of an object into what may be shown: masked YAML, and who changed which field. Pure."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from reconciler.diff import IgnoreRules, changes, normalize, respect_ignored
from reconciler.diff.fields import Fields, item_keys
from reconciler.diff.masking import HIDDEN, SECRET_FIELDS, mask_annotation
from reconciler.diff.ownership import entries_of
from reconciler.explain.results import FieldChange
from reconciler.model.conditions import clip
from reconciler.model.objects import FIELD_MANAGER, Obj, annotations_of, dig
from reconciler.sources.yamlwrite import write_yaml

_STEP = re.compile(r'\[(?P<quoted>"(?:[^"\\]|\\.)*")]|\[name=(?P<named>[^]]*)]|\[(?P<index>\d+)]|\.?(?P<field>[^.[]+)')
# In a Secret, any other field may be a value that was misspelt or badly indented.
_PUBLIC = ("apiVersion", "kind", "type", "immutable")
_PUBLIC_METADATA = ("name", "namespace", "labels", "annotations", "finalizers", "ownerReferences")
_PUBLIC_PATH = re.compile(rf"(?:{'|'.join(_PUBLIC)})$|metadata\.(?:{'|'.join(_PUBLIC_METADATA)})(?:$|[.[])")
LONGEST_VALUE = 500


def side_by_side(live: Obj | None, predicted: Obj | None, rules: IgnoreRules) -> tuple[str, str]:
    """An ignored field reads the same on both sides."""
    if live and predicted and rules:
        predicted = respect_ignored(predicted, live, rules)
    before, after = (normalize(obj) if obj else None for obj in (live, predicted))
    return _yaml(before, after, "before"), _yaml(after, before, "after")


def _yaml(obj: Obj | None, other: Obj | None, side: str) -> str:
    if obj is None:
        return ""
    # By kind alone: a Secret with a mistyped apiVersion has values all the same.
    return write_yaml([_masked(obj, other or obj, side) if obj.get("kind") == "Secret" else obj])


def _masked(secret: Obj, other: Obj, side: str) -> Obj:
    def mask(*path: str) -> str:
        changed = dig(other, *path) not in (None, dig(secret, *path))
        return f"{HIDDEN} ({side})" if changed else HIDDEN

    masked = dict(secret)
    for part in SECRET_FIELDS:
        if part in secret:
            values = secret[part]
            masked[part] = {name: mask(part, name) for name in values} if isinstance(values, dict) else HIDDEN
    metadata = masked["metadata"] = dict(secret["metadata"])
    for holder, known in ((masked, (*_PUBLIC, *SECRET_FIELDS, "metadata")), (metadata, _PUBLIC_METADATA)):
        holder.update(dict.fromkeys(holder.keys() - known, HIDDEN))
    if annotations := annotations_of(secret):
        versions = [each | {"apiVersion": "v1"} for each in (secret, other)]
        shown = {name: mask_annotation(name, text, *versions) for name, text in annotations.items()}
        metadata["annotations"] = {
            name: mask("metadata", "annotations", name) if text == HIDDEN else text for name, text in shown.items()
        }
    return masked


def field_changes(live: Obj, predicted: Obj, rules: IgnoreRules) -> Iterator[FieldChange]:
    def shown(path: str, value: Any) -> str | None:
        if value is None:
            return None
        text = msgspec.json.encode(value).decode()
        is_secret = live.get("kind") == "Secret" and not _PUBLIC_PATH.match(path)
        return json.dumps(HIDDEN) if is_secret else clip(text, LONGEST_VALUE)

    others = [entry for entry in entries_of(live) if entry.get("manager") != FIELD_MANAGER]
    others.sort(key=lambda entry: entry.get("time") or "", reverse=True)
    for path, before, after in changes(live, predicted, rules):
        owner = next((entry for entry in others if _owns(entry["fieldsV1"], live, path)), {})
        manager, time = owner.get("manager") or "", owner.get("time") or ""
        yield FieldChange(path, shown(path, before), shown(path, after), manager, time)


def _owns(fields: Fields, value: Any, path: str) -> bool:
    """Whether a managedFields entry covers the live value at `path`."""
    for step in _STEP.finditer(path):
        if not fields:
            return True  # it owns an enclosing value as a whole
        key, value = _descend(step, value, fields)
        if value is None or key not in fields:
            return False
        fields = fields[key]
    return True


def _descend(step: re.Match[str], value: Any, fields: Fields) -> tuple[str, Any]:
    if name := step["field"] or (step["quoted"] and json.loads(step["quoted"])):
        return f"f:{name}", dig(value, name)
    items = value if isinstance(value, list) else []
    for index, (key, item) in enumerate(zip(item_keys(items, fields) or (), items, strict=False)):
        if str(index) == step["index"] or (step["named"] is not None and dig(item, "name") == step["named"]):
            return key, item
    return "", None
