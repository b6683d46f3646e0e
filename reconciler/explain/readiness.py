"""Whether an app has arrived where a pipeline wants it. Pure."""

from dataclasses import dataclass

from reconciler.deletion.hold import held_set_of
from reconciler.explain.results import AppSummary
from reconciler.explain.summary import PENDING, is_operating, summarize
from reconciler.model.application import Application, Sources, command_for, listed_key, revisions_within
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.model.health import HealthStatus
from reconciler.model.objects import dig, text
from reconciler.model.pause import pause_notice
from reconciler.model.rollback import rollback_of
from reconciler.sync import record
from reconciler.sync.comparison import SYNCED, UNKNOWN
from reconciler.sync.holds import is_follow_up

_SHORTEST_COMMIT = 7


@dataclass(frozen=True)
class Goal:
    sync: bool
    health: bool
    operation: bool  # the operation for the revision has not failed
    revision: str = ""  # a commit or its beginning, or a chart's version
    later: frozenset[str] = frozenset()  # commits that contain it, and will do as well

    def is_among(self, revisions: tuple[str, ...]) -> bool:
        is_prefix = len(self.revision) >= _SHORTEST_COMMIT and self.revision.isalnum()
        return any(
            each == self.revision or each in self.later or (is_prefix and each.startswith(self.revision.lower()))
            for each in revisions
        )


def obstacle(app: Application, goal: Goal) -> str:
    """What is still lacking, or "". Nothing counts while an operation runs, since that is about to change it."""
    lacking = _lacking(app, goal)
    waits = " ".join(messages_of(app.status, ConditionType.DEPENDENCY))
    notice = pause_notice(app) or waits if lacking and not is_operating(app) else ""
    return f"{lacking.rstrip('.')}. {notice.rstrip('.')}" if notice else lacking


def _lacking(app: Application, goal: Goal) -> str:
    summary = summarize(app)
    if not app.status:
        return "no controller has looked at it yet"
    if summary.operation == PENDING:
        return "no controller has started the requested sync"
    if app.operation_in_progress:
        return f"a sync is {summary.operation}: {summary.operation_message}".rstrip(": ")
    if _is_outdated(app):
        return "its status does not show the present spec yet"
    if goal.revision and not _is_at_revision(app, goal):
        shown = ", ".join(revisions_within(app.status.get("sync"))) or "no revision"
        return f"it is {summary.sync} at {shown}, and not synced to {goal.revision}{_errors(summary)}"
    if goal.sync and summary.sync != SYNCED:
        is_manual = not (summary.auto_sync or summary.application_set)  # a set may sync it in steps
        return f"it is {summary.sync}{_errors(summary) or ', and auto-sync is off' * is_manual}"
    if goal.health and summary.sync == UNKNOWN:  # the health would be that of an earlier commit
        return f"it is {summary.sync}{_errors(summary)}"
    if goal.health and summary.health != HealthStatus.HEALTHY:
        return f"it is {summary.health}: {summary.health_message}".rstrip(": ")
    return ""


def _errors(summary: AppSummary) -> str:
    return next((f": {each.message}" for each in summary.conditions if each.type.endswith("Error")), "")


def _is_outdated(app: Application) -> bool:
    """Whether the status is from before the last change of source or destination, or before the last operation."""
    compared = dig(app.status, "sync", "comparedTo")
    destinations = (dig(compared, "destination"), dig(app.raw, "spec", "destination"))
    before, now = ([text(each, part) for part in ("server", "name", "namespace")] for each in destinations)
    finished = text(app.operation_state, "finishedAt")
    return (
        before != now
        or not Sources.within(compared).same_as(app.sources)
        or text(app.status, "reconciledAt") < finished
    )


def is_current(app: Application, goal: Goal) -> bool:
    """Whether the status is about the present spec, and the revision that is waited for."""
    return not _is_outdated(app) and (not goal.revision or goal.is_among(revisions_within(app.status.get("sync"))))


def _is_at_revision(app: Application, goal: Goal) -> bool:
    compared = goal.is_among(revisions_within(app.status.get("sync")))
    if goal.sync or (compared and (text(app.status, "sync", "status") == SYNCED or _differs_only_in_held(app))):
        return compared
    return _last_operation_shipped(record.before_dry_run(app), goal)


def _differs_only_in_held(app: Application) -> bool:
    held = {each.key for each in held_set_of(app).objects if each.is_explained}
    differing = {listed_key(entry) for entry in app.listed_resources if entry.get("status") not in (None, SYNCED)}
    return text(app.status, "sync", "status") != UNKNOWN and bool(differing) and differing <= held


def _last_operation_shipped(app: Application, goal: Goal) -> bool:
    """Whether it was for the revision that is waited for."""
    operation = app.operation_state.get("operation")
    if dig(operation, "sync", "dryRun") or is_follow_up(operation):
        return False
    sources, revisions = record.pinned(app)
    if goal.revision:
        return goal.is_among(revisions)
    return sources.same_as(app.sources) and revisions == revisions_within(app.status.get("sync"))


def hold_notice(app: Application) -> str:
    return f"{held_set_of(app).headline} To review, run `{command_for(app.key, 'approve')}`."


def is_stopped_by_hold(app: Application) -> bool:
    """Whether the running sync has got as far as it can without an answer."""
    saved = record.saved_state(app) if app.operation_in_progress else None
    blocking = {each.key for each in held_set_of(app).waiting if each.blocks_sync}
    return bool(saved and blocking and (saved.hold or blocking.intersection(saved.awaited)))


def failure(app: Application, goal: Goal, *, witnessed: bool) -> str:
    """Why waiting is in vain, or "". `witnessed` says that an operation ran during the wait."""
    if app.deleted_at is not None:
        return "it is being deleted"
    held = held_set_of(app)
    # An automated sync that is held gives way to a newer commit, whose status comes first.
    blocks_sync = any(each.blocks_sync for each in held.waiting)
    if is_current(app, goal) and held.waiting and (goal.sync or blocks_sync):
        if not is_operating(app) or (blocks_sync and _last_operation_shipped(app, goal)):
            return f"it is held. {hold_notice(app)}"
    if (goal.sync or goal.operation) and is_current(app, goal) and not is_operating(app) and rollback_of(app):
        return f"it was rolled back. {' '.join(messages_of(app.status, ConditionType.ROLLED_BACK))}"
    if (before := record.before_dry_run(app)) is not app and not _is_outdated(app):
        if problem := failure(before, goal, witnessed=False):
            return problem
    phase = app.operation_state.get("phase")
    if not goal.operation or is_operating(app) or phase not in ("Failed", "Error"):
        return ""
    # An automated sync that was seen to fail may be for the commit before, with the next one about to start.
    is_manual = not dig(app.operation_state, "operation", "initiatedBy", "automated")
    was_asked_for = witnessed and is_manual and not goal.revision
    if was_asked_for or (not _is_outdated(app) and _last_operation_shipped(app, goal)):
        return f"its sync ended with {phase}: {app.operation_state.get('message', '')}"
    return ""
