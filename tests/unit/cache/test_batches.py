import anyio
import pytest

from cache.batches import Batches


class Desk:
    """Doubles numbers, two at most for each question. It refuses 13, and answers nothing while it is closed."""

    def __init__(self, at_once=1):
        self.questions, self.answers, self.callers = [], {}, {}
        self.opened = anyio.Event()
        self.batches = Batches(self.ask, size=3, at_once=at_once)

    async def ask(self, keys):
        self.questions.append(list(keys))
        await self.opened.wait()
        if 13 in keys:
            raise ValueError(13)
        return {key: key * 2 for key in keys[:2]}

    async def call(self, key):
        with anyio.CancelScope() as self.callers[key]:
            try:
                self.answers[key] = await self.batches.get(key)
            except ValueError:
                self.answers[key] = "refused"

    async def serve(self, keys, leaving=None):
        async with anyio.create_task_group() as callers:
            for key in keys:
                callers.start_soon(self.call, key)
                await anyio.wait_all_tasks_blocked()
            if leaving:
                self.callers[leaving].cancel()
                await anyio.wait_all_tasks_blocked()
            self.opened.set()


async def test_the_first_caller_waits_for_nobody_and_the_others_share_questions():
    desk = Desk()
    await desk.serve([1, 2, 3, 2, 4, 5])
    assert desk.questions == [[1], [2, 3], [4, 5]]
    assert desk.answers == {key: key * 2 for key in range(1, 6)}


async def test_a_slow_question_holds_up_no_later_one_while_there_is_room():
    desk = Desk(at_once=2)
    await desk.serve([1, 2, 3, 4])
    assert desk.questions == [[1], [2], [3, 4]]


async def test_callers_of_one_turn_share_a_question():
    desk = Desk(at_once=2)
    desk.opened.set()
    async with anyio.create_task_group() as callers:
        callers.start_soon(desk.call, 1)
        callers.start_soon(desk.call, 2)
    assert desk.questions == [[1, 2]]


async def test_whoever_is_left_out_of_an_answer_asks_alone():
    desk = Desk()
    await desk.serve([1, 2, 3, 4])
    assert desk.questions == [[1], [2, 3, 4], [4]]
    assert desk.answers[4] == 8


@pytest.mark.parametrize("keys", [[13, 1, 2], [1, 13, 2], [1, 2, 13]])
async def test_an_error_reaches_only_the_caller_that_caused_it(keys):
    desk = Desk()
    await desk.serve(keys)
    assert desk.answers == {1: 2, 2: 4, 13: "refused"}
    assert desk.questions.count([13]) == 1


@pytest.mark.parametrize("leaving", [1, 2, 3])
async def test_a_cancelled_caller_strands_nobody(leaving):
    desk = Desk()
    await desk.serve([1, 2, 3], leaving)
    assert desk.answers == {key: key * 2 for key in (1, 2, 3) if key != leaving}
    assert await desk.batches.get(7) == 14
