"""What a run found, and its statistics."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeAlias

from reconciler.loadtest.catalogue import Side

Figures: TypeAlias = dict[str, float]


class Ending(StrEnum):
    FINISHED = "finished"
    TIMED_OUT = "timed out"
    FAILED = "failed"


@dataclass
class Outcome:
    """One side's run of one scenario. A scenario fills it in as it goes."""

    scenario: str
    side: Side
    repeat: int
    ending: Ending = Ending.FINISHED
    figures: Figures = field(default_factory=dict)
    samples_ms: list[float] = field(default_factory=list)
    requests: dict[str, int] = field(default_factory=dict)  # by verb and resource
    sizes: dict[str, float] = field(default_factory=dict)
    full_size: bool = True
    notes: list[str] = field(default_factory=list)

    def size(self, name: str, asked: float | None, full: float) -> int:
        """Records and returns the size to run at."""
        self.sizes[name] = chosen = full if asked is None else asked
        self.full_size &= chosen >= full
        return int(chosen)

    def add_sample(self, seconds: float) -> None:
        self.samples_ms.append(seconds * 1000)
        self.figures |= {"median_ms": statistics.median(self.samples_ms), "p99_ms": percentile(self.samples_ms, 99)}


class Spread(NamedTuple):
    median: float
    low: float
    high: float
    repeats: int


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so always a value that was seen."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


@dataclass
class Results:
    outcomes: list[Outcome] = field(default_factory=list)

    def of(self, scenario: str, side: Side | None = None) -> list[Outcome]:
        return [each for each in self.outcomes if each.scenario == scenario and side in (None, each.side)]

    def scenarios(self) -> list[str]:
        return list(dict.fromkeys(each.scenario for each in self.outcomes))

    def sides(self, scenario: str) -> list[Side]:
        return [side for side in Side if self.of(scenario, side)]

    def figures(self, scenario: str) -> list[str]:
        finished = (each for each in self.of(scenario) if each.ending is Ending.FINISHED)
        return list(dict.fromkeys(name for each in finished for name in each.figures))

    def spread(self, scenario: str, side: Side, figure: str) -> Spread | None:
        """Over the repeats that finished: the figures of a part of the work compare with nothing."""
        finished = (each.figures for each in self.of(scenario, side) if each.ending is Ending.FINISHED)
        values = [figures[figure] for figures in finished if figure in figures]
        return Spread(statistics.median(values), min(values), max(values), len(values)) if values else None

    def ratio(self, scenario: str, side: Side, figure: str) -> float | None:
        """That side's median over Lockstep's."""
        theirs, ours = self.spread(scenario, side, figure), self.spread(scenario, Side.LOCKSTEP, figure)
        return theirs.median / ours.median if theirs and ours and ours.median else None


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"
