"""One seed: a scenario plays in a storm of faults and meddling, and a calm follows."""

import asyncio
import logging
import random
import time
import traceback
from collections import Counter
from typing import NamedTuple

import anyio
import structlog

from tests.simulation.cascades import Containers, GarbageCollector
from tests.simulation.cluster import Workloads
from tests.simulation.convergence import Calm
from tests.simulation.deletion_oracle import DeletionOracle
from tests.simulation.fleets import FleetOracles, Generator
from tests.simulation.git import Git
from tests.simulation.kinds import APPLICATION, APPLICATION_SET, CRD, PVC, namespace_key
from tests.simulation.objects import CONTROL_NAMESPACE, NAMESPACE, is_hook, operation_state, tracked_by
from tests.simulation.oracles import SyncOracles
from tests.simulation.people import Approver, Stranger, User
from tests.simulation.process import Process, deterministic
from tests.simulation.renderer import Renderer
from tests.simulation.scenarios import SCENARIOS
from tests.simulation.server import LOCKSTEP, Server, now
from tests.simulation.stage import Stage
from tests.simulation.trace import Narrator
from tests.support.virtualtime import run_in_virtual_time

# How often each fault strikes when it has the chance. A seed has only some of them.
_RATES = {
    "crash": 0.04,
    "lost request": 0.05,
    "lost reply": 0.08,
    "slow request": 0.05,
    "missed event": 0.2,
    "failing hook": 0.25,
    "failing workload": 0.15,
    "Git outage": 0.08,
    "partial render": 0.3,
    "ambush": 0.1,
    "impatient user": 0.15,
}
_WATCHED = ("ConfigMap", "Pod", "ReplicaSet", "Job", APPLICATION, PVC, "Namespace", CRD, "Widget", APPLICATION_SET)
_LONGEST_OUTAGE = 25
_MOST_REQUESTS = 2000  # for each app


class Outcome(NamedTuple):
    seed: int
    scenario: str
    violation: str  # empty if every oracle held
    seen: Counter  # how often each fault struck, and each thing of note happened
    trace: list[str]
    cpu: float


class Setup(NamedTuple):
    """How the controller is run."""

    shards: int  # 0 for one replica with no election; else there are two replicas
    workers: int
    one_namespace: bool
    poll_interval: float


def simulate(seed, *, scenario=None, tracing=False):
    """The same seed gives the same run, as long as PYTHONHASHSEED is the same too."""
    began, world = time.process_time(), World(seed, scenario, tracing)
    structlog.configure(
        processors=[world.take_log],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO if tracing else logging.ERROR),
    )
    with deterministic(seed):
        run_in_virtual_time(world.run)
    return Outcome(seed, world.scenario.name, world.violation, world.seen, world.trace, time.process_time() - began)


