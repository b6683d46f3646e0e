"""Says in plain words why an app is as it is, and what to do next. Pure.

Each method of `Diagnosis` looks at one aspect and yields findings, the most pressing first. An object is explained
once: if a waiting sync has named it, the part on health leaves it out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec.structs import replace

from reconciler.deletion.hold import held_set_of
from reconciler.deletion.reasons import Code
from reconciler.explain.advice import DO, worded
from reconciler.explain.causes import causes_of, kubectl_name
from reconciler.explain.children import chain_name
from reconciler.explain.pods import counted
from reconciler.explain.results import (
    AppSummary,
    Event,
    Explanation,
    FieldChange,
    Finding,
    LogLines,
    NextAction,
    ObjectDiff,
    Ref,
    Timeline,
)
from reconciler.explain.summary import PENDING, hold_of, is_operating, summarize
from reconciler.explain.timeline import timeline
from reconciler.explain.tree import TreeNode
from reconciler.model.annotations import parse_annotations
from reconciler.model.application import (
    DEPENDS_ON,
    SKIP_RECONCILE,
    AppKey,
    Application,
    command_for,
    listed_key,
    skips_reconcile,
)
from reconciler.model.conditions import ConditionType, clip, messages_of, some_of
from reconciler.model.objects import APP_PROJECT, APPLICATION, Obj, ObjectKey, annotations_of, dig, is_custom, text
from reconciler.model.rollback import rollback_of
from reconciler.sync.comparison import OUT_OF_SYNC, SYNCED
from reconciler.sync.history import is_rolling_back, rolled_back_from
from reconciler.sync.holds import is_pinned
from reconciler.sync.record import saved_state
from reconciler.sync.step import TERMINATED
from reconciler.sync.teardown import FINALIZERS

Severity = Literal["error", "warning", "info"]

_MOST_OBJECTS = 10
_MOST_FIELDS = 5
_FAILED = ("Failed", "Error")
_IS_IT_RUNNING = "Check that `lockstep run` is running, and that it watches this namespace."
_SEVERITY: dict[str, Severity] = {"Degraded": "error", "Unknown": "warning", "Progressing": "info", "Suspended": "info"}
_HAVE_OWN_FINDING = (ConditionType.PRUNE_HELD, ConditionType.LONG_WAIT, ConditionType.PAUSED, ConditionType.DEPENDENCY)
_REMEDIES: dict[str, str] = {
    ConditionType.INVALID_SPEC: "Mend the Application's spec, or its AppProject.",
    ConditionType.COMPARISON: f"Mend the source or the access to it. To try again at once, {DO}.",
    ConditionType.DELETION: "Mend the cause; the deletion then goes on by itself.",
    ConditionType.SHARED: "Keep the object in the source of only one app.",
    ConditionType.REPEATED: "Keep only one definition of the object.",
}


def objects_to_inspect(app: Application) -> set[ObjectKey]:
    """The objects that an explanation may have to look into."""
    unhealthy = {listed_key(entry) for entry in app.listed_resources if text(entry, "health", "status") in _SEVERITY}
    return unhealthy | set(_awaited(app)) | set(_failed(timeline(app)))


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


class Waits(NamedTuple):
    """What keeps a sync from starting, beyond the app itself."""

    window: str = ""  # why a sync window does
    step: str = ""  # why the rollout of its set does
    dependency: AppKey | None = None  # the end of the chain, if the user may read that app


@dataclass
class Diagnosis:
    app: Application
    nodes: Mapping[ObjectKey, TreeNode]
    events: Sequence[Event]
    diffs: Mapping[ObjectKey, ObjectDiff]
    waits: Waits = field(default_factory=Waits)
    children: int = 0  # how many of the apps below it need attention
    hook_logs: tuple[LogLines, ...] = ()
    _explained: set[ObjectKey] = field(default_factory=set)

    @cached_property
    def _summary(self) -> AppSummary:
        return summarize(self.app)

    def explain(self, notes: Sequence[str]) -> Explanation:
        findings = [*self._controller(), *self._pause(), *self._hold(), *self._deletion(), *self._turn()]
        findings += (replace(each, logs=self.hook_logs) for each in self._operation())
        findings += sorted((*self._conditions(), *self._health()), key=lambda each: each.severity != "error")
        if not self.app.operation_in_progress and self.app.deleted_at is None:
            findings += [self._rollback()] if self._is_rolled_back else self._drift()
        findings = [worded(each, self.app.key) for each in findings]
        return Explanation(self._headline(bool(findings)), tuple(findings), (*notes, *self._unchecked()))

    def _unchecked(self) -> Iterator[str]:
        if self.app.status.get("resourceHealthSource") == "appTree":  # Argo CD wrote last, and keeps health elsewhere
            return
        if keys := [key for key, node in self.nodes.items() if _has_no_check(key, node.entry)]:
            yield f"No health rule applies to {some_of(keys)}, so neither the app's health nor a wave depends on that."

    def _headline(self, has_findings: bool) -> str:
        summary = self._summary
        state = f"{summary.name} is {summary.sync} and {summary.health}"
        if summary.pause:
            state = f"{summary.name} is paused, {summary.sync} and {summary.health}"
        if summary.deleting:
            return f"{summary.name} is being deleted."
        if not self.app.status:
            return f"{summary.name} has no status yet."
        if summary.awaiting_approval:
            blocks = self.app.operation_in_progress and any(each.blocks_sync for each in held_set_of(self.app).waiting)
            return f"{state}, and {'its sync is' if blocks else 'deletions are'} held."
        if is_operating(self.app):
            return f"{state}, and a sync is under way."
        if self.app.operation_state.get("phase") in _FAILED:
            return f"{state}, and its last {self._kind_of_operation} failed."
        if self._waits_for_dependencies:
            return f"{state}, and waits for its dependencies."
        if self.children:
            verb = "needs" if self.children == 1 else "need"
            return f"{state}, and {counted(self.children, 'child app')} {verb} attention."
        return f"{state}." if has_findings else f"{state}. Nothing is waiting."

    @property
    def _kind_of_operation(self) -> str:
        return "dry run" if dig(self.app.operation_state, "operation", "sync", "dryRun") else "sync"

    def _controller(self) -> Iterator[Finding]:
        if skips_reconcile(self.app.raw):
            said = f"The controller leaves it alone, because it has the annotation {SKIP_RECONCILE}."
            yield Finding("warning", said, next_step="Take the annotation off.")
        elif not self.app.status:
            yield Finding("warning", "No controller has looked at it yet.", next_step=_IS_IT_RUNNING)
        elif self._summary.operation == PENDING:
            yield Finding("info", "A sync has been requested, and no controller has started it.", (), _IS_IT_RUNNING)
        elif self._summary.refreshing:
            yield Finding("info", "A refresh has been requested and not yet answered, so this may be out of date.")

    def _pause(self) -> Iterator[Finding]:
        if pause := self._summary.pause:
            when = "Once the source is mended" if self._is_rolled_back else "To resume"
            yield Finding("warning", pause.headline, next_step=f"{when}, {DO}.", action="resume")

    @cached_property
    def _is_rolled_back(self) -> bool:
        """Auto-sync, once it is resumed, leaves a rollback behind."""
        stays = self._summary.pause or not self._summary.auto_sync or rollback_of(self.app)
        return bool(stays and self._summary.sync == OUT_OF_SYNC and rolled_back_from(self.app))

    def _rollback(self) -> Finding:
        """In place of the drift, whose remedy would bring back what was rolled back."""
        differing = [key for key, node in self.nodes.items() if node.entry.get("status") == OUT_OF_SYNC]
        said = "It differs from its source because it was rolled back."
        details = (f"These differ: {some_of(differing)}",) if differing else ()
        if self._summary.rolled_back:
            step = "The source has not changed since, so a sync would undo the rollback. Revert or mend it there."
            return Finding("warning", said, details, step)
        step = f"The source has changed since. If that mends it, {DO}."
        action: NextAction = "resume" if self._summary.auto_sync and self._summary.pause else "sync"
        return Finding("warning", said, details, step, action=action)

    def _hold(self) -> Iterator[Finding]:
        if hold := hold_of(self.app):
            step = f"If that is meant, {DO}."
            if is_pinned(held_set_of(self.app)):  # as after a rollback: the source may well have them
                step += " If not, the hold ends with the next sync."
            elif self.app.deleted_at is None:
                step += " If not, bring them back in the source."
            elif any(Code.NO_RENDER in each.codes for each in held_set_of(self.app).waiting):
                step = f"Wait: the hold ends with the outage. Only if the repository is gone for good, {DO}."
            elif any(Code.BROKEN_COMMIT in each.codes for each in held_set_of(self.app).waiting):
                step = f"Mend what does not render, and the hold ends. If no object is meant to stay, {DO}."
            details = [
                f"It would delete {each.ref.key}"
                + f", and with it {some_of(taken.ref.key for taken in each.takes)}" * bool(each.takes)
                for each in hold.deletions
            ]
            yield Finding("warning", hold.reason, tuple(details), step, action="approve")

    @cached_property
    def _waits_for_dependencies(self) -> bool:
        is_due = self._summary.auto_sync and not self._summary.pause and self._summary.sync == OUT_OF_SYNC
        return is_due and bool(messages_of(self.app.status, ConditionType.DEPENDENCY))

    def _turn(self) -> Iterator[Finding]:
        if said := messages_of(self.app.status, ConditionType.DEPENDENCY):
            step = (
                f"Look at the apps that its annotation {DEPENDS_ON} names: each must exist, in no cycle, and be ready."
            )
            if holder := self.waits.dependency:
                step = (
                    f"Start with {holder.name}, which has to become Synced and Healthy: `{command_for(holder, 'why')}`."
                )
            yield Finding("warning", " ".join(said), next_step=step)
        if self.waits.step and self._summary.sync == OUT_OF_SYNC and not is_operating(self.app):
            yield Finding("info", self.waits.step)

    def _deletion(self) -> Iterator[Finding]:
        if self.app.deleted_at is None:
            return
        if FINALIZERS.intersection(self.app.finalizers):
            said = self._summary.health_message or "Being deleted: its objects go first"
            yield self._with_causes("warning", f"{said}.", _awaited(self.app))
        if foreign := [name for name in self.app.finalizers if name not in FINALIZERS]:
            said = f"The Application has the finalizer {', '.join(foreign)}, which is not Lockstep's."
            yield Finding("warning", said, next_step="Check the controller that owns it.")

    def _operation(self) -> Iterator[Finding]:
        line, stop = timeline(self.app), f"To give up, {DO}."
        if line is None or line.phase in (PENDING, "Succeeded") or line.held:
            return
        failed = _failed(line)
        if line.wait:
            stage = f" It has been at {line.stage} since {line.stage_since}." if line.stage else ""
            said = f"The sync is waiting for {line.wait.rstrip('.')}.{stage}"
            yield self._with_causes("warning", said, _awaited(self.app), stop, "terminate")
        elif self.app.operation_in_progress:
            yield self._with_causes(
                "error" if failed else "info", f"The sync says: {line.message}", list(failed), stop, "terminate"
            )
        elif self.app.deleted_at is None:
            said = f"The last {self._kind_of_operation} ended at {line.finished_at}: {line.message}"
            severity: Severity = "warning" if line.dry_run else "error"
            yield self._with_causes(severity, said, list(failed), self._after_failure(line), "sync")

    def _after_failure(self, line: Timeline) -> str:
        if line.dry_run:
            return "It changed nothing, and holds up no sync."
        if is_rolling_back(self.app):
            return "Once the cause is mended, roll back again."
        again, operation = DO, self.app.operation_state.get("operation")
        is_partial = dig(operation, "sync", "resources") and not dig(operation, "initiatedBy", "automated")
        if self._summary.auto_sync and not self._summary.pause and not is_partial:
            again = f"push a commit or {again}: auto-sync does not try a failed revision again"
        saved = saved_state(self.app)
        return f"{'To try again' if saved and saved.stopping == TERMINATED else 'Once the cause is mended'}, {again}."

    def _conditions(self) -> Iterator[Finding]:
        for condition in self._summary.conditions:
            is_last_sync = condition.type == ConditionType.SYNC and self._summary.operation in _FAILED
            if condition.type not in _HAVE_OWN_FINDING and not is_last_sync:
                remedy = _REMEDIES.get(condition.type, "")
                severity: Severity = "error" if condition.type.endswith("Error") else "warning"
                yield Finding(severity, f"{condition.type}: {condition.message}", next_step=remedy, action="refresh")

    def _health(self) -> Iterator[Finding]:
        unhealthy = [
            (severity, node)
            for status, severity in _SEVERITY.items()
            for node in self.nodes.values()
            if text(node.entry, "health", "status") == status
            if node.key not in self._explained and self._counts_for_health(node)
        ]
        for severity, node in unhealthy[:_MOST_OBJECTS]:
            said = ": ".join(filter(None, (text(node.entry, "health", part) for part in ("status", "message"))))
            yield self._with_causes(severity, f"{node.key} is {said.rstrip('.')}.", [node.key])
        if len(unhealthy) > _MOST_OBJECTS:
            said = f"{len(unhealthy) - _MOST_OBJECTS} more objects are not Healthy."
            yield Finding("info", said, next_step=f"To see them all, {DO}.", action="get")

    def _counts_for_health(self, node: TreeNode) -> bool:
        if node.entry.get("hook"):
            return False
        if node.obj is None:  # its annotations could not be read, but a Healthy app has left it out
            return self._summary.health != "Healthy"
        return not parse_annotations(annotations_of(node.obj)).ignore_health

    def _drift(self) -> Iterator[Finding]:
        held = {each.key for each in held_set_of(self.app).waiting}
        changed, missing, extra = [], [], []
        for key, node in self.nodes.items():
            if node.entry.get("status") != OUT_OF_SYNC or key in held:
                continue
            if node.entry.get("requiresPruning"):
                extra.append(key)
            elif text(node.entry, "health", "status") == "Missing":
                missing.append(key)
            else:
                changed.append(key)
        remedy = self._drift_remedy()
        yield from (_changed(key, self.diffs.get(key), remedy) for key in changed[:_MOST_OBJECTS])
        if len(changed) > _MOST_OBJECTS:
            said = f"{len(changed) - _MOST_OBJECTS} more objects differ from the source."
            yield Finding("warning", said, next_step=f"To see them all, {DO}.", action="diff")
        if missing:
            said = f"The cluster lacks {counted(len(missing), 'object')}: {some_of(missing)}."
            yield Finding("warning", said, next_step=remedy, action="sync")
        if kept := [key for key in extra if key in self.diffs and self.diffs[key].action == "keep"]:
            said = f"The source no longer has {some_of(kept)}, which no sync deletes."
            notes = tuple(f"{key}: {self.diffs[key].note}" for key in kept[:_MOST_OBJECTS])
            yield Finding("warning", said, notes, "Delete it by hand, or bring it back in the source.")
        if prunable := [key for key in extra if key not in kept]:
            said = f"The source no longer has {counted(len(prunable), 'object')} of the app: {some_of(prunable)}."
            yield Finding("warning", said, next_step=f"To delete, {DO}.", action="prune")

    def _drift_remedy(self) -> str:
        """Why no sync has mended the drift."""
        errors = messages_of(self.app.status, ConditionType.SYNC)
        if self._summary.pause:
            return f"Auto-sync is paused. To sync all the same, {DO}."
        if self.waits.step:
            return f"Its set syncs it in steps. To sync it out of turn, {DO}."
        if self._waits_for_dependencies:
            return f"Auto-sync waits for its dependencies. To sync without waiting, {DO}."
        if not self._summary.auto_sync:
            return f"Auto-sync is off: {DO}."
        if errors and self.app.operation_state.get("phase") not in _FAILED:
            return "Auto-sync cannot start until the SyncError is mended."
        if self.waits.window:
            return f"Auto-sync has to wait. {self.waits.window}."
        if errors:
            return f"Auto-sync does not try a failed revision again: push a commit, or {DO}."
        if not self._summary.self_heal:
            return f"Without selfHeal, auto-sync leaves changes in the cluster alone: {DO}."
        return f"Self-heal puts it back, at growing intervals if it keeps changing. To do so now, {DO}."

    def _with_causes(
        self,
        severity: Severity,
        said: str,
        keys: Sequence[ObjectKey],
        last_step: str = "",
        action: NextAction | None = None,
    ) -> Finding:
        """A finding about these objects, with what holds each of them up."""
        nodes = [self.nodes[key] for key in keys if key in self.nodes][:_MOST_OBJECTS]
        self._explained.update(node.key for node in nodes)
        causes = [cause for node in nodes for cause in causes_of(node, self.events)]
        remedy = next((cause.remedy for cause in causes if cause.remedy), "")
        if not remedy and nodes and nodes[0].obj:
            remedy = f"Look at `kubectl describe {kubectl_name(nodes[0].key)}`."
        details = tuple(cause.text for cause in causes)
        ref = Ref.of(nodes[0].key) if nodes else None
        return Finding(severity, said, details, f"{remedy} {last_step}".strip(), ref, action)


def about_child(chain: Sequence[AppKey], explanation: Explanation) -> Iterator[Finding]:
    """The child's own findings, after one that names the way to it."""
    severities = {each.severity for each in explanation.findings}
    worst: Severity = "error" if "error" in severities else "warning" if "warning" in severities else "info"
    name = chain[-1].name
    yield Finding(worst, chain_name(chain) + explanation.headline.removeprefix(name), app=str(chain[-1]))
    for each in explanation.findings:
        # A button on the parent's page would act on the parent.
        yield replace(each, summary=f"{name}: {each.summary}", app=str(chain[-1]), action=None, dashboard_step="")


