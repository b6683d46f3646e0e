"""Finds the objects of a preview that change alike, as they do when an upgrade changes a version label. Pure."""

from collections.abc import Sequence

from reconciler.diff.masking import HIDDEN
from reconciler.explain.presentation import LONGEST_VALUE
from reconciler.explain.results import ObjectDiff

Change = tuple[str, str | None, str | None]  # a path, with its values before and after

_FEWEST = 3


def fold(diffs: Sequence[ObjectDiff]) -> tuple[list[ObjectDiff], dict[tuple[Change, ...], list[ObjectDiff]]]:
    """The objects to show one by one, and the others by the changes that they share."""
    groups: dict[tuple[Change, ...], list[ObjectDiff]] = {}
    for diff in diffs:
        groups.setdefault(_changes(diff), []).append(diff)
    alike = {changes: group for changes, group in groups.items() if changes and len(group) >= _FEWEST}
    return [diff for diff in diffs if _changes(diff) not in alike], alike


def _changes(diff: ObjectDiff) -> tuple[Change, ...]:
    """Empty if they do not tell all: values that are masked or cut short may only look the same."""
    values = [value or "" for each in diff.changes for value in (each.before, each.after)]
    if diff.note or diff.problem or any(HIDDEN in value or len(value) >= LONGEST_VALUE for value in values):
        return ()
    return tuple((each.path, each.before, each.after) for each in diff.changes)