class World:
    def __init__(self, seed, scenario, tracing):
        self.random = chance = random.Random(seed)
        self.compacted_to = 0  # a watch from an older version gets a 410
        (picked,) = chance.choices(list(SCENARIOS), [each.weight for each in SCENARIOS.values()])
        self.scenario = scenario = SCENARIOS[scenario or picked]
        self.setup = Setup(
            shards=chance.choice((1, 2)) if chance.random() < 0.1 else 0,
            workers=chance.choice((1, 4)),
            one_namespace=scenario.fits_one_namespace and chance.random() < 0.7,
            poll_interval=chance.choice(scenario.poll_intervals),
        )
        self.server, self.git = Server(), Git(self)
        self.renderer, self.generator = Renderer(self), Generator(self)
        self.user, self.approver, self.stranger = User(self), Approver(self), Stranger(self)
        self._storminess = max(scenario.storminess, chance.choice((0, 0, 0, 0, 0, 0.5)))
        self.rates = {fault: rate for fault, rate in _RATES.items() if chance.random() < self._storminess}
        self.rates["early answer"] = chance.choice((0, 0.7, 1))
        self.request = None  # the controller's latest
        self.unavailable = set()  # kinds for which every request fails
        self.stalls = []  # from when to when the controller has waited for Git or for a slow request
        self.takeovers = 0  # how often a replica has ended or a Lease changed hands, and unsaved progress was lost
        self.violation = ""
        self.seen = Counter({f"scenario {scenario.name}": 1})
        self.trace = []
        self._tracing = tracing
        lagging = [kind for kind in _WATCHED if chance.random() < 1.2 * self._storminess]
        self._lags = {kind: chance.choice((0.3, 3, 15)) for kind in lagging}
        self.longest_lag = max(self._lags.values(), default=0)
        self._processes = {}  # the present life of each replica
        self._is_calm = False

    @property
    def watches(self):
        clients = [process.client for process in self._processes.values()]
        return [watch for client in clients if client.ended_at is None for watch in client.watches]

    async def run(self):
        self._loop = asyncio.get_running_loop()
        self._loop.set_exception_handler(lambda _, context: self._crashed(context["exception"]))
        for name in (CONTROL_NAMESPACE, NAMESPACE):
            self.server.create("admin", namespace_key(name).new())
        if self._tracing:
            narrator = Narrator()
            self.server.observers.append(lambda change: self.note(narrator.describe(change)))
        self.note(f"{self.scenario.name}; {self.setup}; faults: {', '.join(self.rates)}; watch lag: {self._lags}")
        others = len(self.server.observers)
        DeletionOracle(self)
        FleetOracles(self)
        self._sync_oracles = SyncOracles(self)
        self._oracles = self.server.observers[others:]
        self.server.observers += [self._count, self.approver.watch]
        self._controllers = [controller(self) for controller in (Workloads, GarbageCollector, Containers)]
        async with anyio.create_task_group() as tasks:
            self._end = tasks.cancel_scope.cancel
            for name in ("replica A", "replica B") if self.setup.shards else ("the controller",):
                tasks.start_soon(self._keep_running, name)
            self._plan_mishaps()
            await self.scenario.play(Stage(self))
            self._end_faults()
            await Calm(self).run()
            self._end()

    def note(self, text):
        if self._tracing and not self.violation:
            self.trace.append(f"{self._loop.time():9.3f} {text}")

    def fail(self, oracle, problem):
        self.note(f"VIOLATION ({oracle}): {problem}")
        self.violation = self.violation or f"{oracle}: {problem}"
        self._end()

    def strikes(self, fault):
        if fault in self.rates and self.random.random() < self.rates[fault]:
            self.seen[fault] += 1
            return True
        return False

    def lag_of(self, kind):
        return 0.002 + self.random.uniform(0, self._lags.get(kind, 0))

    def later(self, longest, act, *arguments):
        self._loop.call_later(self.random.uniform(0, longest), act, *arguments)

    async def stall(self, seconds):
        self.stalls.append((now(), now() + seconds))
        await asyncio.sleep(seconds)

    async def restore(self, version):
        """The oracles rest on the history that is lost. What is left to check is that nothing wanted goes."""
        self.note(f"etcd is restored to @{version}")
        self.seen["restore"] += 1
        self.server.observers[:] = [each for each in self.server.observers if each not in self._oracles]
        self.server.observers.append(self._check_after_restore)
        self._sync_oracles = None
        back_at = now() + self.random.uniform(2, 8)
        for process in self._processes.values():
            process.client.cut_off_until = back_at
        for watch in self.watches:
            watch.break_down(self.random.choice(("cut", "cut", "cut", "silence")))
        self.server.restore(version)
        for changes in list(self.server.changes.values()):  # Kubernetes' controllers start anew too
            for controller in self._controllers:
                controller._react(changes[-1])
        await asyncio.sleep(back_at - now())

    def _check_after_restore(self, change):
        wanted = (self.git.wanted_by(app) for app in self.server.of_kind(APPLICATION))
        if change.actor == LOCKSTEP and change.is_deletion and any(change.key in each for each in wanted):
            self.fail("wanted", f"{change.key} goes after a restore, though the newest commit has it")

    def before_request(self, request):
        self.request, key = request, request.key
        if key.kind == "Lease":
            return
        self.seen["request"] += 1
        if self.seen["request"] > _MOST_REQUESTS * len(self.git.commits[self.git.head]):
            self.fail("ends", f"the controller has sent {self.seen['request']} requests")
        if key.kind not in (APPLICATION, APPLICATION_SET) and self.strikes(
            "ambush"
        ):  # the narrowest races would hardly ever come up by chance
            self.stranger.meddle(key if key.name else None)
        if request.method == "POST" and not request.dry_run and self.strikes("impatient user"):
            self.later(0.5, self.user.terminate, tracked_by(request.body))
        if request.method == "DELETE" and self._sync_oracles:
            self._sync_oracles.check_delete_request(key, request.body)

    def take_log(self, _, level, event):
        if event.get("exc_info"):
            self.fail("exception", f"{event['event']}: {traceback.format_exc()}")
        details = {name: value for name, value in event.items() if name not in ("event", "identity")}
        self.note(f"log: {event['event']} {details}")
        raise structlog.DropEvent

    def _crashed(self, error):
        self.fail("exception", "".join(traceback.format_exception(error)))

    def _count(self, change):
        if change.key.kind == APPLICATION:
            before, after = (operation_state(obj).get("phase") for obj in (change.old, change.new))
            if after and after != before and change.actor != "argocd-controller":
                self.seen[f"operation {after}"] += 1
        elif change.key.kind == "Lease" and change.old and change.new:
            self.takeovers += change.old["spec"]["holderIdentity"] != change.new["spec"]["holderIdentity"]
        if change.new is None and change.key.kind not in ("Pod", "Lease"):
            kind = "app" if change.key.kind == APPLICATION else "hook" if is_hook(change.old) else change.key.kind
            self.seen[f"{kind} deleted"] += 1

    async def _keep_running(self, name):
        while True:
            process = self._processes[name] = Process(self, name)
            try:
                await process.run()
            except Exception as error:
                self._crashed(error)
            self.takeovers += 1
            # Counted from the end: anyio cancels tasks in the order of their addresses, so unwinding takes any time.
            await anyio.sleep_until((process.client.ended_at or now()) + self.random.choice((0.01, 1, 5)))

    def _plan_mishaps(self):
        random = self.random
        mishaps = [self._sync, self._terminate, self.stranger.meddle, self._crash, self._outage]
        chosen = random.choices(
            mishaps + [self._break_watch] * 2, k=sum(random.random() < self._storminess for _ in range(5))
        )
        if self.setup.shards:
            chosen += random.choices((self._hand_over, self._hand_over, self._crash, self._cut_off), k=2)
        for mishap in chosen:
            self.later(self.scenario.duration, lambda mishap=mishap: self._is_calm or mishap())

    def _sync(self):
        self.user.sync(self.random.choice(self.user.apps or [""]))

    def _terminate(self):
        self.user.terminate(self.random.choice(self.user.apps or [""]))

    def _some_process(self):
        return self.random.choice(list(self._processes.values()))

    def _crash(self):
        self.seen["crash"] += 1
        self._some_process().client.end()

    def _hand_over(self):
        self.seen["hand-over"] += 1
        self._some_process().stop()

    def _cut_off(self):
        """Perhaps for long enough to lose its Leases, while it lives on."""
        client = self._some_process().client
        client.cut_off_until = now() + self.random.uniform(5, 25)
        self.note(f"{client.name} cannot reach the API server until {client.cut_off_until:.0f}")
        self.seen["cut off"] += 1
        for watch in client.watches:
            watch.break_down("cut")

    def _outage(self):
        kind = self.random.choice(sorted({watch.kind for watch in self.watches} or _WATCHED))
        self.note(f"every request for a {kind} fails")
        self.seen["outage"] += 1
        self.unavailable.add(kind)
        for watch in self.watches:
            if watch.kind == kind:
                watch.break_down("cut")
        self.later(_LONGEST_OUTAGE, self.unavailable.discard, kind)

    def _break_watch(self):
        if self.watches:
            watch, fault = self.random.choice(self.watches), self.random.choice(("410", "410", "cut", "silence"))
            self.note(f"the watch on {watch.kind} breaks: {fault}")
            self.seen[f"watch {fault}"] += 1
            watch.break_down(fault)

    def _end_faults(self):
        self.note("the faults end")
        self._is_calm, self.rates, self._lags = True, {}, {}
        self.unavailable.clear()
        self.renderer.flush_cache()
