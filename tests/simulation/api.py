"""The model server's REST interface, as far as the controller uses it. test_contract.py holds it to the real one."""

import functools
from typing import NamedTuple

from reconciler.kube.errors import ApiError
from tests.simulation import patches
from tests.simulation.kinds import API_VERSIONS, CLUSTER_SCOPED, WIDGET_CRD, Key, plural_of
from tests.simulation.server import LOCKSTEP, with_metadata

_KINDS = {plural_of(kind): kind for kind in API_VERSIONS}
_VERBS = ["create", "delete", "get", "list", "patch", "update", "watch"]


class Request(NamedTuple):
    method: str
    key: Key  # its name is empty for a collection, and its namespace too for the whole cluster
    params: dict
    body: object = None
    content_type: str = ""
    to_status: bool = False

    @property
    def dry_run(self):
        return bool(self.params.get("dryRun") or (self.method == "DELETE" and self.body.get("dryRun")))

    def selects(self, key, obj):
        if key.kind != self.key.kind or self.key.namespace not in ("", key.namespace):
            return False
        fields = {"metadata.name": key.name, "metadata.namespace": key.namespace}
        labels = obj["metadata"].get("labels", {})
        return _matches(self.params.get("fieldSelector"), fields) and _matches(self.params.get("labelSelector"), labels)

    def __str__(self):
        return " ".join(
            filter(None, (self.method, str(self.key), self.params.get("fieldSelector"), "dry run" * self.dry_run))
        )


def _matches(selector, values):
    terms = (term.partition("=") for term in selector.split(",")) if selector else ()
    return all((values.get(name.removesuffix("!")) == value) != name.endswith("!") for name, _, value in terms)


@functools.cache
def key_at(path):
    parts = path.removesuffix("/status").split("/")[3 if path.startswith("/api/") else 4 :]
    namespace, (plural, *name) = (parts[1], parts[2:]) if len(parts) > 2 else ("", parts)
    if plural not in _KINDS:
        raise ApiError(404, "NotFound", "the server could not find the requested resource")
    return Key(_KINDS[plural], namespace, "".join(name))


def served_kinds(server):
    return tuple(kind for kind in API_VERSIONS if kind != "Widget" or WIDGET_CRD in server.objects)


def check_served(server, kind):
    if kind == "Widget" and WIDGET_CRD not in server.objects:
        raise ApiError(404, "NotFound", "the server could not find the requested resource")


def discovery(path, kinds):
    """The aggregated form of /api or /apis."""
    groups = {}
    for kind in kinds:
        group, _, version = API_VERSIONS[kind].rpartition("/")
        if bool(group) == (path == "/apis"):
            scope = "Cluster" if kind in CLUSTER_SCOPED else "Namespaced"
            resource = {"resource": plural_of(kind), "scope": scope, "responseKind": {"kind": kind}, "verbs": _VERBS}
            groups.setdefault((group, version), []).append(resource)
    items = [
        {"metadata": {"name": group}, "versions": [{"version": version, "resources": resources}]}
        for (group, version), resources in groups.items()
    ]
    return {"kind": "APIGroupDiscoveryList", "items": items}


def answer(server, request):
    method, key, params, body, *_ = request
    check_served(server, key.kind)
    match method:
        case "GET":
            return server.get(key) if key.name else _list(server, request)
        case "POST":
            sent = patches.managed(with_metadata(body, namespace=key.namespace), params.get("fieldManager"), "Update")
            return server.create(LOCKSTEP, sent, dry_run=request.dry_run)
        case "PUT" if request.to_status:
            version = body["metadata"]["resourceVersion"]
            return server.update(
                LOCKSTEP, with_metadata(server.get(key), resourceVersion=version) | {"status": body["status"]}
            )
        case "PUT":
            return server.update(LOCKSTEP, body, dry_run=request.dry_run)
        case "PATCH":
            return _patch(server, request)
        case "DELETE":
            options = {"propagation": body.get("propagationPolicy", "Background"), "dry_run": request.dry_run}
            server.delete(LOCKSTEP, key, preconditions=body.get("preconditions"), **options)
            return {"kind": "Status"}
    raise ApiError(405, "MethodNotAllowed")


def _list(server, request):
    """One page holds everything, which a server may do whatever the `limit`."""
    items = [obj for key, obj in server.objects.items() if request.selects(key, obj)]
    return {"metadata": {"resourceVersion": str(server.version)}, "items": items}


def _patch(server, request):
    _, key, params, body, content_type, _ = request
    if content_type == patches.APPLY:
        sent = with_metadata(body, namespace=key.namespace)
        new = patches.applied(server.objects.get(key), sent, params.get("fieldManager"))
    else:
        new = (patches.merged if content_type == patches.MERGE else patches.json_patched)(server.get(key), body)
    return (server.update if key in server.objects else server.create)(LOCKSTEP, new, dry_run=request.dry_run)
