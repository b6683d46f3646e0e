"""Which apps an event concerns."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

from reconciler.model.application import AppKey
from reconciler.model.objects import GroupKind, ObjectKey
from reconciler.model.pods import Selector

A = TypeVar("A", bound=Hashable)
B = TypeVar("B", bound=Hashable)


class Multimap(Generic[A, B]):
    """Sets by key, with no empty set kept."""

    def __init__(self) -> None:
        self._sets: dict[A, set[B]] = {}

    def __contains__(self, key: A) -> bool:
        return key in self._sets

    def __getitem__(self, key: A) -> Set[B]:
        return self._sets.get(key, frozenset())

    def add(self, key: A, value: B) -> None:
        self._sets.setdefault(key, set()).add(value)

    def discard(self, key: A, value: B) -> None:
        if (values := self._sets.get(key)) is not None:
            values.discard(value)
            if not values:
                del self._sets[key]


@dataclass(frozen=True, slots=True)
class Scope:
    """A kind in a namespace, which has to be watched."""

    kind: GroupKind
    namespace: str

    @classmethod
    def of(cls, key: ObjectKey) -> "Scope":
        return cls(key.group_kind, key.namespace)


@dataclass(frozen=True, slots=True)
class Owned:
    instance: str


@dataclass(frozen=True, slots=True)
class Selected:
    """The Pods and revisions that a selector matches."""

    namespace: str
    selector: Selector

    @property
    def anchor(self) -> tuple[str, tuple[str, str] | None]:
        return self.namespace, next(iter(self.selector.required), None)


Topic: TypeAlias = ObjectKey | GroupKind | Scope | Owned | Selected


class Interests:
    def __init__(self) -> None:
        self._topics: dict[tuple[AppKey, str], Set[Topic]] = {}
        self._apps: Multimap[Topic, tuple[AppKey, str]] = Multimap()
        self._selections: Multimap[tuple[str, tuple[str, str] | None], Selected] = Multimap()

    def __contains__(self, topic: Topic) -> bool:
        return topic in self._apps

    def declare(self, app: AppKey, purpose: str, topics: Set[Topic]) -> None:
        """Replaces what the app follows for this purpose."""
        subscriber = app, purpose
        before = self._topics.pop(subscriber, frozenset())
        if topics:
            self._topics[subscriber] = topics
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
