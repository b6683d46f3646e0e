"""The watches on one kind: one for the whole cluster, or one per namespace where no more is allowed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from cache.informer import FeedError, Informer
from cache.store import Store, Unknown
from reconciler.control.live.records import Cached
from reconciler.kube.watch import KubeFeed
from reconciler.model.objects import ObjectKey

LiveStore = Store[ObjectKey, Cached]
OnChange = Callable[[ObjectKey, Cached | None, Cached | None], None]


@dataclass(frozen=True)
class _Watch:
    store: LiveStore
    scope: anyio.CancelScope


class KindWatch:
    def __init__(
        self,
        feed: KubeFeed[ObjectKey, Cached],
        tasks: TaskGroup,
        on_change: OnChange,
        on_state: Callable[[FeedError | None], None],
        *,
        by_namespace: bool,
    ) -> None:
        self.feed = feed
        self._tasks = tasks
        self._on_change = on_change
        self._on_state = on_state
        self._by_namespace = by_namespace and feed.resource.namespaced
        self._watches: dict[str, _Watch] = {}

    def store_for(self, namespace: str) -> LiveStore:
        """Starts the watch if there is none yet."""
        name = namespace if self._by_namespace else ""
        if name not in self._watches:
            watch = self._watches[name] = _Watch(Store(self._on_change), anyio.CancelScope())
            self._tasks.start_soon(self._run, name, watch)
        return self._watches[name].store

    def stores(self) -> Iterator[LiveStore]:
        return (watch.store for watch in self._watches.values())

    def stop_unless(self, is_needed: Callable[[str], bool]) -> None:
        """Stops the watches on single namespaces that are no longer needed."""
        for name in [name for name in self._watches if name and not is_needed(name)]:
            self._stop(name)

    def stop(self) -> None:
        for name in list(self._watches):
            self._stop(name)

    def _stop(self, name: str) -> None:
        watch = self._watches.pop(name)
        watch.scope.cancel()
        watch.store.close(Unknown("its watch has ended"))

    async def _run(self, namespace: str, watch: _Watch) -> None:
        def on_state(error: FeedError | None) -> None:
            if error and error.forbidden and not self._by_namespace and self.feed.resource.namespaced:
                self._by_namespace = True
                self._stop(namespace)
            self._on_state(error)

        name = f"{self.feed.resource.group_kind} in {namespace or self.feed.client.connection.server}"
        with watch.scope:
            await Informer(name, self.feed.narrowed(namespace), watch.store, on_state).run()
