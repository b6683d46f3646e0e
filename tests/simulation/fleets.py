"""ApplicationSets, dependencies and automatic rollback: the generator, and the oracles that watch them."""

from collections import Counter

from reconciler.model.errors import RepositoryUnavailableError
from reconciler.sets.plan import Generation
from tests.simulation.approvals import Approvals
from tests.simulation.hindsight import Window
from tests.simulation.kinds import APPLICATION, APPLICATION_SET, PVC, Key
from tests.simulation.manifests import app_spec, retry
from tests.simulation.objects import (
    CONTROL_NAMESPACE,
    RESOURCES_FINALIZER,
    ROLLBACK,
    app_key,
    is_hook,
    is_idle,
    is_operating,
    is_tearing_down,
    name_of,
    operation_of,
    operation_state,
    status_of,
    tracked_by,
)
from tests.simulation.server import LOCKSTEP, annotations_of, is_terminating, now, owners_of, uid_of

SET_KEY = Key(APPLICATION_SET, CONTROL_NAMESPACE, "fleet")
MEMBER, DEPENDS_ON = "member", "lockstep/depends-on"
_FRESH_FOR = 11  # seconds for which the controller may act on a generation
_MANY = 5


def members_in(git, revision=""):
    """The set has an app for each folder of that name."""
    return {name for name, items in git.commits[revision or git.head].items() if name.startswith(MEMBER) and items}


def stage_of(name):
    return str(int(name.removeprefix(MEMBER)) % 2)


class Generator:
    """Stands in for the generators. A cached answer may lack any apps, and in a blackout every answer lacks all."""

    def __init__(self, world):
        self.blackout_until = 0
        self._world = world

    async def generate(self, appset, settings, *, not_before, uncached):
        world, names = self._world, sorted(members_in(self._world.git))
        await world.stall(world.random.uniform(0, 0.3))
        if world.strikes("generator outage"):
            raise RepositoryUnavailableError("the provider is down")
        if now() < self.blackout_until:
            names = []
        elif not uncached and world.strikes("partial generation"):
            names = [name for name in names if world.random.random() < 0.6]
        world.note(f"{'an uncached' if uncached else 'a'} generation has {names}")
        return Generation([self._app(name) for name in names])

    def _app(self, name):
        app = app_key(name).new(finalizers=[RESOURCES_FINALIZER], labels={"stage": stage_of(name)})
        return app | {
            "spec": app_spec(name, {"automated": {"prune": True}, "retry": retry(1)}) | {"project": "default"}
        }


def is_ready(app):
    status = status_of(app)
    return (status.get("sync", {}).get("status"), status.get("health", {}).get("status")) == ("Synced", "Healthy")


def _needs(app):
    return annotations_of(app).get(DEPENDS_ON, "").split() if app else []


