"""Makes an Application of a template, in the form in which Argo CD stores it, so that adopting one writes nothing."""

from typing import Any

from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj, mappings, without_nulls

_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
_METADATA: Obj = {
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
        "target",  # of a Kustomize patch
    }
)
# These only change what other Kustomize options do.
_KUSTOMIZE_SWITCHES = frozenset(
    {
        *("forceCommonLabels", "forceCommonAnnotations", "commonAnnotationsEnvsubst"),
        *("labelWithoutSelector", "labelIncludeTemplates"),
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


def normalized_app(app: Obj, schema: Obj) -> Obj:
    """The last step, since a patch may give a lone switch its use."""
    stored: Obj = as_stored(app, schema)
    spec = stored["spec"]
    spec["project"] = spec["project"] or "default"
    for source in mappings(spec, "sources") or [spec.get("source", {})]:
        if source.get("kustomize", {}).keys() <= _KUSTOMIZE_SWITCHES:
            source.pop("kustomize", None)
    return stored


def filled_from(base: Any, own: Any) -> Any:
    """A generator's own template, with the set's in every field that it leaves empty."""
    if not (isinstance(own, dict) and isinstance(base, dict)):
        return own if own or base is None else base
    whole = {"valuesObject": own["valuesObject"]} if "valuesObject" in own else {}
    return {name: filled_from(base.get(name), own.get(name)) for name in base | own} | whole


def patched(app: Obj, patch: Obj, schema: Obj) -> Obj:
    """With a `templatePatch`, which is a strategic merge patch that cannot change the project."""
    result = _merged(app, _with_schema_names(patch, schema)) or {}
    metadata, spec = (part if isinstance(part := result.get(name), dict) else {} for name in ("metadata", "spec"))
    if isinstance(added := metadata.get("finalizers"), list):  # the only list that is merged
        names = as_stored(added, _METADATA["properties"]["finalizers"], "template.metadata.finalizers")
        metadata = metadata | {"finalizers": list(dict.fromkeys(names + app["metadata"].get("finalizers", [])))}
    return {"metadata": metadata, "spec": spec | {"project": app["spec"]["project"]}}


def _with_schema_names(value: Any, schema: Obj) -> Any:
    """No CRD checks a patch, and Go reads `selfheal` as `selfHeal`."""
    if isinstance(value, list):
        return [_with_schema_names(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict) or not (properties := schema.get("properties")):
        return value
    known = {name.lower(): name for name in properties}
    fields = {known.get(name.lower(), name): item for name, item in value.items()}
    return {name: _with_schema_names(item, properties.get(name, {})) for name, item in fields.items()}


def _merged(value: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch if isinstance(value, list) else without_nulls(patch)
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
