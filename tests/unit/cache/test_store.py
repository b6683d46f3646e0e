"""The store and the write barrier, against a model of the server's history."""

import random
from functools import partial
from typing import NamedTuple

import pytest

from cache.barrier import Barrier, Deleted, Unsure, Written
from cache.store import Store, Unknown

KEYS = "abcde"


class Record(NamedTuple):
    uid: str
    version: int
    terminating: bool = False


def listed_store(records=(), version=1, **options):
    store = Store(**options)
    store.replace(dict(records), version)
    return store


class Model:
    """Whatever the server says is put in the post, and reaches the store late, out of order, or twice."""

    def __init__(self, seed, *, misses):
        self.chance = random.Random(seed)
        self.states = [{}, {}]  # by version
        self.changed = [None, None]
        self.mirror = {}
        self.store = listed_store(on_change=self._on_change, max_tombstones=self.chance.choice((0, 1, 512)))
        self.barrier = Barrier(grace_period=1)
        self.post = []
        self.floor = dict.fromkeys(KEYS, 0)  # the version of the last write that left a receipt
        self._misses = misses
        self._watched = 1

    @property
    def version(self):
        return len(self.states) - 1

    def _on_change(self, key, old, new):
        assert old == self.mirror.get(key)
        assert new == self.store.last_seen(key)
        self.mirror[key] = new

    def write(self, key, *, ours):
        old, version = self.states[-1].get(key), self.version + 1
        if old is None:
            new = Record(f"uid{version}", version)
        elif old.terminating:
            new, ours = None, False
        else:
            new = self.chance.choice((None, Record(old.uid, version), Record(old.uid, version, terminating=True)))
        self.states.append({name: each for name, each in (self.states[-1] | {key: new}).items() if each})
        self.changed.append(key)
        # A writer goes by what it can see.
        if ours and self.barrier.lookup(key, self.store) == old:
            self.floor[key] = version
            self.barrier.expect(key, self._receipt(key, old, new), 0)

    def _receipt(self, key, old, new):
        if self.chance.random() < 0.2:
            return Unsure()
        if new is None or new.terminating:
            return Deleted(old.uid)
        self.post.append(partial(self.store.put, key, new))
        return Written(new.uid, new.version)

    def read(self, key):
        record = self.states[-1].get(key)
        if record:
            return partial(self.store.put, key, record, read_at=self.version)
        return partial(self.store.remove, key, self.version)

    def event(self, version):
        key = self.changed[version]
        record = self.states[version].get(key)
        return partial(self.store.put, key, record) if record else partial(self.store.remove, key, version)

    def watch(self):
        if self._watched < self.version:
            self._watched += 1
            if not (self._misses and self.chance.random() < 0.3):
                self.event(self._watched)()
                self.store.advance(self._watched)

    def step(self):
        chance, key = self.chance, self.chance.choice(KEYS)
        match chance.choice(
            ("write", "write", "watch", "watch", "read", "list", "echo", "deliver", "deliver", "settle")
        ):
            case "write":
                self.write(key, ours=chance.random() < 0.6)
            case "watch":
                self.watch()
            case "read":
                self.post.append(self.read(key))
            case "list" if chance.random() < 0.3:
                self.post.append(partial(self.store.replace, self.states[-1], self.version))
            case "echo" if self.version > 1:
                self.post.append(self.event(chance.randint(2, self.version)))
            case "deliver" if self.post:
                index = chance.randrange(len(self.post))
                (self.post[index] if chance.random() < 0.3 else self.post.pop(index))()
            case "settle":
                self.read(key)()
                self.barrier.settle(key)
                assert self.barrier.lookup(key, self.store) == self.states[-1].get(key)

    def moment_shown(self, key, since):
        """The first version from `since` on at which the server had what the store has."""
        shown = self.store.lookup(key)
        return next((at for at in range(since, self.version + 1) if self.states[at].get(key) == shown), None)


@pytest.mark.parametrize("misses", [False, True], ids=["every event arrives", "events are missed"])
def test_the_store_never_goes_back_and_a_writer_never_sees_less_than_it_wrote(misses):
    for seed in range(150):
        model, shown = Model(seed, misses=misses), dict.fromkeys(KEYS, 0)
        for _ in range(120):
            model.step()
            for key in KEYS:
                shown[key] = model.moment_shown(key, shown[key])
                assert shown[key] is not None, f"seed {seed}: {key} went back"
                assert model.moment_shown(key, model.store.known_as_of(key)) is not None, f"seed {seed}: overclaimed"
                assert model.mirror.get(key) == model.store.lookup(key), f"seed {seed}: a change was not reported"
                if not isinstance(model.barrier.lookup(key, model.store), Unknown):
                    assert model.moment_shown(key, model.floor[key]) is not None, f"seed {seed}: {key} is stale"


