"""A prune needs proof. Every prune passes here before its attempt writes anything."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from reconciler.compare.desired import Desired
from reconciler.model.application import Application, Sources, listed_key, revisions_within
from reconciler.model.conditions import ConditionType, messages_of, some_of
from reconciler.model.objects import CRD, NAMESPACE, GroupKind, ObjectKey, dig

SHRINK_THRESHOLD = 5


@dataclass(frozen=True)
class Baseline:
    """The last accepted revision: the last one whose render accounted for every object of the app."""

    sources: Sources
    revisions: tuple[str, ...]
    census: Mapping[GroupKind, int]

    @classmethod
    def shown_by(cls, app: Application, kept: Set[ObjectKey] = frozenset()) -> "Baseline | None":
        """From the app's status, if that is whole and lists nothing to prune but `kept`, which never goes."""
        sync, entries = app.status.get("sync"), app.listed_resources
        sources, revisions = Sources.within(dig(sync, "comparedTo")), revisions_within(sync)
        if not revisions or len(revisions) != len(sources.items) or messages_of(app.status, ConditionType.TRUNCATED):
            return None
        compared = [entry for entry in entries if entry.get("status") and not entry.get("hook")]
        if any(entry.get("requiresPruning") and listed_key(entry) not in kept for entry in compared):
            return None
        wanted = (listed_key(entry).group_kind for entry in compared if not entry.get("requiresPruning"))
        return cls(sources, revisions, Counter(wanted))


@dataclass(frozen=True)
class Evidence:
    """Gathered afresh, past every cache. A string in place of a render says why there is none."""

    second: Desired | str
    baseline: Baseline | None = None
    control: Desired | str | None = None  # the baseline's revision, rendered again now
    cascades: Mapping[ObjectKey, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Held:
    reasons: tuple[str, ...]
    approvable: bool = True


@dataclass(frozen=True)
class Disproved:
    """The second render has objects that the first lacks, so the first was wrong."""

    found: tuple[ObjectKey, ...]


@dataclass(frozen=True)
class Case:
    desired: Desired
    sources: Sources
    deletions: Sequence[ObjectKey]
    size_before: int  # the app's live objects
    creations: int
    allow_empty: bool = False
    guarded: bool = True  # False for PruneGuard=false
    protected: Sequence[ObjectKey] = ()  # not in the render, but marked Prune=false or Prune=confirm
    unseen: Sequence[ObjectKey] = ()  # not in the render, and cannot be seen at the moment

    @property
    def held_set(self) -> str:
        return hashlib.sha256(repr(sorted(self.deletions)).encode()).hexdigest()[:16]


def judge(case: Case, evidence: Evidence) -> Held | Disproved | None:
    """None lets the deletions go ahead."""
    if isinstance(evidence.second, str):
        return Held((f"a second render, which must agree, failed: {evidence.second}",), approvable=False)
    if found := tuple(key for key in case.deletions if evidence.second.mentions(key)):
        return Disproved(found)
    reasons = [] if case.allow_empty else list(_emptied_sources(case, evidence))
    if case.guarded:
        reasons += [*_failed_control(evidence), *_shrink(case), *evidence.cascades.values()]
        reasons += [*_protected_contents(case), *_unseen_contents(case)]
    # Only in place of a hold, and only by a larger render, so that random names cannot cause a loop.
    if reasons and (lacking := sorted(evidence.second.resources.keys() - case.desired.manifests.keys())):
        if len(evidence.second.resources) > len(case.desired.resources):
            return Disproved(tuple(lacking))
    return Held(tuple(reasons)) if reasons else None


def _emptied_sources(case: Case, evidence: Evidence) -> Iterator[str]:
    if not case.desired.resources:
        yield "the render has no objects, and allowEmpty is not set"
        return
    for index, size in enumerate(case.desired.source_sizes):
        if size == 0 and not _was_empty(index, case.sources, evidence):
            yield f"source {index + 1} now renders no objects, and allowEmpty is not set"


def _was_empty(index: int, sources: Sources, evidence: Evidence) -> bool:
    """Whether the source is proven to have had no objects at the baseline, or not to have been there."""
    baseline, control = evidence.baseline, evidence.control
    if baseline is None or not isinstance(control, Desired) or any(_failed_control(evidence)):
        return False
    places = [_place(source) for source in baseline.sources.items]
    if (place := _place(sources.items[index])) in places:
        return not any(size for known, size in zip(places, control.source_sizes, strict=True) if known == place)
    # It may be an old source under a new path.
    still_there = {_place(source) for source in sources.items}
    return not any(size for known, size in zip(places, control.source_sizes, strict=True) if known not in still_there)


def _place(source: Mapping[str, object]) -> tuple[object, ...]:
    return tuple(source.get(name) or "" for name in ("repoURL", "path", "chart"))


def _failed_control(evidence: Evidence) -> Iterator[str]:
    baseline, control = evidence.baseline, evidence.control
    if control is None:
        return
    accepted = "the last accepted revision"
    if baseline:
        accepted += f" ({', '.join(revision[:12] for revision in baseline.revisions)})"
    if isinstance(control, str):
        yield f"{accepted} cannot be rendered again as a control: {control}"
    elif baseline:
        now = Counter(control.census) + Counter(key.group_kind for key in control.excluded)
        fewer = [f"{now[kind]} of {had} {kind}" for kind, had in sorted(baseline.census.items()) if now[kind] < had]
        if fewer:
            yield f"{accepted} now renders only {some_of(fewer)}, so the renderer or the API list changed, not Git"


def _protected_contents(case: Case) -> Iterator[str]:
    for key in case.deletions:
        if key.group_kind == NAMESPACE:
            inside = [each for each in case.protected if each.namespace == key.name]
        elif key.group_kind == CRD:
            inside = [each for each in case.protected if each.group == key.name.partition(".")[2]]
        else:
            continue
        if inside:
            yield f"deleting {key} would delete {some_of(inside, 3)}, despite Prune=false or Prune=confirm"


def _unseen_contents(case: Case) -> Iterator[str]:
    """Any of them may be protected. A CRD's instances need no such care, since they are listed directly."""
    for key in case.deletions:
        if key.group_kind == NAMESPACE and (inside := [each for each in case.unseen if each.namespace == key.name]):
            yield f"deleting {key} would delete {some_of(inside, 3)}, which cannot be seen at the moment"


def _shrink(case: Case) -> Iterator[str]:
    if case.allow_empty and not case.desired.resources:
        return
    after = case.size_before - len(case.deletions) + case.creations
    before = case.size_before + len(case.unseen)  # they go later, and two small steps would each pass
    if before - after >= SHRINK_THRESHOLD and after * 2 < before:
        yield f"the app would shrink from {before} objects to {after}"
