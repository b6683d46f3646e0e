import random
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from itertools import pairwise

import anyio
import pytest

from queues.controller import RETRY, Controller, Done, RequeueAfter, Stalled
from queues.tasks import for_each
from tests.support.virtualtime import in_virtual_time


@asynccontextmanager
async def running(refresh, operate=None, **options):
    async def second_stage(observed):
        await operate(observed)
        return Done()

    controller = Controller(**{"workers": 2} | options)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(controller.run, refresh, operate and second_stage)
        yield controller
        controller.close()


async def hand_over(key):
    return key


@pytest.mark.parametrize("seed", range(10))
@in_virtual_time
async def test_refreshes_and_steps_take_turns_under_a_storm_of_events(seed):
    chance, events, passes, busy = random.Random(seed), Counter(), defaultdict(list), set()

    async def work(key, what):
        passes[key].append("overlap" if key in busy else what)
        busy.add(key)
        await anyio.sleep(chance.uniform(0, 1))
        busy.discard(key)

    async def refresh(key):
        snapshot = key, events[key]
        await work(key, ("refresh", snapshot))
        return snapshot

    async with running(refresh, lambda snapshot: work(snapshot[0], ("step", snapshot))) as controller:
        for _ in range(600):
            events[key := chance.choice("aaaaaaabcde")] += 1
            controller.enqueue(key)
            await anyio.sleep(0.05)
        during_storm = {key: len(done) for key, done in passes.items()}
        await anyio.sleep(60)
    for key, done in passes.items():
        assert [what for what, _ in done] == ["refresh", "step"] * (len(done) // 2)
        assert [snapshot for _, snapshot in done[::2]] == [snapshot for _, snapshot in done[1::2]]
        assert done[-1] == ("step", (key, events[key]))
        assert during_storm[key] >= 10


@pytest.mark.parametrize("stage", ["refresh", "step"])
@in_virtual_time
async def test_a_worker_that_raises_is_retried_with_a_backoff_and_others_go_on(stage):
    tries = defaultdict(list)

    async def flaky(key):
        tries[key].append(anyio.current_time())
        if key == "broken" and len(tries[key]) <= 4:
            raise RuntimeError

    async with running(flaky if stage == "refresh" else hand_over, flaky) as controller:
        controller.enqueue("broken")
        controller.enqueue("sound")
        await anyio.sleep(100)
    assert [b - a for a, b in pairwise(tries["broken"])] == pytest.approx([0.05, 0.1, 0.2, 0.4], abs=0.01)
    assert tries["sound"] == [pytest.approx(0, abs=0.01)]


@pytest.mark.parametrize(
    ("results", "times"),
    [
        ([Done()], [0]),
        ([Stalled("its spec is wrong")], [0]),
        ([RequeueAfter(30), RequeueAfter(5), Done()], [0, 30, 35]),
        ([RETRY, RETRY, RequeueAfter(10), RETRY, Done()], [0, 0.05, 0.15, 10.15, 10.2]),
    ],
)
@in_virtual_time
async def test_the_result_says_when_a_key_runs_again(results, times):
    ran = []

    async def reconcile(key):
        ran.append(anyio.current_time())
        return results[len(ran) - 1]

    async with running(reconcile) as controller:
        controller.enqueue("a")
        await anyio.sleep(1000)
    assert ran == pytest.approx(times, abs=0.02)


@in_virtual_time
async def test_a_hanging_partition_holds_up_no_other_and_timers_fire_on_time():
    stepped = {}

    async def step(key):
        stepped[key] = anyio.current_time()
        await anyio.sleep(500 if key.startswith("slow") else 0)

    async with running(hand_over, step, workers=1, partition_of=lambda key: key[:4]) as controller:
        controller.enqueue("slow1")
        controller.enqueue("slow2")
        controller.enqueue("fast1", delay=30)
        await anyio.sleep(1)
        controller.enqueue("fast2", delay=1)
        await anyio.sleep(600)
    assert stepped == pytest.approx({"slow1": 0, "fast2": 2, "fast1": 30, "slow2": 500}, abs=0.01)


@in_virtual_time
async def test_closing_finishes_the_work_under_way_and_starts_no_more():
    finished = []

    async def step(key):
        await anyio.sleep(5)
        finished.append(key)

    async with running(hand_over, step, workers=1) as controller:
        controller.enqueue("first")
        controller.enqueue("second")
        await anyio.sleep(1)
    assert finished == ["first"]


@in_virtual_time
async def test_for_each_does_every_item_once_and_only_a_few_at_a_time():
    started = {}

    async def work(item):
        started[item] = round(anyio.current_time())
        await anyio.sleep(1)

    await for_each(range(7), work, at_once=3)
    assert started == {0: 0, 1: 0, 2: 0, 3: 1, 4: 1, 5: 1, 6: 2}


@pytest.mark.parametrize("count", [1, 5])
async def test_for_each_raises_an_error_as_itself_for_any_number_of_items(count):
    async def work(item):
        raise KeyError(item)

    with pytest.raises(KeyError):
        await for_each(range(count), work)
