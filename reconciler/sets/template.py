"""Makes an Application of a template, in the form in which Argo CD stores it, so that adopting one writes nothing."""

from typing import Any

from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj

_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
_METADATA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "labels": _STRINGS,
        "annotations": _STRINGS,
        "finalizers": {"type": "array", "items": {"type": "string"}},
    },
}
_TYPES: dict[str, type] = {"object": dict, "array": list, "string": str, "boolean": bool, "integer": int}
# These say something even when they are empty, false or zero. Any other such field is left out.
_MEANINGFUL = frozenset(
    {
        *("automated", "enabled", "prune", "selfHeal", "allowEmpty", "retry", "backoff", "factor"),
        *("managedNamespaceMetadata", "revisionHistoryLimit", "valuesObject", "plugin", "string", "array", "map"),
    }
)


def template_schema(spec_schema: Obj) -> Obj:
    return {
        "type": "object",
        "required": ["metadata", "spec"],
        "properties": {"metadata": _METADATA, "spec": spec_schema},
    }


def as_stored(value: Any, schema: Obj, path: str = "template") -> Any:
    """Without unknown and empty fields. Raises InvalidSpecError for a value of the wrong type."""
    kind = _TYPES.get(schema.get("type", ""))
    if kind is None:
        return value
    value = kind() if value is None else value
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise InvalidSpecError(f"{path} must be of type {schema['type']}")
    if isinstance(value, list):
        return [as_stored(item, schema["items"], f"{path}[{index}]") for index, item in enumerate(value)]
    if not isinstance(value, dict) or "x-kubernetes-preserve-unknown-fields" in schema:
        return value
    if entries := schema.get("additionalProperties"):
        return {name: as_stored(item, entries, f"{path}.{name}") for name, item in value.items()}
    properties, required = schema["properties"], schema.get("required", ())
    given = [name for name, item in value.items() if item is not None and name in properties]
    fields = {name: as_stored(value.get(name), properties[name], f"{path}.{name}") for name in (*required, *given)}
    return {name: item for name, item in fields.items() if item or name in required or name in _MEANINGFUL}


def filled_from(base: Any, own: Any) -> Any:
    """A generator's own template, with the set's in every field that it leaves empty."""
    if not (isinstance(own, dict) and isinstance(base, dict)):
        return own if own or base is None else base
    whole = {"valuesObject": own["valuesObject"]} if "valuesObject" in own else {}
    return {name: filled_from(base.get(name), own.get(name)) for name in base | own} | whole


def patched(app: Obj, patch: Obj) -> Obj:
    """With a `templatePatch`, which is a strategic merge patch that cannot change the project."""
    result = _merged(app, patch) or {}
    metadata, spec = (part if isinstance(part := result.get(name), dict) else {} for name in ("metadata", "spec"))
    if isinstance(added := metadata.get("finalizers"), list):  # the only list that is merged
        kept = [name for name in app["metadata"].get("finalizers", ()) if name not in added]
        metadata = metadata | {"finalizers": added + kept}
    return {"metadata": metadata, "spec": spec | {"project": app["spec"]["project"]}}


def _merged(value: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    directive = patch.get("$patch")
    if directive == "delete":
        return {}
    if unknown := [name for name in patch if name.startswith(("$retainKeys", "$setElementOrder", "$deleteFrom"))]:
        raise InvalidSpecError(f"templatePatch: the directive {unknown[0]} is not supported")
    result = dict(value) if isinstance(value, dict) and directive != "replace" else {}
    for name, item in patch.items():
        if item is None:
            result.pop(name, None)
        elif name != "$patch":
            result[name] = _merged(result.get(name), item)
    return result
