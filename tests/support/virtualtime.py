"""An asyncio event loop whose clock jumps to the next timer instead of waiting for it. It does no I/O."""

import asyncio
import functools
import selectors
from concurrent.futures import ThreadPoolExecutor

import anyio

_TICK = 1e-5  # what one turn of the loop costs


class _Skipper(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout + _TICK
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._skipper = _Skipper()
        super().__init__(self._skipper)

    def time(self):
        return self._skipper.now


def run_in_virtual_time(function, *arguments):
    return anyio.run(function, *arguments, backend_options={"loop_factory": _VirtualLoop})


def in_virtual_time(test):
    """Decorates an async test. It gets a thread, since the loop of the async fixtures may be running in this one."""

    @functools.wraps(test)
    def run(**fixtures):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(run_in_virtual_time, functools.partial(test, **fixtures)).result()

    return run
