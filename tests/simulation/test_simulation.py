"""The simulation runs in processes of its own, since it needs a fixed hash seed."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.process import CHECK_NAMES
from tests.simulation.scenarios import SCENARIOS

# For each check: a scenario that needs it, and the oracle that notices when it is missing.
NOTICED_BY = {
    "ours": ("name_clash", "ours"),
    "not_marked": ("marks", "marked"),
    "still_unwanted": ("second_thoughts", "wanted"),
    "explained_by_git": ("flaky_renderer", "explained"),
    "replacement_first": ("typo", "replacement"),
    "nothing_taken_along": ("definition", "taken along"),
    "no_data": ("volume", "data"),
    "no_longer_generated": ("fleet", "(generated|empty set|size)"),
    "size": ("mass_removal", "size"),
}


def simulate(*arguments, status=0):
    command = [sys.executable, "-m", "tests.simulation", "--jobs", "1", *arguments]
    env = os.environ | {"PYTHONHASHSEED": "0"}  # or it would start twice
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(1200)
def test_every_oracle_holds_through_every_kind_of_fault():
    seen = Counter()
    # Few scenarios have hooks, so one that does gets seeds of its own, as does the restore.
    for arguments in (
        ("--seeds", "170"),
        ("--seeds", "20", "--scenario", "waves"),
        ("--seeds", "10", "--scenario", "restore"),
    ):
        seen.update(json.loads(simulate(*arguments).removeprefix("seen: ").splitlines()[0]))
    assert seen["seed"] == 200
    faults = ("crash", "lost request", "lost reply", "missed event", "watch 410", "partial render", "failing hook")
    results = ("operation Succeeded", "operation Failed", "operation Terminating", "app deleted", "answer Delete")
    deletions = ("prune", "recreate", "hook deletion", "app deletion", "taken along")
    assert [name for name in faults + results + deletions if seen.get(name, 0) < 5] == []
    rare = ("hand-over", "flaky plugin", "answer Keep", "answer by annotation", "removal from a set", "rollback")
    assert [name for name in (*rare, *(f"scenario {name}" for name in SCENARIOS)) if name not in seen] == []


@pytest.mark.timeout(300)
@pytest.mark.parametrize("check", CHECK_NAMES)
def test_an_object_is_lost_without_each_check_of_deletions(check):
    scenario, oracle = NOTICED_BY[check]
    report = simulate("--without", check, "--scenario", scenario, "--seeds", "500", "--fail-fast", status=1)
    assert re.match(rf"seed \d+ \({scenario}\): {oracle}: ", report), report


@pytest.mark.parametrize(
    ("seed", "scenario"),
    [
        (2078, "app_of_apps"),
        (2560, "everything"),
        (4197, "trade"),
        (10004, "volume"),
        (13652, "volume"),
        (17696, "marks"),
        (1686, "trade"),
        (31992, "trade"),
        (33427, "marks"),
        (55494, "owner"),
        (74755, "waves"),
        (75345, "namespace"),
        (85341, "flaky_renderer"),
        (98138, "marks"),
        (519, "marks"),
        (15718, "last_marks"),
        (100950, "last_marks"),
        (28261, "name_clash"),
        (82039, "everything"),
    ],
    ids=[
        "an app that rendered nothing",
        "an object that left a deleted app",
        "no baseline",
        "a partial target",
        "a sync that renders more than the target",
        "a mark that a cache lacks",
        "an outage that only the gaining app has reported",
        "a move to another app, and a deletion in an outage",
        "a new mark, and a deletion in an outage",
        "findings that waited for a watch",
        "a kept object whose mark is taken off",
        "a hold that ends without an answer",
        "a render that is disproved after preflight",
        "a mark that was never synced",
        "an object that an older sync makes after the baseline has passed it",
        "an object that is older than the app's history",
        "an object that is made, marked and removed within a second",
        "a lost event, on a watch that is down when all are listed again",
        "a child app's object that stays, and so is no part of a mass removal",
    ],
)
def test_a_seed_that_once_failed_passes(seed, scenario):
    assert simulate("--replay", str(seed), "--scenario", scenario).endswith("every oracle held\n")


def test_a_replay_tells_the_same_story_every_time():
    story = simulate("--replay", "1", "--scenario", "everything")
    assert "lockstep: Application/argocd/shop" in story
    assert simulate("--replay", "1", "--scenario", "everything") == story
