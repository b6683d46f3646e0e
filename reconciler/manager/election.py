"""Leader election: takes this replica's share of the shards' Leases, keeps them, and hands them over.

A Lease's duration has three equal parts: until it is renewed, for a renewal to get through, and a margin in which
its holder writes nothing and nobody else may take it yet. The times that Leases state are never read, since clocks
differ: a Lease expires by this replica's own clock, from when it saw the last renewal.
"""

import random
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import anyio
import structlog
from anyio.abc import TaskGroup

from cache.informer import Informer, ListWatchError
from cache.store import Store
from queues.rate_limit import Backoff
from queues.tasks import background_tasks
from reconciler.controllers.ownership import LeaseTerm, uptime
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import KubeError
from reconciler.kube.lease import Claim, Lease, Leases
from reconciler.kube.watch import ListWatch
from reconciler.manager.shards import ObservedLease, Share, purpose_of, replica_lease, shard_lease, shard_of, share_of
from reconciler.model.application import AppKey

log = structlog.get_logger()

_RETRY = Backoff(first=0.05, limit=2)
_RELEASE_TIMEOUT = 2  # if it takes longer, the Lease is left to expire


class LeaseCache:
    """The Leases of our replicas, each with the time at which it was last seen to change."""

    def __init__(self, list_watch: ListWatch[str, Lease], on_change: Callable[[], None]) -> None:
        self.observed: dict[str, ObservedLease] = {}
        self.store: Store[str, Lease] = Store(self._note)
        self._list_watch = list_watch
        self._on_change = on_change

    async def run(self) -> NoReturn:
        await Informer("Lease", self._list_watch, self.store, lambda _: self._on_change()).run()

    async def reread(self) -> None:
        """Makes the cache as current as a consistent read. Raises ListWatchError."""
        pages = [page async for page in self._list_watch.pages()]
        self.store.replace({name: lease for page in pages for name, lease in page.items}, pages[0].version)

    def lease(self, name: str) -> Lease | None:
        return self.store.last_seen(name)

    def _note(self, name: str, old: Lease | None, new: Lease | None) -> None:
        if (purpose := purpose_of(name)) is None or old == new:
            return
        if new:
            self.observed[name] = ObservedLease(new, purpose, uptime())
        elif old and old.holder and purpose.shard:
            # Deleting a Lease does not stop its holder, so it has to expire like any other.
            self.observed[name] = replace(self.observed[name], since=uptime())
        else:
            del self.observed[name]
        self._on_change()


