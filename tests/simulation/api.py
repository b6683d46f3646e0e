"""The model server's REST interface, as far as the controller uses it."""

from typing import NamedTuple

from reconciler.kube.errors import ApiError
from tests.simulation.server import LOCKSTEP, Key, finalizers_of, with_metadata

API_VERSIONS = {
    "ConfigMap": "v1",
    "Pod": "v1",
    "ReplicaSet": "apps/v1",
    "Job": "batch/v1",
    "Application": "argoproj.io/v1alpha1",
}
_KINDS = {f"{kind.lower()}s": kind for kind in API_VERSIONS}
_APPLY = "application/apply-patch+yaml"


class Place(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, path):
        namespace, plural, *name = path.partition("/namespaces/")[2].split("/")
        return cls(_KINDS[plural], namespace, "".join(name))

    def holds(self, obj):
        return (obj["kind"], obj["metadata"]["namespace"]) == (self.kind, self.namespace)


def discovery(path):
    """The aggregated form of /api or /apis."""
    groups = {}
    for plural, kind in _KINDS.items():
        group, _, version = API_VERSIONS[kind].rpartition("/")
        if bool(group) == (path == "/apis"):
            resource = {"resource": plural, "scope": "Namespaced", "responseKind": {"kind": kind}}
            groups.setdefault((group, version), []).append(resource | {"verbs": ["list", "watch"]})
    items = [
        {"metadata": {"name": group}, "versions": [{"version": version, "resources": resources}]}
        for (group, version), resources in groups.items()
    ]
    return {"kind": "APIGroupDiscoveryList", "items": items}


def answer(server, method, place, params, body, content_type):
    key = Key(place.kind, place.name)
    match method:
        case "GET":
            return server.get(key) if place.name else _list(server, place, params)
        case "POST":
            return server.create(LOCKSTEP, _managed(body, "Update"))
        case "PUT":
            return server.update(LOCKSTEP, body)
        case "PATCH" if content_type == _APPLY:
            applied = _applied(server.objects.get(key), with_metadata(body, namespace=place.namespace))
            if params.get("dryRun"):
                return applied
            return (server.update if key in server.objects else server.create)(LOCKSTEP, applied)
        case "PATCH":
            patched = (_overwritten if isinstance(body, list) else _merged)(server.get(key), body)
            return patched if params.get("dryRun") else server.update(LOCKSTEP, patched)
        case "DELETE":
            foreground = body["propagationPolicy"] == "Foreground"
            server.delete(LOCKSTEP, key, foreground=foreground, preconditions=body.get("preconditions"))
            return {"kind": "Status"}
    raise ApiError(405, "MethodNotAllowed")


def _list(server, place, params):
    items = [obj for obj in server.objects.values() if place.holds(obj)]
    if name := params.get("fieldSelector", "").removeprefix("metadata.name="):
        items = [obj for obj in items if obj["metadata"]["name"] == name]
    if selector := params.get("labelSelector"):
        label, _, value = selector.partition("=")
        items = [obj for obj in items if obj["metadata"].get("labels", {}).get(label) == value]
    return {"metadata": {"resourceVersion": str(server.version)}, "items": items}


def _applied(old, sent):
    """An apply replaces all but the status, the server's own fields and others' finalizers."""
    new = _managed(sent, "Apply")
    if old is None:
        return new
    kept = {name: value for name, value in old["metadata"].items() if name not in ("annotations", "managedFields")}
    finalizers = list(dict.fromkeys([*finalizers_of(old), *finalizers_of(sent)]))
    return with_metadata(old | new, **kept | {"finalizers": finalizers})


def _managed(obj, operation):
    marks = {name: obj["metadata"][name] for name in ("annotations", "labels") if name in obj["metadata"]}
    owned = {name: obj[name] for name in ("spec", "data") if name in obj} | ({"metadata": marks} if marks else {})
    entry = {"manager": "argocd-controller", "operation": operation, "fieldsV1": _fields(owned)}
    return with_metadata(obj, managedFields=[entry])


def _fields(value):
    return {f"f:{name}": _fields(item) for name, item in value.items()} if isinstance(value, dict) else {}


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {name: _merged(old.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in merged.items() if value is not None}


def _overwritten(old, json_patch):
    values = {tuple(step["path"].split("/")[1:]): step["value"] for step in json_patch}
    whole = {path[0]: value for path, value in values.items() if len(path) == 1}
    return with_metadata(old | whole, **{path[1]: value for path, value in values.items() if len(path) == 2})
