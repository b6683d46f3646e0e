"""How far one attempt has come."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Final, NamedTuple

from reconciler.model.annotations import Phase
from reconciler.model.objects import ObjectKey, split_api_version
from reconciler.sync.plan import Task, TaskId

# In a result's message, after the key. The stored result has no code for it, so the CLI looks for this word.
UNCHANGED: Final = "unchanged"
MOST_CONFLICTS = 3  # after these, others are taken to change the object faster than a read and a write take


class TaskState(StrEnum):
    PENDING = ""
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class ResultCode(StrEnum):
    NONE = ""
    SYNCED = "Synced"
    SYNC_FAILED = "SyncFailed"
    PRUNED = "Pruned"
    PRUNE_SKIPPED = "PruneSkipped"


@dataclass(frozen=True, slots=True)
class TaskResult:
    id: TaskId
    version: str
    state: TaskState
    code: ResultCode
    message: str
    hook: bool = False
    images: tuple[str, ...] = ()
    # Not saved.
    changed_at: float | None = field(default=None, compare=False)
    once: bool = field(default=False, compare=False)  # doing it again would not be harmless

    @classmethod
    def of(cls, task: Task, state: TaskState, code: ResultCode, message: str) -> "TaskResult":
        images = task.manifest.images if task.manifest else ()
        return cls(task.id, split_api_version(task.api_version)[1], state, code, message, task.is_hook, images)

    @classmethod
    def skipped(cls, task: Task, message: str) -> "TaskResult":
        """For a task whose deletion does not happen."""
        return cls.of(task, TaskState.SUCCEEDED, ResultCode.PRUNE_SKIPPED, message)

    @property
    def final(self) -> bool:
        return self.state in (TaskState.SUCCEEDED, TaskState.FAILED)

    def ended(self, state: TaskState, message: str = "") -> "TaskResult":
        return replace(self, state=state, message=message or self.message)


class Failure(NamedTuple):
    """A write that did not get through, and will be sent again."""

    message: str
    tries: int
    retry_at: float
    conflicts: int = 0  # in a row


@dataclass(frozen=True)
class Progress:
    attempt: str
    began: float  # the operation's deadline counts from here
    digest: str = ""  # of the render that this attempt keeps to
    admitted: bool = False  # it passed preflight, so it may write
    follows_target: bool = False  # its revision is or was the app's target, not another that the user chose
    size_before: int = 0  # the app's objects at preflight
    prune_waves: tuple[int, ...] = ()  # of all that it was admitted to prune, which fixes their order
    held_since: float | None = None  # while a doubt about the render stops it
    failure: str = ""
    stopping: str = ""  # why it is being terminated
    stage: str = ""
    stage_since: float = 0
    results: Mapping[TaskId, TaskResult] = field(default_factory=dict)
    # Not saved.
    resumed_at: float | None = None  # when this process took the attempt over from another
    applied_at: float = 0  # when an apply was last tried
    waited_until: float = 0  # for a running hook, which does not count against the time to delete it
    deferred: frozenset[ObjectKey] = frozenset()  # prunes put behind the creations; a later process finds them anew
    failed_at: float | None = None  # for the hooks of an app's deletion, which run again after a while
    failures: Mapping[ObjectKey, Failure] = field(default_factory=dict)
    recreating: Mapping[ObjectKey, str] = field(default_factory=dict)  # the UID that has to go first
    reapplied: Mapping[ObjectKey, int] = field(default_factory=dict)  # how often, after it drifted or vanished

    def at_stage(self, stage: str, now: float) -> "Progress":
        return self if stage == self.stage else replace(self, stage=stage, stage_since=now)

    def with_results(self, results: Mapping[TaskId, TaskResult]) -> "Progress":
        return replace(self, results={**self.results, **results}) if results else self

    def running_hooks(self) -> list[TaskResult]:
        return [result for result in self.results.values() if result.hook and result.state == TaskState.RUNNING]

    @property
    def contended(self) -> set[ObjectKey]:
        return {key for key, failure in self.failures.items() if failure.conflicts >= MOST_CONFLICTS}

    def planned_prunes(self) -> set[ObjectKey]:
        """The prunes that passed preflight and have not ended."""
        return {
            key
            for (phase, key), result in self.results.items()
            if phase == Phase.SYNC and not result.final and result.code in (ResultCode.NONE, ResultCode.PRUNED)
        }

    def essentials(self) -> object:
        """What must be saved before the next write. The rest can be found again from the live objects."""
        unrepeatable = {id: result.state for id, result in self.results.items() if result.hook or result.once}
        return self.attempt, self.digest, self.admitted, self.failure, self.stopping, self.deferred, unrepeatable