class Elector:
    """`on_change(shard)` is called when a term begins, and when it has ended."""

    def __init__(
        self, client: KubeClient, namespace: str, shards: int, duration: int, on_change: Callable[[int], None]
    ) -> None:
        suffix = secrets.token_hex(5)
        self.identity = f"{socket.gethostname()}_{suffix}"
        self.terms: dict[int, LeaseTerm] = {}
        self.losses = 0
        self.last_round = uptime()
        self._shards = shards
        self._duration = duration
        self._third = duration / 3
        self._on_change = on_change
        self._api = Leases(client, namespace, timeout=2 * self._third)
        self.leases = LeaseCache(self._api.list_watch, self._notify)
        self._presence = Claim(replica_lease(suffix, shards), self.identity, duration)
        self._announced = False
        self._claims: dict[int, Claim] = {}  # from before a Lease is asked for until after it is released
        self._changed = anyio.Event()
        self._leaving = False
        self._failures = 0
        self._last_warning = ""

    def term_for(self, key: AppKey) -> LeaseTerm | None:
        term = self.terms.get(shard_of(key, self._shards))
        return term if term and term.open else None

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.leases.run)
            while self.leases.store.doubt:
                await self._pause(self._third)
            tasks.start_soon(self._keep_replica_leases)
            while True:
                now = uptime()
                self._rebalance(tasks, self._share(now))
                expiries = (each.expiry - now for each in self.leases.observed.values() if each.holder_at(now))
                await self._pause(min([self._third, *expiries]))

    async def leave(self) -> None:
        self._leaving = True
        for term in self.terms.values():
            term.closing.set()
        await self._withdraw()
        while self.terms:
            await self._changed.wait()

    async def release_all(self) -> None:
        """For after `run` and every pass have been cancelled."""
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._withdraw)
                for claim in self._claims.values():
                    tasks.start_soon(self._release, claim)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def _pause(self, seconds: float) -> None:
        self.last_round = uptime()
        with anyio.move_on_after(seconds):
            await self._changed.wait()

    def _share(self, now: float) -> Share:
        return share_of(self.identity, self._shards, self.leases.observed.values(), now)

    def _rebalance(self, tasks: TaskGroup, share: Share) -> None:
        for shard, term in self.terms.items():
            lease = self.leases.lease(shard_lease(shard, self._shards))
            if term.open and (lease is None or lease.holder != self.identity):
                self._lose(shard, term, "it was taken or deleted")
        if self._leaving:
            return
        if share.rival_count and not self._claims:
            self._warn_once(f"waiting for the replicas that run with --shards {share.rival_count} to stop")
        kept = [term for term in self.terms.values() if term.open]
        for term in kept[share.quota :]:
            term.closing.set()
        room = share.quota - len(kept) - len(self._claims.keys() - self.terms.keys())
        free = list(share.free.difference(self._claims))
        for shard in random.sample(free, max(0, min(room, len(free)))):
            claim = self._claims[shard] = Claim(shard_lease(shard, self._shards), self.identity, self._duration)
            tasks.start_soon(self._take_and_hold, shard, claim, self.leases.lease(claim.name))

    async def _take_and_hold(self, shard: int, claim: Claim, expired: Lease | None) -> None:
        if term := await self._take(claim, expired):
            self._failures, self._last_warning = 0, ""
            await self._hold(shard, claim, term)
        else:
            self._failures += 1
            await anyio.sleep(_RETRY.delay(self._failures) * random.uniform(0.5, 1))
        del self._claims[shard]
        self._notify()

    async def _take(self, claim: Claim, expired: Lease | None) -> LeaseTerm | None:
        asked = uptime()
        try:
            won = await self._api.take(claim, expired)
            # Replicas with another number of shards use other Leases. Each side writes first and reads afterwards,
            # so at least one of them sees the other.
            await self.leases.reread()
        except (KubeError, ListWatchError) as error:
            self._warn_once(f"cannot take a Lease: {error}")
            return None
        term = LeaseTerm(asked + 2 * self._third)
        if won and (self._share(asked).rival_count or self._leaving or not term.valid):
            await self._release(claim)
            return None
        return term if won else None

    async def _hold(self, shard: int, claim: Claim, term: LeaseTerm) -> None:
        log.info("took a Lease", lease=claim.name, identity=self.identity)
        self.terms[shard] = term
        self._on_change(shard)
        self._notify()
        async with background_tasks() as renewals:
            renewals.start_soon(self._keep_renewing, renewals, shard, claim, term)
            await term.closing.wait()
            await term.wind_down(margin=self._third)
        if await self._release(claim):
            log.info("released a Lease", lease=claim.name)
        del self.terms[shard]
        self._on_change(shard)

    async def _keep_renewing(self, renewals: TaskGroup, shard: int, claim: Claim, term: LeaseTerm) -> None:
        """An attempt does not wait for the one before it, which may hang on a dead connection."""

        async def renew() -> None:
            asked = uptime()
            try:
                if await self._api.renew(claim):
                    term.extend(asked + 2 * self._third)
                    self._last_warning = ""
                else:
                    self._lose(shard, term, "it was taken or deleted")
            except KubeError as error:
                self._warn_once(f"cannot renew a Lease: {error}")

        while term.valid:
            due_in = term.valid_until - self._third - uptime()
            if due_in <= 0:
                renewals.start_soon(renew)
            await anyio.sleep(due_in if due_in > 0 else self._third / 4)
        self._lose(shard, term, "it could not be renewed in time")

    def _lose(self, shard: int, term: LeaseTerm, reason: str) -> None:
        if not term.closing.is_set():
            log.warning("lost a Lease", lease=shard_lease(shard, self._shards), reason=reason)
            self.losses += 1
        term.revoke()

    async def _release(self, claim: Claim) -> bool:
        return await _best_effort(self._api.release(claim))

    async def _withdraw(self) -> None:
        if self._announced:
            self._announced = False
            await _best_effort(self._api.delete(self._presence.name))

    async def _keep_replica_leases(self) -> NoReturn:
        while True:
            try:
                if self.terms:
                    await self._withdraw()  # its shards show that it is there
                    await self._remove_stale_leases()
                elif self._shards > 1 and not self._leaving:
                    self._announced = True
                    await self._api.announce(self._presence)
            except KubeError as error:
                self._warn_once(f"cannot update the Leases of replicas: {error}")
            await anyio.sleep(self._third)

    async def _remove_stale_leases(self) -> None:
        """Removes the Leases of dead replicas, and those of another number of shards."""
        for name, record in list(self.leases.observed.items()):
            shard, count = record.purpose
            if record.holder_at(uptime()) or (shard and count == self._shards) or not self.leases.lease(name):
                continue
            if shard and record.lease.holder:
                await self._api.vacate(record.lease)  # if it were deleted, others would wait for it anew
            else:
                await self._api.delete(name, record.lease)

    def _warn_once(self, warning: str) -> None:
        if warning != self._last_warning:
            self._last_warning = warning
            log.warning(warning)


async def _best_effort(request: Awaitable[bool]) -> bool:
    with anyio.move_on_after(_RELEASE_TIMEOUT), suppress(KubeError):
        return await request
    return False
