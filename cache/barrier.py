"""Read your writes: an object is unknown to its writer until the store has caught up with the write."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeAlias

from cache.store import K, R, Store, Unknown


@dataclass(frozen=True)
class Written:
    uid: str
    version: int


@dataclass(frozen=True)
class Deleted:
    """Met once that UID is gone or terminating. The reply to a delete need not carry a version."""

    uid: str


@dataclass(frozen=True)
class Unsure:
    """Only a direct read can tell: the reply was lost, the cache was shown wrong, or another replica wrote last."""


Receipt: TypeAlias = Written | Deleted | Unsure

_BEHIND = Unknown("the cache has not caught up with the last write")


def is_met(receipt: Receipt, key: K, store: Store[K, R]) -> bool:
    match receipt:
        case Written(version=version):
            return store.known_as_of(key) >= version
        case Deleted(uid=uid):
            record = store.last_seen(key)
            return record is None or record.uid != uid or record.terminating
        case Unsure():
            return False


class Barrier(Generic[K]):
    """The open receipts of one writer."""

    def __init__(self, grace_period: float) -> None:
        self._grace_period = grace_period
        self._receipts: dict[K, tuple[frozenset[Receipt], float]] = {}  # with the time from which to read directly

    def __iter__(self) -> Iterator[K]:
        return iter(list(self._receipts))

    def expect(self, key: K, receipt: Receipt, now: float) -> None:
        """Earlier receipts stay open: a store that never saw an object would meet the receipt for its deletion."""
        earlier, deadline = self._receipts.get(key, (frozenset(), now + self._grace_period))
        self._receipts[key] = earlier | {receipt}, min(deadline, now) if isinstance(receipt, Unsure) else deadline

    def lookup(self, key: K, store: Store[K, R]) -> R | Unknown | None:
        if key in self._receipts:
            # A store in doubt proves nothing: the list that it waits for may have begun before the write.
            if store.doubt or not all(is_met(receipt, key, store) for receipt in self._receipts[key][0]):
                return store.doubt or _BEHIND
            del self._receipts[key]
        return store.lookup(key)

    def is_overdue(self, key: K, now: float) -> bool:
        """Whether the watch has had its time, so that the object is to be read directly."""
        return key in self._receipts and self._receipts[key][1] <= now

    def deadline(self, key: K) -> float:
        return self._receipts[key][1]

    def settle(self, key: K) -> None:
        """A direct read, begun after the write, is in the store."""
        self._receipts.pop(key, None)
