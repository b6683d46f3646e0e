"""What one replica has seen of the Leases, and when. The times that the Leases state are never read."""

from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from cache.informer import Informer
from cache.store import Store
from reconciler.control.replicas.shards import Sighting, purpose_of
from reconciler.control.replicas.tenure import uptime
from reconciler.kube.lease import Lease
from reconciler.kube.watch import KubeFeed


class Board:
    def __init__(self, feed: KubeFeed[str, Lease], on_change: Callable[[], None]) -> None:
        self.sightings: dict[str, Sighting] = {}
        self.store: Store[str, Lease] = Store(self._note)
        self._feed = feed
        self._on_change = on_change

    async def run(self) -> NoReturn:
        await Informer("Lease", self._feed, self.store, lambda _: self._on_change()).run()

    async def reread(self) -> None:
        """Makes the board as current as a consistent read. Raises FeedError."""
        pages = [page async for page in self._feed.pages()]
        self.store.replace({name: lease for page in pages for name, lease in page.items}, pages[0].version)

    def lease(self, name: str) -> Lease | None:
        return self.store.last_seen(name)

    def _note(self, name: str, old: Lease | None, new: Lease | None) -> None:
        if (purpose := purpose_of(name)) is None or old == new:
            return
        if new:
            self.sightings[name] = Sighting(new, purpose, uptime())
        elif old and old.holder and purpose.shard:
            # Deleting a Lease does not stop its holder, so it has to expire like any other.
            self.sightings[name] = replace(self.sightings[name], since=uptime())
        else:
            del self.sightings[name]
        self._on_change()
