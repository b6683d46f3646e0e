"""The calm after the faults: the user answers every hold, and everything has to come to rest as Git has it."""

import asyncio

from tests.simulation import fleets
from tests.simulation.kinds import APPLICATION, APPLICATION_SET, CRD, Key
from tests.simulation.manifests import Item, content_of
from tests.simulation.objects import (
    HOOK_FINALIZER,
    STOPS_APP_DELETION,
    STOPS_PRUNE,
    automation_of,
    cascades,
    held_objects,
    is_held,
    is_hook,
    is_idle,
    is_operating,
    name_of,
    operation_of,
    operation_state,
    options_of,
    results_of,
    status_of,
    tracked_by,
)
from tests.simulation.server import LOCKSTEP, finalizers_of, is_terminating, now

# Longer than a silent watch lasts, and shorter than the deadline that would end a stuck hook deletion.
_LONGEST_RECOVERY = 240
_MUTUAL_WAIT = 300  # of two apps that are being deleted, for a Namespace


class Calm:
    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._git = world.git

    @property
    def _apps(self):
        return self._server.of_kind(APPLICATION)

    async def run(self):
        world = self._world
        for app in self._apps:  # in place of the poll that would make up for a lost webhook
            if status_of(app).get("sync", {}).get("revision") != self._git.revision_of(app["spec"]["source"]):
                world.user.refresh(name_of(app))
        await self._until_none_of(self._unrest)
        if world.seen["missed event"] or world.seen["watch silence"] or world.random.random() < 0.2:
            world.note("every watch is listed again")
            world.compacted_to = len(self._server.history)  # for those that are reconnecting just now
            for watch in world.watches:
                watch.break_down("410")
        await asyncio.sleep(1 + world.longest_lag)
        await self._until_none_of(self._unrest)
        # One sync has to put an app right. Another may follow only where it depends on a second app, or after a hold.
        for _ in range(3):
            behind = list(dict.fromkeys(name for name, _ in self._differences() if name))
            began = len(self._server.history)
            for name in behind:
                world.note(f"one last sync of {name}")
                world.user.request(name, {"prune": True})
            await self._until_none_of(self._unrest)
            was_held = any(held_objects(change.new) for change in self._server.history[began:] if change.new)
            if not behind or (len(self._git.commits[self._git.head]) == 1 and not was_held):
                break
        await self._until_none_of(lambda: (problem for _, problem in self._differences()))

    async def _until_none_of(self, problems):
        deadline = now() + _LONGEST_RECOVERY
        while True:
            self._help()
            if not (problem := next(problems(), None)):
                return
            if now() > deadline + _MUTUAL_WAIT * self._is_waiting_for_a_leaving_app():
                self._world.fail("ends", f"{_LONGEST_RECOVERY} s after the faults, {problem}")
            await asyncio.sleep(1)

    def _is_waiting_for_a_leaving_app(self):
        return any("is being deleted, still uses it" in str(status_of(app).get("health")) for app in self._apps)

    def _help(self):
        """Answers the holds, and creates by hand each Namespace and CRD that an app needs and none provides."""
        wanted = {key for app in self._apps if not is_terminating(app) for key in self._git.wanted_by(app)}
        needed = {container for key in wanted for container in key.containers}
        for missing in sorted((needed | set(self._namespaces_of_delete_hooks())) - wanted):
            self._world.stranger.make(Item(missing))
        for app in filter(is_operating, self._apps):  # nothing replaces a sync to a chosen revision
            is_hopeless = any(item.is_broken for item in self._git.synced_by(app) or ())
            if is_hopeless and not operation_of(app)["initiatedBy"].get("automated"):
                self._world.user.terminate(name_of(app))
        waits = [operation_state(app).get("message", "") for app in filter(is_operating, self._apps)]
        for app in filter(is_idle, self._apps):  # without self-heal, only a person mends a dependency that has drifted
            if any(f" {name_of(app)}, which is OutOfSync" in wait for wait in waits):
                self._world.user.request(name_of(app), {"prune": True})
        for app in (*self._apps, *self._server.of_kind(APPLICATION_SET)):
            self._world.approver.answer(name_of(app))

    def _namespaces_of_delete_hooks(self):
        """But for those that the controller has deleted, which it must not do before the hooks have run."""
        for app in filter(is_terminating, self._apps):
            for item in self._git.folder(app["spec"]["source"]["path"]):
                if item.phases.endswith("Delete"):
                    changes = self._server.changes.get(namespace := item.key.containers[0], ())
                    if not any(change.actor == LOCKSTEP and change.is_deletion for change in changes):
                        yield namespace

    def _unrest(self):
        yield from fleets.unrest(self._world)
        for app in self._apps:
            if not is_idle(app):
                doing = status_of(app).get("health") if is_terminating(app) else operation_state(app).get("message")
                yield f"{name_of(app)} is still busy: {doing}; finalizers {finalizers_of(app)}"
            elif held := [entry["key"] for entry in held_objects(app) if is_held(entry)]:
                yield f"{name_of(app)} has not acted on the answers for {held}"
        for key, obj in self._server.objects.items():
            if HOOK_FINALIZER in finalizers_of(obj) and self._is_followed(obj):
                yield f"{key} still has the hook finalizer"
            elif is_terminating(obj) and self._is_followed(obj):
                yield f"{key} is still terminating"

    def _is_followed(self, obj):
        """Nothing releases the hooks of an app that had no finalizer, if it went while no replica ran."""
        if not is_hook(obj) or not self._world.seen["crash"] + self._world.seen["hand-over"]:
            return True
        return tracked_by(obj) in map(name_of, self._apps) or tracked_by(obj) in self._cascaded()

    def _cascaded(self):
        """The apps that are gone, and were deleted with the resources finalizer."""
        deletions = [each for each in self._server.history if each.key.kind == APPLICATION and each.is_deletion]
        last = {each.key: each.old for each in deletions if each.key not in self._server.objects}
        return {key.name: app for key, app in last.items() if cascades(app)}

    def _differences(self):
        """Each with the app whose sync would mend it."""
        for app in self._apps:
            if not operation_state(app).get("message", "").startswith("Operation terminated at its deadline"):
                yield from ((name_of(app), problem) for problem in self._differences_of(app))
        for name, app in self._cascaded().items():
            for key, obj in self._server.objects.items():
                if tracked_by(obj) == name and not is_hook(obj) and not self._may_outlive(app, key):
                    yield "", f"{key} has outlived its app"

    def _differences_of(self, app):
        name, wanted = name_of(app), self._git.wanted_by(app)
        for key, item in wanted.items():
            obj = self._server.objects.get(key)
            owners = [name_of(each) for each in self._apps if key in self._git.wanted_by(each)]
            if not obj or content_of(obj) != item.content or (key.kind != CRD and tracked_by(obj) not in owners):
                yield f"{key} is not as in Git"
        # A sync that was asked for by hand may say that it left out what it could not see.
        unseen = [
            each
            for each in results_of(app)
            if "could not be seen" in each.get("message", "") and not (automation_of(app) or {}).get("prune")
        ]
        for key, obj in self._server.objects.items():
            if tracked_by(obj) == name and key not in wanted and not is_hook(obj):
                if not options_of(obj) & STOPS_PRUNE and key not in map(Key.listed, unseen):
                    yield f"{key} has not been pruned"

    def _may_outlive(self, app, key):
        live = [options_of(change.new) for change in self._server.changes[key] if change.new]
        in_git = [self._git.wanted_by(app, revision).get(key) for revision in self._git.commits]
        options = set().union(*live, *(item.options for item in in_git if item))
        return key.kind in ("Namespace", CRD) or bool(options & STOPS_APP_DELETION)
