"""A live object, cut down to what decisions are made on."""

from dataclasses import dataclass
from sys import intern

from reconciler.model.annotations import HOOK_STAMP, SyncAnnotations, parse_annotations
from reconciler.model.health import Health
from reconciler.model.objects import HOOK_FINALIZER, Obj, ObjectKey, annotations_of, labels_of
from reconciler.model.times import parse_time
from reconciler.model.tracking import Tracking


@dataclass(frozen=True, slots=True)
class Live:
    key: ObjectKey
    api_version: str
    uid: str
    version: int
    tracked_by: str = ""  # the app that its tracking marks name
    dependent: bool = False  # it has owner references, so its owner decides when it goes
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    annotations: SyncAnnotations = SyncAnnotations()
    stamp: str = ""
    created_at: float = 0  # for hooks alone
    health: Health | None = None  # None: the kind has no check
    reacts_unseen: bool = False  # it has a health rule, but nothing shows which spec its status speaks of
    health_failed: bool = False  # its health script gave no answer, which says nothing about the object
    holds_wave: bool = True  # a wave waits for its health
    may_recover: bool = False  # Degraded may stand for one failed try of its controller
    unreported: bool = False  # it lacks a status that is to come
    completed: bool = False  # a custom resource that says that it has run to its end
    autoscaled: bool = False  # a controller has set its replicas

    @classmethod
    def of(cls, key: ObjectKey, api_version: str, obj: Obj, tracking: Tracking) -> "Live":
        """From the object's metadata alone, and so with no health."""
        metadata, annotations = obj["metadata"], annotations_of(obj)
        managers = (entry.get("manager") or "" for entry in metadata.get("managedFields") or ())
        return cls(
            key,
            intern(api_version),
            metadata.get("uid", ""),
            int(metadata.get("resourceVersion", 0)),
            tracked_by=intern(tracking.tracked_by(key, labels_of(obj), annotations, managers)),
            dependent=bool(metadata.get("ownerReferences")),
            terminating="deletionTimestamp" in metadata,
            finalizers=tuple(metadata.get("finalizers") or ()),
            annotations=parse_annotations(annotations),
            stamp=annotations.get(HOOK_STAMP, ""),
            created_at=(parse_time(metadata.get("creationTimestamp")) or 0) if HOOK_STAMP in annotations else 0,
        )

    @property
    def has_hook_finalizer(self) -> bool:
        return HOOK_FINALIZER in self.finalizers

    def belongs_to(self, instance: str) -> bool:
        return self.tracked_by == instance and not self.dependent
