"""Explains why objects are OutOfSync, and why no sync has mended that. Pure."""

from collections.abc import Iterator, Mapping, Sequence

from reconciler.explain.pods import counted
from reconciler.explain.results import FieldChange, Finding, ObjectDiff, Ref
from reconciler.explain.tree import TreeNode
from reconciler.model.application import Application, command_for
from reconciler.model.conditions import ConditionType, clip, messages_of, some_of
from reconciler.model.objects import ObjectKey, text

_MOST_OBJECTS = 10
_MOST_FIELDS = 5


def is_changed(member: TreeNode) -> bool:
    """Of an object that is OutOfSync: whether it is both wanted and there."""
    return not member.entry.get("requiresPruning") and text(member.entry, "health", "status") != "Missing"


def explain_drift(
    app: Application, drifted: Sequence[TreeNode], diffs: Mapping[ObjectKey, ObjectDiff], window: str
) -> Iterator[Finding]:
    changed = [member.key for member in drifted if is_changed(member)]
    extra = [member.key for member in drifted if member.entry.get("requiresPruning")]
    missing = [member.key for member in drifted if not is_changed(member) and not member.entry.get("requiresPruning")]
    remedy = _remedy(app, window)
    for key in changed[:_MOST_OBJECTS]:
        yield _changed(key, diffs.get(key), remedy)
    if len(changed) > _MOST_OBJECTS:
        said = f"{len(changed) - _MOST_OBJECTS} more objects differ from the source."
        yield Finding("warning", said, next_step=f"`{command_for(app.key, 'diff')}` shows them all.")
    if missing:
        yield Finding(
            "warning", f"The cluster lacks {counted(len(missing), 'object')}: {some_of(missing)}.", (), remedy
        )
    kept = [key for key in extra if key in diffs and diffs[key].action == "keep"]
    if kept:
        said = f"The source no longer has {some_of(kept)}, which no sync deletes."
        notes = tuple(f"{key}: {diffs[key].note}" for key in kept[:_MOST_OBJECTS])
        yield Finding("warning", said, notes, "Delete it by hand, or bring it back in the source.")
    if doomed := [key for key in extra if key not in kept]:
        said = f"The source no longer has {counted(len(doomed), 'object')} of the app: {some_of(doomed)}."
        yield Finding("warning", said, next_step=f"To delete, run `{command_for(app.key, 'sync')} --prune`.")


def _remedy(app: Application, window: str) -> str:
    automated, run = app.spec.automated, f"run `{command_for(app.key, 'sync')}`"
    if automated is None:
        return f"Auto-sync is off: {run}."
    errors = messages_of(app.status, ConditionType.SYNC)
    if errors and app.operation_state.get("phase") not in ("Failed", "Error"):
        return "Auto-sync cannot start until the SyncError is mended."
    if window:
        return f"Auto-sync has to wait. {window}."
    if errors:
        return f"Auto-sync does not try a failed revision again: push a commit, or {run}."
    if not automated.self_heal:
        return f"Without selfHeal, auto-sync leaves changes in the cluster alone: {run}."
    return f"Self-heal puts it back, at growing intervals if it keeps changing. To do so now, {run}."


def _changed(key: ObjectKey, diff: ObjectDiff | None, remedy: str) -> Finding:
    changes = diff.changes if diff else ()
    details = [_describe(change) for change in changes[:_MOST_FIELDS]]
    if len(changes) > _MOST_FIELDS:
        details.append(f"and {counted(len(changes) - _MOST_FIELDS, 'more field')}")
    if diff and diff.problem:
        details.append(f"A sync would fail on it: {diff.problem}")
    if any(change.manager for change in changes):
        remedy += " To keep the change, put it in the source, or list the field under ignoreDifferences."
    return Finding("warning", f"{key} differs from the source.", tuple(details), remedy, Ref.of(key))


def _describe(change: FieldChange) -> str:
    before, after = (clip(value, 120) if value else "absent" for value in (change.before, change.after))
    said = f"{change.path} is {before} in the cluster and {after} in the source"
    if change.before == change.after:
        said = f"{change.path} has another value in the cluster than in the source"
    if change.manager:
        said += f", set by {change.manager}" + (f" at {change.changed_at}" if change.changed_at else "")
    return said
