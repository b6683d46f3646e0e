"""Counts a side's API requests at the API server, so that no proxy sits in their path."""

import json
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Protocol

import msgspec
from anyio import to_thread

from reconciler.kube.client import KubeClient

_WRITES = frozenset({"create", "update", "patch", "delete", "deletecollection"})


class RequestCounter(Protocol):
    async def totals(self, managed: Collection[str]) -> dict[str, int]:
        """Running totals by figure. `managed` are the namespaces that apps deploy to."""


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
