"""Collects an app's resource tree and managed resources from the live cache. It sends no request.

Argo CD's server lets a user read and delete whatever is in an app's tree, so nothing that the app's project forbids is.
"""

from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import anyio

from reconciler.argocd import entries
from reconciler.cluster.cached_reader import CachedReader
from reconciler.cluster.differ import estimate, respecting_ignored
from reconciler.cluster.live_cache import Cached
from reconciler.diff.desired import Desired, Manifest
from reconciler.health import assess
from reconciler.model.application import Application, Sources, listed_key, revisions_within
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.model.errors import LockstepError
from reconciler.model.objects import (
    CRON_JOB,
    DEPLOYMENT,
    JOB,
    POD,
    REPLICA_SET,
    ROLLOUT,
    UNREADABLE,
    Obj,
    ObjectKey,
    Scope,
    dig,
)
from reconciler.model.render import Render
from reconciler.model.summary import POD_MAKERS
from reconciler.sync.comparison import OUT_OF_SYNC, UNKNOWN, encode_health

_YIELD_EVERY = 50  # objects between two turns of the event loop
_KINDS_BETWEEN = {DEPLOYMENT: REPLICA_SET, ROLLOUT: REPLICA_SET, CRON_JOB: JOB}


class _Found(NamedTuple):
    key: ObjectKey
    record: Cached | None
    entry: Obj  # in status.resources; empty for what a controller made
    parent: ObjectKey | None


def is_invalid(app: Application) -> bool:
    """Then its project may permit none of what its status still lists."""
    return bool(messages_of(app.status, ConditionType.INVALID_SPEC))


@dataclass
class AppState:
    reader: CachedReader
    listed: Sequence[Obj] | None  # None if its objects are not known
    desired: Desired | None  # None unless `listed` is a comparison with this
    has_failed: bool
    _found: dict[ObjectKey, _Found] = field(default_factory=dict)

    @classmethod
    def of(cls, app: Application, reader: CachedReader, render: Render | None) -> Self:
        if is_invalid(app) or not (compared := dig(app.status, "sync", "comparedTo")):
            return cls(reader, None, None, False)
        is_current, sync = Sources.within(compared).same_as(app.sources), app.status["sync"]
        has_failed = is_current and sync.get("status") == UNKNOWN and not revisions_within(sync)
        desired = reader.desired_for(render) if is_current and not has_failed else None
        return cls(reader, app.listed_resources, desired, has_failed)

    def __post_init__(self) -> None:
        cache, hides = self.reader.cluster.live, self.reader.context.hides
        roots = (_Found(key := listed_key(entry), cache.last_seen(key), entry, None) for entry in self.listed or ())
        self._found = {each.key: each for each in roots if not hides(each.key)}
        unvisited = list(self._found.values())
        while unvisited:
            parent = unvisited.pop()
            for key in sorted(cache.children_of(parent.record.uid)) if parent.record else ():
                if key not in self._found and not hides(key):
                    self._found[key] = _Found(key, cache.last_seen(key), {}, parent.key)
                    unvisited.append(self._found[key])

    @property
    def uids(self) -> set[str]:
        """Of the objects that may have children."""
        return {each.record.uid for each in self._found.values() if each.record and each.key.group_kind != POD}

    @property
    def scopes(self) -> Iterator[Scope]:
        """Where their children are."""
        for key in self._found:
            kinds = (POD, _KINDS_BETWEEN.get(key.group_kind)) if key.group_kind in POD_MAKERS else ()
            yield from (Scope(kind, key.namespace) for kind in kinds if kind)

    def version(self, *, with_children: bool) -> Hashable:
        """Changes whenever the tree does, or without the children whenever the managed resources do."""
        found = (each for each in self._found.values() if with_children or each.entry)
        parts = tuple((each.key, each.record and each.record.version, str(each.entry)) for each in found)
        known = self.listed is not None, self.desired and self.desired.digest, self.has_failed
        return hash((parts, known, str(self.reader.diffs.config.ignore_differences)))

    async def tree(self) -> Obj | None:
        if self.listed is None:
            return None
        nodes: list[Obj] = []
        references: dict[ObjectKey | None, Obj] = {}
        async for each, obj in self._bodies(with_children=True):
            if obj is None:
                nodes += [entries.missing_node(each.key, each.entry.get("version", ""))] if each.entry else []
                continue
            own = None if each.entry else assess(obj).health
            health = encode_health(own) if own else each.entry.get("health")
            references[each.key] = entries.reference(obj)
            nodes.append(entries.node(obj, health, references.get(each.parent)))
        return {"nodes": nodes}

    async def managed_resources(self) -> list[Obj] | None:
        """The UI opens no object without them. So after a failed render they come with no target, as in Argo CD."""
        if not self.desired and not (self.has_failed and any(each.record for each in self._found.values())):
            return None
        found = []
        async for each, live in self._bodies(with_children=False):
            manifest = self.desired.resources.get(each.key) if self.desired else None
            predicted = live
            if each.entry.get("status") == OUT_OF_SYNC and self.desired:
                predicted = await self._predict(manifest, live) if manifest else None
            target, is_hook = manifest.decode() if manifest else None, bool(each.entry.get("hook"))
            found.append(entries.managed_resource(each.key, target, live, predicted, hook=is_hook))
        return found

    async def _predict(self, manifest: Manifest, live: Obj | None) -> Obj:
        """By a local merge, so that publishing costs the cluster nothing."""
        predicted = estimate(manifest, live)
        try:
            rework = respecting_ignored(predicted, self.reader.diffs.config.rules_for(manifest.key))
            return await rework(live) if rework else predicted
        except LockstepError:  # a malformed rule, which the app's status reports
            return predicted

    async def _bodies(self, *, with_children: bool) -> AsyncIterator[tuple[_Found, Obj | None]]:
        for count, each in enumerate(self._found.values(), 1):
            if count % _YIELD_EVERY == 0:
                await anyio.lowlevel.checkpoint()
            if with_children or each.entry:
                obj = self.reader.cluster.live.body_of(each.key, each.record) if each.record else None
                yield each, None if obj and UNREADABLE in obj else obj
