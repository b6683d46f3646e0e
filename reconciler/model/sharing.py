"""One copy of a value that many apps hold."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

T = TypeVar("T", bound=Hashable)


@lru_cache(maxsize=2048, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value


def shared(value: T) -> T:
    """An equal value that was seen lately, or else this one. For small values that never change."""
    return cast(T, _first_seen(value))
