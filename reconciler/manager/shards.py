"""How apps fall into shards, and how replicas share the shards. Pure."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from reconciler.kube.lease import Lease
from reconciler.model.application import AppKey

_NAME = re.compile(r"lockstep-(?:shard-([1-9]\d*)|replica-\w+)-of-([1-9]\d*)")


def shard_of(key: AppKey, count: int) -> int:
    """From 1 to `count`. Releases that run side by side must agree on it, so it can never change."""
    return 1 if count == 1 else 1 + int.from_bytes(hashlib.sha256(str(key).encode()).digest()[:8]) % count


def shard_lease(shard: int, count: int) -> str:
    return f"lockstep-shard-{shard}-of-{count}"


def replica_lease(replica: str, count: int) -> str:
    """A replica that has no shard asks for its share with this one."""
    return f"lockstep-replica-{replica}-of-{count}"


class Purpose(NamedTuple):
    shard: int | None  # None for a replica's own Lease
    among: int  # the number of shards


def purpose_of(name: str) -> Purpose | None:
    """None for the Lease of another program."""
    found = _NAME.fullmatch(name)
    return Purpose(int(found[1]) if found[1] else None, int(found[2])) if found else None


@dataclass(frozen=True)
class ObservedLease:
    lease: Lease
    purpose: Purpose
    since: float  # when this replica first saw this version, on its own clock

    @property
    def expiry(self) -> float:
        return self.since + self.lease.duration

    def holder_at(self, now: float) -> str:
        return self.lease.holder if now < self.expiry else ""


@dataclass(frozen=True)
class Share:
    """What one replica may do."""

    quota: int
    free: frozenset[int]
    rival_count: int | None  # replicas with this other number of shards are at work, so none is free


def share_of(me: str, count: int, observed: Iterable[ObservedLease], now: float) -> Share:
    held: Counter[str] = Counter({me: 0})
    taken, rival_count = set(), None
    for record in observed:
        shard, among = record.purpose
        if not (holder := record.holder_at(now)):
            continue
        if among == count:
            held[holder] += shard is not None
            if holder != me:
                taken.add(shard)
        elif shard is not None:
            rival_count = among
    # What does not divide evenly stays with those that have most, so that as few shards as possible move.
    rank = sorted(held, key=lambda replica: (-held[replica], replica)).index(me)
    each, rest = divmod(count, len(held))
    free = frozenset() if rival_count else frozenset(range(1, count + 1)).difference(taken)
    return Share(each + (rank < rest), free, rival_count)
