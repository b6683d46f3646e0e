"""One side's turn on one cluster: what scenarios act, wait and measure through."""

from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from anyio import to_thread

from queues.tasks import for_each
from reconciler.loadtest import usage
from reconciler.loadtest.api import KINDS, Api
from reconciler.loadtest.catalogue import Side, Sizes
from reconciler.loadtest.clusters import Cluster
from reconciler.loadtest.controllers import Controller
from reconciler.loadtest.errors import LoadTestError, TimedOutError
from reconciler.loadtest.namespaces import Namespaces
from reconciler.loadtest.peer import TUNED_SYNC_OPTIONS
from reconciler.loadtest.proxy.control import Proxy
from reconciler.loadtest.requests import RequestCounter
from reconciler.loadtest.results import Figures, Outcome
from reconciler.loadtest.tools import Tools
from reconciler.loadtest.watches import Wait, Watch, operated
from reconciler.loadtest.workloads import LABEL, App, manifest, with_metadata
from reconciler.model.application import GENERATE_PATHS, IN_CLUSTER_SERVER, REFRESH
from reconciler.sandbox.git import DEFAULT_BRANCH, GitRepository

PROJECT = "loadtest"
_PROGRESS_EVERY = 10
_ONE_STEP = 240  # the bound of a wait for one app: more than the longest time between two polls
_QUIET_WINDOW = 0.5
_QUIET_CPU = 0.1
_QUIET_REQUESTS = 2  # in a window. A backlog of Events may trickle out at next to no CPU time
_QUIET_PATIENCE = 30


