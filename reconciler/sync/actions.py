"""The writes that a step can ask for, what can come of them, and how that changes the attempt."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from queues.backoff import Backoff
from reconciler.deletion.authorize import Keep, Permit
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey
from reconciler.model.options import Options
from reconciler.sync.plan import Task, TaskId, kind_rank
from reconciler.sync.progress import Progress, Result, ResultCode, State, Trouble

_RESEND = Backoff(first=0.1, limit=30)


@dataclass(frozen=True)
class Apply:
    """For a hook with no live object this is a create, which fails if one exists after all."""

    task: Task
    live: Live | None
    options: Options

    @property
    def key(self) -> ObjectKey:
        return self.task.key


@dataclass(frozen=True)
class _OnLive:
    live: Live

    @property
    def key(self) -> ObjectKey:
        return self.live.key


@dataclass(frozen=True)
class Delete:
    permit: Permit
    task: Task | None = None  # for a prune

    @property
    def live(self) -> Live:
        return self.permit.request.live

    @property
    def key(self) -> ObjectKey:
        return self.live.key


@dataclass(frozen=True)
class Disown(_OnLive):
    """Hands the object over to another app, or releases it from this one."""

    keep: Keep
    task: Task | None = None


@dataclass(frozen=True)
class Release(_OnLive):
    """Takes the hook finalizer off."""


Action: TypeAlias = Apply | Delete | Disown | Release


def batch_of(action: Action) -> tuple[int, int, str]:
    """Batches run in this order, and the actions of one batch at the same time."""
    if isinstance(action, Apply):
        return 2, kind_rank(action.key), action.key.kind
    return 1 if isinstance(action, Release) else 0, 0, ""  # a release would change the version that a Permit is for


@dataclass(frozen=True)
class Done:
    verb: str = ""


@dataclass(frozen=True)
class Refused:
    """The server said no, and would again."""

    message: str


@dataclass(frozen=True)
class Troubled:
    """It may or may not have happened. The next snapshot will show."""

    message: str


@dataclass(frozen=True)
class Overtaken:
    """Nothing was written, because the object was not as the snapshot had it."""


@dataclass(frozen=True)
class NeedsRecreating:
    """Only a delete and a create can make this change."""


Outcome: TypeAlias = Done | Refused | Troubled | Overtaken | NeedsRecreating


def absorb(progress: Progress, outcomes: Iterable[tuple[Action, Outcome]], now: float) -> Progress:
    results: dict[TaskId, Result] = {}
    troubles, recreating = dict(progress.troubles), dict(progress.recreating)
    applied_at = progress.applied_at
    for action, outcome in outcomes:
        key = action.key
        applied_at = now if isinstance(action, Apply) else applied_at
        earlier = troubles.pop(key, None)
        count = earlier.tries + 1 if earlier else 1
        match action, outcome:
            case Apply(task=task, options=options), Done(verb=verb):
                result = Result.of(task, State.RUNNING, ResultCode.SYNCED, f"{key} {verb}")
                once = recreating.pop(key, None) is not None or options.on("Force")
                results[task.id] = replace(result, changed_at=None if verb == "unchanged" else now, once=once)
            case Apply(task=task), Refused(message=message):
                results[task.id] = Result.of(task, State.FAILED, ResultCode.SYNC_FAILED, message)
            case Apply(live=Live(uid=uid)), NeedsRecreating():
                recreating[key] = uid
            case Delete(task=Task() as task), Done():
                results[task.id] = Result.of(task, State.RUNNING, ResultCode.PRUNED, "pruned")
            case Disown(task=Task() as task, keep=keep), Done():
                results[task.id] = Result.skipped(task, f"ignored ({keep.reason})")
            case Release(), Done() if earlier:
                troubles[key] = earlier  # that of the delete beside it
            case _, Refused(message=message) | Troubled(message=message):
                troubles[key] = Trouble(message, count, now + _RESEND.delay(count))
            case _, Overtaken():
                # At once the first time, but not in a tight loop against an object that never rests.
                troubles[key] = Trouble("it changed meanwhile", count, now + _RESEND.delay(count - 1))
    return replace(progress.with_results(results), troubles=troubles, recreating=recreating, applied_at=applied_at)
