"""What is remembered of one app between passes. Losing it costs time, never a wrong write.

An app is in exactly one state. States are frozen: a refresh or a step returns the next one, and only `reconciler`
assigns it.

    Idle → Rendering → Verifying → Running → Idle        a sync
                     ↘ Failing, Retrying ↙               one that has no render, or waits to be retried
    Idle → Finalizing                                    the app's deletion
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from queues.controller import Done, Result
from reconciler.cluster.cached_reader import CachedReader
from reconciler.controllers.application.deletions import DeletionChecker
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.last_synced import LastSynced
from reconciler.controllers.application.status import StatusWriter
from reconciler.controllers.application.target import Target
from reconciler.controllers.jobs import Job
from reconciler.controllers.ownership import LeaseTerm
from reconciler.model.application import AppKey, Application, Sources, revisions_within
from reconciler.model.objects import dig
from reconciler.model.render import Render
from reconciler.model.times import parse_time
from reconciler.sync import record
from reconciler.sync.actions import Action
from reconciler.sync.plan import Plan
from reconciler.sync.progress import Progress
from reconciler.sync.status import StatusPatch
from reconciler.sync.teardown import deletion_run, is_being_deleted


@dataclass(frozen=True)
class Idle:
    progress: Progress = Progress("", 0)  # of releasing hook finalizers that nothing waits for


@dataclass(frozen=True)
class Attempt:
    """One try of an operation. The next five states are its stages."""

    progress: Progress
    saved: object  # the essentials of the progress, as the Application has them; None before the first save
    inherited: bool  # another process may have written for it

    def common(self) -> tuple[Progress, object, bool]:
        return self.progress, self.saved, self.inherited


@dataclass(frozen=True)
class Rendering(Attempt):
    job: Job[Render] | None = None
    outage: str = ""
    failures: int = 0
    retry_at: float = 0


@dataclass(frozen=True)
class Verifying(Attempt):
    """In preflight, which is also where a held sync stays. It has written nothing."""

    sources: Sources
    render: Render
    validated: bool = False


@dataclass(frozen=True)
class Running(Attempt):
    sources: Sources
    render: Render
    plan: Plan | None = None


@dataclass(frozen=True)
class Failing(Attempt):
    """It ends as soon as its hooks have."""

    error: str


@dataclass(frozen=True)
class Retrying(Attempt):
    """It has failed, and waits for the time of the next attempt."""


@dataclass(frozen=True)
class Finalizing:
    progress: Progress
    failures: int = 0  # of its hooks


State: TypeAlias = Idle | Attempt | Finalizing


@dataclass(frozen=True)
class Step:
    """What the operate stage has decided: save the patch, then enter the state, then run the actions."""

    state: State
    patch: StatusPatch | None  # None if nothing in it is worth a request
    actions: Sequence[Action] = ()
    result: Result = Done()  # after actions, the next pass follows at once


def new_progress(began: float, now: float) -> Progress:
    return Progress(uuid.uuid4().hex[:16], began, stage="admission", stage_since=now)


def state_for(app: Application, known: State, now: float) -> State:
    """The Application is the truth. What is known in memory stands only if it is about the same attempt."""
    if app.operation_in_progress:
        saved = record.saved_state(app)
        if isinstance(known, Attempt) and saved and saved.attempt == known.progress.attempt:
            # After a write whose reply was lost, the record may be ahead.
            missed_admission = saved.admitted and not known.progress.admitted
            missed_retry = is_waiting_to_retry(app) != isinstance(known, Retrying)
            if not missed_admission and not missed_retry:
                return known
        progress = record.saved_progress(app, now)
        common = (progress, progress.essentials(), True) if progress else (_first_progress(app, now), None, False)
        return Retrying(*common) if is_waiting_to_retry(app) else Rendering(*common)
    if is_being_deleted(app):
        return (
            known
            if isinstance(known, Finalizing)
            else Finalizing(Progress(deletion_run(app).attempt, now, stage_since=now))
        )
    return known if isinstance(known, Idle) else Idle()


def is_waiting_to_retry(app: Application) -> bool:
    return "finishedAt" in app.operation_state


def _first_progress(app: Application, now: float) -> Progress:
    sync = dig(app.operation_state, "operation", "sync")
    sources, revisions = Sources.within(sync), revisions_within(sync)
    is_target = bool(revisions) and revisions == revisions_within(app.status.get("sync")) and not dig(sync, "manifests")
    progress = new_progress(parse_time(app.operation_state.get("startedAt")) or now, now)
    return replace(progress, follows_target=is_target and (not sources.items or sources.same_as(app.sources)))


@dataclass(eq=False)
class ManagedApp:
    """An app that this replica has under one lease term: its state, and the caches that serve it."""

    dependencies: Dependencies
    key: AppKey
    uid: str
    term: LeaseTerm
    target: Target
    status: StatusWriter
    deletions: DeletionChecker
    last_synced: LastSynced
    reader: CachedReader | None = None  # once it has a destination
    state: State = Idle()
    begins_at: float = 0  # of a requested sync that has to wait for the next second

    @classmethod
    def of(cls, app: Application, term: LeaseTerm, dependencies: Dependencies) -> "ManagedApp":
        # No part refers back to the whole: with a cycle, a deleted app's memory would wait for a sweep of the heap.
        enqueue = partial(dependencies.enqueue, app.key)
        target = Target(dependencies.renderer, dependencies.tasks, enqueue)
        status = StatusWriter(dependencies.applications, dependencies.namespace)
        deletions = DeletionChecker(dependencies, target, status, enqueue)
        last_synced = LastSynced(dependencies.renderer, dependencies.tasks, enqueue)
        return cls(dependencies, app.key, app.uid, term, target, status, deletions, last_synced)

    @property
    def cached_reader(self) -> CachedReader:
        assert self.reader
        return self.reader

    def close(self) -> None:
        self.target.close()
        self.deletions.close()
        self.last_synced.close()
        if self.reader:
            self.reader.close()
