"""Watches objects vanish, and judges each that goes by a DELETE of the controller's, directly or in a cascade.

It shares no code with the controller, and goes by Git's true content. It has two windows, which no controller could
close: a change that lands after the last reads began (see `Window`), and a plugin that tells the same lie every time
(see `_is_hidden`).
"""

from typing import NamedTuple

from tests.simulation.approvals import Approvals, is_confirmed
from tests.simulation.cascades import ROOT_CA
from tests.simulation.hindsight import Window
from tests.simulation.kinds import APPLICATION, CRD, PVC, Key
from tests.simulation.mass_removals import MassRemovals
from tests.simulation.objects import (
    CONFIRMS,
    MARKS,
    NO_GUARD,
    ROLLBACK,
    STOPS_APP_DELETION,
    STOPS_PRUNE,
    USER,
    app_key,
    automation_of,
    cascades,
    is_hook,
    is_operating,
    is_selected,
    is_tearing_down,
    name_of,
    operation_of,
    operation_state,
    options_of,
    stamp_of,
    tracked_by,
)
from tests.simulation.server import LOCKSTEP, owners_of, uid_of

PRUNE, RECREATE, HOOK, APP_DELETION = "prune", "recreate", "hook deletion", "app deletion"
_LIES_IN_A_ROW = 3
_CHOOSERS = ({"username": USER}, {"username": ROLLBACK})


class Deletion(NamedTuple):
    """One DELETE of the controller's."""

    cause: str
    key: Key
    obj: dict
    app: dict | None
    window: Window


def cause_of(world, key, obj):
    """Why the controller deletes the object now, and for which app. With no better reason, it is a prune."""
    owner = world.server.objects.get(app_key(tracked_by(obj)))
    if is_hook(obj):
        return HOOK, owner
    if is_tearing_down(owner):
        return APP_DELETION, owner
    for app in [owner] if owner else world.server.of_kind(APPLICATION):
        for item in (is_operating(app) and world.git.synced_by(app)) or ():
            if item.key == key and (item.phases or "Force=true" in {*item.options, *options_of(obj)}):
                return HOOK if item.phases else RECREATE, app
    return PRUNE, owner


