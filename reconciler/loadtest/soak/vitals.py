"""Whether a replica's memory, tasks, descriptors and disk stay flat."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

from anyio import to_thread

from reconciler.loadtest.controllers import read_metrics
from reconciler.loadtest.usage import measure
from reconciler.sandbox.controller import Controller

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


async def sample(replica: Controller, work_dir: Path) -> tuple[float, ...]:
    """In the order of GAUGES."""
    metrics = await read_metrics(replica.url)
    disk = await to_thread.run_sync(_mib_in, work_dir)
    return measure([replica.pid]).mib, metrics["lockstep_tasks"], metrics["process_open_fds"], disk


def _mib_in(folder: Path) -> float:
    blocks = 0
    with suppress(OSError):  # a scratch folder went while it was being listed
        for path in folder.rglob("*"):
            with suppress(OSError):
                blocks += path.lstat().st_blocks
    return blocks / 2048
