"""One seed: a stormy time with faults and meddling, and then a calm one in which everything has to come to rest."""

import asyncio
import logging
import random
import traceback
from collections import Counter
from typing import NamedTuple

import anyio
import structlog

from reconciler.sync.progress import UNSEEN_PRUNE
from tests.simulation.api import API_VERSIONS
from tests.simulation.cluster import Cluster
from tests.simulation.git import Git, content_of
from tests.simulation.oracles import Oracles, is_kept
from tests.simulation.people import APP, HOOK_FINALIZER, Stranger, User, is_hook, is_ours, operation_state
from tests.simulation.process import live_once
from tests.simulation.server import Key, Server, finalizers_of, is_terminating
from tests.simulation.trace import Narrator
from tests.support.virtualtime import run_in_virtual_time

# How often each fault strikes when it has the chance. A seed has about half of them.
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
_STORM = 25
# Longer than a silent watch lasts, and shorter than the deadline that would end a stuck hook deletion.
_LONGEST_RECOVERY = 240
_MOST_REQUESTS = 2000


class Outcome(NamedTuple):
    seed: int
    violation: str  # empty if every oracle held
    seen: Counter  # how often each fault struck, and each thing of note happened
    trace: list[str]


def simulate(seed, *, tracing=False):
    """The same seed gives the same run, as long as PYTHONHASHSEED is the same too."""
    random.seed(seed)  # for the controller's jitter
    world = World(seed, tracing)
    structlog.configure(
        processors=[world.take_log],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO if tracing else logging.ERROR),
    )
    run_in_virtual_time(world.run)
    return Outcome(seed, world.violation, world.seen, world.trace)