def _has_no_check(key: ObjectKey, entry: Obj) -> bool:
    is_known = entry.get("status") in (SYNCED, OUT_OF_SYNC)
    return (
        is_known
        and is_custom(key.group_kind)
        and key.group_kind not in (APP_PROJECT, APPLICATION)
        and "health" not in entry
    )


def _changed(key: ObjectKey, diff: ObjectDiff | None, remedy: str) -> Finding:
    changes = diff.changes if diff else ()
    details = [_describe(change) for change in changes[:_MOST_FIELDS]]
    if len(changes) > _MOST_FIELDS:
        details.append(f"and {counted(len(changes) - _MOST_FIELDS, 'more field')}")
    if diff and diff.problem:
        details.append(f"A sync would fail on it: {diff.problem}")
    if any(change.manager for change in changes):
        remedy += " To keep the change, put it in the source, or list the field under ignoreDifferences."
    return Finding("warning", f"{key} differs from the source.", tuple(details), remedy, Ref.of(key), "sync")


def _describe(change: FieldChange) -> str:
    before, after = (clip(value, 120) if value else "absent" for value in (change.before, change.after))
    said = f"{change.path} is {before} in the cluster and {after} in the source"
    if change.before == change.after:
        said = f"{change.path} has another value in the cluster than in the source"
    if change.manager:
        said += f", set by {change.manager}" + (f" at {change.changed_at}" if change.changed_at else "")
    return said
