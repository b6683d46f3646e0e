"""The apps that a set stands for, kept current by polls, requests and changes of what it reads.

Generating runs in a job. After a failure there is no generation, not even the one before, so nothing is changed.
"""

import math
import random
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import anyio
from anyio.abc import TaskGroup

from queues.controller import RequeueAfter, requeue_at
from queues.rate_limit import Backoff
from reconciler.controllers.jobs import Job
from reconciler.generators.http import RateLimitedError
from reconciler.model.application_set import ApplicationSet, set_param
from reconciler.model.errors import LockstepError
from reconciler.model.objects import number
from reconciler.model.times import parse_duration
from reconciler.sets.plan import Generation
from reconciler.settings import Settings

_RETRY = Backoff(first=2, limit=180)
_CONFIRMING = Backoff(first=1, limit=180)  # so that a short fault does not cover both generations
_FRESH_FOR = 10
_POLL_INTERVALS = {"git": 0, "pullRequest": 1800, "scmProvider": 1800, "plugin": 1800}  # 0: as the settings say


class Generate(Protocol):
    def __call__(
        self, appset: ApplicationSet, settings: Settings, *, not_before: float, uncached: bool
    ) -> Awaitable[Generation]: ...


class _Run(NamedTuple):
    job: Job[Generation]
    began: float
    uncached: bool


@dataclass(eq=False)
class Generations:
    """`advance` never waits. Times are on anyio's clock."""

    generate: Generate
    tasks: TaskGroup
    on_end: Callable[[], None]
    latest: Generation | LockstepError | None = None  # None until the present spec has had one
    began: float = -math.inf  # when the latest did
    accepted: Generation | None = None  # the last that had every app of the set
    _before: Set[str] | None = None  # the names in the one before the latest, if the latest is uncached
    _ended: float = -math.inf
    _inputs: object = None
    _run: _Run | None = None
    _due: float = 0
    _uncached: bool = False  # the next one is to be
    _failures: int = 0
    _confirmations: int = 0  # in a row that disagreed

    @property
    def is_confirmed(self) -> bool:
        """Whether the latest is a second one, past every cache, that agrees with the first."""
        return isinstance(self.latest, Generation) and self.latest.names == self._before

    @property
    def is_fresh(self) -> bool:
        return self.is_confirmed and anyio.current_time() < self._ended + _FRESH_FOR

    def refresh(self) -> None:
        self._due = 0

    def confirm(self) -> None:
        if not (self._uncached or (self._run and self._run.uncached)):
            self._uncached, self._due = True, min(self._due, self._ended + _CONFIRMING.delay(self._confirmations + 1))

    def close(self) -> None:
        if self._run:
            self._run.job.cancel()
            self._due = 0
        self._run = None

    def advance(self, appset: ApplicationSet, settings: Settings) -> None:
        now = anyio.current_time()
        if (inputs := _inputs_of(appset, settings)) != self._inputs:
            self.close()
            self._inputs, self.latest, self._before, self._due, self._failures = inputs, None, None, 0, 0
        if self._run and (outcome := self._run.job.outcome) is not None:
            self._collect(self._run, outcome, _poll_interval(appset, settings), now)
        if self._run is None and now >= self._due:
            uncached, generate = self._uncached, self.generate
            job = Job(self.tasks, lambda: generate(appset, settings, not_before=now, uncached=uncached), self.on_end)
            self._run, self._due, self._uncached = _Run(job, now, uncached), math.inf, False

    def next_pass(self) -> RequeueAfter:
        return requeue_at(None if self._run else self._due, anyio.current_time())

    def _collect(self, run: _Run, outcome: Generation | LockstepError, interval: float, now: float) -> None:
        self._before = self.latest.names if run.uncached and isinstance(self.latest, Generation) else None
        self.latest, self.began, self._ended, self._run = outcome, run.began, now, None
        if isinstance(outcome, Generation):
            self._failures = 0
        else:
            self._failures += 1
            limited = outcome.retry_after if isinstance(outcome, RateLimitedError) else 0
            interval = max(limited, min(interval, _RETRY.delay(self._failures)))
        if run.uncached:
            self._confirmations = 0 if self.is_confirmed else self._confirmations + 1
        self._due = min(self._due, now + interval * random.uniform(1, 1.1))


def _inputs_of(appset: ApplicationSet, settings: Settings) -> object:
    kinds = {kind for kind, _ in appset.leaves()}
    return (
        appset.raw.get("spec"),
        settings.params,
        settings.fatal,
        settings.cluster_secrets if "clusters" in kinds else None,
        (settings.credentials, settings.projects, settings.webhook_secrets) if kinds & _POLL_INTERVALS.keys() else None,
    )


def _poll_interval(appset: ApplicationSet, settings: Settings) -> float:
    """That of the generator that asks most often. A `requeueAfterSeconds` of 0 stands for never."""
    try:
        usual = parse_duration(set_param(settings.params, "requeue.after"))
    except ValueError:
        usual = 180
    intervals = (
        number(spec, "requeueAfterSeconds", default=_POLL_INTERVALS[kind] or max(1, int(usual)))
        for kind, spec in appset.leaves()
        if kind in _POLL_INTERVALS
    )
    return min((each for each in intervals if each > 0), default=math.inf)
