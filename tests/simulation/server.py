"""A model of the API server's storage: versions, UIDs, preconditions and finalizers. Objects are never mutated."""

import asyncio
from datetime import UTC, datetime
from typing import NamedTuple

from reconciler.kube.errors import ApiError

EPOCH = 1_800_000_000
LOCKSTEP = "lockstep"
FOREGROUND = "foregroundDeletion"
_SERVER_FIELDS = ("uid", "resourceVersion", "generation", "deletionTimestamp")


def wall_clock():
    return EPOCH + asyncio.get_running_loop().time()


def timestamp():
    return datetime.fromtimestamp(wall_clock(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Key(NamedTuple):
    kind: str
    name: str

    @classmethod
    def of(cls, obj):
        return cls(obj["kind"], obj["metadata"]["name"])

    def __str__(self):
        return f"{self.kind}/{self.name}"


class Change(NamedTuple):
    version: int
    actor: str
    key: Key
    old: dict | None
    new: dict | None


def with_metadata(obj, **fields):
    return obj | {"metadata": {name: value for name, value in (obj["metadata"] | fields).items() if value}}


def annotated(obj, annotations):
    return with_metadata(obj, annotations=annotations_of(obj) | annotations)


def annotations_of(obj):
    return obj["metadata"].get("annotations", {})


def finalizers_of(obj):
    return obj["metadata"].get("finalizers", []) if obj else []


def uid_of(obj):
    return obj and obj["metadata"]["uid"]


def is_terminating(obj):
    return "deletionTimestamp" in obj["metadata"]


class Server:
    def __init__(self):
        self.objects = {}
        self.history = []  # the change with version N is at index N - 1
        self.observers = []

    @property
    def version(self):
        return len(self.history)

    def get(self, key):
        if key not in self.objects:
            raise ApiError(404, "NotFound", f"{key} not found", {"name": key.name})
        return self.objects[key]

    def of_kind(self, kind):
        return [obj for key, obj in self.objects.items() if key.kind == kind]

    def create(self, actor, obj):
        if Key.of(obj) in self.objects:
            raise ApiError(409, "AlreadyExists", f"{Key.of(obj)} already exists")
        return self._store(actor, Key.of(obj), with_metadata(obj, uid=f"uid-{self.version + 1}", generation=1))

    def update(self, actor, obj):
        key = Key.of(obj)
        old = self.get(key)
        self._check(old, obj["metadata"])
        new = with_metadata(obj, **{name: old["metadata"].get(name) for name in _SERVER_FIELDS})
        if new == old:
            return old
        if is_terminating(old) and set(finalizers_of(new)) - set(finalizers_of(old)):
            raise ApiError(422, "Invalid", "no new finalizers can be added if the object is being deleted")
        if is_terminating(old) and not finalizers_of(new):
            self._store(actor, key, None)
            return new
        if new.get("spec") != old.get("spec"):
            new = with_metadata(new, generation=old["metadata"]["generation"] + 1)
        return self._store(actor, key, new)

    def delete(self, actor, key, *, foreground=False, preconditions=None):
        old = self.get(key)
        self._check(old, preconditions or {})
        if is_terminating(old):
            return
        finalizers = [*finalizers_of(old), *([FOREGROUND] if foreground else [])]
        dying = with_metadata(old, finalizers=finalizers, deletionTimestamp=timestamp())
        self._store(actor, key, dying if finalizers else None)

    def drop_finalizer(self, actor, key, finalizer):
        if finalizer in finalizers_of(obj := self.objects.get(key)):
            self.update(actor, with_metadata(obj, finalizers=[f for f in finalizers_of(obj) if f != finalizer]))

    def _check(self, old, expected):
        for name in ("uid", "resourceVersion"):
            if expected.get(name, old["metadata"][name]) != old["metadata"][name]:
                raise ApiError(409, "Conflict", f"the {name} of {Key.of(old)} is another")

    def _store(self, actor, key, new):
        old = self.objects.get(key)
        if new is None:
            del self.objects[key]
        else:
            new = self.objects[key] = with_metadata(new, resourceVersion=str(self.version + 1))
        self.history.append(Change(self.version + 1, actor, key, old, new))
        for observe in list(self.observers):
            observe(self.history[-1])
        return new