@pytest.mark.parametrize("misses", [False, True], ids=["by the watch", "by a relist after missed events"])
def test_the_store_ends_up_as_the_server_whatever_is_still_in_the_post(misses):
    for seed in range(150):
        model = Model(seed, misses=misses)
        for _ in range(120):
            model.step()
        for _ in range(model.version):
            model.watch()
        if misses:
            model.store.replace(model.states[-1], model.version)
        for deliver in model.post:
            deliver()
        assert dict(model.store.items()) == model.states[-1], f"seed {seed}"


def test_nothing_is_absent_before_the_first_list():
    store = Store()
    store.put("a", Record("1", 5))
    assert [type(store.lookup(key)) for key in "ab"] == [Unknown, Unknown]
    store.replace({}, 4)
    assert [store.lookup(key) for key in "ab"] == [Record("1", 5), None]


def test_a_relist_is_whole_before_any_of_its_changes_is_reported():
    views = []
    store = Store(lambda *_: views.append(dict(store.items())))
    first, second = {"a": Record("1", 1), "b": Record("2", 2)}, {"b": Record("2", 3), "c": Record("3", 4)}
    store.replace(first, 2)
    store.replace(second, 4)
    assert views == [first] * 2 + [second] * 3


def test_an_evicted_tombstone_still_keeps_its_object_from_coming_back():
    store = listed_store(max_tombstones=1)
    for version, key in enumerate("abc", start=10):
        store.advance(version)
        store.remove(key, version)
    store.put("a", Record("1", 9))
    assert store.lookup("a") is None
    assert len(store._tombstones) == 1


def test_a_direct_read_finds_a_missed_object_even_at_the_version_of_an_evicted_tombstone():
    store = listed_store(max_tombstones=0)
    store.advance(10)
    store.remove("other", 10)
    store.put("missed", Record("1", 5), read_at=10)
    assert store.lookup("missed") == Record("1", 5)


def test_after_a_restored_backup_lower_versions_count_again():
    store = listed_store({"a": Record("1", 90)}, 90)
    store.remove("b", 95)
    store.replace({"b": Record("2", 5)}, 7, rewound=True)
    store.put("c", Record("3", 8))
    assert (dict(store.items()), store.position) == ({"b": Record("2", 5), "c": Record("3", 8)}, 7)


def test_a_closed_store_lets_go_of_its_records_and_knows_nothing():
    changes = []
    store = listed_store({"a": Record("1", 1)}, on_change=lambda key, _, new: changes.append((key, new)))
    store.close(Unknown("ended"))
    store.put("b", Record("2", 2))
    assert (changes[1:], store.lookup("a")) == ([("a", None)], Unknown("ended"))


def test_a_receipt_hides_its_own_object_alone_and_is_overdue_after_its_grace_period():
    store, barrier = listed_store({"b": Record("2", 1)}), Barrier(grace_period=1)
    barrier.expect("a", Written("1", 5), now=10)
    assert isinstance(barrier.lookup("a", store), Unknown)
    assert barrier.lookup("b", store) == Record("2", 1)
    assert [barrier.is_overdue("a", now) for now in (10.9, 11)] == [False, True]
    store.put("a", Record("1", 5))
    assert (barrier.lookup("a", store), list(barrier)) == (Record("1", 5), [])


def test_after_a_lost_reply_only_a_direct_read_will_do():
    store, barrier = listed_store(), Barrier(grace_period=1)
    barrier.expect("a", Unsure(), now=10)
    barrier.expect("a", Written("1", 5), now=10)
    store.put("a", Record("1", 5))
    assert isinstance(barrier.lookup("a", store), Unknown)
    assert barrier.is_overdue("a", 10)


def test_a_delete_is_not_met_by_a_store_that_has_yet_to_see_the_create():
    store, barrier = listed_store(), Barrier(grace_period=1)
    barrier.expect("a", Written("1", 5), now=0)
    barrier.expect("a", Deleted("1"), now=0)
    assert isinstance(barrier.lookup("a", store), Unknown)
    store.put("a", Record("1", 5))
    assert isinstance(barrier.lookup("a", store), Unknown)
    store.remove("a", 6)
    assert barrier.lookup("a", store) is None


def test_a_delete_is_not_met_by_a_store_whose_first_list_began_before_it():
    store, barrier = Store(), Barrier(grace_period=1)
    barrier.expect("a", Deleted("1"), now=0)
    assert isinstance(barrier.lookup("a", store), Unknown)
    store.replace({"a": Record("1", 5)}, 5)
    assert isinstance(barrier.lookup("a", store), Unknown)
