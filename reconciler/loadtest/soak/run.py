"""Runs the soak on a sandbox, with the fault proxy as the recorder of what the replicas send."""

import random
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import anyio
from anyio import to_thread

from queues.tasks import background_tasks, for_each
from reconciler.deletion.hold import held_set_of
from reconciler.deletion.reasons import Code
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.errors import KubeError
from reconciler.loadtest.api import Api
from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.proxy.control import Proxy
from reconciler.loadtest.soak import vitals
from reconciler.loadtest.soak.audit import Audit, Fault
from reconciler.loadtest.soak.chaos import Chaos
from reconciler.loadtest.soak.fleet import MOVING, SET, SoakApp, application_set, set_files
from reconciler.loadtest.tools import Tools
from reconciler.model.application import DELETION_APPROVED, REFRESH, Application
from reconciler.model.application_set import SET_REFRESH
from reconciler.model.objects import Obj, dig, labels_of
from reconciler.model.times import format_time
from reconciler.sandbox.binaries import Binaries
from reconciler.sandbox.cluster import CONTROL_NAMESPACE, Sandbox
from reconciler.sandbox.controller import Controller
from reconciler.sandbox.git import Content
from reconciler.sandbox.manifests import manifest

_SHARDS = 6
_SETTLING_LIMIT = 420  # self-heal backs off for up to 300 s
_REPLY_LIMIT = 45  # a request this old has its reply, or never will
_SAMPLES = 120


@dataclass(frozen=True)
class Plan:
    apps: int
    seconds: float
    replicas: int
    seed: int
    interval: float  # seconds between two commits, and between two drifts
    restores: bool = True  # at the end, etcd goes back to the start


@dataclass(frozen=True)
class Report:
    done: Counter[str]
    found: Sequence[tuple[Fault, str]]
    trends: Sequence[vitals.Trend]
    crashes: Sequence[str]  # lines that replicas logged as errors

    @property
    def passed(self) -> bool:
        was_checked = bool(self.trends) and self.done["prunes checked"] > 0
        return was_checked and not self.found and not self.crashes and all(trend.is_flat for trend in self.trends)

    def text(self) -> str:
        counts = Counter(fault for fault, _ in self.found)
        lines = [f"{name:<28}{count}" for name, count in self.done.items()]
        lines += [
            "",
            *(f"{fault:<28}{counts[fault]}" for fault in Fault),
            f"{'errors logged':<28}{len(self.crashes)}",
            "",
        ]
        for trend in self.trends:
            verdict = "flat" if trend.is_flat else "GROWING"
            lines.append(
                f"{trend.gauge.name:<28}{trend.middle:.1f} in the middle third, {trend.last:.1f} in the last: {verdict}"
            )
        lines += [f"{fault}: {what}" for fault, what in self.found[:20]]
        return "\n".join([*lines, *self.crashes[:5]])


async def soak(binaries: Binaries, plan: Plan, say: Callable[[str], None]) -> Report:
    async with Sandbox(binaries) as sandbox, KubeClient(load_connection(sandbox.kubeconfig)) as client:
        with Proxy(sandbox) as proxy:
            return await _Soak(plan, sandbox, proxy, Api(client), say).run()


