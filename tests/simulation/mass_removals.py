"""Tells which objects are part of a mass removal."""

from tests.simulation.kinds import APPLICATION
from tests.simulation.objects import (
    NO_GUARD,
    STOPS_APP_DELETION,
    STOPS_PRUNE,
    STRANGER,
    attempt_of,
    cascades,
    is_hook,
    is_selected,
    name_of,
    operation_of,
    operation_state,
    options_of,
    tracked_by,
)
from tests.simulation.server import is_terminating, uid_of

_MANY = 5
_SUCCESS = ("Running", "Succeeded")


class MassRemovals:
    """An object stays part of one until it is wanted again, so that approving some does not let the rest go."""

    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._before = {}  # by attempt: what each app had when it began
        self._members = {}  # by UID: the revision that was the head when it became one
        self._server.observers.append(self._observe)

    def includes(self, app, key, obj):
        self._count(app)
        if (since := self._members.get(uid_of(obj))) is None:
            return False
        revisions = list(self._world.git.commits)
        return not any(key in self._world.git.wanted_by(app, each) for each in revisions[revisions.index(since) :])

    def _observe(self, change):
        if change.key.kind == APPLICATION and (attempt := attempt_of(change.new)):
            if attempt not in self._before:
                self._before[attempt] = self._inventory()
            if (operation_state(change.old).get("phase"), operation_state(change.new)["phase"]) == _SUCCESS:
                self._count(change.new)

    def _inventory(self):
        owned = {}
        for key, obj in self._server.objects.items():
            if tracked_by(obj) and not is_hook(obj) and not is_terminating(obj):
                owned.setdefault(tracked_by(obj), {})[key] = obj
        return owned

    def _count(self, app):
        git, inventory = self._world.git, self._before.get(attempt_of(app), {})
        if not operation_of(app)["sync"].get("prune"):
            return
        had = inventory.get(name_of(app), {})
        synced = {item.key for item in git.synced_by(app) or () if not item.phases}
        wanted = synced.union(*map(git.wanted_by, self._server.of_kind(APPLICATION)))
        lost = {key: obj for key, obj in had.items() if key not in wanted and is_selected(app, key) and self._goes(key)}

        def weight(key, obj, counts=self._goes_with_its_app):
            is_parent = key.kind == APPLICATION and cascades(obj)
            taken = [each for each in inventory.get(key.name, {}).items() if is_parent and counts(each[0])]
            return 1 + sum(weight(*each, counts) for each in taken)

        before = sum(weight(*each, counts=bool) for each in had.items())
        # What a stranger has deleted meanwhile is created anew.
        intact = {
            key for key in had if not any(each.actor == STRANGER and not each.new for each in self._server.changes[key])
        }
        shrinkage = sum(weight(*each) for each in lost.items()) - len(synced - intact)
        apps = sum(key.kind == APPLICATION and cascades(obj) for key, obj in lost.items())
        if apps >= _MANY or (shrinkage >= _MANY and shrinkage * 2 > before):
            self._members |= {uid_of(obj): git.head for obj in lost.values()}

    def _goes_with_its_app(self, key):
        states = (change.new for change in self._server.changes[key] if change.new)
        return self._goes(key) and not any(options_of(state) & STOPS_APP_DELETION for state in states)

    def _goes(self, key):
        """False if a mark may have saved it, or if others have meddled so that it may not have been counted."""
        states = [change for change in self._server.changes[key] if change.new]
        is_marked = any(options_of(change.new) & (STOPS_PRUNE | {NO_GUARD}) for change in states)
        return not is_marked and all(change.actor != STRANGER for change in self._server.changes[key])
