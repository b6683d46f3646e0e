"""The moves that scenarios are made of."""

import asyncio
from dataclasses import replace

from tests.simulation.kinds import APPLICATION, CLUSTER_SCOPED, CRD, PVC, Key
from tests.simulation.manifests import Item
from tests.simulation.objects import (
    ARGO,
    CONTROL_NAMESPACE,
    NAMESPACE,
    NO_GUARD,
    automation_of,
    is_idle,
    is_operating,
    status_of,
)
from tests.simulation.server import annotations_of, now

_PREFIXES = {"ConfigMap": "conf", "ReplicaSet": "web", PVC: "data", "Job": "hook", APPLICATION: "child"}
_POLICIES = ("", "", "HookSucceeded", "HookFailed", "BeforeHookCreation,HookSucceeded", "HookSucceeded,HookFailed")
_APP_OPTIONS = (NO_GUARD, "PrunePropagationPolicy=background", "PrunePropagationPolicy=orphan")


class Stage:
    def __init__(self, world):
        self.world = world
        self.random, self.git = world.random, world.git
        self.user, self.stranger = world.user, world.stranger
        self._names = 0

    def chance(self, probability):
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def item(self, kind="ConfigMap", namespace=NAMESPACE, **fields):
        self._names += 1
        namespace = "" if kind in CLUSTER_SCOPED else CONTROL_NAMESPACE if kind == APPLICATION else namespace
        key = Key(kind, namespace, f"{_PREFIXES.get(kind, kind.lower())}{self._names}")
        return Item(key, **{"wave": self.one_of(0, 0, 0, 1)} | fields)

    def items(self, least, most):
        return [self.item() for _ in range(self.random.randint(least, most))]

    def hook(self, phases, namespace=NAMESPACE):
        kind = self.one_of("Job", "Job", "Job", "ConfigMap")
        return self.item(
            kind,
            namespace,
            wave=self.random.randint(-1, 1),
            phases=phases,
            policies=self.random.choice(_POLICIES),
            generated=self.chance(0.15),
            ttl=kind == "Job" and self.chance(0.3),
        )

    def delay(self, probability):
        """Perhaps a PreSync hook, which leaves time for things to change between the plan and the prune."""
        return [self.item("Job", phases="PreSync")] if self.chance(probability) else []

    def create_app(self, name, *, automated=None, cascades=True):
        options = [self.random.choice(_APP_OPTIONS)] if self.chance(0.15) else []
        automated = self.chance(0.65) if automated is None else automated
        self.user.create_app(name, automated=automated, options=options, cascades=cascades)

    async def begin(self, apps=None, *, automated=None, cascades=True, **folders):
        """Pushes the first commit, and deploys an app from each folder, or from those in `apps`.

        Mostly they come over from Argo CD in sync, which spares a first sync that would test nothing new.
        """
        self.git.push(**folders)
        has_crd = any(item.key.kind == CRD for items in folders.values() for item in items)
        from_argo_cd = has_crd or self.chance(0.85)  # only Argo CD marks a CRD, so that it can be pruned
        for name in apps or folders:
            self.create_app(name, automated=automated, cascades=cascades)
            if from_argo_cd:
                self.user.sync_with_argo_cd(name, recorded=self.chance(0.9))
            elif not automation_of(self.user.app(name)):
                self.user.request(name, {})
        if not from_argo_cd or self.chance(0.9):
            await self.settle()

    def commit(self, folder, *, add=(), remove=(), **others):
        """An added item takes the place of one with the same key."""
        self.git.push(**{folder: self.edited(folder, add=add, remove=remove)}, **others)

    def edited(self, folder, *, add=(), remove=()):
        gone = {item.key for item in (*add, *remove)}
        return [item for item in self.git.folder(folder) if item.key not in gone] + list(add)

    def deploy(self, *names):
        for name in names:
            self.user.deploy(name)

    def perhaps_deploy(self, *names):
        """A webhook may be late, or lost."""
        for name in names:
            if self.chance(0.5):
                self.world.later(self.one_of(0, 3), self.user.deploy, name)

    def marked(self, item, option):
        return replace(item, options=(*item.options, option))

    async def pause(self, longest):
        await asyncio.sleep(self.random.uniform(0, longest))

    async def settle(self, longest=8):
        """Until every app has been compared and is idle, twice in a row."""
        deadline, quiet = now() + longest, 0
        while quiet < 2 and now() < deadline:
            await asyncio.sleep(0.5)
            quiet = quiet + 1 if all(map(_is_settled, self.world.server.of_kind(APPLICATION))) else 0

    async def mid_sync(self, name):
        """Until some time into the app's next sync."""
        deadline = now() + 3
        while now() < deadline and not is_operating(self.user.app(name)):
            await asyncio.sleep(0.1)
        await self.pause(self.one_of(0.1, 0.5, 2))


def _is_settled(app):
    return is_idle(app) and "sync" in status_of(app) and ARGO + "refresh" not in annotations_of(app)
