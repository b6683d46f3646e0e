import pytest

from reconciler.loadtest.catalogue import GROUPS, SCENARIOS, Side, choose, choose_sides, schedule
from reconciler.loadtest.errors import LoadTestError
from reconciler.loadtest.runner import ON_A_CLUSTER
from reconciler.loadtest.targets import TARGETS


def chosen(*names):
    return [scenario.name for scenario in choose(names)]


def test_the_default_is_the_quick_set():
    assert chosen() == list(GROUPS["quick"])


def test_a_scenario_brings_what_it_builds_on_and_phases_keep_their_order():
    assert chosen("memory", "drift") == ["first-sync", "drift", "memory"]
    assert chosen("big-app") == ["big-app-tenth", "big-app"]


def test_the_phases_of_a_fleet_share_one_turn_for_each_side_and_repeat():
    plans = schedule(choose(["drift", "idle", "render"]), list(Side), 2)
    assert [(plan.side, plan.scenarios) for plan in plans if plan.repeat == 2] == [
        (Side.LOCKSTEP, ("render",)),
        (Side.LOCKSTEP, ("first-sync", "drift", "idle")),
        (Side.FLOOR, ("first-sync", "drift")),
        (Side.PEER, ("first-sync", "drift", "idle")),
        (Side.TUNED, ("first-sync", "drift", "idle")),
    ]


def test_the_peer_takes_part_only_when_it_is_given():
    assert choose_sides([], has_peer=False) == [Side.LOCKSTEP, Side.FLOOR]
    assert choose_sides([], has_peer=True) == list(Side)
    assert choose_sides(["peer-tuned"], has_peer=True) == [Side.TUNED]


def test_a_run_with_nothing_to_do_is_refused():
    with pytest.raises(LoadTestError, match="none of the chosen sides"):
        schedule(choose(["faults"]), [Side.FLOOR], 1)


def test_every_scenario_can_be_run_and_has_a_target():
    names = {scenario.name for scenario in SCENARIOS}
    assert {*ON_A_CLUSTER, "render"} == names
    assert {name for target in TARGETS for name in (target.scenario, target.baseline) if name} == names
