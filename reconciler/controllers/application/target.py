"""The render that an app's spec points at, kept current by polls and by refresh requests.

Fetching and rendering run in a job, and the last good render stays until a new one is there. A poll that finds nothing
new costs no pass.
"""

import math
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import anyio
import structlog
from anyio.abc import TaskGroup

from queues.controller import AT_ONCE, RequeueAfter, requeue_at
from queues.rate_limit import Backoff
from queues.work_queue import Priority
from reconciler.cluster.observe import Rendered
from reconciler.controllers.jobs import Job
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.render import Render, RenderRequest
from reconciler.settings import Polling, Settings
from reconciler.sources.renderer import Renderer

log = structlog.get_logger()

_CONFIRMATIONS = 3
_MOST_ORIGINS = 20
OUTAGE_GRACE = 180
_POLL_SLOTS = 15  # within the jitter
_RETRY = Backoff(first=2, limit=120)


@dataclass(frozen=True)
class _Request:
    not_before: float  # the remote must be listed after this
    requested: bool = False  # someone waits for the answer, so even a passing error is shown
    fresh: bool = False

    def merged(self, other: "_Request | None") -> "_Request":
        if other is None:
            return self
        return _Request(
            max(self.not_before, other.not_before), self.requested or other.requested, self.fresh or other.fresh
        )


class _Fetch(NamedTuple):
    job: Job[Render]
    request: _Request
    inputs: object  # all that the render depends on, apart from the revisions


