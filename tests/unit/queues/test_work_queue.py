import random

import pytest

from queues.rate_limit import Backoff
from queues.two_stage import TwoStageQueue
from queues.work_queue import Priority, WorkQueue


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


def drain(queue):
    taken = []
    while (key := queue.take()) is not None:
        taken.append(key)
        queue.done(key)
    return taken


def test_duplicates_merge_and_the_best_priority_goes_first(clock):
    queue = WorkQueue(clock, workers=1)
    for key, priority in (("poll", 60), ("a", 5), ("b", 5), ("a", 5), ("urgent", 60), ("urgent", 0), ("urgent", 60)):
        queue.add(key, Priority(priority))
    assert drain(queue) == ["urgent", "a", "b", "poll"]


def test_a_storm_of_requests_does_not_starve_periodic_work(clock):
    queue = WorkQueue(clock, workers=1)
    queue.add("poll", Priority.PERIODIC)
    queue.add("busy", Priority.REQUESTED)
    while queue.take() == "busy":
        assert clock.now <= Priority.PERIODIC
        clock.now += 1
        queue.add("busy", Priority.REQUESTED)
        queue.done("busy")
    assert clock.now == Priority.PERIODIC


def test_merged_timers_keep_the_earliest_time_and_the_best_priority(clock):
    queue = WorkQueue(clock, workers=1)
    queue.add("app", Priority.PERIODIC, delay=10)
    queue.add("app", Priority.REQUESTED, delay=11)
    assert (queue.next_timer(), queue.take()) == (10, None)
    clock.now = 10
    queue.add("other", Priority.EVENT)
    assert drain(queue) == ["app", "other"]
    assert queue.next_timer() is None


def test_each_key_backs_off_on_its_own_until_it_succeeds(clock):
    queue = WorkQueue(clock, workers=1, backoff=Backoff(first=1, limit=5))

    def wait_after_failure(key):
        queue.retry(key)
        before, clock.now = clock.now, queue.next_timer()
        assert drain(queue) == [key]
        return clock.now - before

    assert [wait_after_failure("a") for _ in range(5)] == [1, 2, 4, 5, 5]
    assert wait_after_failure("b") == 1
    queue.succeeded("a")
    assert wait_after_failure("a") == 1


def test_a_backoff_stays_at_its_limit_however_many_the_failures():
    assert [Backoff(1, 30).delay(failures) for failures in (0, 10**6)] == [0, 30]


def test_the_longest_wait_is_that_of_the_oldest_key(clock):
    queue = WorkQueue(clock, workers=1)
    queue.add("old", Priority.PERIODIC)
    clock.now = 3
    queue.add("new", Priority.REQUESTED)
    clock.now = 4
    assert (len(queue), queue.longest_wait) == (2, 4)
    drain(queue)
    assert (len(queue), queue.longest_wait) == (0, 0)


def test_a_closed_queue_gives_out_nothing(clock):
    queue = WorkQueue(clock, workers=1)
    queue.add("a")
    queue.close()
    assert queue.take() is None


def test_no_add_is_lost_no_key_is_out_twice_and_no_lane_waits_for_another():
    for seed in range(200):
        chance, clock = random.Random(seed), Clock()
        partitions = {key: key % 2 for key in range(8)}
        queue = WorkQueue(clock, workers=2, partition_of=partitions.get)
        owed, timers, out = set(), {}, set()
        for _ in range(150):
            key, action = chance.randrange(8), chance.choice(("add", "delay", "take", "take", "done", "tick"))
            if action == "add":
                queue.add(key, chance.choice(list(Priority)))
                owed.add(key)
            elif action == "delay":
                queue.add(key, chance.choice(list(Priority)), delay=(delay := chance.uniform(1, 20)))
                timers[key] = min(timers.get(key, float("inf")), clock.now + delay)
            elif action == "take":
                owed |= {key for key, due in timers.items() if due <= clock.now}
                timers = {key: due for key, due in timers.items() if due > clock.now}
                runnable = {key for key in owed - out if sum(partitions[each] == partitions[key] for each in out) < 2}
                taken = queue.take()
                assert taken in (runnable or {None}), seed
                owed, out = owed - {taken}, (out | {taken}) - {None}
                assert (len(queue), queue.next_timer()) == (len(owed), min(timers.values(), default=None)), seed
            elif action == "done" and key in out:
                queue.done(key)
                out.remove(key)
            clock.now += chance.uniform(0, 2)


def test_a_key_that_changes_its_lane_runs_once_and_frees_the_slot_that_it_took(clock):
    partitions = {"a": "old", "b": "old"}
    queue = WorkQueue(clock, workers=1, partition_of=partitions.get)
    queue.add("a", Priority.EVENT)
    partitions["a"] = "new"
    queue.add("a", Priority.REQUESTED)
    assert drain(queue) == ["a"]
    queue.add("b")
    assert queue.take() == "b"
    partitions |= {"a": "old", "b": "new"}
    queue.add("a")
    assert queue.take() is None
    queue.done("b")
    assert queue.take() == "a"


def test_behind_a_backlog_of_steps_a_key_waits_before_its_refresh_and_then_goes_first():
    coupling = TwoStageQueue(Clock(), refresh_workers=1, operation_workers=1)

    def refresh(key):
        assert coupling.start_refresh() == key
        coupling.finish_refresh(key, "snapshot")

    def step(key, goes_on=False):
        assert coupling.start_operation() == (key, "snapshot")
        coupling.finish_operation(key, goes_on=goes_on)

    for key in "ab":
        coupling.refreshes.add(key)
        refresh(key)
    coupling.refreshes.add("a")
    step("a", goes_on=True)
    assert coupling.start_refresh() is None
    for key in "cd":
        coupling.refreshes.add(key)
        refresh(key)
    coupling.refreshes.add("b")
    step("b")
    assert coupling.start_refresh() == "b"  # its last step is behind it, so it needs no place in their line
    coupling.finish_refresh("b", None)
    step("c")
    refresh("a")
    step("a")
    step("d")
    assert (coupling.start_refresh(), coupling.start_operation()) == (None, None)


def test_each_step_gets_the_snapshot_of_the_refresh_just_before_and_every_event_is_seen():
    for seed in range(200):
        chance, clock = random.Random(seed), Clock()
        coupling = TwoStageQueue(clock, refresh_workers=2, operation_workers=1)
        events, seen, stage = dict.fromkeys(range(4), 0), dict.fromkeys(range(4), 0), {}
        for step in range(300):
            key = chance.randrange(4)
            if step < 100 and chance.random() < 0.5:
                events[key] += 1
                coupling.refreshes.add(key, chance.choice(list(Priority)))
            if chance.random() < 0.5 and (started := coupling.start_refresh()) is not None:
                assert started not in stage, seed
                stage[started], seen[started] = "refresh", events[started]
            if chance.random() < 0.5 and (handed := coupling.start_operation()):
                assert (stage[handed[0]], handed[1]) == ("handed", seen[handed[0]]), seed
                stage[handed[0]] = "operation"
            assert list(stage.values()).count("refresh") <= 2, seed
            assert list(stage.values()).count("operation") <= 1, seed
            if stage.get(key) == "refresh" and chance.random() < 0.7:
                coupling.finish_refresh(key, seen[key])
                stage[key] = "handed"
            elif stage.get(key) == "refresh":
                coupling.finish_refresh(key, None)
                del stage[key]
            elif stage.get(key) == "operation":
                coupling.finish_operation(key, goes_on=chance.random() < 0.5)
                del stage[key]
        assert (seen, stage) == (events, {}), seed
