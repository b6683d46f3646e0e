"""A live object, cut down to what decisions are made on."""

from dataclasses import dataclass

from reconciler.model.health import Health
from reconciler.model.objects import HOOK_FINALIZER, ObjectKey
from reconciler.model.traits import Traits


@dataclass(frozen=True, slots=True)
class Live:
    key: ObjectKey
    api_version: str
    uid: str
    version: int
    claimant: str = ""  # the app that its tracking marks name
    dependent: bool = False  # it has owner references, so its owner decides when it goes
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    traits: Traits = Traits()
    stamp: str = ""
    health: Health | None = None  # None: the kind has no check
    reacts_unseen: bool = False  # it has a health rule, but nothing shows which spec its status speaks of
    health_failed: bool = False  # its health script gave no answer, which says nothing about the object

    @property
    def has_hook_finalizer(self) -> bool:
        return HOOK_FINALIZER in self.finalizers

    def belongs_to(self, instance: str) -> bool:
        return self.claimant == instance and not self.dependent

    def has_same_standing(self, other: "Live") -> bool:
        """Whether a decision to delete one holds for the other."""
        standing = ("uid", "claimant", "dependent", "traits", "terminating")
        return all(getattr(self, name) == getattr(other, name) for name in standing)
