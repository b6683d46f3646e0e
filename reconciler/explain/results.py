"""What the CLI and the API show of an app. Times are RFC 3339, and "" stands for none.

Every string may come from a repository or a cluster: show it as text. None holds a Secret's value, unless a
container has logged it.
"""

from collections.abc import Awaitable, Callable
from typing import Literal, Self, TypeAlias

from reconciler.model.application import Part
from reconciler.model.objects import ObjectKey
from reconciler.model.pause import Pause

StepState = Literal["Pending", "Running", "Succeeded", "Failed", "Skipped", "Unfinished"]
NextAction = Literal["sync", "prune", "refresh", "terminate", "approve", "resume", "diff", "get"]


class Ref(Part, frozen=True):
    group: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""

    @classmethod
    def of(cls, key: ObjectKey) -> Self:
        return cls(*key)

    @property
    def key(self) -> ObjectKey:
        return ObjectKey(self.group, self.kind, self.namespace, self.name)


class SourceSummary(Part, frozen=True):
    repo_url: str  # without credentials
    path: str = ""
    chart: str = ""
    target_revision: str = ""
    revision: str = ""  # what that resolved to


class AppCondition(Part, frozen=True):
    type: str
    message: str
    since: str = ""


class AppSummary(Part, frozen=True, kw_only=True, omit_defaults=True):
    namespace: str
    name: str
    project: str
    labels: dict[str, str]
    sync: str  # Synced, OutOfSync or Unknown
    health: str
    health_message: str
    cluster: str
    destination_namespace: str
    sources: tuple[SourceSummary, ...]
    spec_digest: str  # changes with the spec, and when the app is created anew
    auto_sync: bool
    auto_prune: bool
    self_heal: bool
    pause: Pause | None  # while it is set, the three above start no sync
    rolled_back: bool  # the source is still as it was when the app was rolled back
    operation: str  # Pending, Running, Terminating, Succeeded, Failed or Error, or ""; never an ended dry run
    operation_id: str  # of the one that is requested or in progress
    operation_message: str
    operation_started_at: str
    operation_finished_at: str
    awaiting_approval: str  # what an approval would let go; `actions.answer_hold` takes it as `shown`
    refreshing: bool
    deleting: bool
    conditions: tuple[AppCondition, ...]
    resources: int
    out_of_sync: int
    created_at: str
    application_set: str = ""  # the name of the one that generates it; left out if none does


class SetSummary(Part, frozen=True, kw_only=True):
    namespace: str
    name: str
    project: str  # as the template has it
    labels: dict[str, str]
    generators: tuple[str, ...]
    state: str  # Error, Held, Progressing or UpToDate; Unknown until a controller reports
    apps: int
    synced: int
    healthy: int
    error: str
    rollout: str  # what it waits for
    awaiting_approval: str  # as in AppSummary
    spec_digest: str
    refreshing: bool
    deleting: bool
    conditions: tuple[AppCondition, ...]  # those that need attention


class TakenObject(Part, frozen=True):
    ref: Ref
    reasons: tuple[str, ...]  # why it should not just go


class HeldDeletion(Part, frozen=True):
    ref: Ref
    cause: str  # Prune, Recreate, AppDeletion or SetRemoval
    data: bool  # it is or takes along a PersistentVolumeClaim or a PersistentVolume
    reasons: tuple[str, ...]
    takes: tuple[TakenObject, ...]


class Hold(Part, frozen=True):
    """The deletions that wait for an answer, the most dangerous first."""

    reason: str
    objects: tuple[str, ...]  # the names of `deletions`
    deletions: tuple[HeldDeletion, ...]
    unlisted: int  # more are held, and are listed once these have an answer
    stops_sync: bool


class Step(Part, frozen=True):
    ref: Ref
    action: Literal["apply", "hook", "prune"]
    state: StepState
    message: str = ""


class TimelineWave(Part, frozen=True):
    phase: str
    wave: int | None  # None for the prunes, and where the status no longer tells, as for a deleted hook
    state: StepState
    steps: tuple[Step, ...]


class Timeline(Part, frozen=True, kw_only=True):
    """The present or last operation. A hook shows once it has started."""

    phase: str  # as AppSummary.operation
    message: str
    wait: str  # what it waits for now, or ""
    stage: str  # such as "Sync wave 1"
    stage_since: str
    started_at: str
    finished_at: str
    initiated_by: str  # a user's name, or "auto-sync"
    revisions: tuple[str, ...]
    dry_run: bool
    prune: bool
    retries: int
    held: bool
    waves: tuple[TimelineWave, ...]