class World:
    def __init__(self, seed, tracing):
        self.random = random.Random(seed)
        self.server = Server()
        self.client = None  # of the controller's present life
        self.unavailable = set()  # kinds for which every request fails
        self.violation = ""
        self.seen = Counter()
        self.trace = []
        self._tracing = tracing
        self._rates = {fault: rate for fault, rate in _RATES.items() if self.random.random() < 0.5}
        self._lags = {kind: self.random.choice((0, 0, 0.3, 3, 15)) for kind in API_VERSIONS}
        self._stranger = Stranger(self)
        self._user = User(self)

    async def run(self):
        self._loop = asyncio.get_running_loop()
        self._loop.set_exception_handler(lambda _, context: self._crashed(context["exception"]))
        if self._tracing:
            narrator = Narrator()
            self.server.observers.append(lambda change: self.note(narrator.describe(change)))
        self.note(f"faults: {', '.join(self._rates)}; watch lag: {self._lags}")
        self._oracles = Oracles(self)
        self.server.observers.append(self._count)
        Cluster(self)
        deletes_app = self.random.random() < 0.15
        self.git = Git(self, deletion_hooks=deletes_app)
        async with anyio.create_task_group() as tasks:
            self._end = tasks.cancel_scope.cancel
            tasks.start_soon(self._keep_controller_running)
            await self._storm(deletes_app)
            await self._calm()
            self._end()

    def note(self, text):
        if self._tracing and not self.violation:
            self.trace.append(f"{self._loop.time():9.3f} {text}")

    def fail(self, oracle, problem):
        self.note(f"VIOLATION ({oracle}): {problem}")
        self.violation = self.violation or f"{oracle}: {problem}"
        self._end()

    def strikes(self, fault):
        struck = fault in self._rates and self.random.random() < self._rates[fault]
        self.seen[fault] += struck
        return struck

    def lag_of(self, kind):
        return 0.002 + self.random.uniform(0, self._lags.get(kind, 0))

    def later(self, longest, act, *arguments):
        self._loop.call_later(self.random.uniform(0, longest), act, *arguments)

    def before_request(self, method, place, body):
        self.seen["request"] += 1
        if self.seen["request"] > _MOST_REQUESTS:
            self.fail("ends", f"the controller has sent {_MOST_REQUESTS} requests")
        key = Key(place.kind, place.name)
        if key != APP and self.strikes("ambush"):  # the narrowest races would hardly ever come up by chance
            self._stranger.meddle(key if place.name else None)
        if method == "POST" and self.strikes("impatient user"):
            self.later(0.5, self._user.terminate)
        if method == "DELETE":
            self._oracles.check_delete_request(key, body)

    def take_log(self, _, level, event):
        if event.get("exc_info"):
            self.fail("exception", f"{event['event']}: {traceback.format_exc()}")
        details = {name: value for name, value in event.items() if name != "event"}
        self.note(f"log: {event['event']} {details}")
        raise structlog.DropEvent

    def _crashed(self, error):
        self.fail("exception", "".join(traceback.format_exception(error)))

    def _count(self, change):
        before, after = (operation_state(obj).get("phase") for obj in (change.old, change.new))
        if after and after != before:
            self.seen[f"operation {after}"] += 1
        if change.new is None and change.key.kind != "Pod":
            self.seen["app deleted" if change.key == APP else "hook deleted" if is_hook(change.old) else "deleted"] += 1

    async def _keep_controller_running(self):
        while True:
            try:
                await live_once(self)
            except Exception as error:
                self._crashed(error)
            # Counted from the crash: anyio cancels tasks in the order of their addresses, so unwinding takes any time.
            await anyio.sleep_until(self.client.crashed_at + self.random.choice((0.01, 1, 5)))

    async def _storm(self, deletes_app):
        user, random = self._user, self.random
        user.create_app()
        mishaps = [
            user.sync,
            user.terminate,
            self._stranger.meddle,
            self._crash,
            self._outage,
            *[self._break_watch] * 2,
        ]
        events = [user.push] * random.randint(1, 2) + random.choices(mishaps, k=random.randint(0, 5))
        for event in events + [user.delete_app] * deletes_app:
            self.later(_STORM * 0.8, event)
        await anyio.sleep(_STORM)

    def _crash(self):
        self.seen["crash"] += 1
        self.client.crash()

    def _outage(self):
        kind = self.random.choice(list(API_VERSIONS))
        self.note(f"every request for a {kind} fails")
        self.seen["outage"] += 1
        self.unavailable.add(kind)
        for watch in self.client.watches:
            if watch.kind == kind:
                watch.break_down("cut")
        self.later(_STORM, self.unavailable.discard, kind)

    def _break_watch(self):
        if self.client.watches:
            watch, fault = self.random.choice(self.client.watches), self.random.choice(("410", "410", "cut", "silence"))
            self.note(f"the watch on {watch.kind} breaks: {fault}")
            self.seen[f"watch {fault}"] += 1
            watch.break_down(fault)

    async def _calm(self):
        self.note("the faults end")
        self._rates, self._lags = {}, {}
        self.unavailable.clear()
        self.git.flush_cache()
        await self._until_none_of(self._unrest)
        if not self._user.app:
            return
        self.note("every watch is listed again, and one last sync has to put everything right")
        for watch in self.client.watches:
            watch.break_down("410")
        await anyio.sleep(1)
        await self._until_none_of(self._unrest)
        self._user.request({"sync": {"prune": True}})
        await self._until_none_of(self._unrest)
        await self._until_none_of(self._differences)

    async def _until_none_of(self, problems):
        deadline = self._loop.time() + _LONGEST_RECOVERY
        while problem := next(problems(), None):
            if self._loop.time() > deadline:
                self.fail("ends", f"{_LONGEST_RECOVERY} s after the faults, {problem}")
            await anyio.sleep(1)

    def _unrest(self):
        app = self._user.app
        if app and not self._user.may_sync:
            yield f"the app is still busy: {operation_state(app).get('message')}; finalizers {finalizers_of(app)}"
        for key, obj in self.server.objects.items():
            if HOOK_FINALIZER in finalizers_of(obj):
                yield f"{key} still has the hook finalizer"
            elif is_terminating(obj):
                yield f"{key} is still terminating"

    def _differences(self):
        wanted = {item.key: item.content for item in self.git.commits[self.git.head] if not item.phases}
        live = {key: obj for key, obj in self.server.objects.items() if is_ours(obj) and not is_hook(obj)}
        if operation_state(self._user.app).get("message", "").startswith("Operation terminated at its deadline"):
            return
        for key, content in wanted.items():
            if key not in live or content_of(live[key]) != content:
                yield f"{key} is not as in Git"
        # A sync that was asked for by hand may say that it left out what it could not see.
        results = operation_state(self._user.app).get("syncResult", {}).get("resources", ())
        is_manual = "automated" not in self._user.app["spec"].get("syncPolicy", {})
        left_out = {result["name"] for result in results if is_manual and result.get("message") == UNSEEN_PRUNE}
        for key in live.keys() - wanted.keys():
            if not is_kept(live[key]) and live[key]["metadata"]["name"] not in left_out:
                yield f"{key} has not been pruned"
