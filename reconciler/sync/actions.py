"""What a step decides: writes and waits. And what comes of the writes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeAlias

from cache.store import Unknown
from queues.rate_limit import Backoff
from reconciler.deletion.authorize import Keep, Permit
from reconciler.deletion.evidence import Request
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey
from reconciler.model.options import Options
from reconciler.sync.plan import Task, TaskId, kind_rank
from reconciler.sync.progress import UNCHANGED, Failure, Progress, ResultCode, TaskResult, TaskState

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
class RemoveFinalizer(_OnLive):
    """Of a hook whose result has been saved."""


Action: TypeAlias = Apply | Delete | Disown | RemoveFinalizer


def verb_of(action: Action) -> str:
    return "release" if isinstance(action, RemoveFinalizer) else type(action).__name__.lower()


def batch_of(action: Action) -> tuple[int, int, str]:
    """Batches run in this order, and the actions of one batch at the same time."""
    if isinstance(action, Apply):
        return 2, kind_rank(action.key), action.key.kind
    # After the deletes, since it would change the version that a Permit is for.
    return 1 if isinstance(action, RemoveFinalizer) else 0, 0, ""


@dataclass(frozen=True)
class Accepted:
    verb: str = ""


@dataclass(frozen=True)
class Refused:
    """The server said no. That fails an apply. A delete is sent again, since a policy may come to allow it."""

    message: str


@dataclass(frozen=True)
class Retryable:
    """It may or may not have happened. The next snapshot will show."""

    message: str


@dataclass(frozen=True)
class Conflict:
    """Nothing was written, because the object was not as the snapshot had it."""


@dataclass(frozen=True)
class NeedsRecreating:
    """Only a delete and a create can make this change."""


Outcome: TypeAlias = Accepted | Refused | Retryable | Conflict | NeedsRecreating


def absorb(progress: Progress, outcomes: Iterable[tuple[Action, Outcome]], now: float) -> Progress:
    results: dict[TaskId, TaskResult] = {}
    failures, recreating = dict(progress.failures), dict(progress.recreating)
    applied_at, reapplied = progress.applied_at, dict(progress.reapplied)
    for action, outcome in outcomes:
        key = action.key
        applied_at = now if isinstance(action, Apply) else applied_at
        earlier = failures.pop(key, None)
        count = earlier.tries + 1 if earlier else 1
        match action, outcome:
            case Apply(task=task, options=options), Accepted(verb=verb):
                result = TaskResult.of(task, TaskState.RUNNING, ResultCode.SYNCED, f"{key} {verb}")
                once = recreating.pop(key, None) is not None or options.on("Force")
                if before := progress.results.get(task.id):
                    reapplied[key] = reapplied.get(key, 0) + 1
                    result = replace(result, state=before.state)  # or a finished wave would be the present one again
                results[task.id] = replace(result, changed_at=None if verb == UNCHANGED else now, once=once)
            case Apply(task=task), Refused(message=message):
                results[task.id] = TaskResult.of(task, TaskState.FAILED, ResultCode.SYNC_FAILED, message)
            case Apply(live=Live(uid=uid)), NeedsRecreating():
                recreating[key] = uid
            case Delete(task=Task() as task), Accepted():
                results[task.id] = TaskResult.of(task, TaskState.RUNNING, ResultCode.PRUNED, "pruned")
            case Disown(task=Task() as task, keep=keep), Accepted():
                results[task.id] = TaskResult.skipped(task, f"ignored ({keep.reason})")
            case RemoveFinalizer(), Accepted() if earlier:
                failures[key] = earlier  # that of the delete beside it
            case _, Refused(message=message) | Retryable(message=message):
                failures[key] = Failure(message, count, now + _RESEND.delay(count))
            case _, Conflict():
                # At once the first time, but not in a tight loop against an object that never rests.
                conflicts = earlier.conflicts + 1 if earlier else 1
                failures[key] = Failure("it changed meanwhile", count, now + _RESEND.delay(count - 1), conflicts)
    progress = progress.with_results(results)
    return replace(progress, failures=failures, recreating=recreating, applied_at=applied_at, reapplied=reapplied)


@dataclass(frozen=True)
class Wait:
    key: ObjectKey | None
    reason: str  # completes "waiting for ..."
    until: float | None = None  # when the answer may change with no event
    holds_back_applies: bool = False
    holds_back_prunes: bool = False
    request: Request | None = None  # a deletion that has no final verdict


def unknown_wait(key: ObjectKey, unknown: Unknown) -> Wait:
    return Wait(key, f"a current view of {key}: {unknown.reason}")


def describe_waits(waits: Sequence[Wait]) -> str:
    more = f" (and for {len(waits) - 1} more)" if len(waits) > 1 else ""
    return f"{waits[0].reason}{more}" if waits else ""


class Ending(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    ERROR = "Error"


@dataclass(frozen=True)
class Decision:
    """If the essentials of `progress` are new, they are saved before any action runs."""

    progress: Progress
    actions: tuple[Action, ...] = ()
    waits: tuple[Wait, ...] = ()
    ending: Ending | None = None
    summary: str = ""

    @property
    def message(self) -> str:
        return self.summary or (
            f"waiting for {describe_waits(self.waits)}" if self.waits else f"running {self.progress.stage}"
        )

    @property
    def requests(self) -> list[Request]:
        """The deletions that it needs a verdict on."""
        return [wait.request for wait in self.waits if wait.request]


def proceed(progress: Progress, moves: Iterable[Action | Wait], now: float) -> Decision:
    """Orders the writes, and keeps back those whose turn has not come."""
    wanted: list[Action] = []
    waits: list[Wait] = []
    for move in moves:
        if isinstance(move, Wait):
            waits.append(move)
        else:
            wanted.append(move)
    if any(wait.holds_back_prunes for wait in waits):
        wanted = [action for action in wanted if not isinstance(action, Delete)]
    # A wave's objects are created in kind order, so only once every old hook has made room.
    makes_room = any(isinstance(action, Delete) and action.task is None for action in wanted)
    held = makes_room or any(wait.holds_back_applies for wait in waits)
    actions: list[Action] = []
    retrying: list[Wait] = []
    for action in sorted(wanted, key=batch_of):
        failure = progress.failures.get(action.key)
        if failure and now < failure.retry_at:
            reason = f"another try to {verb_of(action)} {action.key}: {failure.message}"
            retrying.append(Wait(action.key, reason, failure.retry_at))
            held = held or isinstance(action, Apply)  # later kinds may depend on it
        elif not (held and isinstance(action, Apply)):
            actions.append(action)
    return Decision(progress, tuple(actions), (*retrying, *waits))
