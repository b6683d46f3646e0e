"""Leaves a cluster as Argo CD does, and writes the objects that configure it."""

import json

from tests.support.applying import Applier
from tests.support.controller import ARGO, CASCADE
from tests.support.waiting import eventually

LONG_AGO = "2024-05-01T10:00:00Z"
INSTANCE_LABEL = "app.kubernetes.io/instance"
EVERYTHING = {
    "sourceRepos": ["*"],
    "destinations": [{"server": "*", "namespace": "*"}],
    "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
}


def tracked(obj, instance, namespace, method="annotation", installation=""):
    group, metadata = obj["apiVersion"].rpartition("/")[0], obj["metadata"] | {"namespace": namespace}
    if "label" in method:
        metadata["labels"] = metadata.get("labels", {}) | {INSTANCE_LABEL: instance}
    if "annotation" in method:
        marks = {ARGO + "tracking-id": f"{instance}:{group}/{obj['kind']}:{namespace}/{metadata['name']}"}
        marks |= {ARGO + "installation-id": installation} if installation else {}
        metadata["annotations"] = metadata.get("annotations", {}) | marks
    return obj | {"metadata": metadata}


def entry(obj, namespace, **fields):
    """One of `status.resources`."""
    group, _, version = obj["apiVersion"].rpartition("/")
    named = {"group": group, "version": version, "kind": obj["kind"], "name": obj["metadata"]["name"]}
    is_hook = ARGO + "hook" in obj["metadata"].get("annotations", {})
    standing = {"hook": True, "requiresPruning": True} if is_hook else {"status": "Synced"}
    return {name: value for name, value in named.items() if value} | {"namespace": namespace} | standing | fields


def status_after_sync(spec, revision, entries):
    source, by = spec["source"], {"automated": True}
    return {
        "sync": {
            "status": "Synced",
            "revision": revision,
            "comparedTo": {"source": source, "destination": spec["destination"]},
        },
        "health": {"status": "Healthy", "lastTransitionTime": LONG_AGO},
        "resources": entries,
        "resourceHealthSource": "appTree",
        "sourceType": "Directory",
        "reconciledAt": LONG_AGO,
        "history": [{"id": 7, "revision": revision, "source": source, "deployedAt": LONG_AGO, "initiatedBy": by}],
        "operationState": {
            "operation": {"initiatedBy": by, "retry": {"limit": 5}, "sync": {"revision": revision, "prune": True}},
            "phase": "Succeeded",
            "message": "done",
            "startedAt": LONG_AGO,
            "finishedAt": LONG_AGO,
            "syncResult": {"revision": revision, "source": source},
        },
    }


async def synced_by_argocd(world, objects, *, name="app", method="annotation", installation="", **spec):
    """An app for the folder `name`, with its objects applied client-side. The controller must not be running."""
    revision = world.repo.commit({f"{name}/all.yaml": objects})
    app = await world.app(name=name, source={"path": name}, metadata={"finalizers": [CASCADE]}, **spec)
    marked = [tracked(obj, app.name, world.namespace, method, installation) for obj in objects]
    await Applier(world.kube, world.namespace).kubectl_apply(*marked)
    entries = [entry(obj, world.namespace) for obj in objects]
    await app.patch({"status": status_after_sync((await app.get())["spec"], revision, entries)})
    return app


async def set_project(world, name="default", labels=None, **spec):
    head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject"}
    metadata = {"name": name, "labels": labels or {}}
    await world.kube.apply(head | {"metadata": metadata, "spec": EVERYTHING | spec}, world.home)


async def set_secret(world, secret_name, secret_type, **data):
    metadata = {"name": secret_name, "labels": {ARGO + "secret-type": secret_type}}
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in data.items()}
    await world.kube.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": texts}, world.home
    )


async def grant(kube, account, namespace, verbs, *, resources=("*",), everywhere=False):
    """Gives a ServiceAccount of `namespace` these rights there, or in the whole cluster."""
    kind = "ClusterRole" if everywhere else "Role"
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": f"{namespace}-{account}"}}
    rules = [{"apiGroups": ["*"], "resources": list(resources), "verbs": verbs}]
    await kube.apply(head | {"kind": kind, "rules": rules}, namespace)
    binding = {
        "kind": f"{kind}Binding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": head["metadata"]["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
    }
    await kube.apply(head | binding, namespace)
    asked = {"namespace": namespace, "verb": verbs[0], "resource": resources[0]}
    spec = {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": asked}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "metadata": {}, "spec": spec}

    async def in_force():
        assert (await kube.create(review))["status"]["allowed"]

    await eventually(in_force)
