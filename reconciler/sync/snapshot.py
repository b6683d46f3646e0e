"""What a finished refresh knows of an app's objects. It is all that a step may decide on."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from cache.store import Unknown
from reconciler.compare.desired import Desired
from reconciler.deletion.authorize import Verdict
from reconciler.deletion.hold import Cause
from reconciler.model.live import Live
from reconciler.model.objects import ObjectKey

_NOT_LOOKED_UP = Unknown("it has not been looked up yet")


@dataclass(frozen=True)
class Snapshot:
    """At least as new as every write that the app has made."""

    now: float
    instance: str
    objects: Mapping[ObjectKey, Live | Unknown | None]
    unchanged: Set[ObjectKey] = frozenset()  # applying these would change nothing
    unserved: Set[tuple[str, str]] = frozenset()  # API versions and kinds that the cluster is known not to have
    stragglers: Mapping[ObjectKey, tuple[str, ...]] = field(default_factory=dict)  # unfinished Pods of deleted hooks
    blind_spots: Mapping[str, Unknown] = field(default_factory=dict)  # kinds in which the app may own unseen objects
    unseen: Mapping[ObjectKey, str] = field(default_factory=dict)  # listed objects of those kinds, and their versions
    verdicts: Mapping[tuple[Cause, str], Verdict] = field(default_factory=dict)  # on the deletions asked for so far

    def lookup(self, key: ObjectKey) -> Live | Unknown | None:
        return self.objects.get(key, _NOT_LOOKED_UP)

    def present(self) -> Iterator[Live]:
        return (found for found in self.objects.values() if isinstance(found, Live))

    def out_of_sight(self) -> list[ObjectKey]:
        """The objects that are unknown, and the listed ones of kinds that cannot be seen."""
        return [*(key for key, found in self.objects.items() if isinstance(found, Unknown)), *self.unseen]

    def owned(self) -> list[Live]:
        """The app's objects, hooks aside."""
        return [live for live in self.present() if live.belongs_to(self.instance) and live.traits.ordinary]

    def extras(self, desired: Desired) -> list[Live]:
        """The app's objects that the render does not mention."""
        unmentioned = [live for live in self.owned() if not desired.mentions(live.key)]
        if not unmentioned:
            return []
        # One object can be served under two groups.
        wanted = {live.uid for live in self.present() if desired.mentions(live.key)}
        return [live for live in unmentioned if live.uid not in wanted]
