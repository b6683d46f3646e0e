"""Finds cached objects, or their readers, by something other than their key."""

from collections.abc import Hashable, Set
from typing import Generic, TypeVar

A = TypeVar("A", bound=Hashable)
B = TypeVar("B", bound=Hashable)


class Multimap(Generic[A, B]):
    """Sets by key, with no empty set kept. Most keys have one value, which needs no set of its own."""

    def __init__(self) -> None:
        self._single: dict[A, B] = {}
        self._several: dict[A, set[B]] = {}

    def __contains__(self, key: A) -> bool:
        return key in self._single or key in self._several

    def __getitem__(self, key: A) -> Set[B]:
        return {self._single[key]} if key in self._single else self._several.get(key, frozenset())

    def add(self, key: A, value: B) -> None:
        if (values := self._several.get(key)) is not None:
            values.add(value)
        elif self._single.setdefault(key, value) != value:
            self._several[key] = {self._single.pop(key), value}

    def discard(self, key: A, value: B) -> None:
        if (values := self._several.get(key)) is not None:
            values.discard(value)
            if not values:
                del self._several[key]
        elif key in self._single and self._single[key] == value:
            del self._single[key]
