import anyio

from queues.rounds import Rounds


class Caller:
    def __init__(self, tasks, rounds, key="repository"):
        self.shared, self.leave, self.scope = None, anyio.Event(), anyio.CancelScope()
        tasks.start_soon(self._run, rounds, key)

    async def _run(self, rounds, key):
        with self.scope:
            async with rounds.join(key) as self.shared:
                await self.leave.wait()


async def test_nothing_is_shared_with_a_caller_that_began_before_one_arrived():
    rounds = Rounds(object)
    async with anyio.create_task_group() as tasks:
        first, second, third = (Caller(tasks, rounds) for _ in range(3))
        elsewhere = Caller(tasks, rounds, "another repository")
        await anyio.wait_all_tasks_blocked()
        assert [bool(each.shared) for each in (first, second, third, elsewhere)] == [True, False, False, True]
        first.leave.set()
        await anyio.wait_all_tasks_blocked()
        assert second.shared is third.shared is not first.shared
        late = Caller(tasks, rounds)
        second.leave.set()
        await anyio.wait_all_tasks_blocked()
        assert late.shared is None
        third.leave.set()
        await anyio.wait_all_tasks_blocked()
        assert late.shared not in (None, first.shared, third.shared)
        tasks.cancel_scope.cancel()


async def test_cancelled_callers_hold_up_nobody():
    rounds = Rounds(object)
    async with anyio.create_task_group() as tasks:
        running, waiting = Caller(tasks, rounds), Caller(tasks, rounds)
        await anyio.wait_all_tasks_blocked()
        waiting.scope.cancel()
        await anyio.wait_all_tasks_blocked()
        last = Caller(tasks, rounds)
        await anyio.wait_all_tasks_blocked()
        assert last.shared is None
        running.scope.cancel()
        await anyio.wait_all_tasks_blocked()
        assert last.shared
        last.leave.set()
