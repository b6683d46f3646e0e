"""Objects that are dangerous to delete, checks on what still exists, and a user's side of a hold."""

import json
import time

from reconciler.kube.errors import ApiError
from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.model.objects import group_kind_of
from reconciler.model.times import format_time
from tests.support.controller import ARGO, AUTO, CASCADE, App, annotated, config_map
from tests.support.waiting import eventually

HOLD = "lockstep/hold"
BROKEN = "apiVersion: v1\nkind: ConfigMap\nmetadata: ["
# No such kind is served, so the garbage collector leaves the app alone.
GENERATED = {"ownerReferences": [{"apiVersion": "example.com/v1", "kind": "ApplicationSet", "name": "s", "uid": "1"}]}
CASCADING = {"finalizers": [CASCADE]}


def maps(names, value="1"):
    return [config_map(name, value) for name in names]


def with_metadata(obj, **fields):
    return obj | {"metadata": obj["metadata"] | fields}


def helm_kept(obj):
    return with_metadata(obj, annotations=obj["metadata"].get("annotations", {}) | {"helm.sh/resource-policy": "keep"})


def owned_by(obj, owner):
    """`owner` is a live object."""
    identity = {name: owner["metadata"][name] for name in ("name", "uid")}
    return with_metadata(obj, ownerReferences=[{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}])


def secret(name):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}


def claim(name, mode="ReadWriteOnce", **annotations):
    """It stays Pending unless `provision` has made a volume for it, so its app's health leaves it out."""
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    obj = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}
    return annotated(obj, ignore_healthcheck="true", **annotations)


async def provision(world, name):
    """A volume that binds to the claim of this name. Nothing ever mounts it."""
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "none.example.com", "volumeHandle": name},
        "claimRef": {"namespace": world.namespace, "name": name},
    }
    metadata = {"name": f"{world.namespace}-{name}"}
    await world.kube.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})


def child_app(world, name, path=None, *, automated=AUTO, cascading=True, **spec):
    """The manifest of the Application that `world.app(name=name, source={"path": name})` would create."""
    metadata = {"name": f"{name}-{world.home[-8:]}", "namespace": world.home} | (CASCADING if cascading else {})
    defaults = {
        "project": "default",
        "source": {"repoURL": world.repo.url, "path": path or name, "targetRevision": "main"},
        "destination": {"server": IN_CLUSTER_SERVER, "namespace": world.namespace},
        "syncPolicy": {"automated": automated},
    }
    return {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": metadata, "spec": defaults | spec}


async def read(world, obj):
    """The live object for a manifest, or None."""
    metadata = obj["metadata"]
    kind = str(group_kind_of(obj))  # many tests have a Widget
    return await world.kube.get(kind, metadata["name"], metadata.get("namespace", world.namespace))


async def existing(world, *manifests):
    """Waits for them, and returns the live objects."""
    return [await eventually(lambda each=each: read(world, each)) for each in manifests]


async def intact(world, *objects):
    """Asserts that these very objects exist, and that nothing has asked for their deletion."""
    __tracebackhide__ = True
    for obj in objects:
        name, now = f"{obj['kind']} {obj['metadata']['name']}", await read(world, obj)
        assert now, f"{name} is gone"
        assert now["metadata"]["uid"] == obj["metadata"]["uid"], f"{name} was deleted and created anew"
        assert "deletionTimestamp" not in now["metadata"], f"{name} is being deleted"


async def vanished(world, *objects):
    async def are_gone():
        for obj in objects:
            assert await read(world, obj) is None, f"{obj['kind']} {obj['metadata']['name']} exists"

    await eventually(are_gone)


async def doomed(world, obj):
    """Waits until it is gone or going. A Namespace takes many seconds to go."""

    async def is_going():
        now = await read(world, obj)
        return now is None or "deletionTimestamp" in now["metadata"]

    await eventually(is_going)


async def deleted(app):
    async def is_gone():
        found = await app.get()
        assert found is None, found

    await eventually(is_gone)


async def owner_of(world, obj):
    """The app that the object's tracking annotation names, or ""."""
    annotations = (await read(world, obj))["metadata"].get("annotations", {})
    return annotations.get(ARGO + "tracking-id", "").partition(":")[0]


def held_in(status):
    """The stored entries that wait for an answer, by the name of their object and in their order."""
    stored = [json.loads(each["message"]) for each in status.get("conditions", ()) if each["type"] == HOLD]
    entries = (entry for each in stored for entry in each.get("objects", ()) if "answer" not in entry)
    return {entry["key"][3]: entry for entry in entries if codes(entry) or any(map(codes, entry.get("takes", ())))}


def codes(entry):
    return {reason["code"] for reason in entry.get("reasons", ())}


def takes(entry):
    """What would go along, by name, with the codes of the reasons against that."""
    return {each["key"][3]: codes(each) for each in entry.get("takes", ())}


def is_idle(status):
    return status.get("operationState", {}).get("phase") not in ("Running", "Terminating")


async def held(app, *names, idle=True):
    """Waits until exactly these objects are held, and with `idle` for the end of the sync. Returns their entries."""
    return held_in(await app.until(lambda status: set(held_in(status)) == set(names) and (is_idle(status) or not idle)))


async def no_hold(app):
    kinds = (HOLD, "PruneHeldWarning")
    await app.until(lambda status: all(each["type"] not in kinds for each in status.get("conditions", ())))


async def answer(app, *names, action="Delete", user="ada"):
    """Answers for these objects, or for all, by writing to the stored hold as `lockstep approve` does."""

    async def written():
        found = await app.get()
        [condition] = [each for each in found["status"]["conditions"] if each["type"] == HOLD]
        stored = json.loads(condition["message"])
        for entry in stored["objects"]:
            if not names or entry["key"][3] in names:
                entry["answer"] = {"action": action, "user": user}
        condition["message"] = json.dumps(stored)
        version = {"resourceVersion": found["metadata"]["resourceVersion"]}
        try:
            return await app.patch({"metadata": version, "status": {"conditions": found["status"]["conditions"]}})
        except ApiError as error:
            if error.status != 409:
                raise
            return False

    await eventually(written)


async def annotate_approval(app, ahead=1):
    """Argo CD's way, which has whole seconds."""
    await app.patch({"metadata": {"annotations": {ARGO + "deletion-approved": format_time(time.time() + ahead)}}})


def app_of(world, manifest):
    return App(world, manifest["metadata"]["name"])
