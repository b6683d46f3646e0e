"""Says in plain words why an app is as it is, and what to do next. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from reconciler.deletion.hold import held_set_of
from reconciler.explain.causes import causes_of, kubectl_name
from reconciler.explain.drift import explain_drift
from reconciler.explain.results import AppSummary, Event, Explanation, Finding, ObjectDiff, Ref, Timeline
from reconciler.explain.summary import PENDING, hold_of, summarize
from reconciler.explain.timeline import timeline
from reconciler.explain.tree import TreeNode
from reconciler.model.annotations import parse_annotations
from reconciler.model.application import SKIP_RECONCILE, Application, command_for, listed_key
from reconciler.model.conditions import ConditionType, some_of
from reconciler.model.objects import ObjectKey, annotations_of, dig, text
from reconciler.sync.comparison import OUT_OF_SYNC
from reconciler.sync.record import saved_state
from reconciler.sync.step import TERMINATED
from reconciler.sync.teardown import FINALIZERS

Severity = Literal["error", "warning", "info"]

_MOST_OBJECTS = 10
_IS_IT_RUNNING = "Check that `lockstep run` is running, and that it watches this namespace."
_UNWELL: dict[str, Severity] = {"Degraded": "error", "Unknown": "warning", "Progressing": "info", "Suspended": "info"}
_TOLD_ELSEWHERE = (ConditionType.PRUNE_HELD, ConditionType.LONG_WAIT)
_REMEDIES: dict[str, str] = {
    ConditionType.INVALID_SPEC: "Mend the Application's spec, or its AppProject.",
    ConditionType.COMPARISON: "Mend the source or the access to it. `{refresh}` tries again at once.",
    ConditionType.DELETION: "Mend the cause; the deletion then goes on by itself.",
    ConditionType.SHARED: "Keep the object in the source of only one app.",
    ConditionType.REPEATED: "Keep only one definition of the object.",
}


def suspects(app: Application) -> set[ObjectKey]:
    """The objects that an explanation may have to look into."""
    unwell = {listed_key(entry) for entry in app.listed_resources if text(entry, "health", "status") in _UNWELL}
    return unwell | set(_awaited(app)) | set(_failed(timeline(app)))


def _awaited(app: Application) -> list[ObjectKey]:
    if app.deleted_at is not None and not app.operation_in_progress:
        return [listed_key(entry) for entry in app.listed_resources if text(entry, "health", "status") == "Progressing"]
    line, saved = timeline(app), saved_state(app)
    if not (line and saved and line.wait) or line.held:
        return []
    running = (step.ref.key for wave in line.waves for step in wave.steps if step.state == "Running")
    return list(dict.fromkeys((*saved.awaited, *running)))


def _failed(line: Timeline | None) -> dict[ObjectKey, str]:
    waves = line.waves if line else ()
    return {step.ref.key: step.message for wave in waves for step in wave.steps if step.state == "Failed"}


@dataclass
class Diagnosis:
    app: Application
    members: Mapping[ObjectKey, TreeNode]
    events: Sequence[Event]
    diffs: Mapping[ObjectKey, ObjectDiff]
    window: str = ""  # why a sync window keeps auto-sync from starting
    _explained: set[ObjectKey] = field(default_factory=set)

    @cached_property
    def _summary(self) -> AppSummary:
        return summarize(self.app)

    def explain(self, notes: Sequence[str]) -> Explanation:
        findings = [*self._unattended(), *self._hold(), *self._deletion(), *self._operation()]
        findings += sorted((*self._conditions(), *self._health()), key=lambda each: each.severity != "error")
        if not self.app.operation_in_progress and self.app.deleted_at is None:
            held = {each.key for each in held_set_of(self.app).waiting}
            drifted = [
                each
                for each in self.members.values()
                if each.entry.get("status") == OUT_OF_SYNC and each.key not in held
            ]
            findings += explain_drift(self.app, drifted, self.diffs, self.window)
        return Explanation(self._headline(bool(findings)), tuple(findings), tuple(notes))

    def _headline(self, has_findings: bool) -> str:
        summary = self._summary
        state = f"{summary.name} is {summary.sync} and {summary.health}"
        if summary.deleting:
            return f"{summary.name} is being deleted."
        if not self.app.status:
            return f"{summary.name} has no status yet."
        if summary.awaiting_approval:
            blocks = self.app.operation_in_progress and any(each.blocks_sync for each in held_set_of(self.app).waiting)
            return f"{state}, and {'its sync is' if blocks else 'deletions are'} held."
        if self.app.operation_in_progress or summary.operation == PENDING:
            return f"{state}, and a sync is under way."
        if summary.operation in ("Failed", "Error"):
            return f"{state}, and its last {self._kind_of_operation} failed."
        return f"{state}." if has_findings else f"{state}. Nothing is waiting."

    @property
    def _kind_of_operation(self) -> str:
        return "dry run" if dig(self.app.operation_state, "operation", "sync", "dryRun") else "sync"

    def _command(self, verb: str) -> str:
        return command_for(self.app.key, verb)

    def _unattended(self) -> Iterator[Finding]:
        if self.app.annotations.get(SKIP_RECONCILE) == "true":
            said = f"The controller leaves it alone, because it has the annotation {SKIP_RECONCILE}."
            yield Finding("warning", said, next_step="Take the annotation off.")
        elif not self.app.status:
            yield Finding("warning", "No controller has looked at it yet.", next_step=_IS_IT_RUNNING)
        elif self._summary.operation == PENDING:
            yield Finding("info", "A sync has been requested, and no controller has started it.", (), _IS_IT_RUNNING)
        elif self._summary.refreshing:
            yield Finding("info", "A refresh has been requested and not yet answered, so this may be out of date.")

    def _hold(self) -> Iterator[Finding]:
        if hold := hold_of(self.app):
            approve = self._command("approve")
            step = f"If that is meant, run `{approve}`; `{approve} --keep` releases the objects from the app instead."
            if self.app.deleted_at is None:
                step += " If not, bring them back in the source."
            details = [
                f"It would delete {each.ref.key}"
                + f", and with it {some_of(taken.ref.key for taken in each.takes)}" * bool(each.takes)
                for each in hold.deletions
            ]
            yield Finding("warning", hold.reason, tuple(details), step)

    def _deletion(self) -> Iterator[Finding]:
        if self.app.deleted_at is None:
            return
        if FINALIZERS.intersection(self.app.finalizers):
            said = self._summary.health_message or "Being deleted: its objects go first"
            yield self._looked_into("warning", f"{said}.", _awaited(self.app))
        if foreign := [name for name in self.app.finalizers if name not in FINALIZERS]:
            said = f"The Application has the finalizer {', '.join(foreign)}, which is not Lockstep's."
            yield Finding("warning", said, next_step="Check the controller that owns it.")

    def _operation(self) -> Iterator[Finding]:
        line, stop = timeline(self.app), f"To give up, run `{self._command('terminate')}`."
        if line is None or line.phase in (PENDING, "Succeeded") or line.held:
            return
        failed = _failed(line)
        if line.wait:
            stage = f" It has been at {line.stage} since {line.stage_since}." if line.stage else ""
            said = f"The sync is waiting for {line.wait.rstrip('.')}.{stage}"
            yield self._looked_into("warning", said, _awaited(self.app), stop)
        elif self.app.operation_in_progress:
            yield self._looked_into("error" if failed else "info", f"The sync says: {line.message}", list(failed), stop)
        elif self.app.deleted_at is None:
            said = f"The last {self._kind_of_operation} ended at {line.finished_at}: {line.message}"
            yield self._looked_into("warning" if line.dry_run else "error", said, list(failed), self._way_on(line))

    def _way_on(self, line: Timeline) -> str:
        """After an operation that failed."""
        if line.dry_run:
            return "It changed nothing, and holds up no sync."
        again, operation = f"run `{self._command('sync')}`", self.app.operation_state.get("operation")
        is_partial = dig(operation, "sync", "resources") and not dig(operation, "initiatedBy", "automated")
        if self._summary.auto_sync and not is_partial:
            again = f"push a commit or {again}: auto-sync does not try a failed revision again"
        saved = saved_state(self.app)
        return f"{'To try again' if saved and saved.stopping == TERMINATED else 'Once the cause is mended'}, {again}."

    def _conditions(self) -> Iterator[Finding]:
        for condition in self._summary.conditions:
            is_last_sync = condition.type == ConditionType.SYNC and self._summary.operation in ("Failed", "Error")
            if condition.type not in _TOLD_ELSEWHERE and not is_last_sync:
                remedy = _REMEDIES.get(condition.type, "").format(refresh=self._command("refresh"))
                severity: Severity = "error" if condition.type.endswith("Error") else "warning"
                yield Finding(severity, f"{condition.type}: {condition.message}", next_step=remedy)

    def _health(self) -> Iterator[Finding]:
        unwell = [
            (severity, member)
            for status, severity in _UNWELL.items()
            for member in self.members.values()
            if text(member.entry, "health", "status") == status
            if member.key not in self._explained and self._counts_for_health(member)
        ]
        for severity, member in unwell[:_MOST_OBJECTS]:
            said = ": ".join(filter(None, (text(member.entry, "health", part) for part in ("status", "message"))))
            yield self._looked_into(severity, f"{member.key} is {said.rstrip('.')}.", [member.key])
        if len(unwell) > _MOST_OBJECTS:
            said = f"{len(unwell) - _MOST_OBJECTS} more objects are not Healthy."
            yield Finding("info", said, next_step=f"`{self._command('get')}` lists them all.")

    def _counts_for_health(self, member: TreeNode) -> bool:
        if member.entry.get("hook"):
            return False
        if member.obj is None:  # its annotations could not be read, but a Healthy app has left it out
            return self._summary.health != "Healthy"
        return not parse_annotations(annotations_of(member.obj)).ignore_health

    def _looked_into(self, severity: Severity, said: str, keys: Sequence[ObjectKey], last_step: str = "") -> Finding:
        members = [self.members[key] for key in keys if key in self.members][:_MOST_OBJECTS]
        self._explained.update(member.key for member in members)
        causes = [cause for member in members for cause in causes_of(member, self.events)]
        remedy = next((cause.remedy for cause in causes if cause.remedy), "")
        if not remedy and members and members[0].obj:
            remedy = f"Look at `kubectl describe {kubectl_name(members[0].key)}`."
        details = tuple(cause.text for cause in causes)
        return Finding(
            severity, said, details, f"{remedy} {last_step}".strip(), Ref.of(members[0].key) if members else None
        )
