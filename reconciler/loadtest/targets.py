"""What Lockstep aims for, and whether a run met it."""

from dataclasses import dataclass
from typing import Literal

from reconciler.loadtest.catalogue import GROUPS, PEERS, Side
from reconciler.loadtest.results import Ending, Results, number


@dataclass(frozen=True)
class Target:
    """Lockstep's `figure` is at most `limit`, or `limit` times that of another side or scenario."""

    scenario: str
    figure: str
    limit: float
    side: Side | None = None
    baseline: str = ""

    def __str__(self) -> str:
        if not (other := self.side or self.baseline):
            return f"at most {number(self.limit)}"
        return f"at most {self._times(self.limit)} {other}"

    def _times(self, factor: float) -> str:
        return f"1/{number(round(1 / factor, 2))} of" if 0 < factor < 1 and self.limit < 1 else f"{number(factor)} x"

    def describe(self, ours: float, theirs: float | None) -> str:
        if theirs is None:
            return number(ours)
        return f"{self._times(ours / theirs)} {number(theirs)} = {number(ours)}" if theirs else f"{number(ours)} to 0"


def _against_peers(scenario: str, figure: str, times: float) -> list[Target]:
    return [Target(scenario, figure, 1 / times, side) for side in PEERS]


def _linear(scenario: str) -> list[Target]:
    growth = [Target(scenario, figure, 10, baseline=f"{scenario}-tenth") for figure in ("seconds", "peak_mib")]
    return [*growth, Target(scenario, "longest_stall_ms", 250)]


# A bound on one of these has to hold in every repeat, as does a bound of 0.
_WORST_CASES = frozenset({"longest_stall_ms", "peak_mib", "all_phases_peak_mib", "renders"})

TARGETS = (
    Target("small-fleet", "median_ms", 100),
    Target("small-fleet", "peak_mib", 120),
    Target("config-waves", "median_ms", 1000),
    Target("hook-release", "median_ms", 100),
    Target("hook-waves", "median_ms", 1 / 10, Side.PEER),
    Target("hook-waves", "median_ms", 1 / 3, Side.TUNED),
    Target("render", "helm_ratio", 1.3),
    Target("render", "kustomize_ratio", 1.3),
    Target("render", "warm_processes", 0),
    Target("first-sync", "seconds", 1 / 8, Side.TUNED),
    Target("first-sync", "seconds", 1.5, Side.FLOOR),
    *_against_peers("drift", "median_ms", 10),
    Target("pod-churn", "slow_us_per_update", 200),
    Target("pod-churn", "fast_us_per_update", 200),
    Target("pod-churn", "median_ms", 100),
    *_against_peers("push", "median_ms", 4),
    *_against_peers("push", "p99_ms", 4),
    Target("rollout", "seconds", 1.5, Side.FLOOR),
    Target("monorepo", "renders", 1),
    Target("monorepo", "cpu_seconds", 1 / 10, Side.PEER),
    Target("idle", "cpu_percent", 2),
    *_against_peers("idle", "requests", 10),
    *_against_peers("restart", "seconds", 3),
    Target("restart", "managed_writes", 0),
    *_against_peers("memory", "peak_mib", 5),
    Target("memory", "peak_mib", 200),
    Target("memory", "all_phases_peak_mib", 200),
    Target("directory", "seconds", 2, Side.FLOOR),
    Target("kustomize", "seconds", 1 / 8, Side.TUNED),
    Target("heavy-app", "longest_stall_ms", 250),
    Target("application-set", "seconds", 5),
    Target("application-set", "unchanged_writes", 0),
    *(
        Target(f"workers-{count}", figure, 1.25 / count, baseline="workers-1")
        for count in (2, 4)
        for figure in ("worker_cpu_seconds", "worker_growth_mib")
    ),
    Target("many-apps", "peak_mib", 1536),
    *_linear("many-apps"),
    *_linear("big-app"),
    *(Target(case, "wrong", 0) for case in GROUPS["faults"]),
)


@dataclass(frozen=True)
class Verdict:
    scenario: str
    figure: str
    target: str
    result: Literal["met", "missed", "not judged"]
    measured: str
    full_size: bool


def judge(results: Results) -> list[Verdict]:
    return [_verdict(target, results) for target in TARGETS if results.of(target.scenario, Side.LOCKSTEP)]


def _verdict(target: Target, results: Results) -> Verdict:
    outcomes = results.of(target.scenario, Side.LOCKSTEP)

    def verdict(result: Literal["met", "missed", "not judged"], measured: str) -> Verdict:
        full_size = all(outcome.full_size for outcome in outcomes)
        return Verdict(target.scenario, target.figure, str(target), result, measured, full_size)

    if unfinished := [outcome for outcome in outcomes if outcome.ending is not Ending.FINISHED]:
        return verdict("missed", f"{unfinished[0].ending} in {len(unfinished)} of {len(outcomes)}")
    if not (ours := results.spread(target.scenario, Side.LOCKSTEP, target.figure)):
        return verdict("not judged", "not measured on this cluster")
    if not (target.side or target.baseline):
        value = ours.high if target.figure in _WORST_CASES or not target.limit else ours.median
        return verdict("met" if value <= target.limit else "missed", target.describe(value, None))
    other = (target.baseline or target.scenario, target.side or Side.LOCKSTEP)
    if not (theirs := results.spread(*other, target.figure)):
        return verdict("not judged", f"no figure for {target.side or target.baseline}")
    measured = target.describe(ours.median, theirs.median)
    if theirs.repeats < (runs := len(results.of(*other))):
        measured += f" ({target.side or target.baseline} finished {theirs.repeats} of {runs})"
    return verdict("met" if ours.median <= target.limit * theirs.median else "missed", measured)