@dataclass
class Trial:
    side: Side
    sizes: Sizes
    say: Callable[[str], None]
    cluster: Cluster
    api: Api  # the user's hand
    bare: Api  # the floor's, with the side's identity
    namespaces: Namespaces
    home: str
    repo: GitRepository
    tools: Tools
    counter: RequestCounter | None
    controller: Controller | None  # the floor has none
    proxy: Proxy | None
    apps: Watch
    config_maps: Watch
    jobs: Watch
    deployments: Watch  # runs for the floor only
    fleet: list[App] = field(default_factory=list)

    @property
    def running(self) -> Controller:
        assert self.controller
        return self.controller

    def name(self, suffix: str) -> str:
        return f"{self.namespaces.prefix}-{suffix}"

    async def commit(self, *apps: App) -> str:
        def work() -> str:
            return self.repo.commit({path: content for app in apps for path, content in app.files().items()})

        return await to_thread.run_sync(work)

    async def create(self, app: App) -> None:
        tuned = self.side is Side.TUNED
        options = {"syncOptions": list(TUNED_SYNC_OPTIONS)} if tuned else {}
        spec = {
            "project": PROJECT,
            "source": {"repoURL": self.repo.url, "path": app.name, "targetRevision": f"refs/heads/{DEFAULT_BRANCH}"},
            "destination": {"server": IN_CLUSTER_SERVER, "namespace": app.namespace},
        } | ({"syncPolicy": {"automated": {"prune": True, "selfHeal": True}} | options} if app.automated else {})
        obj = manifest("argoproj.io/v1alpha1", "Application", app.name, spec=spec)
        hints = {GENERATE_PATHS: "."} if tuned else {}
        await self.api.create(with_metadata(obj, "annotations", hints), self.home)

    async def refresh(self, app: App, how: str = "normal") -> int:
        return await self.api.patch("Application", self.home, app.name, {"metadata": {"annotations": {REFRESH: how}}})

    async def request_sync(self, app: App, revision: str = "") -> Wait:
        """As Argo CD's command line does. The wait is for the end of that operation."""
        operation = {"initiatedBy": {"username": "loadtest"}, "sync": {"revision": revision} if revision else {}}
        patch = {"operation": operation, "status": {"operationState": None}}
        version = await self.api.patch("Application", self.home, app.name, patch)
        return self.apps.expect([app.name], lambda seen: seen.version > version and operated(seen))

    async def finish(self, wait: Wait, goal: str, *, lengthy: bool = False) -> float:
        """Returns when the wait's last event arrived."""
        bound = self.sizes.timeout if lengthy else min(self.sizes.timeout, _ONE_STEP)
        if not await self.ends_within(wait, bound, goal):
            raise TimedOutError(f"{wait.progress()} {goal} after {bound:g} s; {wait.laggard()}")
        return wait.at

    async def ends_within(self, wait: Wait, seconds: float, goal: str = "") -> bool:
        began = told = anyio.current_time()
        while wait.pending and (left := began + seconds - anyio.current_time()) > 0:
            with anyio.move_on_after(min(1, left)):
                await wait.over.wait()
            if self.controller:
                self.controller.check()
            if goal and anyio.current_time() - told >= _PROGRESS_EVERY:
                told = anyio.current_time()
                self.say(f"{wait.progress()} {goal} after {told - began:.0f} s")
        return not wait.pending

    async def quiet_down(self, patience: float = _QUIET_PATIENCE) -> bool:
        """Gives the side time to end what earlier work left it with. False if it is still busy."""
        with anyio.move_on_after(patience) as waiting:
            while self.controller:
                before = await self._totals()
                await anyio.sleep(_QUIET_WINDOW)
                spent = await self._spent_since(before)
                if spent["cpu_seconds"] < _QUIET_CPU * _QUIET_WINDOW and spent.get("requests", 0) <= _QUIET_REQUESTS:
                    break
        return not waiting.cancelled_caught

    @asynccontextmanager
    async def metered(self, outcome: Outcome) -> AsyncIterator[None]:
        """Adds what the block cost the side, also when it fails."""
        if not await self.quiet_down():
            outcome.notes.append(f"the side was still busy after {_QUIET_PATIENCE} s, so earlier work may count here")
        before = await self._totals()
        audit = self.cluster.audit
        kinds_before = audit.by_kind.copy() if audit else None
        if self.controller:
            self.controller.peak_mib = 0
        try:
            yield
        finally:
            outcome.figures |= await self._spent_since(before)
            if self.controller:
                outcome.figures["peak_mib"] = self.controller.peak_mib
            if audit and kinds_before is not None:
                outcome.requests = dict((audit.by_kind - kinds_before).most_common())

    async def _spent_since(self, before: Figures) -> Figures:
        return {name: total - before[name] for name, total in (await self._totals()).items()}

    async def _totals(self) -> Figures:
        totals: Figures = {"stolen_seconds": usage.stolen_seconds()}
        if self.controller:
            totals |= {"cpu_seconds": self.controller.cpu_seconds(), "tool_runs": self.tools.renders()}
        if sandbox := self.cluster.sandbox:
            control_plane = sandbox.etcd, sandbox.api_server, sandbox.controller_manager
            totals["control_plane_cpu_seconds"] = usage.measure(each.pid for each in control_plane).cpu_seconds
        if self.counter:
            totals |= await self.counter.totals(set(self.namespaces.made) - {self.home})
        return totals

    async def verify(self, apps: Sequence[App]) -> dict[tuple[str, str], str]:
        """Checks by direct reads that the apps' objects are as in Git, and returns the UID and version of each."""
        wanted = {(obj["kind"], obj["metadata"]["name"]): obj for app in apps for obj in app.objects()}
        places = {(obj["kind"], app.namespace) for app in apps for obj in app.contents}
        versions = {}

        async def read(place: tuple[str, str]) -> None:
            for live in await self.api.list(*place, labels=LABEL):
                metadata = live["metadata"]
                if desired := wanted.get(key := (place[0], metadata["name"])):
                    if not contains(live | {"kind": key[0], "apiVersion": KINDS[key[0]].api_version}, desired):
                        raise LoadTestError(f"wrong result: {' '.join(key)} differs from Git")
                    versions[key] = f"{metadata['uid']} {metadata.get('generation') or metadata['resourceVersion']}"

        await for_each(places, read)
        if missing := sorted(wanted.keys() - versions.keys()):
            raise LoadTestError(f"wrong result: {len(missing)} objects are missing, such as {' '.join(missing[0])}")
        return versions


def contains(live: object, desired: object) -> bool:
    if isinstance(desired, dict):
        return isinstance(live, dict) and all(contains(live.get(key), value) for key, value in desired.items())
    if isinstance(desired, list):
        return isinstance(live, list) and len(live) == len(desired) and all(map(contains, live, desired))
    return live == desired


def names(apps: Iterable[App]) -> list[str]:
    return [app.name for app in apps]
