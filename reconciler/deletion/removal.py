"""Whether to believe that an ApplicationSet no longer wants an app.

A generator may fail in a way that looks like an answer. So a second generation, past every cache, must lack the app
too, and an empty set or a mass removal is held.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reconciler.deletion.reasons import Code, Reason, because

SHRINK_FROM = 5
MANY_APPS = 5


class Member(NamedTuple):
    """An app that the set owns."""

    uid: str
    cascades: bool
    is_guarded: bool  # it does not have PruneGuard=false


@dataclass(frozen=True)
class Removal:
    set_name: str
    members: Mapping[str, Member]  # by name
    generated: Set[str] | str  # the names in the second generation, or why there is none
    is_last_preview: bool  # it is empty because its one pull request has closed
    unseen: str  # why a repository that a generator may skip has newly been skipped
    uncreated: Mapping[str, str]  # generated apps that could not be created, and why
    deleted_app: str = ""  # the one whose objects are asked about, once another controller has deleted it

    @cached_property
    def size(self) -> Reason | None:
        if isinstance(self.generated, str):
            return None
        lost = [each for name, each in self.members.items() if name not in self.generated and each.is_guarded]
        if (count := sum(each.cascades for each in lost)) >= MANY_APPS:
            return because(Code.MANY_APPS, count)
        before = len(self.members)
        after = before - len(lost) + len(self.generated - self.members.keys())
        return because(Code.SET_SHRINK, before, after) if before - after >= SHRINK_FROM and after * 2 < before else None

    def doubts(self, name: str) -> Iterator[Reason]:
        is_guarded = name not in self.members or self.members[name].is_guarded
        if isinstance(self.generated, str):
            yield from [because(Code.SET_FAILS, self.set_name, self.generated)] if is_guarded else []
        elif name in self.generated:
            yield because(Code.STILL_GENERATED, self.set_name)
        else:
            if not self.generated and not self.is_last_preview:
                yield because(Code.SET_EMPTY, self.set_name)
            if self.unseen:
                yield because(Code.SET_FAILS, self.set_name, self.unseen)
            if self.size and is_guarded:
                yield self.size
            if self.uncreated:
                yield because(Code.UNCREATED, *min(self.uncreated.items()))
