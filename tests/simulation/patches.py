"""The three kinds of patch. Only the manager that created or last applied an object is recorded."""

from reconciler.kube.errors import ApiError
from tests.simulation.server import finalizers_of, with_metadata

APPLY, MERGE, JSON_PATCH = (
    f"application/{name}" for name in ("apply-patch+yaml", "merge-patch+json", "json-patch+json")
)


def merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    both = old | {name: merged(old.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in both.items() if value is not None}


def json_patched(obj, steps):
    for step in steps:
        path = [name.replace("~1", "/") for name in step["path"].split("/")[1:]]
        obj = _stepped(obj, path, step)
    return obj


def _stepped(value, path, step):
    name, *rest = path
    if rest:
        return value | {name: _stepped(value.get(name, {}), rest, step)}
    if step["op"] == "test" and value.get(name) != step["value"]:
        raise ApiError(422, "Invalid", "the server rejected our request due to an error in our request")
    if step["op"] == "remove":
        return {each: item for each, item in value.items() if each != name}
    return value | {name: step["value"]}


def applied(old, sent, manager):
    """An apply drops what the last apply set and this one does not. What others added stays."""
    new = managed(sent, manager, "Apply")
    if old is None:
        return new
    entry = next((each for each in old["metadata"].get("managedFields", ()) if each["operation"] == "Apply"), {})
    finalizers = list(dict.fromkeys([*finalizers_of(old), *finalizers_of(sent)]))
    return with_metadata(merged(_without(old, entry.get("fieldsV1", {})), new), finalizers=finalizers)


def managed(obj, manager, operation):
    marks = {name: obj["metadata"][name] for name in ("annotations", "labels") if name in obj["metadata"]}
    owned = {name: obj[name] for name in ("spec", "data") if name in obj} | ({"metadata": marks} if marks else {})
    entry = {"manager": manager, "operation": operation, "apiVersion": obj["apiVersion"], "fieldsV1": _fields(owned)}
    return with_metadata(obj, managedFields=[entry])


def _fields(value):
    return {f"f:{name}": _fields(item) for name, item in value.items()} if isinstance(value, dict) else {}


def _without(value, fields):
    left = {}
    for name, item in value.items():
        owned = fields.get(f"f:{name}")
        if owned is None or (owned and (item := _without(item, owned))):
            left[name] = item
    return left