class Target:
    """`advance` never waits. A job that ends calls `enqueue(priority, delay)`."""

    def __init__(self, renderer: Renderer, tasks: TaskGroup, enqueue: Callable[[Priority, float], None]) -> None:
        self.request: RenderRequest | None = None
        self.render: Render | None = None  # the last good one for the present sources
        self.corrected = False  # it replaces one of the same revisions that had fewer objects
        self.poll_at = math.inf  # on anyio's clock
        self._renderer = renderer
        self._tasks = tasks
        self._enqueue = enqueue
        self._settings: Settings | None = None
        self._rendered_for: object = None
        self._error: LockstepError | None = None
        self._error_shown_from = 0.0
        self._failures = 0
        self._confirmations = 0
        self._is_followed = False  # the last pass got as far as `advance`
        self._origins: tuple[object, Job[dict[ObjectKey, str]]] | None = None
        self._hard_at = math.inf
        self._wanted: _Request | None = None
        self._fetch: _Fetch | None = None

    @property
    def error(self) -> LockstepError | None:
        """An unreachable repository is not reported at once, unless someone is waiting."""
        return self._error if anyio.current_time() >= self._error_shown_from else None

    @property
    def has_outcome(self) -> bool:
        """Whether the present sources have been rendered, or have failed to."""
        return self.render is not None or self._error is not None

    @property
    def settled(self) -> bool:
        """False while a request is open, so that nothing is started from a render that is known to be old."""
        demands = (self._wanted, self._fetch.request if self._fetch else None)
        return not self._is_followed or not any(wanted and wanted.requested for wanted in demands)

    def refresh(self, *, hard: bool = False) -> None:
        self._wanted = _Request(anyio.current_time(), requested=True, fresh=hard).merged(self._wanted)

    def correct(self, sources: tuple[Obj, ...], render: Render) -> None:
        """Takes a second render of the same revisions that proved the first one wrong."""
        if (
            self.request
            and self.request.sources == sources
            and self.render
            and self.render.revisions == render.revisions
        ):
            self.render, self.corrected = render, True

    def close(self) -> None:
        if self._fetch:
            self._fetch.job.cancel()
            self._fetch = None

    def pause(self) -> None:
        """For as long as the app's sources or its cluster cannot be used."""
        self._is_followed = False

    def advance(self, request: RenderRequest, settings: Settings, *, is_news: bool) -> None:
        """`is_news` says that the app's status does not show a comparison with these sources yet."""
        now, self._is_followed = anyio.current_time(), True
        self._follow(request, settings, now, is_news)
        if self._fetch and self._fetch.job.outcome is not None:
            self._collect(settings.polling, now)
        if self._fetch is None and now >= self.poll_at:
            # Apps that share a repository share a listing that is recent enough.
            slack = 1 if self._error else settings.polling.interval / 4
            self._wanted = _Request(now - slack, fresh=now >= self._hard_at).merged(self._wanted)
        if self._fetch and self._wanted and self._wanted.requested and not self._fetch.request.requested:
            self.close()  # a request does not wait for a poll
        if self._fetch is None and self._wanted:
            self._start(self._wanted, request, settings)

    def next_pass(self) -> RequeueAfter:
        if self._wanted and self._fetch is None and self._is_followed:
            return AT_ONCE
        return replace(
            requeue_at(self.poll_at if self._is_followed and not self._fetch else None, anyio.current_time()),
            priority=Priority.PERIODIC,
        )

    def render_of(self, request: RenderRequest, revisions: tuple[str, ...]) -> Render | None:
        """Its own, if that is current and is the one asked for."""
        is_current = self.settled and not self.error and self.request == request
        return self.render if is_current and self.render and self.render.revisions == revisions else None

    def learn_from(self, sources: tuple[Obj, ...], render: Render) -> None:
        """From the render of a sync. Its own may be older, and take the app back, or be a partial one."""
        self.refresh_unless_at(render.revisions)
        if self.render and _size(render) > _size(self.render):
            self.correct(sources, render)

    def refresh_unless_at(self, revisions: tuple[str, ...]) -> None:
        """Someone else has resolved the app's sources, perhaps later than it did."""
        if self.render is None or self.render.revisions != revisions:
            self.refresh()

    def origins(self, target: Rendered | None, lacks: Callable[[str, str], bool]) -> Mapping[ObjectKey, str]:
        """File and line of objects whose kind the cluster does not serve, as far as a job has found them yet."""
        unserved = {kind for kind in target.desired.kinds if lacks(*kind)} if target else set()
        if not unserved or target is None or (request := self.request) is None:
            self._origins = None
            return {}
        revisions, find = target.render.revisions, self._renderer.locate
        lost = [each for each in target.desired.manifests.values() if (each.api_version, each.key.kind) in unserved][
            :_MOST_ORIGINS
        ]

        async def locate() -> dict[ObjectKey, str]:
            return {
                each.key: await find(request, revisions, each.api_version, each.key.kind, each.key.name)
                for each in lost
            }

        if self._origins is None or self._origins[0] != (revisions, lost):
            self._origins = (revisions, lost), Job(self._tasks, locate, partial(self._enqueue, Priority.EVENT, 0))
        return found if isinstance(found := self._origins[1].outcome, dict) else {}

    def _follow(self, request: RenderRequest, settings: Settings, now: float, is_news: bool) -> None:
        before, self.request = self.request, request
        earlier, self._settings = self._settings, settings
        if before is None or (before.sources, before.destination_namespace) != (
            request.sources,
            request.destination_namespace,
        ):
            self.close()
            self.render, self._error, self._failures = None, None, 0
            self._wanted = _Request(now, requested=is_news or before is not None).merged(self._wanted)
        elif earlier and (before != request or earlier.render != settings.render):
            self._wanted = _Request(now - settings.polling.interval).merged(self._wanted)
        if earlier and self._error and earlier.credentials != settings.credentials:
            self._wanted = _Request(now).merged(self._wanted)
        if earlier and earlier.polling != settings.polling:
            self._hard_at = math.inf
            self._schedule(settings.polling, now)

    def _start(self, wanted: _Request, request: RenderRequest, settings: Settings) -> None:
        inputs = request, settings.render
        # An empty render is never kept, here as in the cache.
        known = self.render if inputs == self._rendered_for and not wanted.fresh else None
        known = known if known and all(each.manifests or not each.source_type for each in known.sources) else None
        prefetch = wanted.requested and known is not None

        async def work() -> Render:
            revisions = await self._renderer.resolve(request, not_before=wanted.not_before, prefetch=prefetch)
            if known and known.revisions == revisions:
                is_due = (
                    not wanted.requested and self._confirmations < _CONFIRMATIONS and _may_be_partial(known, settings)
                )
                return await self._confirm(self.render or known, request) if is_due else self.render or known
            return await self._renderer.render(request, revisions, fresh=wanted.fresh)

        self._wanted, self.poll_at = None, math.inf
        self._fetch = _Fetch(Job(self._tasks, work, self._on_job_end), wanted, inputs)

    async def _confirm(self, render: Render, request: RenderRequest) -> Render:
        """A partial render that prunes nothing raises no doubt, so later polls render again."""
        with suppress(LockstepError):
            again = await self._renderer.render(request, render.revisions, fresh=True, store=False)
            self._confirmations += _size(again) == _size(render)
            if _size(again) > _size(render):
                log.warning("a render was wrong", reason=f"it had {_size(render)} of {_size(again)} objects")
                await self._renderer.distrust(render)
                return again
        return render

    def _on_job_end(self) -> None:
        """A poll that finds nothing new is not worth a pass."""
        if self._fetch is None or self._settings is None:
            return
        job, wanted, _ = self._fetch
        if wanted.requested or self._wanted or self._error or job.outcome is not self.render:
            self._enqueue(Priority.REQUESTED if wanted.requested else Priority.PERIODIC, 0)
        elif job.outcome is not None:
            self._collect(self._settings.polling, now := anyio.current_time())
            if self.poll_at < math.inf:
                self._enqueue(Priority.PERIODIC, max(0.001, self.poll_at - now))

    def _collect(self, polling: Polling, now: float) -> None:
        assert self._fetch
        (job, wanted, inputs), self._fetch = self._fetch, None
        if isinstance(job.outcome, Render):
            if job.outcome is not self.render:
                before, after, self._confirmations = self.render, job.outcome, 0
                self.corrected = (
                    before is not None and before.revisions == after.revisions and _size(before) < _size(after)
                )
            self.render, self._rendered_for, self._error, self._failures = job.outcome, inputs, None, 0
            self._hard_at = math.inf if wanted.fresh else self._hard_at
        else:
            if wanted.requested or not isinstance(job.outcome, RepositoryUnavailableError):
                self._error_shown_from, self._rendered_for = now, None
            elif self._error is None:
                self._error_shown_from = now + OUTAGE_GRACE
                log.warning("the repository cannot be reached", error=str(job.outcome))
            self._error = job.outcome
            self._failures += 1
        self._schedule(polling, now)

    def _schedule(self, polling: Polling, now: float) -> None:
        if polling.hard_interval and self._hard_at == math.inf:
            self._hard_at = now + polling.hard_interval
        sooner = now + _RETRY.delay(self._failures) * random.uniform(1, 1.2) if self._error else self._hard_at
        self.poll_at = min(next_poll(polling, now), sooner)


def _size(render: Render) -> int:
    return sum(len(source.manifests) for source in render.sources)


def _may_be_partial(render: Render, settings: Settings) -> bool:
    """The built-in tools either fail or print everything. A program of the user's may stop half-way and exit with 0."""
    flags = {flag for each in settings.render.kustomize_build_options.values() for flag in each}
    scripted = ("Plugin", "Kustomize") if any("alpha" in flag or "exec" in flag for flag in flags) else ("Plugin",)
    return any(source.source_type in scripted for source in render.sources)


def next_poll(polling: Polling, now: float) -> float:
    """Apps poll in groups, on a slot. A process that wakes for each alone spends most of its time on cold caches."""
    if not polling.interval:
        return math.inf
    if not polling.jitter:
        return now + polling.interval
    slot = polling.jitter / _POLL_SLOTS
    return (math.ceil((now + polling.interval) / slot) + random.randrange(_POLL_SLOTS)) * slot
