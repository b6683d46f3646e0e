"""The scenarios, the sides, and which of them share a cluster."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from reconciler.loadtest.errors import LoadTestError


class Side(StrEnum):
    LOCKSTEP = "lockstep"
    FLOOR = "floor"
    PEER = "peer"
    TUNED = "peer-tuned"


PEERS = (Side.PEER, Side.TUNED)


@dataclass(frozen=True)
class Sizes:
    """None stands for the size that each scenario's target names."""

    apps: int | None = None
    objects: int | None = None
    pods: int | None = None
    idle: float | None = None
    samples: int | None = None
    pods_per_app: int = 2
    timeout: float = 1800


@dataclass(frozen=True)
class Scenario:
    name: str
    setup: str  # scenarios of one set-up run in turn on one cluster
    summary: str
    headline: str  # the figure that is plotted
    has_floor: bool = False
    has_peer: bool = True


WORKERS = {f"workers-{count}": count for count in (1, 2, 4)}

# In the order in which they run. Drift comes before any commit, whose renders would go on in the background.
SCENARIOS = (
    Scenario("small-fleet", "small-fleet", "100 apps: drift until healed, and memory", "median_ms"),
    Scenario("config-waves", "waves", "A sync of 20 waves of one ConfigMap", "median_ms"),
    Scenario("hook-release", "waves", "From a finished hook to the next wave", "median_ms"),
    Scenario("hook-waves", "waves", "A sync of 10 waves with PreSync and PostSync Jobs", "median_ms", True),
    Scenario("render", "render", "Cold and warm renders against bare helm and kustomize", "helm_ratio", has_peer=False),
    Scenario(
        "first-sync", "fleet", "First sync of 1,000 apps of 5 objects and 2 Pods, of all three tools", "seconds", True
    ),
    Scenario("drift", "fleet", "Drift until healed, among those", "median_ms", True),
    Scenario("pod-churn", "fleet", "Status updates of Pods of no app, and drift meanwhile", "fast_us_per_update"),
    Scenario("push", "fleet", "Push and refresh of one app among those, until applied", "median_ms", True),
    Scenario("monorepo", "fleet", "A commit that touches 1 of those apps", "cpu_seconds"),
    Scenario("rollout", "fleet", "A commit that replaces the Pods of all of those", "seconds", True),
    Scenario("idle", "fleet", "Those apps at rest for 10 minutes", "cpu_percent"),
    Scenario("restart", "fleet", "A restart, until all of those are judged", "seconds"),
    Scenario("memory", "fleet", "Peak memory with those and 10,000 unmanaged Pods", "peak_mib"),
    Scenario("directory", "directory", "First sync of 1,000 directory apps", "seconds", True),
    Scenario("kustomize", "kustomize", "First sync of 200 Kustomize apps", "seconds", True),
    Scenario("heavy-app", "heavy-app", "First sync of one app of large CRDs and dashboards", "seconds", True),
    Scenario("application-set", "application-set", "A set generates 1,000 apps", "seconds", True, has_peer=False),
    *(
        Scenario(name, name, f"First sync of 1,000 directory apps with --workers {count}", "worker_mib", has_peer=False)
        for name, count in WORKERS.items()
    ),
    Scenario("many-apps-tenth", "many-apps-tenth", "First sync of a tenth of many-apps", "seconds"),
    Scenario("many-apps", "many-apps", "First sync of 50,000 apps of one object", "seconds"),
    Scenario("big-app-tenth", "big-app-tenth", "First sync of a tenth of big-app", "seconds", True),
    Scenario("big-app", "big-app", "First sync of one app of 5,000 objects", "seconds", True),
    Scenario("stale-hook", "faults", "A second sync while the Job watch is behind", ""),
    Scenario("stuck-deletion", "faults", "An old hook, with no garbage collector or a foreign finalizer", ""),
    Scenario("stalled-wave", "faults", "20 waves with slow status writes and a busy queue", ""),
    Scenario("mass-prune", "faults", "A tool that exits 0 with no output, or a part of it", ""),
    Scenario("old-pods", "faults", "PostSync while the old Pods linger", ""),
)


def _of_setup(setup: str) -> tuple[str, ...]:
    return tuple(scenario.name for scenario in SCENARIOS if scenario.setup == setup)


GROUPS = {
    "quick": ("small-fleet", "config-waves", "hook-release", "render"),
    "fleet": _of_setup("fleet"),
    "scale": ("many-apps", "big-app"),
    "workers": tuple(WORKERS),
    "faults": _of_setup("faults"),
    "all": tuple(scenario.name for scenario in SCENARIOS),
}
_NEEDS = {"many-apps": "many-apps-tenth", "big-app": "big-app-tenth"} | dict.fromkeys(GROUPS["fleet"], "first-sync")


@dataclass(frozen=True)
class Plan:
    """One side's trial of one set-up, on a cluster of its own."""

    setup: str
    scenarios: tuple[str, ...]
    side: Side
    repeat: int


def choose(names: Sequence[str]) -> list[Scenario]:
    """The named scenarios and groups, with what they build on."""
    wanted = {member for name in names or ["quick"] for member in GROUPS.get(name, (name,))}
    if unknown := sorted(wanted - set(GROUPS["all"])):
        raise LoadTestError(f"there is no scenario {unknown[0]!r}: see lockstep loadtest --list")
    wanted |= {_NEEDS[name] for name in wanted & _NEEDS.keys()}
    return [scenario for scenario in SCENARIOS if scenario.name in wanted]


def choose_sides(names: Sequence[str], *, has_peer: bool) -> list[Side]:
    if unknown := [name for name in names if name not in tuple(Side)]:
        raise LoadTestError(f"there is no side {unknown[0]!r}: choose from {', '.join(Side)}")
    if not has_peer and set(names) & set(PEERS):
        raise LoadTestError("the peer's sides need --peer PATH")
    return [side for side in Side if side in names or (not names and (has_peer or side not in PEERS))]


def schedule(scenarios: Sequence[Scenario], sides: Sequence[Side], repeats: int) -> list[Plan]:
    """The sides of a set-up run back to back, so that a slow spell of the machine meets them all."""
    plans = []
    for repeat in range(1, repeats + 1):
        for setup in dict.fromkeys(scenario.setup for scenario in scenarios):
            for side in sides:
                if names := tuple(each.name for each in scenarios if each.setup == setup and _takes_part(side, each)):
                    plans.append(Plan(setup, names, side, repeat))
    if not plans:
        raise LoadTestError("none of the chosen sides takes part in these scenarios")
    return plans


def _takes_part(side: Side, scenario: Scenario) -> bool:
    return scenario.has_floor if side is Side.FLOOR else scenario.has_peer or side is Side.LOCKSTEP


def listing() -> str:
    scenarios = [f"  {scenario.name:<17}{scenario.summary}" for scenario in SCENARIOS]
    groups = [f"  {name:<17}{'every scenario' if name == 'all' else ' '.join(each)}" for name, each in GROUPS.items()]
    return "\n".join(["Scenarios", *scenarios, "", "Groups (the default is quick)", *groups])
