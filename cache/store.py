"""The live objects of one resource type. It never goes back to an older version."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, ItemsView, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


class Record(Protocol):
    @property
    def uid(self) -> str: ...

    @property
    def version(self) -> int: ...

    @property
    def terminating(self) -> bool: ...


K = TypeVar("K", bound=Hashable)
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Unknown:
    """The answer when neither "present" nor "absent" (None) can be vouched for."""

    reason: str
    lasting: bool = False  # False while an answer is expected shortly


REWOUND = Unknown("the server's versions went back, as after a restore, so it is being listed again")


class Store(Generic[K, R]):
    """Takes news from a watch, from lists, from direct reads and from replies to writes, in any order.

    `on_change(key, old, new)` is called after each change, when the store is whole again.
    """

    def __init__(
        self, on_change: Callable[[K, R | None, R | None], None] = lambda *_: None, *, max_tombstones: int = 512
    ) -> None:
        self.doubt: Unknown | None = Unknown("it has not been listed yet")
        self.position = 0  # where the watch resumes
        self.newest = 0  # the highest version heard of from anywhere
        self.on_rewind: Callable[[], None] = lambda: None  # its informer then lists again
        self._on_change = on_change
        self._records: dict[K, R] = {}
        self._listed = 0
        self._tombstones: OrderedDict[K, int] = OrderedDict()  # the version at which each key was known to be absent
        self._max_tombstones = max_tombstones
        self._forgotten = 0  # stands in for the tombstones that were dropped

    def __len__(self) -> int:
        return len(self._records)

    def lookup(self, key: K) -> R | Unknown | None:
        return self.doubt or self._records.get(key)

    def last_seen(self, key: K) -> R | None:
        """The latest record, even while the store is in doubt. Not a basis for writes."""
        return self._records.get(key)

    def items(self) -> ItemsView[K, R]:
        return self._records.items()

    def known_as_of(self, key: K) -> int:
        """What the store says of this key is at least as new as this version."""
        record = self._records.get(key)
        return max(self._listed, self._tombstones.get(key, 0) if record is None else record.version)

    def put(self, key: K, record: R, *, read_at: int | None = None) -> None:
        """`read_at` is the version of the list that a direct read came from. Such a record may replace its equal."""
        as_of = max(record.version, read_at or 0)
        self.newest = max(self.newest, as_of)
        old = self._records.get(key)
        if old is None:
            absent_at = max(self._tombstones.get(key, 0), self._listed, self._forgotten)
            if as_of < absent_at or (as_of == absent_at and read_at is None):
                return
        elif record.version < old.version or (record.version == old.version and read_at is None):
            return
        self._tombstones.pop(key, None)
        self._records[key] = record
        self._on_change(key, old, record)

    def remove(self, key: K, as_of: int) -> None:
        self.newest = max(self.newest, as_of)
        old = self._records.get(key)
        if old is not None and old.version > as_of:
            return
        self._tombstones[key] = max(as_of, self._tombstones.pop(key, 0))
        self._drop_old_tombstones()
        if old is not None:
            del self._records[key]
            self._on_change(key, old, None)

    def advance(self, version: int) -> None:
        """The watch has got this far."""
        self.position = max(self.position, version)
        self.newest = max(self.newest, version)

    def is_rewound(self, listed: Iterable[tuple[K, R]], version: int, heard_of: int) -> bool:
        """Whether the server has lost history, as to a restored backup. `heard_of` was `newest` when the list began.

        A consistent list is as new as all that was known before it. A busy server soon passes its old version again,
        so each object is checked too.
        """
        pairs = (
            (old, new) for key, new in listed if (old := self._records.get(key)) is not None and old.version <= heard_of
        )
        return version < heard_of or any(
            new.version < old.version or (new.version == old.version and new.uid != old.uid) for old, new in pairs
        )

    def suspect_rewind(self) -> None:
        self.doubt = REWOUND
        self.on_rewind()

    def replace(self, listed: Mapping[K, R], version: int, *, rewound: bool = False) -> None:
        """Swaps in a whole list. What the store has learnt since `version` stays.

        `rewound` says that the server's history started anew (a restored backup), so that nothing stays.
        """
        before = self._records
        if rewound:
            self._records = dict(listed)
            self._tombstones.clear()
            self.position = self.newest = self._listed = self._forgotten = 0
        elif version < max(self._listed, self._forgotten):
            return
        else:
            self._records = self._merge(listed, version)
            self._tombstones = OrderedDict(item for item in self._tombstones.items() if item[1] > version)
        self._listed = version
        self.advance(version)
        self.doubt = None
        for key in before.keys() | self._records.keys():
            if (old := before.get(key)) is not (new := self._records.get(key)):
                self._on_change(key, old, new)

    def close(self, doubt: Unknown) -> None:
        """Reports every record as gone, so that indexes let go of it, and reports nothing after that."""
        records, on_change = self._records, self._on_change
        self.doubt, self._records, self._on_change = doubt, {}, lambda *_: None
        for key, record in records.items():
            on_change(key, record, None)

    def _merge(self, listed: Mapping[K, R], version: int) -> dict[K, R]:
        merged = {key: record for key, record in listed.items() if self._tombstones.get(key, 0) <= version}
        for key, record in self._records.items():
            if record.version > version or (key in merged and record.version >= merged[key].version):
                merged[key] = record
        return merged

    def _drop_old_tombstones(self) -> None:
        while len(self._tombstones) > self._max_tombstones:
            key, version = next(iter(self._tombstones.items()))
            if version > self.position:
                return  # dropping it would hide objects that the watch has yet to deliver
            del self._tombstones[key]
            self._forgotten = max(self._forgotten, version)
