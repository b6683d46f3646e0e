"""Remembers what each approval showed, by the Application as the approver read it."""

from tests.simulation.kinds import APPLICATION, APPLICATION_SET
from tests.simulation.objects import APPROVED, APPROVER, held_objects
from tests.simulation.server import annotations_of, uid_of


class Approvals:
    def __init__(self, server):
        self.kept = set()  # UIDs
        self._shown = {}  # by the UID of an approved object: its own, and those of what it takes along
        server.observers.append(self._observe)

    def showed(self, deleted, victim):
        """Whether the deletion of one object was approved with the other in sight."""
        return uid_of(victim) in self._shown.get(uid_of(deleted), ())

    def _observe(self, change):
        if change.actor != APPROVER or change.key.kind not in (APPLICATION, APPLICATION_SET):
            return
        for_all = annotations_of(change.new).get(APPROVED) != annotations_of(change.old).get(APPROVED)
        for before, entry in zip(held_objects(change.old), held_objects(change.new), strict=True):
            action = entry.get("answer", {}).get("action") if "answer" not in before else None
            if action == "Keep":
                self.kept.add(entry["uid"])
            elif action == "Delete" or for_all:
                shown = self._shown.setdefault(entry["uid"], {entry["uid"]})
                shown.update(each["uid"] for each in entry.get("takes", ()))


def is_confirmed(app, since):
    """Argo CD's rule for an object with a `confirm` option. Times in this format sort as text."""
    return annotations_of(app).get(APPROVED, "") >= since
