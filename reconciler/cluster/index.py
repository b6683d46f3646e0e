"""Which apps an event concerns: those that name its object, own it, or select it as a Pod."""

from collections.abc import Iterable, Iterator, Mapping, Set
from typing import TypeAlias

import msgspec

from cache.index import Multimap
from reconciler.model.application import AppKey
from reconciler.model.objects import GroupKind, ObjectKey, Scope
from reconciler.model.pods import Selector


class Owned(msgspec.Struct, frozen=True, gc=False):
    instance: str


class Below(msgspec.Struct, frozen=True, gc=False):
    """The Pods and workloads that a custom resource owns."""

    uid: str


class Selected(msgspec.Struct, frozen=True, gc=False):
    """The Pods and revisions that a selector matches."""

    namespace: str
    selector: Selector

    @property
    def anchor(self) -> tuple[str, tuple[str, str] | None]:
        return self.namespace, next(iter(self.selector.required), None)


Topic: TypeAlias = ObjectKey | GroupKind | Scope | Owned | Below | Selected


class AppIndex:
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
