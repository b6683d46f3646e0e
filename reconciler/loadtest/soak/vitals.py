"""Whether a replica's memory, tasks, descriptors and disk stay flat."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import aiohttp
from anyio import to_thread

from reconciler.loadtest.usage import measure

_GROWTH = 1.03


class Gauge(NamedTuple):
    name: str
    slack: float  # what may be added without counting as growth


GAUGES = (Gauge("memory MiB", 2), Gauge("tasks", 20), Gauge("descriptors", 20), Gauge("disk MiB", 5))


class Trend(NamedTuple):
    gauge: Gauge
    middle: float
    last: float

    @property
    def is_flat(self) -> bool:
        return self.last <= self.middle * _GROWTH + self.gauge.slack


def trends(samples: Sequence[Sequence[float]]) -> list[Trend]:
    """Compares the medians of the middle and the last third. In the first, caches fill."""
    third = len(samples) // 3
    if not third:
        return []
    parts = samples[third : 2 * third], samples[2 * third :]
    return [
        Trend(gauge, *(median(each[index] for each in part) for part in parts)) for index, gauge in enumerate(GAUGES)
    ]


async def sample(session: aiohttp.ClientSession, url: str, pid: int, work_dir: Path) -> tuple[float, ...]:
    """In the order of GAUGES."""
    async with session.get(f"{url}/metrics") as reply:
        metrics = dict(re.findall(r"^(\w+) (\S+)$", await reply.text(), re.MULTILINE))
    disk = await to_thread.run_sync(_mib_in, work_dir)
    return measure([pid]).mib, float(metrics["lockstep_tasks"]), float(metrics["process_open_fds"]), disk


def _mib_in(folder: Path) -> float:
    blocks = 0
    with suppress(OSError):  # a scratch folder went while it was being listed
        for path in folder.rglob("*"):
            with suppress(OSError):
                blocks += path.lstat().st_blocks
    return blocks / 2048