class _Soak:
    def __init__(self, plan: Plan, sandbox: Sandbox, proxy: Proxy, api: Api, say: Callable[[str], None]) -> None:
        self._plan = plan
        self._sandbox = sandbox
        self._proxy = proxy
        self._api = api
        self._say = say
        self._rng = random.Random(plan.seed)
        self._repo = sandbox.git.create("soak")
        self._apps = [SoakApp(number) for number in range(plan.apps)]
        self._audit = Audit(self._apps)
        self._done: Counter[str] = Counter()
        self._samples: list[tuple[float, ...]] = []
        self._committing = anyio.Lock()
        self._tools = Tools(sandbox.folder / "tools", sandbox.binaries.folder)
        self._replicas = [
            Controller(
                sandbox,
                f"--shards={_SHARDS}",
                f"--workers={2 if n else 1}",
                "--application-sets",
                f"--work-dir={sandbox.folder}/work-{n}",
                name=f"lockstep-{n}",
                kubeconfig=proxy.kubeconfig,
                path=self._tools.path,
            )
            for n in range(plan.replicas)
        ]

    async def run(self) -> Report:
        await self._set_up()
        self._say(f"Waiting for the first sync of {len(self._apps)} apps")
        stuck = await self._settle()
        victims = self._replicas[1:]  # the first lives on, to show any growth
        chaos = Chaos(self._sandbox, self._proxy, self._tools, victims, self._rng)
        backup = await self._sandbox.back_up()
        if not stuck:
            async with background_tasks() as tasks:
                for loop in (self._keep_committing, self._keep_drifting, self._keep_sampling):
                    tasks.start_soon(loop)
                await chaos.run(self._plan.seconds, {"objects moved": self._move, "sets emptied": self._empty_set})
            self._say("The faults are over. Waiting for every app to settle")
            stuck = await self._settle()
        self._check_requests(older_than=0)
        if self._plan.restores and not stuck:
            self._say("Restoring etcd from before the first fault. Waiting for every app to return to Git")
            self._audit.checks_order = False  # what it has seen written is undone
            await self._sandbox.restore(backup)
            self._done["etcd restores"] += 1
            stuck = await self._settle(is_restored=True)
            self._check_requests(older_than=0)
        lines = [line for replica in self._replicas for line in replica.log.read_text(errors="replace").splitlines()]
        return Report(
            self._done + chaos.done + Counter({f"{name} checked": n for name, n in self._audit.checked.items()}),
            [*self._audit.found, *((Fault.STUCK_APP, why) for why in stuck)],
            vitals.trends(self._samples),
            [line for line in lines if any(sign in line for sign in ("[error", "[critical", "Traceback"))],
        )

    async def _set_up(self) -> None:
        polling = {"timeout.reconciliation": "20s", "timeout.reconciliation.jitter": "10s"}
        await self._api.create(manifest("ConfigMap", "argocd-cm", data=polling), CONTROL_NAMESPACE)
        namespaces = [manifest("Namespace", name) for name in (MOVING, *(app.name for app in self._apps))]
        await for_each(namespaces, self._api.create)
        self._apps[0].has_moving = True
        await self._commit(self._apps, set_files(self._apps))
        url = self._repo.url
        written = [application_set(url), *(app.application(url) for app in self._apps if not app.is_generated)]
        await for_each(written, lambda obj: self._api.create(obj, CONTROL_NAMESPACE))
        for replica in self._replicas:
            replica.launch()
        for replica in self._replicas:
            await replica.start()

    async def _commit(self, apps: Sequence[SoakApp], other_files: Mapping[str, Content] | None = None) -> None:
        files = dict(other_files or {})
        for app in apps:
            app.committed_at.append(time.monotonic())
            files |= app.files()
        async with self._committing:  # it keeps the order of its callers
            await to_thread.run_sync(self._repo.commit, files)

    async def _move(self, _: float) -> None:
        """Only the app that loses it is refreshed. A tool that lies every time could hide it, so none is involved."""
        giver = next(app for app in self._apps if app.has_moving)
        taker = self._rng.choice([app for app in self._apps if not app.uses_kustomize])
        giver.has_moving, taker.has_moving = False, True
        await self._commit([giver] if giver is taker else [giver, taker])
        await self._annotate("Application", giver.name, {REFRESH: "normal"})

    async def _empty_set(self, seconds: float) -> None:
        for files in ({SET: None}, set_files(self._apps)):
            await self._commit([], files)
            await self._annotate("ApplicationSet", SET, {SET_REFRESH: "true"})
            await anyio.sleep(seconds / 2)

    async def _annotate(self, kind: str, name: str, annotations: Obj) -> None:
        await self._try_patch(kind, CONTROL_NAMESPACE, name, {"metadata": {"annotations": annotations}})

    async def _keep_committing(self) -> NoReturn:
        while True:
            app = self._rng.choice(self._apps)
            with anyio.CancelScope(shield=True):
                await self._commit([app])
            self._done["commits"] += 1
            if self._rng.random() < 0.7:  # the rest are left to the polls
                await self._annotate("Application", app.name, {REFRESH: "normal"})
            await anyio.sleep(self._plan.interval)

    async def _keep_drifting(self) -> NoReturn:
        while True:
            app, name = self._rng.choice(self._apps), self._rng.choice(("steady", "second"))
            self._done["drifts"] += await self._try_patch("ConfigMap", app.name, name, {"data": {"value": "drifted"}})
            await anyio.sleep(self._plan.interval)

    async def _try_patch(self, kind: str, namespace: str, name: str, patch: Obj) -> bool:
        try:
            await self._api.patch(kind, namespace, name, patch)
        except KubeError:  # the API server is restarting
            return False
        return True

    async def _keep_sampling(self) -> NoReturn:
        spared, began = self._replicas[0], time.monotonic()
        while True:
            await anyio.sleep(max(1, self._plan.seconds / _SAMPLES))
            spared.check()
            with suppress(LoadTestError):
                self._samples.append(await vitals.sample(spared, self._sandbox.folder / "work-0"))
            self._check_requests(older_than=_REPLY_LIMIT)
            if self._samples and len(self._samples) % 10 == 0:
                latest = zip(vitals.GAUGES, self._samples[-1], strict=True)
                gauges = ", ".join(f"{value:.0f} {gauge.name}" for gauge, value in latest)
                counts = f"{self._done['commits']} commits, {len(self._audit.found)} findings"
                self._say(f"{time.monotonic() - began:.0f} s: {counts}; {gauges}")

    def _check_requests(self, older_than: float) -> None:
        for request in self._proxy.take_requests(before=time.monotonic() - older_than):
            self._audit.take(request)

    async def _settle(self, *, is_restored: bool = False) -> list[str]:
        """Returns what is wrong with the apps that are not as in Git in time."""
        deadline = time.monotonic() + _SETTLING_LIMIT
        while (wrong := await self._unsettled()) and time.monotonic() < deadline:
            if is_restored:
                await self._approve_long_histories()
            await anyio.sleep(1 + len(self._apps) / 100)
        return wrong

    async def _approve_long_histories(self) -> None:
        """The backup has objects that left Git too many changes ago to find their marks. Those wait for a person."""
        for app in map(Application, await self._api.list("Application")):
            if {code for each in held_set_of(app).waiting for code in each.codes} == {Code.LONG_HISTORY}:
                approval = {"metadata": {"annotations": {DELETION_APPROVED: format_time(time.time())}}}
                await self._api.patch("Application", *app.key, approval)
                self._done["approvals after the restore"] += 1

    async def _unsettled(self) -> list[str]:
        applications = {obj["metadata"]["name"]: Application(obj) for obj in await self._api.list("Application")}
        config_maps: dict[str, dict[str, object]] = {app.name: {} for app in self._apps}
        for obj in await self._api.list("ConfigMap"):
            if (metadata := obj["metadata"])["namespace"] in config_maps and metadata["name"] != "kube-root-ca.crt":
                config_maps[metadata["namespace"]][metadata["name"]] = _content(obj)
        wrong = []
        for app in self._apps:
            found = applications.get(app.name) or Application({})
            state = dig(found.status, "sync", "status"), dig(found.status, "health", "status")
            wanted = {obj["metadata"]["name"]: _content(obj) for obj in app.objects() if obj["kind"] == "ConfigMap"}
            if state != ("Synced", "Healthy") or found.requested_operation or config_maps[app.name] != wanted:
                said = found.operation_state.get("message"), found.status.get("conditions")
                wrong.append(f"{app.name} is {state}: {said}")
        return wrong


def _content(config_map: Obj) -> object:
    return config_map["data"], labels_of(config_map), config_map["metadata"].get("finalizers")
