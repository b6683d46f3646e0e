"""What a stretch of work costs a side: CPU time, memory, tool runs and API requests.

Requests are counted at the API server, so that no proxy sits in their path.
"""

import json
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import msgspec
from anyio import to_thread

from reconciler.kube.client import KubeClient
from reconciler.loadtest import usage
from reconciler.loadtest.controllers import Controller
from reconciler.loadtest.namespaces import Namespaces
from reconciler.loadtest.results import Figures, Outcome
from reconciler.loadtest.tools import Tools
from reconciler.sandbox.cluster import Sandbox

_IDLE_WINDOW = 0.5
_IDLE_CPU = 0.1
_IDLE_REQUESTS = 2  # in a window. A backlog of Events may trickle out at next to no CPU time
_IDLE_TIMEOUT = 30
_WRITES = frozenset({"create", "update", "patch", "delete", "deletecollection"})


class _Reference(msgspec.Struct):
    namespace: str = ""
    resource: str = ""


class _Entry(msgspec.Struct):
    stage: str
    verb: str
    uri: str = msgspec.field(name="requestURI")
    subject: _Reference = msgspec.field(name="objectRef", default_factory=_Reference)


class AuditLog:
    """On a sandbox, the side is the only service account that makes requests."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "audit.log"
        self.by_kind = Counter[str]()  # such as "patch applications"
        self._policy = folder / "audit-policy.json"
        self._writes = Counter[str]()  # by namespace
        self._offset = 0

    def api_server_flags(self) -> list[str]:
        rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules}
        self._policy.write_text(json.dumps(policy))
        never_rotate = "--audit-log-maxsize=1000000"
        return [f"--audit-policy-file={self._policy}", f"--audit-log-path={self.path}", never_rotate]

    async def totals(self, managed: Collection[str]) -> dict[str, int]:
        """Running totals by figure. `managed` are the namespaces that apps deploy to."""
        await to_thread.run_sync(self._catch_up)
        return {
            "requests": self.by_kind.total(),
            "writes": self._writes.total(),
            "managed_writes": sum(self._writes[namespace] for namespace in managed),
        }

    def _catch_up(self) -> None:
        decode = msgspec.json.Decoder(_Entry).decode
        with self.path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self._count(decode(line))

    def _count(self, entry: _Entry) -> None:
        if entry.stage != ("ResponseStarted" if entry.verb == "watch" else "ResponseComplete"):
            return
        dry_run = "dryRun=" in entry.uri
        self.by_kind[f"{'dry-run' if dry_run else entry.verb} {entry.subject.resource or 'discovery'}"] += 1
        if entry.verb in _WRITES and not dry_run and not entry.subject.resource.endswith("reviews"):
            self._writes[entry.subject.namespace] += 1


class FlowMetrics:
    """Without an audit log, the API server's metrics tell the total of a FlowSchema that holds the side alone."""

    def __init__(self, client: KubeClient, schema: str) -> None:
        self._client = client
        self._line = rf'^apiserver_flowcontrol_dispatched_requests_total{{flow_schema="{schema}".*}} (\S+)$'

    async def totals(self, managed: Collection[str]) -> dict[str, int]:
        text = (await self._client.request("GET", "/metrics", accept="text/plain")).decode()
        return {"requests": sum(int(float(value)) for value in re.findall(self._line, text, re.MULTILINE))}


@dataclass
class Meter:
    controller: Controller | None
    counter: AuditLog | FlowMetrics | None
    sandbox: Sandbox | None
    tools: Tools
    namespaces: Namespaces

    async def wait_until_idle(self, timeout: float = _IDLE_TIMEOUT) -> bool:
        """Gives the side time to finish earlier work. False if it is still busy."""
        with anyio.move_on_after(timeout) as waiting:
            while self.controller:
                before = await self._totals()
                await anyio.sleep(_IDLE_WINDOW)
                spent = await self._spent_since(before)
                if spent["cpu_seconds"] < _IDLE_CPU * _IDLE_WINDOW and spent.get("requests", 0) <= _IDLE_REQUESTS:
                    break
        return not waiting.cancelled_caught

    @asynccontextmanager
    async def measuring(self, outcome: Outcome) -> AsyncIterator[None]:
        """Adds what the block cost the side, also when it fails."""
        if not await self.wait_until_idle():
            outcome.notes.append(f"the side was still busy after {_IDLE_TIMEOUT} s, so earlier work may count here")
        before = await self._totals()
        by_kind = self.counter.by_kind if isinstance(self.counter, AuditLog) else Counter[str]()
        by_kind_before = by_kind.copy()
        if self.controller:
            self.controller.peak_mib = 0
        try:
            yield
        finally:
            outcome.figures |= await self._spent_since(before)
            outcome.requests = dict((by_kind - by_kind_before).most_common())
            if self.controller:
                outcome.figures["peak_mib"] = self.controller.peak_mib

    async def _spent_since(self, before: Figures) -> Figures:
        return {name: total - before[name] for name, total in (await self._totals()).items()}

    async def _totals(self) -> Figures:
        totals: Figures = {"stolen_seconds": usage.stolen_seconds()}
        if self.controller:
            totals |= {"cpu_seconds": self.controller.cpu_seconds(), "tool_runs": self.tools.renders()}
        if sandbox := self.sandbox:
            control_plane = sandbox.etcd, sandbox.api_server, sandbox.controller_manager
            totals["control_plane_cpu_seconds"] = usage.measure(each.pid for each in control_plane).cpu_seconds
        if self.counter:
            totals |= await self.counter.totals(set(self.namespaces.made) - {self.namespaces.home})
        return totals
