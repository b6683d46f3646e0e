"""Which apps an event concerns."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from functools import lru_cache
from typing import Generic, TypeAlias, TypeVar

import msgspec

from reconciler.model.application import AppKey
from reconciler.model.objects import GroupKind, ObjectKey
from reconciler.model.pods import Selector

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


class Scope(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    """A kind in a namespace, which has to be watched."""

    kind: GroupKind
    namespace: str

    @staticmethod
    def of(key: ObjectKey) -> "Scope":
        return _shared_scope(key.group, key.kind, key.namespace)


@lru_cache(maxsize=8192)
def _shared_scope(group: str, kind: str, namespace: str) -> Scope:
    return Scope(GroupKind(group, kind), namespace)


class Owned(msgspec.Struct, frozen=True, gc=False):
    instance: str


class Selected(msgspec.Struct, frozen=True, gc=False):
    """The Pods and revisions that a selector matches."""

    namespace: str
    selector: Selector

    @property
    def anchor(self) -> tuple[str, tuple[str, str] | None]:
        return self.namespace, next(iter(self.selector.required), None)


Topic: TypeAlias = ObjectKey | GroupKind | Scope | Owned | Selected


class Interests:
    def __init__(self) -> None:
        self._topics: dict[tuple[AppKey, str], tuple[Topic, ...]] = {}  # a fraction of the size of sets
        self._apps: Multimap[Topic, tuple[AppKey, str]] = Multimap()
        self._selections: Multimap[tuple[str, tuple[str, str] | None], Selected] = Multimap()

    def __contains__(self, topic: Topic) -> bool:
        return topic in self._apps

    def declare(self, app: AppKey, purpose: str, topics: Set[Topic]) -> None:
        """Replaces what the app follows for this purpose."""
        subscriber = app, purpose
        before = set(self._topics.pop(subscriber, ()))
        if topics:
            self._topics[subscriber] = tuple(topics)
        for topic in topics - before:
            self._apps.add(topic, subscriber)
            if isinstance(topic, Selected):
                self._selections.add(topic.anchor, topic)
        for topic in before - topics:
            self._apps.discard(topic, subscriber)
            if isinstance(topic, Selected) and topic not in self._apps:
                self._selections.discard(topic.anchor, topic)

    def everyone(self) -> set[AppKey]:
        return {app for app, _ in self._topics}

    def following(self, topics: Iterable[Topic]) -> set[AppKey]:
        return {app for topic in topics for app, _ in self._apps[topic]}

    def selecting(self, namespace: str, labels: Mapping[str, str]) -> Iterator[Selected]:
        for anchor in (None, *labels.items()):
            yield from (each for each in self._selections[namespace, anchor] if each.selector.matches(labels))
