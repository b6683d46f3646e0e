"""A requested operation: the top-level `operation` field of an Application."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from queues.rate_limit import Backoff
from reconciler.model.application import SYNC_TIMEOUT, Application, Part, Sources, convert, revisions_within
from reconciler.model.errors import InvalidSpecError
from reconciler.model.globs import matches
from reconciler.model.objects import Obj, ObjectKey, dig
from reconciler.model.times import parse_duration

_YEAR = 365 * 86400  # a longer wait may end past the last date that can be written


class Selected(Part, frozen=True):
    group: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""

    def covers(self, key: ObjectKey) -> bool:
        # Clients may give a cluster-scoped object the destination namespace.
        same_place = not self.namespace or not key.namespace or matches(self.namespace, key.namespace)
        return same_place and (self.group, self.kind, self.name) == (key.group, key.kind, key.name)


class _Strategy(Part, frozen=True):
    force: bool = False


class _Strategies(Part, frozen=True):
    apply: _Strategy | None = None
    hook: _Strategy | None = None


class SyncRequest(Part, frozen=True, dict=True):
    prune: bool = False
    dry_run: bool = False
    sync_options: tuple[str, ...] = ()
    sync_strategy: _Strategies = _Strategies()
    resources: tuple[Selected, ...] = ()
    manifests: tuple[str, ...] = ()
    auto_heal_attempts_count: int = 0

    @property
    def force(self) -> bool:
        return any(strategy and strategy.force for strategy in (self.sync_strategy.apply, self.sync_strategy.hook))

    @property
    def runs_hooks(self) -> bool:
        return not self.resources and self.sync_strategy.apply is None

    def selects(self, key: ObjectKey) -> bool:
        return not self.resources or any(each.covers(key) for each in self._by_name.get(key.name, ()))

    @cached_property
    def _by_name(self) -> Mapping[str, list[Selected]]:
        found: dict[str, list[Selected]] = {}
        for selected in self.resources:
            found.setdefault(selected.name, []).append(selected)
        return found


class _BackoffFields(Part, frozen=True):
    duration: str = ""
    factor: int = 2
    max_duration: str = ""


class _RetryFields(Part, frozen=True):
    limit: int = 0
    backoff: _BackoffFields = _BackoffFields()
    refresh: bool = False


@dataclass(frozen=True)
class RetryPolicy:
    limit: int = 0
    backoff: Backoff = Backoff(first=5, limit=180)
    refresh: bool = False

    @classmethod
    def parse(cls, raw: Obj | None) -> "RetryPolicy":
        fields = convert(raw or {}, _RetryFields, "retry")
        try:
            first = parse_duration(fields.backoff.duration or "5s")
            limit = parse_duration(fields.backoff.max_duration or "3m")
        except ValueError as error:
            raise InvalidSpecError(f"retry.backoff is malformed: {error}") from None
        return cls(fields.limit, Backoff(first, min(limit, _YEAR), max(1, fields.backoff.factor)), fields.refresh)

    def allows(self, retries_so_far: int) -> bool:
        return self.limit < 0 or retries_so_far < self.limit

    def delay(self, retry_count: int) -> float:
        """The count already includes the coming retry, so the first wait is `duration` times `factor`."""
        return self.backoff.delay(retry_count + 1)


@dataclass(frozen=True)
class Operation:
    sync: SyncRequest
    automated: bool
    retry: RetryPolicy
    sources: Sources  # empty unless they replace the spec's, as in a rollback
    revisions: tuple[str, ...]

    @classmethod
    def parse(cls, raw: Obj) -> "Operation":
        """Raises InvalidSpecError."""
        if raw.get("sync") is None:
            raise InvalidSpecError("the operation has no `sync`, which is the only kind of operation")
        return cls(
            sync=convert(raw["sync"], SyncRequest, "operation.sync"),
            automated=bool(dig(raw, "initiatedBy", "automated")),
            retry=RetryPolicy.parse(raw.get("retry")),
            sources=Sources.within(raw["sync"]),
            revisions=revisions_within(raw["sync"]),
        )

    @property
    def names_a_revision(self) -> bool:
        """Which may be the app's target all the same: Argo CD's clients resolve that before they ask."""
        return not self.automated and bool(self.sources.items or self.revisions or self.sync.manifests)

    @property
    def is_self_heal(self) -> bool:
        return self.automated and self.sync.auto_heal_attempts_count > 0

    @property
    def makes_history(self) -> bool:
        return not (self.sync.dry_run or self.sync.resources or self.is_self_heal)

    @property
    def refreshes_on_retry(self) -> bool:
        """Never for a self-heal, which would ship a newer commit without its hooks."""
        return self.retry.refresh and not self.is_self_heal


def sync_timeout(app: Application, default: float) -> tuple[float, str]:
    """The app's deadline in seconds (0 for none), and a warning if its annotation is malformed."""
    try:
        return (parse_duration(app.annotations[SYNC_TIMEOUT]) if SYNC_TIMEOUT in app.annotations else default), ""
    except ValueError as error:
        return default, f"the annotation {SYNC_TIMEOUT} is ignored: {error}"
