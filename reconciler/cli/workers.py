"""Runs several workers in one replica, so that it can use several cores.

Each worker is a whole controller that holds its share of the shard Leases, as another replica would. They accept
connections from one socket, and this process only keeps them running.
"""

import multiprocessing
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import structlog

from queues.rate_limit import Backoff
from reconciler.model.errors import LockstepError

log = structlog.get_logger()

_RESTART = Backoff(first=0.5, limit=30)
_STABLE_AFTER = 60  # seconds
_STOP_TIMEOUT = 20
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
CANNOT_START = 78  # the exit code of a worker that has said why


def supervise(count: int, work: Callable[[int], None]) -> None:
    """Calls `work(number)` in a process for each number from 1, until a signal comes or one of them cannot start."""
    workers: dict[int, BaseProcess] = {}
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            _keep_running(workers, count, work)
    finally:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_IGN)
        _stop(list(workers.values()))


def _keep_running(workers: dict[int, BaseProcess], count: int, work: Callable[[int], None]) -> None:
    due, crashes = dict.fromkeys(range(1, count + 1), 0.0), dict.fromkeys(range(1, count + 1), 0)
    started: dict[int, float] = {}
    while True:
        for number in [number for number, at in due.items() if at <= time.monotonic()]:
            # No thread or event loop has started here, so a fork is safe, and the workers share the loaded code.
            process = multiprocessing.get_context("fork").Process(target=work, args=(number,))
            process.start()
            workers[number], started[number] = process, time.monotonic()
            del due[number]
        wait([each.sentinel for each in workers.values()], min(due.values()) - time.monotonic() if due else None)
        for number, ended in [(number, each) for number, each in workers.items() if not each.is_alive()]:
            del workers[number]
            if ended.exitcode == CANNOT_START and not crashes[number]:
                raise LockstepError(f"worker {number} cannot start")
            crashes[number] = 1 if time.monotonic() > started[number] + _STABLE_AFTER else crashes[number] + 1
            due[number] = time.monotonic() + _RESTART.delay(crashes[number])
            log.warning("a worker has ended, and is started again", worker=number, exit_code=ended.exitcode)


def _stop(workers: list[BaseProcess]) -> None:
    deadline = time.monotonic() + _STOP_TIMEOUT
    for each in workers:
        each.terminate()
    for each in workers:
        each.join(max(0, deadline - time.monotonic()))
        each.kill()
