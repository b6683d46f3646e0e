"""Sees the cluster through watches. An event costs the decoding of a few fields, and the test of one object."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import anyio
import msgspec
from msgspec import Struct, field

from cache.informer import Informer
from cache.store import Store
from reconciler.kube.client import KubeClient
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import ListWatch
from reconciler.model.application import REFRESH


class _Metadata(Struct, rename="camel"):
    name: str
    uid: str
    resource_version: str
    generation: int = 0
    deletion_timestamp: str | None = None
    annotations: dict[str, str] = {}


class _State(Struct):
    """A sync status, a health, a condition or an operation's state."""

    type: str = ""
    status: str = ""
    phase: str = ""
    revision: str = ""
    message: str = ""


class _Status(Struct, rename="camel"):
    sync: _State = field(default_factory=_State)
    health: _State = field(default_factory=_State)
    operation_state: _State = field(default_factory=_State)
    conditions: list[_State] = []
    observed_generation: int = 0
    unavailable_replicas: int = 0
    replicas: int = 0
    updated_replicas: int = 0


class Seen(Struct):
    """What scenarios need of an object of any kind."""

    metadata: _Metadata
    data: dict[str, str] = {}
    operation: dict[str, msgspec.Raw] | None = None
    status: _Status = field(default_factory=_Status)
    at: float = 0  # when its event arrived

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def version(self) -> int:
        return int(self.metadata.resource_version)

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    def describe(self) -> str:
        status, operation = self.status, self.status.operation_state
        words = [status.sync.status, status.health.status, operation.phase, operation.message]
        words += [f"{condition.type}: {condition.message}" for condition in status.conditions]
        return ", ".join(filter(None, [*words, *self.data.values()]))[:400] or "without a status"


Predicate: TypeAlias = Callable[[Seen], bool]


def exists(_: Seen) -> bool:
    return True


def has_value(value: str) -> Predicate:
    return lambda config_map: config_map.data.get("value") == value


def completed(job: Seen) -> bool:
    return any(condition.type == "Complete" and condition.status == "True" for condition in job.status.conditions)


def rolled_out(deployment: Seen) -> bool:
    status = deployment.status
    is_whole = not status.unavailable_replicas and status.updated_replicas == status.replicas
    return status.observed_generation >= deployment.metadata.generation and is_whole


def compared(app: Seen) -> bool:
    return app.status.sync.status in ("Synced", "OutOfSync") and REFRESH not in app.metadata.annotations


def operation_ended(app: Seen) -> bool:
    return not app.operation and app.status.operation_state.phase in ("Succeeded", "Failed", "Error")


def settled(app: Seen) -> bool:
    status = app.status
    states = status.sync.status, status.health.status, status.operation_state.phase
    return states == ("Synced", "Healthy", "Succeeded") and compared(app) and operation_ended(app)


def settled_at(revision: str) -> Predicate:
    return lambda app: settled(app) and app.status.sync.revision == revision


@dataclass(eq=False)
class Wait:
    """For each of some objects to pass a test once. `at` is when the last one did."""

    watch: "Watch"
    test: Predicate
    total: int
    pending: set[str]
    over: anyio.Event
    at: float = 0

    def take(self, name: str, seen: Seen | None) -> None:
        if seen and name in self.pending and self.test(seen):
            self.pending.remove(name)
            self.at = max(self.at, seen.at)
            if not self.pending:
                self.over.set()

    def progress(self) -> str:
        return f"{self.total - len(self.pending):,} of {self.total:,}"

    def describe_pending(self) -> str:
        seen = self.watch.get(name := min(self.pending))
        return f"{name} is {seen.describe() if seen else 'absent'}"


class Watch:
    """The objects of one kind, by name alone: a run's names are unique across its namespaces."""

    def __init__(self, client: KubeClient, resource: ApiResource, namespace: str = "", **selectors: str) -> None:
        self._store = Store[str, Seen](self._on_change)
        self._waits: list[Wait] = []
        self.run = Informer(
            resource.plural, ListWatch(client, resource, _decode, namespace, selectors), self._store
        ).run

    @property
    def listed(self) -> bool:
        return self._store.doubt is None

    def get(self, name: str) -> Seen | None:
        return self._store.last_seen(name)

    def expect(self, names: Iterable[str], test: Predicate) -> Wait:
        """Starts looking now, so that no state is missed however late the wait is awaited."""
        pending = set(names)
        wait = Wait(self, test, len(pending), pending, anyio.Event())
        for name in list(pending):
            wait.take(name, self.get(name))
        self._waits = [each for each in (*self._waits, wait) if each.pending]
        return wait

    def _on_change(self, name: str, _: Seen | None, new: Seen | None) -> None:
        for wait in self._waits:
            wait.take(name, new)


def _decode(raw: msgspec.Raw) -> tuple[str, Seen]:
    seen = msgspec.json.decode(raw, type=Seen)
    seen.at = time.monotonic()
    return seen.metadata.name, seen