class FleetOracles:
    """They share no code with the controller."""

    def __init__(self, world):
        self._world = world
        self._server = world.server
        self._git = world.git
        self._fail = world.fail
        self._approvals = Approvals(world.server)
        self._rollouts = Counter()  # by UID and revision
        self._left = set()  # the app and revision of each rollback, until a person syncs
        self._server.observers.append(self._observe)

    def _observe(self, change):
        key, old, new = change.key, change.old, change.new
        if key.kind == APPLICATION and new and "operation" in new and new["operation"] != (old or {}).get("operation"):
            self._check_request(new, old)
        if change.actor != LOCKSTEP:
            return
        if key.kind == APPLICATION and change.is_deletion and owners_of(old):
            self._check_removal(old)
        elif (app := self._server.objects.get(app_key(tracked_by(new or old)))) and key.kind != APPLICATION:
            if change.is_deletion and is_tearing_down(app):
                self._check_teardown(app, old)
            elif new and is_operating(app) and not is_hook(new) and not is_terminating(new):
                self._check_turn(app)

    def _check_removal(self, app):
        self._world.seen["removal from a set"] += 1
        name, start = name_of(app), Window.until_now(self._world).start - _FRESH_FOR
        if self._approvals.showed(app, app) or is_terminating(self._server.objects[SET_KEY]):
            return
        heads = [members_in(self._git, each) for each in Window(self._world, start, now()).heads()]
        if all(name in each for each in heads):
            self._fail("generated", f"{name} is deleted, though the set has it")
        elif not any(heads):
            self._fail("empty set", f"{name} is deleted, though the set is empty")
        present = {name_of(each) for each in self._server.of_kind(APPLICATION) if not is_terminating(each)} | {name}
        if all(len(present - each) >= _MANY for each in heads) and len(self._git.commits) == 2:
            self._fail("size", f"{name} goes in a mass removal that nobody approved")

    def _check_teardown(self, app, obj):
        if obj["kind"] == PVC and owners_of(app) and not self._approvals.showed(obj, obj):
            self._fail("data", f"{name_of(obj)} goes with a generated app, and nobody approved that")
        for other in self._server.of_kind(APPLICATION):
            if name_of(app) in _needs(other):
                self._fail("dependencies", f"{name_of(obj)} is deleted while {name_of(other)} depends on its app")

    def _check_turn(self, app):
        operation, revision = operation_of(app), operation_state(app).get("syncResult", {}).get("revision")
        if not operation["initiatedBy"].get("automated"):
            return
        earlier = _needs(app)
        if operation["initiatedBy"].get("username") and stage_of(name_of(app)) == "1":
            throughout = set.intersection(*(members_in(self._git, each) for each in self._git.commits))
            earlier = [name for name in throughout if stage_of(name) == "0"]
        for name in earlier:
            self._world.seen["sync after another app"] += 1
            states = (change.new for change in self._server.changes[app_key(name)])
            if not any(is_ready(each) and self._is_no_older(each, revision) for each in states):
                self._fail("dependencies", f"{name_of(app)} syncs {revision} before {name} was ready at that commit")

    def _is_no_older(self, app, revision):
        return self._git.pushed_at[status_of(app)["sync"]["revision"]] >= self._git.pushed_at[revision]

    def _check_request(self, app, old):
        name, operation = name_of(app), app["operation"]
        initiator, revision = operation["initiatedBy"], operation["sync"].get("revision")
        if initiator.get("username") == ROLLBACK:
            self._check_rollback(app, operation_state(old)["syncResult"]["revision"], revision)
        elif not initiator.get("automated"):
            self._left = {each for each in self._left if each[0] != name}
        elif (name, revision) in self._left:
            self._fail("rollback", f"{name} returns to {revision}, which it was rolled back from")
        elif initiator.get("username"):
            self._rollouts[uid_of(app), revision] += 1
            by_hand = [
                each for each in self._server.changes[Key.of(app)] if each.actor == "user" and each.new.get("operation")
            ]
            if self._rollouts[uid_of(app), revision] > 1 and not by_hand:
                self._fail("once", f"the rollout syncs {name} to {revision} a second time")

    def _check_rollback(self, app, left, revision):
        self._world.seen["rollback"] += 1
        name = name_of(app)
        if (name, left) in self._left:
            self._fail("rollback", f"{name} is rolled back from {left} a second time")
        self._left.add((name, left))
        if any(item.is_broken for item in self._git.folder(name, revision)):
            lacks = self._world.renderer.lacks[name, revision]
            if not any(lacks) and all(each.actor != "stranger" for each in self._server.history):
                self._fail("rollback", f"{name} is rolled back to {revision}, which was never Healthy")


def unrest(world):
    """What the calm has to end with no sync by hand."""
    apps = {name_of(app): app for app in world.server.of_kind(APPLICATION)}
    if world.server.is_active(SET_KEY):
        owned = {name for name, app in apps.items() if owners_of(app)}
        if owned != members_in(world.git):
            yield f"the set has {sorted(owned)}, and Git {sorted(members_in(world.git))}"
    for name, app in apps.items():
        waits = any(each["type"] == "DependencyWarning" for each in status_of(app).get("conditions", ()))
        names = _needs(app)
        for each in names:
            names += [further for further in _needs(apps.get(each)) if further not in names]
        needed = [apps.get(each) for each in names]
        if waits and all(is_ready(each) and is_idle(each) and not _has_failed(each) for each in needed):
            yield f"{name} still waits, though the apps that it depends on are ready"


def _has_failed(app):
    return operation_state(app).get("phase") in ("Failed", "Error")