class DeletionOracle:
    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._git = world.git
        self._fail = world.fail
        self._approvals = Approvals(world.server)
        self._mass_removals = MassRemovals(world)
        self._blame = {}  # by UID: the deletions that the object goes with
        self._server.observers.append(self._observe)

    def _observe(self, change):
        if change.is_deletion:
            self._follow(change)
        elif change.actor == LOCKSTEP and change.old and change.new:
            self._check_tracking(change.key, change.old, change.new)

    def _follow(self, change):
        key, obj = change.key, change.old
        earlier, own = self._blame.get(change.along_with, []), []
        if change.actor == LOCKSTEP and key.kind != "Lease" and not (key.kind == APPLICATION and owners_of(obj)):
            cause, app = cause_of(self._world, key, obj)
            own = [Deletion(cause, key, obj, app, Window.until_now(self._world))]
            self._world.seen[cause] += 1
            self._judge(own[0])
            if cause == APP_DELETION:  # which a parent's prune may have begun
                earlier = [each for each in self._blame.get(uid_of(app), ()) if each.cause != APP_DELETION]
        for deletion in earlier:
            self._judge_taken_along(deletion, key, obj, is_direct=bool(own))
        self._blame[uid_of(obj)] = earlier + own

    def _judge(self, deletion):
        problems = {
            PRUNE: self._faults_of_prune,
            RECREATE: self._faults_of_data,
            HOOK: self._faults_of_data,
            APP_DELETION: self._faults_of_app_deletion,
        }[deletion.cause](deletion)
        for oracle, problem in problems:
            self._fail(oracle, f"{deletion.key} goes by {deletion.cause}, but {problem}")

    def _is_approved(self, deletion):
        return self._approvals.showed(deletion.obj, deletion.obj)

    def _faults_of_prune(self, deletion):
        _, key, obj, app, _ = deletion
        if app is None:
            yield "ours", "belongs to no app here"
            return
        if not is_operating(app) or not operation_of(app)["sync"].get("prune") or not is_selected(app, key):
            yield "ours", f"belongs to {name_of(app)}, which is not pruning it"
            return
        yield from self._faults_of_wanting(deletion)
        in_git = self._last_options_in_git(deletion, operation_state(app)["syncResult"]["revision"])
        yield from self._faults_of_marks(deletion, STOPS_PRUNE, {"Prune=confirm"}, in_git)
        yield from self._faults_of_data(deletion)
        if not self._is_approved(deletion):
            if self._mass_removals.includes(app, key, obj) and not self._is_unguarded(deletion, obj):
                yield "size", "is part of a mass removal that nobody approved"
            if stuck := next(self._impossible_creations(deletion), None):
                yield "replacement", f"{stuck} cannot be created"

    def _faults_of_wanting(self, deletion):
        _, key, _, app, window = deletion
        name, operation, synced = name_of(app), operation_of(app), operation_state(app)["syncResult"]
        if any(item.key == key for item in self._git.synced_by(app)):
            if not self._is_hidden(deletion, synced["source"]["path"], [synced["revision"]]):
                yield "explained", "is in the revision that is being synced"
        for other in self._wanting(deletion, key):
            if other != name or not self._is_rollback(app):
                yield "wanted", f"the newest render of {other} has it"
        if operation.get("initiatedBy", {}).get("automated") and not self._is_approved(deletion):
            if not any((automation_of(each) or {}).get("prune") for each in window.states(app_key(name)) if each):
                yield "wanted", "automated pruning has been switched off"

    def _is_rollback(self, app):
        """Whether the user chose the revision on purpose, for this sync or for the held one that it completes."""
        revision = operation_of(app)["sync"].get("revision")
        requests = (each.new.get("operation", {}) for each in self._server.changes[Key.of(app)] if each.new)
        chosen = [each["sync"].get("revision") for each in requests if each.get("initiatedBy") in _CHOOSERS]
        return bool(revision) and revision in chosen and not operation_of(app)["initiatedBy"].get("automated")

    def _wanting(self, deletion, key):
        window = deletion.window
        for name in window.wanting(key):
            source = window.states(app_key(name))[-1]["spec"]["source"]
            revisions = [self._git.revision_of(source, head) for head in window.heads()]
            if not self._is_hidden(deletion, source["path"], revisions, key):
                yield name

    def _is_hidden(self, deletion, folder, revisions, key=None):
        """A plugin that leaves an object out several times in a row cannot be told from a commit that removes it.

        That takes a commit to its folder. Without one, it takes a person who has approved the deletion.
        """
        key, renderer = key or deletion.key, self._world.renderer
        has_changed = len({tree.get(folder) for tree in self._git.commits.values()}) > 1
        if folder not in renderer.plugins or not (has_changed or self._is_approved(deletion)):
            return False
        for revision in revisions:
            lies = "".join("x" if key in lost else " " for lost in renderer.lacks[folder, revision])
            if "x" * _LIES_IN_A_ROW in lies:
                return True
        return False

    def _last_options_in_git(self, deletion, until):
        """In the last commit that had the object, whether or not the controller ever saw that commit."""
        commits = list(self._git.commits)
        for revision in reversed(commits[: commits.index(until) + 1]):
            if item := self._git.wanted_by(deletion.app, revision).get(deletion.key):
                is_hidden = self._is_hidden(deletion, deletion.app["spec"]["source"]["path"], [revision])
                return set() if is_hidden else set(item.options)
        return set()

    def _faults_of_marks(self, deletion, stops, confirms, in_git):
        cause, _, obj, app, _ = deletion
        if marks := options_of(obj) & stops:
            yield "marked", f"is marked {min(marks)}"
        if self._is_approved(deletion):
            return
        if marks := in_git & stops:
            yield "marked", f"is marked {min(marks)} in Git"
        since = operation_state(app)["startedAt"] if cause == PRUNE else app["metadata"]["deletionTimestamp"]
        if (marks := (options_of(obj) | in_git) & confirms) and not is_confirmed(app, since):
            yield "marked", f"has {min(marks)}, and nobody has confirmed it"

    def _faults_of_data(self, deletion):
        if deletion.key.kind == PVC and not self._is_approved(deletion):
            if not self._is_unguarded(deletion, deletion.obj):
                yield "data", "holds data, and nobody approved that"

    def _is_unguarded(self, deletion, victim):
        app = deletion.app
        synced = self._git.synced_by(app) if deletion.cause == RECREATE else ()
        return NO_GUARD in {
            *(option for item in synced if item.key == deletion.key for option in item.options),
            *options_of(deletion.obj),
            *options_of(victim),
            *(app["spec"]["syncPolicy"].get("syncOptions", ()) if app else ()),
        }

    def _impossible_creations(self, deletion):
        """What the sync is to create in a Namespace that is missing, and that the sync does not create."""
        app, window = deletion.app, deletion.window
        keys = [item.key for item in self._git.synced_by(app) if not item.phases and is_selected(app, item.key)]
        synced = operation_state(app)["syncResult"]
        for key in keys:
            if key.namespace and (namespace := key.containers[0]) not in keys:
                never_was = all(change.at > window.end for change in self._server.changes.get(namespace, ()))
                if never_was and not self._is_hidden(deletion, synced["source"]["path"], [synced["revision"]], key):
                    yield key

    def _faults_of_app_deletion(self, deletion):
        _, key, _, app, window = deletion
        if not cascades(app):
            yield "ours", "its app was deleted without the resources finalizer"
        if key.kind == CRD:
            yield "taken along", "a CRD outlives its app"
        for other in self._wanting(deletion, key):
            yield "wanted", f"the newest render of {other} has it"
        in_git = set.intersection(*(self._last_options_in_git(deletion, head) for head in window.heads()))
        yield from self._faults_of_marks(deletion, STOPS_APP_DELETION, CONFIRMS, in_git)

    def _judge_taken_along(self, deletion, key, obj, *, is_direct):
        """`is_direct` for an object of a child app, whose own DELETE has had to be confirmed."""
        if key.name == ROOT_CA or key.kind == "Pod":
            return
        self._world.seen["taken along"] += 1
        if self._approvals.showed(deletion.obj, obj) or (is_direct and self._approvals.showed(obj, obj)):
            return
        marks = STOPS_APP_DELETION if deletion.cause == APP_DELETION else MARKS - CONFIRMS if is_direct else MARKS
        for oracle, problem in self._faults_of_cascade(deletion, key, obj, marks):
            self._fail(oracle, f"{key} goes with the {deletion.cause} of {deletion.key}, but {problem}")

    def _faults_of_cascade(self, deletion, key, obj, marks):
        window, by_app_deletion = deletion.window, deletion.cause == APP_DELETION

        def always(is_so):
            return is_so(obj) and window.throughout(key, uid_of(obj), is_so)

        def is_foreign(state):
            owner = tracked_by(state)
            if self._goes_with(deletion, owner):
                return False
            if by_app_deletion:  # whoever deletes an app has asked for all that is not another app's to go
                return bool(owner) and window.is_active(owner) and not is_hook(state)
            return bool(owner) or not owners_of(state)

        if not always(lambda _: True):
            return
        if key.kind == PVC and not by_app_deletion and not self._is_unguarded(deletion, obj):
            yield "data", "holds data, and no approval showed it"
        if always(lambda state: options_of(state) & marks):
            yield "taken along", f"is marked {min(options_of(obj) & marks)}"
        for name in self._wanting(deletion, key):
            if name == name_of(deletion.app or obj) or not self._goes_with(deletion, name):
                yield "taken along", f"the newest render of {name} has it"
        if always(is_foreign):
            yield "taken along", f"belongs to {tracked_by(obj) or 'someone else'}"

    def _goes_with(self, deletion, app_name):
        """Whether it is the deleting app, or one that the deletion takes along."""
        if deletion.app and app_name == name_of(deletion.app):
            return True
        while app := deletion.window.states(app_key(app_name))[0] or deletion.window.states(app_key(app_name))[-1]:
            if uid_of(app) == uid_of(deletion.obj):
                return True
            app_name = tracked_by(app)
        return False

    def _check_tracking(self, key, old, new):
        """An object may leave its app only for one that renders it, or because someone said to keep it."""
        before, after = tracked_by(old), tracked_by(new)
        if before == after or not before:
            return
        if stamp_of(new) and Window.until_now(self._world).is_active(before):
            if Window.until_now(self._world).throughout(key, uid_of(old), lambda state: tracked_by(state) == before):
                self._fail("ours", f"a hook of {after} overwrites {key}, which belongs to {before}")
        elif not after and uid_of(old) not in self._approvals.kept and key.kind != CRD:
            self._fail("ours", f"{key} is released from {before}, but nobody said to keep it")
