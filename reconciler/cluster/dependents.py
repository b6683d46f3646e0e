"""Finds the Pods and workloads that a custom resource owns, also through other custom resources.

Those in between, such as a Kafka's StrimziPodSets, are not watched. Each is read once, for its own owner.
"""

from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

import msgspec
from anyio.abc import TaskGroup

from cache.index import Multimap
from reconciler.model.objects import (
    DAEMON_SET,
    DEPLOYMENT,
    POD,
    STATEFUL_SET,
    GroupKind,
    ObjectKey,
    group_kind,
    is_custom,
)

DEPENDENT_KINDS = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, POD)


class _Reference(msgspec.Struct, rename="camel", gc=False):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


_decode_references = msgspec.json.Decoder(list[_Reference] | None).decode


def _main_owner(owner_references: bytes | msgspec.Raw) -> _Reference | None:
    """The controller, or else the first."""
    return max(_decode_references(owner_references) or (), key=lambda each: bool(each.controller), default=None)


def owner_uid(owner_references: bytes | msgspec.Raw) -> str:
    return found.uid if (found := _main_owner(owner_references)) else ""


class Owner(NamedTuple):
    kind: GroupKind
    name: str
    uid: str

    @classmethod
    def among(cls, owner_references: bytes | msgspec.Raw) -> "Owner | None":
        """None unless it is a custom resource."""
        found = _main_owner(owner_references)
        kind = found and group_kind(found.api_version, found.kind)
        return cls(kind, found.name, found.uid) if found and kind and is_custom(kind) else None


class Dependents:
    def __init__(
        self,
        owner_of: Callable[[Owner, str], Awaitable[Owner | None]],
        tasks: TaskGroup,
        on_found: Callable[[str], None],
    ) -> None:
        self._owner_of = owner_of
        self._tasks = tasks
        self._on_found = on_found
        self._objects: Multimap[str, ObjectKey] = Multimap()  # all by UID
        self._owners_below: Multimap[str, str] = Multimap()
        self._above: dict[str, str] = {}  # "" if it has no owner, or has yet to be read

    def of(self, uid: str) -> Iterator[ObjectKey]:
        yield from self._objects[uid]
        for below in self._owners_below[uid]:
            yield from self.of(below)

    def lineage(self, uid: str) -> Iterator[str]:
        """That UID, and those of its owners."""
        while uid:
            yield uid
            uid = self._above.get(uid, "")

    def move(self, key: ObjectKey, old: Owner | None, new: Owner | None) -> None:
        if new:
            self._objects.add(new.uid, key)
            self._look_up(new, key.namespace)
        if old and (new is None or new.uid != old.uid):
            self._objects.discard(old.uid, key)
            self._forget_if_childless(old.uid)

    def _look_up(self, owner: Owner, namespace: str) -> None:
        if owner.uid not in self._above:
            self._above[owner.uid] = ""
            self._tasks.start_soon(self._link, owner, namespace)

    async def _link(self, owner: Owner, namespace: str) -> None:
        above = await self._owner_of(owner, namespace)
        if above and owner.uid in self._above and owner.uid not in self.lineage(above.uid):  # no cycles
            self._above[owner.uid] = above.uid
            self._owners_below.add(above.uid, owner.uid)
            self._look_up(above, namespace)
            self._on_found(above.uid)

    def _forget_if_childless(self, uid: str) -> None:
        while uid and uid not in self._objects and uid not in self._owners_below:
            above = self._above.pop(uid, "")
            self._owners_below.discard(above, uid)
            uid = above
