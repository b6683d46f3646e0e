"""Tells a removal in Git from a fault of the renderer.

The baseline is the last revision whose render accounted for every object of the app. If it still renders in full, the
renderer works; and if the present revision then lacks an object again, past every cache, Git has removed that object.
This prevents a prune after an empty or partial render.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from reconciler.deletion.reasons import Code, Reason, because
from reconciler.diff.desired import Desired
from reconciler.model.application import Application, Sources, listed_key, revisions_within
from reconciler.model.conditions import ConditionType, messages_of, some_of
from reconciler.model.objects import GroupKind, Obj, ObjectKey, dig, text
from reconciler.model.repo_urls import repository_of

# A renderer that works only now and then would pass one check by chance, given enough tries.
IN_A_ROW = 3


@dataclass(frozen=True)
class Baseline:
    sources: Sources
    revisions: tuple[str, ...]
    counts: Mapping[GroupKind, int]
    keys: frozenset[str]  # digests, so that those of any app fit in a ConfigMap
    namespace: str = ""  # of the destination, if known

    @classmethod
    def in_status(cls, app: Application, explained: Set[ObjectKey] = frozenset()) -> "Baseline | None":
        if not shows_baseline(app, explained):
            return None
        sync = app.status.get("sync")
        wanted = (entry for entry in _compared(app) if not entry.get("requiresPruning"))
        namespace = text(sync, "comparedTo", "destination", "namespace")
        return cls._of(Sources.within(dig(sync, "comparedTo")), revisions_within(sync), wanted, namespace)

    @classmethod
    def in_sync_result(cls, app: Application) -> "Baseline | None":
        """For an app that comes over from Argo CD with objects to prune."""
        state = app.operation_state
        result = state.get("syncResult") or {}
        if state.get("phase") != "Succeeded" or dig(state, "operation", "sync", "dryRun"):
            return None
        entries = result.get("resources") or ()
        applied = [entry for entry in entries if entry.get("status") == "Synced" and not entry.get("hookType")]
        # CreateNamespace has a result, but is in no render.
        rendered = [entry for entry in applied if entry.get("kind") != "Namespace"]
        sources, revisions = Sources.within(result), revisions_within(result)
        return cls._of(sources, revisions, rendered) if applied and _names_revisions(sources, revisions) else None

    @classmethod
    def _of(
        cls, sources: Sources, revisions: tuple[str, ...], entries: Iterable[Obj], namespace: str = ""
    ) -> "Baseline":
        keys = [listed_key(entry) for entry in entries]
        return cls(
            sources, revisions, Counter(key.group_kind for key in keys), frozenset(map(_digest, keys)), namespace
        )

    def had(self, key: ObjectKey) -> bool:
        return _digest(key) in self.keys

    def revision_of(self, source: Obj, index: int) -> str:
        """Where it had this source, or else the likeliest of the same repository. "" if it had none."""

        def likeness(place: int) -> tuple[bool, ...]:
            own = self.sources.items[place]
            is_same = differ_only_in_revision(own, source)
            return is_same, *(text(own, name) == text(source, name) for name in ("path", "ref")), place == index

        origins = [(repository_of(each), text(each, "chart")) for each in self.sources.items]
        same = [place for place, each in enumerate(origins) if each == (repository_of(source), text(source, "chart"))]
        return self.revisions[max(same, key=likeness)] if same else ""

    def __str__(self) -> str:
        return ", ".join(revision[:12] for revision in self.revisions)

    def doubt(self, again: Desired | str) -> Reason | None:
        """`again` is its revision as it renders now, or why it does not."""
        if isinstance(again, str):
            return because(Code.BASELINE_FAILS, self, again)
        now = Counter(again.counts) + Counter(key.group_kind for key in again.excluded)
        fewer = [f"{now[kind]} of {had} {kind}" for kind, had in sorted(self.counts.items()) if now[kind] < had]
        return because(Code.BASELINE_SHRANK, self, some_of(fewer)) if fewer else None


@dataclass(frozen=True)
class Verification:
    """A render, and what uncached renders say of it. A string in place of a render says why there is none."""

    first: Desired
    sources: Sources
    second: Desired | str
    baseline: Baseline | None
    baseline_render: Desired | str | None
    unchanged_plugins: Set[int]  # the baseline's sources that are plugins with the same folder and parameters now

    @classmethod
    def assumed(cls, desired: Desired, sources: Sources) -> "Verification":
        """For a forecast about objects whose removal was verified before."""
        return cls(desired, sources, desired, None, None, frozenset())

    def disproof(self, keys: Iterable[ObjectKey]) -> Reason | None:
        """Whether the second render shows the first to be wrong, for a sync that would prune these."""
        second = self.second
        if isinstance(second, str):
            return None
        found = [key for key in keys if second.mentions(key)]
        # Only a larger render counts, so that random names cannot cause a loop.
        if not found and len(second.resources) > len(self.first.resources):
            found = sorted(second.resources.keys() - self.first.manifests.keys())
        return because(Code.DISPROVED, some_of(found, 3)) if found else None

    @cached_property
    def renders_agree(self) -> bool:
        return not isinstance(self.second, str) and self.second.counts == self.first.counts

    @cached_property
    def baseline_doubt(self) -> Reason | None:
        if self.baseline_render is None:
            return Reason(Code.NO_BASELINE)
        if self.baseline is None:
            return because(Code.BASELINE_FAILS, "unknown", self.baseline_render)
        return self.baseline.doubt(self.baseline_render)

    def doubts(self, key: ObjectKey, *, allow_empty: bool) -> Iterator[Reason]:
        """Why the absence of this object may not come from Git."""
        if not allow_empty:
            yield from self._emptied
        if self.baseline_doubt:
            yield self.baseline_doubt
        elif self.unchanged_plugins and isinstance(self.baseline_render, Desired):
            before = self.baseline_render.manifests.get(key)
            if before is None or before.source in self.unchanged_plugins:
                yield because(Code.PLUGIN_UNCHANGED, self.baseline)

    @cached_property
    def _emptied(self) -> list[Reason]:
        if not self.first.resources:
            return [Reason(Code.EMPTY)]
        empty = (index for index, size in enumerate(self.first.source_sizes) if size == 0)
        return [because(Code.EMPTY_SOURCE, index + 1) for index in empty if not self._was_empty(index)]

    def _was_empty(self, index: int) -> bool:
        """Whether the source is proven to have had no objects at the baseline, or not to have been there."""
        if self.baseline is None or not isinstance(self.baseline_render, Desired) or self.baseline_doubt:
            return False
        before = list(zip(self.baseline.sources.items, self.baseline_render.source_sizes, strict=True))
        source, present = self.sources.items[index], set(map(_place, self.sources.items))
        same = [size for old, size in before if differ_only_in_revision(old, source)]
        alike = [size for old, size in before if _place(old) == _place(source)]
        # Otherwise it may be an old source under a new path.
        return not any(same or alike or [size for old, size in before if _place(old) not in present])


def differ_only_in_revision(source: Obj, other: Obj) -> bool:
    unpinned = {"targetRevision": ""}
    return Sources((source | unpinned,)).same_as(Sources((other | unpinned,)))


def shows_baseline(app: Application, explained: Set[ObjectKey]) -> bool:
    """Whether the status is whole, and lists nothing to prune but what is `explained` already."""
    sync = app.status.get("sync")
    sources, revisions = Sources.within(dig(sync, "comparedTo")), revisions_within(sync)
    if not _names_revisions(sources, revisions) or messages_of(app.status, ConditionType.TRUNCATED):
        return False
    return all(listed_key(entry) in explained for entry in _compared(app) if entry.get("requiresPruning"))


def _names_revisions(sources: Sources, revisions: tuple[str, ...]) -> bool:
    return bool(revisions) and len(revisions) == len(sources.items)


def _compared(app: Application) -> Iterator[Obj]:
    return (entry for entry in app.listed_resources if entry.get("status") and not entry.get("hook"))


def _digest(key: ObjectKey) -> str:
    return hashlib.sha256("/".join(key).encode()).hexdigest()[:16]


def _place(source: Obj) -> tuple[object, ...]:
    return tuple(source.get(name) or "" for name in ("repoURL", "path", "chart"))
