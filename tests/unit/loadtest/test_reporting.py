import json
from xml.etree import ElementTree

import pytest

from reconciler.loadtest import report
from reconciler.loadtest.catalogue import Side
from reconciler.loadtest.results import Ending, Outcome, Results, Spread, percentile
from reconciler.loadtest.targets import judge


def repeats(scenario, side, figure, *values):
    return [Outcome(scenario, side, index, figures={figure: value}) for index, value in enumerate(values, 1)]


def timed_out(scenario, side, **figures):
    return Outcome(scenario, side, 9, Ending.TIMED_OUT, figures, notes=["412 of 1,000 synced after 60 s"])


def results_of(outcomes, figure):
    return [verdict.result for verdict in judge(Results(outcomes)) if verdict.figure == figure]


def test_a_percentile_is_a_value_that_was_seen():
    assert percentile(range(1, 101), 99) == 99
    assert percentile([5, 1, 3], 99) == 5


def test_a_repeat_that_timed_out_is_left_out_of_the_spread():
    results = Results([*repeats("push", Side.PEER, "requests", 9, 1, 4), timed_out("push", Side.PEER, requests=0)])
    assert results.spread("push", Side.PEER, "requests") == Spread(4, 1, 9, 3)


@pytest.mark.parametrize(("tuned", "result"), [(81, "met"), (79, "missed")])
def test_a_ratio_is_judged_by_the_medians_against_the_side_that_the_target_names(tuned, result):
    outcomes = [
        *repeats("kustomize", Side.LOCKSTEP, "seconds", 9, 10, 50),
        *repeats("kustomize", Side.PEER, "seconds", 1000),
        *repeats("kustomize", Side.TUNED, "seconds", tuned),
    ]
    assert results_of(outcomes, "seconds") == [result]


@pytest.mark.parametrize(
    ("scenario", "figure", "values", "result"),
    [
        ("big-app", "longest_stall_ms", (200, 240, 900), "missed"),
        ("small-fleet", "peak_mib", (90, 95, 160), "missed"),
        ("memory", "all_phases_peak_mib", (190, 195, 260), "missed"),
        ("monorepo", "renders", (1, 1, 2), "missed"),
        ("config-waves", "median_ms", (200, 240, 1900), "met"),
    ],
)
def test_a_bound_on_a_worst_case_has_to_hold_in_every_repeat(scenario, figure, values, result):
    assert results_of(repeats(scenario, Side.LOCKSTEP, figure, *values), figure) == [result]


def test_a_verdict_says_so_if_the_other_side_finished_only_some_repeats():
    ours, theirs = (
        repeats("kustomize", Side.LOCKSTEP, "seconds", 9, 9),
        repeats("kustomize", Side.TUNED, "seconds", 90),
    )
    [verdict] = judge(Results([*ours, *theirs, timed_out("kustomize", Side.TUNED)]))
    assert verdict.measured == "1/10 of 90 = 9 (peer-tuned finished 1 of 2)"


def test_a_peer_that_timed_out_wins_nothing_for_lockstep():
    outcomes = [*repeats("kustomize", Side.LOCKSTEP, "seconds", 1), timed_out("kustomize", Side.TUNED)]
    assert results_of(outcomes, "seconds") == ["not judged"]


def test_one_repeat_in_which_lockstep_timed_out_misses_the_target():
    outcomes = [*repeats("config-waves", Side.LOCKSTEP, "median_ms", 1, 1), timed_out("config-waves", Side.LOCKSTEP)]
    assert results_of(outcomes, "median_ms") == ["missed"]


def test_what_must_never_happen_may_not_happen_in_any_repeat():
    assert results_of(repeats("restart", Side.LOCKSTEP, "managed_writes", 0, 0, 1), "managed_writes") == ["missed"]


@pytest.mark.parametrize(("full", "result"), [(20, "met"), (21, "missed")])
def test_growth_is_judged_against_the_tenth(full, result):
    outcomes = repeats("big-app-tenth", Side.LOCKSTEP, "seconds", 2) + repeats(
        "big-app", Side.LOCKSTEP, "seconds", full
    )
    assert results_of(outcomes, "seconds") == [result]


def test_the_files_show_spread_ratios_time_outs_and_a_reduced_size(tmp_path):
    outcomes = [
        *repeats("kustomize", Side.LOCKSTEP, "seconds", 9, 10, 12),
        *repeats("kustomize", Side.TUNED, "seconds", 40),
        timed_out("kustomize", Side.PEER),
    ]
    outcomes[0].size("apps", 50, 1000)
    report.write(tmp_path, Results(outcomes), {"hardware": "2 cores"})

    table = " ".join((tmp_path / "results.md").read_text().split())
    assert "## kustomize (apps 50)" in table
    assert "| seconds | 10 (9 to 12) | | 40 | | 4 |" in table
    assert "peer, repeat 9, timed out: 412 of 1,000 synced after 60 s" in table
    assert "| at most 1/8 of peer-tuned | 1/4 of 40 = 10 | missed (scaled down) |" in table
    document = json.loads((tmp_path / "results.json").read_text())
    assert [(row["side"], row["over_lockstep"]) for row in document["summary"]] == [("lockstep", 1), ("peer-tuned", 4)]
    drawing = ElementTree.parse(tmp_path / "results.svg")
    _, ours, theirs = (bar.get("width") for bar in drawing.iterfind("{*}rect"))
    assert float(theirs) == 4 * float(ours)
    assert "timed out" in [text.text for text in drawing.iterfind("{*}text")]