class HistoryEntry(Part, frozen=True):
    id: int
    sources: tuple[SourceSummary, ...]
    started_at: str
    deployed_at: str
    initiated_by: str
    rollback: bool | None  # None where it was not recorded, as by Argo CD
    became_healthy: bool | None  # before the next sync or, for the newest entry, so far
    changes: tuple[str, ...]  # the fields of the sources that differ from the entry before
    subjects: tuple[str, ...] = ()  # of each source's commit, where they were looked up; "" where there is none


class History(Part, frozen=True):
    entries: tuple[HistoryEntry, ...]  # the newest first


class ChildApp(Part, frozen=True):
    """What a child app's own status says."""

    sync: str
    health: str
    health_message: str
    failure: str  # a failed sync, an error or a hold


class Node(Part, frozen=True, kw_only=True):
    ref: Ref
    version: str = ""
    sync: str = ""  # "" for hooks, and for what a controller made
    health: str = ""  # "" where the kind has no check
    message: str = ""
    info: str = ""  # such as "2/2 ready, 1 restart"
    hook: bool = False
    requires_pruning: bool = False
    wave: int = 0
    images: tuple[str, ...] = ()
    created_at: str = ""
    children: tuple["Node", ...] = ()
    app: ChildApp | None = None  # for an Application that the user may get; `sync` and `health` are the parent's view


class Tree(Part, frozen=True):
    nodes: tuple[Node, ...]
    notes: tuple[str, ...] = ()  # what could not be read


class Event(Part, frozen=True):
    ref: Ref
    type: str  # Normal or Warning
    reason: str
    message: str
    count: int
    last_seen: str


class Events(Part, frozen=True):
    events: tuple[Event, ...]  # the newest first
    notes: tuple[str, ...] = ()


class Container(Part, frozen=True):
    namespace: str
    pod: str
    name: str

    def __str__(self) -> str:
        return f"{self.pod}/{self.name}"


class LogStart(Part, frozen=True, tag="start"):
    containers: tuple[Container, ...]
    notes: tuple[str, ...] = ()


class LogLines(Part, frozen=True, tag="lines"):
    container: Container
    lines: tuple[str, ...]


class LogNote(Part, frozen=True, tag="note"):
    text: str


class LogEnd(Part, frozen=True, tag="end"):
    failed: bool  # a container could not be read


LogMessage: TypeAlias = LogStart | LogLines | LogNote | LogEnd
Emit: TypeAlias = Callable[[LogMessage], Awaitable[None]]


class Finding(Part, frozen=True):
    severity: Literal["error", "warning", "info"]
    summary: str
    details: tuple[str, ...] = ()
    next_step: str = ""  # commands are in `backticks`
    ref: Ref | None = None
    action: NextAction | None = None  # what `next_step` advises, if Lockstep can do it
    dashboard_step: str = ""  # `next_step` with buttons in place of commands, if the dashboard has them
    app: str = ""  # NAMESPACE/NAME, if it is about a child app
    logs: tuple[LogLines, ...] = ()  # the last lines of failed hooks, for a user who may read them


class Explanation(Part, frozen=True):
    headline: str
    findings: tuple[Finding, ...] = ()  # the most pressing first
    notes: tuple[str, ...] = ()


class FieldChange(Part, frozen=True):
    path: str
    before: str | None  # as compact JSON; None where the field is absent
    after: str | None
    manager: str = ""  # who last set the live value, if that was not a sync
    changed_at: str = ""


class ObjectDiff(Part, frozen=True, kw_only=True):
    ref: Ref
    action: Literal["create", "update", "prune", "keep"]  # keep: it is gone from the source, but is never pruned
    wave: int = 0
    changes: tuple[FieldChange, ...] = ()
    before: str = ""  # YAML
    after: str = ""
    note: str = ""
    problem: str = ""  # why a sync would fail on it
    held: bool = False
    app: str = ""  # NAMESPACE/NAME, if it belongs to a child app


class PlannedHook(Part, frozen=True):
    ref: Ref
    phase: str
    wave: int
    app: str = ""  # as in ObjectDiff


class Preview(Part, frozen=True, kw_only=True):
    revisions: tuple[str, ...]
    objects: tuple[ObjectDiff, ...]  # those that differ, in the order of a sync
    unchanged: int
    hooks: tuple[PlannedHook, ...]
    holds: tuple[str, ...]  # why the prunes would be held
    errors: tuple[str, ...]  # what could not be compared, and why a sync would be refused
    notes: tuple[str, ...]
