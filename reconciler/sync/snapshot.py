"""What a finished refresh knows of an app's objects. It is all that a step may decide on."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from enum import Enum, auto

from cache.store import Unknown
from reconciler.deletion.authorize import Verdict
from reconciler.deletion.hold import Cause
from reconciler.diff.desired import Desired
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey, Scope

_NOT_LOOKED_UP = Unknown("it has not been looked up yet")


class Difference(Enum):
    REPLICAS = auto()  # and nothing else
    OTHER = auto()


@dataclass(frozen=True)
class Snapshot:
    """At least as new as every write that the app has made. No field has a default that could pass for "safe"."""

    now: float
    instance: str
    objects: Mapping[ObjectKey, Live | Unknown | None]
    unchanged: Set[ObjectKey]  # applying these would change nothing
    drifted: Mapping[ObjectKey, Difference | Unknown]  # of those that the sync has applied, ignored fields aside
    unserved: Set[tuple[str, str]]  # API versions and kinds that the cluster is known not to have
    stragglers: Mapping[ObjectKey, tuple[str, ...]]  # unfinished Pods of deleted hooks
    unseen_kinds: Mapping[Scope, Unknown]  # in which the app may own objects that cannot be seen
    unseen: Mapping[ObjectKey, str]  # listed objects of those kinds, and their versions
    verdicts: Mapping[tuple[Cause, str], Verdict]  # on the deletions that a step has asked for

    @classmethod
    def blind(cls, now: float, keys: Iterable[ObjectKey], why: Unknown) -> "Snapshot":
        """For an app whose cluster may not be read: every lookup is Unknown."""
        return cls(now, "", dict.fromkeys(keys, why), frozenset(), {}, frozenset(), {}, {}, {}, {})

    def lookup(self, key: ObjectKey) -> Live | Unknown | None:
        return self.objects.get(key, _NOT_LOOKED_UP)

    def present(self) -> Iterator[Live]:
        return (found for found in self.objects.values() if isinstance(found, Live))

    def out_of_sight(self) -> list[ObjectKey]:
        """The objects that are unknown, and the listed ones of kinds that cannot be seen."""
        return [*(key for key, found in self.objects.items() if isinstance(found, Unknown)), *self.unseen]

    def owned(self) -> list[Live]:
        """The app's objects, hooks aside."""
        return [live for live in self.present() if live.belongs_to(self.instance) and live.annotations.ordinary]

    def extras(self, desired: Desired) -> list[Live]:
        """The app's objects that the render does not mention."""
        unmentioned = [live for live in self.owned() if not desired.mentions(live.key)]
        if not unmentioned:
            return []
        # One object can be served under two groups.
        wanted = {live.uid for live in self.present() if desired.mentions(live.key)}
        return [live for live in unmentioned if live.uid not in wanted]
