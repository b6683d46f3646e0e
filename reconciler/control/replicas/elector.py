"""Takes this replica's share of the shards' Leases, keeps them, and hands them over.

A Lease's duration has three equal parts: until it is renewed, for a renewal to get through, and a margin in which
its holder writes nothing and nobody else may take it yet.
"""

import random
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import anyio
import structlog
from anyio.abc import TaskGroup

from cache.informer import FeedError
from queues.backoff import Backoff
from queues.fanout import background_tasks
from reconciler.control.replicas.board import Board
from reconciler.control.replicas.shards import Share, replica_lease, shard_lease, shard_of, share_of
from reconciler.control.replicas.tenure import Tenure, uptime
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import KubeError
from reconciler.kube.lease import Claim, Lease, Leases
from reconciler.model.application import AppKey

log = structlog.get_logger()

_RETRY = Backoff(first=0.05, limit=2)
_RELEASE_TIMEOUT = 2  # if it takes longer, the Lease is left to expire


class Elector:
    """`on_change(shard)` is called when a tenure begins, and when it has ended."""

    def __init__(
        self, client: KubeClient, namespace: str, shards: int, duration: int, on_change: Callable[[int], None]
    ) -> None:
        suffix = secrets.token_hex(5)
        self.identity = f"{socket.gethostname()}_{suffix}"
        self.tenures: dict[int, Tenure] = {}
        self.losses = 0
        self.last_round = uptime()
        self._shards = shards
        self._duration = duration
        self._third = duration / 3
        self._on_change = on_change
        self._leases = Leases(client, namespace, timeout=2 * self._third)
        self.board = Board(self._leases.feed, self._stir)
        self._presence = Claim(replica_lease(suffix, shards), self.identity, duration)
        self._announced = False
        self._claims: dict[int, Claim] = {}  # from before a Lease is asked for until after it is released
        self._stirred = anyio.Event()
        self._leaving = False
        self._failures = 0
        self._complaint = ""

    def tenure_for(self, key: AppKey) -> Tenure | None:
        tenure = self.tenures.get(shard_of(key, self._shards))
        return tenure if tenure and tenure.open else None

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.board.run)
            while self.board.store.doubt:
                await self._pause(self._third)
            tasks.start_soon(self._do_chores)
            while True:
                now = uptime()
                self._give_and_take(tasks, self._share(now))
                expiries = (each.expiry - now for each in self.board.sightings.values() if each.holder_at(now))
                await self._pause(min([self._third, *expiries]))

    async def leave(self) -> None:
        self._leaving = True
        for tenure in self.tenures.values():
            tenure.closing.set()
        await self._withdraw()
        while self.tenures:
            await self._stirred.wait()

    async def release_all(self) -> None:
        """For after `run` and every pass have been cancelled."""
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._withdraw)
                for claim in self._claims.values():
                    tasks.start_soon(self._release, claim)

    def _stir(self) -> None:
        self._stirred.set()
        self._stirred = anyio.Event()

    async def _pause(self, seconds: float) -> None:
        self.last_round = uptime()
        with anyio.move_on_after(seconds):
            await self._stirred.wait()

    def _share(self, now: float) -> Share:
        return share_of(self.identity, self._shards, self.board.sightings.values(), now)

    def _give_and_take(self, tasks: TaskGroup, share: Share) -> None:
        for shard, tenure in self.tenures.items():
            lease = self.board.lease(shard_lease(shard, self._shards))
            if tenure.open and (lease is None or lease.holder != self.identity):
                self._lose(shard, tenure, "it was taken or deleted")
        if self._leaving:
            return
        if share.rival_count and not self._claims:
            self._complain(f"waiting for the replicas that run with --shards {share.rival_count} to stop")
        kept = [tenure for tenure in self.tenures.values() if tenure.open]
        for tenure in kept[share.quota :]:
            tenure.closing.set()
        room = share.quota - len(kept) - len(self._claims.keys() - self.tenures.keys())
        free = list(share.free.difference(self._claims))
        for shard in random.sample(free, max(0, min(room, len(free)))):
            claim = self._claims[shard] = Claim(shard_lease(shard, self._shards), self.identity, self._duration)
            tasks.start_soon(self._occupy, shard, claim, self.board.lease(claim.name))

    async def _occupy(self, shard: int, claim: Claim, expired: Lease | None) -> None:
        if tenure := await self._take(claim, expired):
            self._failures, self._complaint = 0, ""
            await self._hold(shard, claim, tenure)
        else:
            self._failures += 1
            await anyio.sleep(_RETRY.delay(self._failures) * random.uniform(0.5, 1))
        del self._claims[shard]
        self._stir()

    async def _take(self, claim: Claim, expired: Lease | None) -> Tenure | None:
        asked = uptime()
        try:
            won = await self._leases.take(claim, expired)
            # Replicas with another number of shards use other Leases. Each side writes first and reads afterwards,
            # so at least one of them sees the other.
            await self.board.reread()
        except (KubeError, FeedError) as error:
            self._complain(f"cannot take a Lease: {error}")
            return None
        tenure = Tenure(asked + 2 * self._third)
        if won and (self._share(asked).rival_count or self._leaving or not tenure.valid):
            await self._release(claim)
            return None
        return tenure if won else None

    async def _hold(self, shard: int, claim: Claim, tenure: Tenure) -> None:
        log.info("took a Lease", lease=claim.name, identity=self.identity)
        self.tenures[shard] = tenure
        self._on_change(shard)
        self._stir()
        async with background_tasks() as renewals:
            renewals.start_soon(self._keep_renewing, renewals, shard, claim, tenure)
            await tenure.closing.wait()
            await tenure.wind_down(margin=self._third)
        if await self._release(claim):
            log.info("released a Lease", lease=claim.name)
        del self.tenures[shard]
        self._on_change(shard)

    async def _keep_renewing(self, renewals: TaskGroup, shard: int, claim: Claim, tenure: Tenure) -> None:
        """An attempt does not wait for the one before it, which may hang on a dead connection."""

        async def renew() -> None:
            asked = uptime()
            try:
                if await self._leases.renew(claim):
                    tenure.extend(asked + 2 * self._third)
                    self._complaint = ""
                else:
                    self._lose(shard, tenure, "it was taken or deleted")
            except KubeError as error:
                self._complain(f"cannot renew a Lease: {error}")

        while tenure.valid:
            due_in = tenure.valid_until - self._third - uptime()
            if due_in <= 0:
                renewals.start_soon(renew)
            await anyio.sleep(due_in if due_in > 0 else self._third / 4)
        self._lose(shard, tenure, "it could not be renewed in time")

    def _lose(self, shard: int, tenure: Tenure, reason: str) -> None:
        if not tenure.closing.is_set():
            log.warning("lost a Lease", lease=shard_lease(shard, self._shards), reason=reason)
            self.losses += 1
        tenure.revoke()

    async def _release(self, claim: Claim) -> bool:
        return await _briefly(self._leases.release(claim))

    async def _withdraw(self) -> None:
        if self._announced:
            self._announced = False
            await _briefly(self._leases.delete(self._presence.name))

    async def _do_chores(self) -> NoReturn:
        while True:
            try:
                if self.tenures:
                    await self._withdraw()  # its shards show that it is there
                    await self._tidy()
                elif self._shards > 1 and not self._leaving:
                    self._announced = True
                    await self._leases.announce(self._presence)
            except KubeError as error:
                self._complain(f"cannot update the Leases of replicas: {error}")
            await anyio.sleep(self._third)

    async def _tidy(self) -> None:
        """Removes the Leases of dead replicas, and those of another number of shards."""
        for name, sighting in list(self.board.sightings.items()):
            shard, count = sighting.purpose
            if sighting.holder_at(uptime()) or (shard and count == self._shards) or not self.board.lease(name):
                continue
            if shard and sighting.lease.holder:
                await self._leases.vacate(sighting.lease)  # if it were deleted, others would wait for it anew
            else:
                await self._leases.delete(name, sighting.lease)

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            log.warning(complaint)


async def _briefly(request: Awaitable[bool]) -> bool:
    with anyio.move_on_after(_RELEASE_TIMEOUT), suppress(KubeError):
        return await request
    return False
