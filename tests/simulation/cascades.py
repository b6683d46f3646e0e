"""What deletes one object along with another: the garbage collector, and the controllers of Namespaces and CRDs."""

from tests.simulation.cluster import Controller
from tests.simulation.kinds import CRD, Key
from tests.simulation.server import (
    CRD_CLEANUP,
    FOREGROUND,
    ORPHAN,
    finalizers_of,
    owners_of,
    uid_of,
    with_metadata,
)

ROOT_CA = "kube-root-ca.crt"
_COLLECTOR, _CLEANER = "collector", "cleaner"


class GarbageCollector(Controller):
    def _react(self, change):
        if change.new is None:
            if self._dependents_of(change.old):
                self._world.later(1, self._collect, change.old)
        elif change.is_deletion and FOREGROUND in finalizers_of(change.new):
            self._after(1, self._collect_in_foreground, change.new)
        elif change.is_deletion and ORPHAN in finalizers_of(change.new):
            self._after(1, self._orphan, change.new)

    def _dependents_of(self, owner):
        uid = uid_of(owner)
        return [obj for obj in self._server.objects.values() if any(each["uid"] == uid for each in owners_of(obj))]

    def _collect(self, owner, propagation="Background"):
        for obj in self._dependents_of(owner):
            if self._has_another_owner(obj, owner):
                self._disown(obj, owner)
            else:
                policy = propagation if self._dependents_of(obj) else "Background"
                self._server.delete(_COLLECTOR, Key.of(obj), propagation=policy, along_with=uid_of(owner))

    def _has_another_owner(self, obj, owner):
        others = {each["uid"] for each in owners_of(obj)} - {uid_of(owner)}
        return any(uid_of(each) in others for each in self._server.objects.values())

    def _disown(self, obj, owner):
        others = [each for each in owners_of(obj) if each["uid"] != uid_of(owner)]
        self._server.update(_COLLECTOR, with_metadata(obj, ownerReferences=others))

    def _collect_in_foreground(self, owner):
        self._collect(owner, "Foreground")
        if any(each.get("blockOwnerDeletion") for obj in self._dependents_of(owner) for each in owners_of(obj)):
            self._after(3, self._collect_in_foreground, owner)
        else:
            self._server.drop_finalizer(_COLLECTOR, Key.of(owner), FOREGROUND)

    def _orphan(self, owner):
        for obj in self._dependents_of(owner):
            self._disown(obj, owner)
        self._server.drop_finalizer(_COLLECTOR, Key.of(owner), ORPHAN)


class Containers(Controller):
    """Empties a Namespace or a CRD that is being deleted, and then lets it go."""

    def _react(self, change):
        if change.key.kind == "Namespace" and not change.old:
            self._after(0.1, self._publish_root_ca, change.new)
        elif change.key.kind in ("Namespace", CRD) and change.is_deletion:
            self._after(1, self._empty, change.new)

    def _publish_root_ca(self, namespace):
        key = Key("ConfigMap", namespace["metadata"]["name"], ROOT_CA)
        if self._server.has_room_for(key):
            self._server.create("publisher", key.new())

    def _empty(self, container):
        key = Key.of(container)
        inside = [each for each in self._server.objects if key in each.containers]
        for each in inside:
            self._server.delete(_CLEANER, each, along_with=uid_of(container))
        if any(each in self._server.objects for each in inside):
            self._after(3, self._empty, container)
        elif key.kind == CRD:
            self._server.drop_finalizer(_CLEANER, key, CRD_CLEANUP)
        else:
            self._server.update(_CLEANER, container | {"spec": {"finalizers": []}})
