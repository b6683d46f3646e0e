"""A model of the API server's storage: versions, UIDs, preconditions and finalizers. Objects are never mutated."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.kube.errors import ApiError
from tests.simulation.kinds import CRD, PVC, Key, namespace_key

EPOCH = 1_800_000_000
LOCKSTEP = "lockstep"
FOREGROUND, ORPHAN = "foregroundDeletion", "orphan"
CRD_CLEANUP = "customresourcecleanup.apiextensions.k8s.io"
PVC_PROTECTION = "kubernetes.io/pvc-protection"
_PROPAGATION_FINALIZERS = {"Foreground": [FOREGROUND], "Orphan": [ORPHAN], "Background": []}
_SERVER_FIELDS = ("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp")
_FIRST_FIELDS = {
    "Namespace": {"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}},
    PVC: {"status": {"phase": "Pending"}},
    CRD: {"status": {"conditions": [{"type": name, "status": "True"} for name in ("NamesAccepted", "Established")]}},
}


def now():
    return asyncio.get_running_loop().time()


def wall_clock():
    return EPOCH + now()


def timestamp():
    return datetime.fromtimestamp(wall_clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Change(NamedTuple):
    version: int
    at: float
    actor: str
    key: Key
    old: dict | None
    new: dict | None
    along_with: str  # for a deletion by a cascade: the UID of the owner, Namespace or CRD

    @property
    def is_deletion(self):
        """Whether this is the change that dooms the object. Finalizers may keep it for a while."""
        return bool(self.old) and not is_terminating(self.old) and (not self.new or is_terminating(self.new))


def with_metadata(obj, **fields):
    return obj | {"metadata": {name: value for name, value in (obj["metadata"] | fields).items() if value}}


def annotated(obj, annotations):
    return with_metadata(obj, annotations=annotations_of(obj) | annotations)


def annotations_of(obj):
    return obj["metadata"].get("annotations", {})


def finalizers_of(obj):
    return obj["metadata"].get("finalizers", []) if obj else []


def owners_of(obj):
    return obj["metadata"].get("ownerReferences", [])


def reference_to(owner):
    names = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"]}
    return names | {"uid": uid_of(owner), "blockOwnerDeletion": True}


def uid_of(obj):
    return obj and obj["metadata"]["uid"]


def is_terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


def _has_finalizers(obj):
    return bool(finalizers_of(obj) or (obj["kind"] == "Namespace" and obj["spec"]["finalizers"]))


class Server:
    def __init__(self):
        self.objects = {}
        self.history = []  # the change with version N is at index N - 1
        self.changes = defaultdict(list)  # the same, by key
        self.observers = []
        self._restores = 0

    @property
    def version(self):
        return len(self.history)

    def restore(self, version):
        """As from a backup of etcd, with no bump of the revision."""
        del self.history[version:]
        self.objects.clear()
        self.changes.clear()
        self._restores += 1
        for change in self.history:
            self.changes[change.key].append(change)
        self.objects.update({key: changes[-1].new for key, changes in self.changes.items() if changes[-1].new})

    def get(self, key):
        if key not in self.objects:
            raise ApiError(404, "NotFound", f"{key} not found", {"name": key.name})
        return self.objects[key]

    def of_kind(self, kind):
        return [obj for key, obj in self.objects.items() if key.kind == kind]

    def is_active(self, key):
        return key in self.objects and not is_terminating(self.objects[key])

    def has_room_for(self, key):
        return key not in self.objects and all(map(self.is_active, key.containers))

    def create(self, actor, obj, *, dry_run=False):
        key = Key.of(obj)
        if key.namespace and is_terminating(self.get(namespace_key(key.namespace))):
            raise ApiError(403, "Forbidden", f"the namespace {key.namespace} is being terminated")
        if not all(map(self.is_active, key.containers)):
            raise ApiError(403, "Forbidden", "create not allowed while custom resource definition is terminating")
        if key in self.objects:
            raise ApiError(409, "AlreadyExists", f"{key} already exists")
        new = with_metadata(
            obj | _FIRST_FIELDS.get(key.kind, {}),
            uid=f"u{self.version + 1}{'r' * self._restores}",
            generation=1,
            creationTimestamp=timestamp(),
            finalizers=finalizers_of(obj) + [PVC_PROTECTION] * (key.kind == PVC),
        )
        return new if dry_run else self._store(actor, key, new)

    def update(self, actor, obj, *, dry_run=False):
        key = Key.of(obj)
        old = self.get(key)
        self._check(old, obj["metadata"])
        kept = {name: old["metadata"].get(name) for name in _SERVER_FIELDS}
        kept["managedFields"] = obj["metadata"].get("managedFields") or old["metadata"].get("managedFields")
        new = with_metadata(obj, **kept)
        if new == old:
            return old
        if is_terminating(old) and set(finalizers_of(new)) - set(finalizers_of(old)):
            raise ApiError(422, "Invalid", "no new finalizers can be added if the object is being deleted")
        if new.get("spec") != old.get("spec"):
            if key.kind == PVC:
                raise ApiError(422, "Invalid", "spec is immutable after creation")
            new = with_metadata(new, generation=old["metadata"]["generation"] + 1)
        if dry_run:
            return new
        if is_terminating(old) and not _has_finalizers(new):
            self._store(actor, key, None)
            return new
        return self._store(actor, key, new)

    def delete(self, actor, key, *, propagation="Background", preconditions=None, along_with="", dry_run=False):
        old = self.get(key)
        self._check(old, preconditions or {})
        if is_terminating(old) or dry_run:
            return
        added = [CRD_CLEANUP] if key.kind == CRD else _PROPAGATION_FINALIZERS[propagation]
        dying = with_metadata(old, finalizers=finalizers_of(old) + added, deletionTimestamp=timestamp())
        if key.kind == "Namespace":
            dying |= {"status": {"phase": "Terminating"}}
        self._store(actor, key, dying if _has_finalizers(dying) else None, along_with)

    def drop_finalizer(self, actor, key, finalizer):
        if finalizer in finalizers_of(obj := self.objects.get(key)):
            self.update(actor, with_metadata(obj, finalizers=[f for f in finalizers_of(obj) if f != finalizer]))

    def _check(self, old, expected):
        for name in ("uid", "resourceVersion"):
            if expected.get(name, old["metadata"][name]) != old["metadata"][name]:
                raise ApiError(409, "Conflict", f"the {name} of {Key.of(old)} is another")

    def _store(self, actor, key, new, along_with=""):
        old = self.objects.get(key)
        if new is None:
            del self.objects[key]
        else:
            new = self.objects[key] = with_metadata(new, resourceVersion=str(self.version + 1))
        change = Change(self.version + 1, now(), actor, key, old, new, along_with)
        self.history.append(change)
        self.changes[key].append(change)
        for observe in list(self.observers):
            observe(change)
        return new
