"""How long an answer that is expected shortly may hold back an app's status and its admission."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from cache.store import Unknown

K = TypeVar("K")
V = TypeVar("V")

_PATIENCE = 10


@dataclass
class Patience:
    ends_at: float | None = None

    def is_exhausted(self, pending: bool, now: float) -> bool:
        self.ends_at = (self.ends_at or now + _PATIENCE) if pending else None
        return self.ends_at is not None and now >= self.ends_at


def is_pending(answers: Iterable[object]) -> bool:
    return any(isinstance(answer, Unknown) and not answer.lasting for answer in answers)


def as_lasting(answers: Mapping[K, V]) -> dict[K, V]:
    return {
        key: cast(V, replace(answer, lasting=True)) if isinstance(answer, Unknown) else answer
        for key, answer in answers.items()
    }
