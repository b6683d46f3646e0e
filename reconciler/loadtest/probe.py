"""Asks a side's /healthz again and again until its input ends, and prints the figures of the worst waits as JSON.

It is a process of its own, so that no pause of the measuring process counts as the side's.
"""

import http.client
import json
import select
import sys
import time
from collections.abc import Callable
from contextlib import closing

from reconciler.loadtest.usage import first_thread_seconds

_EVERY = 0.025
_TIMEOUT = 30


def worst_waits(
    goes_on: Callable[[], bool], is_answered: Callable[[], bool], clocks: dict[str, Callable[[], float]]
) -> dict[str, float]:
    """For each clock, the most milliseconds that passed on it until a reply. A request that fails ends no wait."""
    worst = dict.fromkeys(clocks, 0.0)
    began: dict[str, float] = {}
    while goes_on():
        began = began or {name: clock() for name, clock in clocks.items()}
        answered = is_answered()
        worst = {name: max(worst[name], (clock() - began[name]) * 1000) for name, clock in clocks.items()}
        if answered:
            began = {}
    return worst


def _ask(connection: http.client.HTTPConnection) -> bool:
    try:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        connection.close()
        return False
    return True


def _input_stays_open() -> bool:
    return not select.select([sys.stdin], [], [], _EVERY)[0]


def main(host: str, port: int, pid: int) -> None:
    clocks = {"longest_stall_ms": time.monotonic, "longest_busy_ms": lambda: first_thread_seconds(pid)}
    with closing(http.client.HTTPConnection(host, port, timeout=_TIMEOUT)) as connection:
        print("ready", flush=True)
        print(json.dumps(worst_waits(_input_stays_open, lambda: _ask(connection), clocks)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
