"""The simulation runs in processes of its own, since it needs a fixed hash seed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def simulate(*arguments):
    command = [sys.executable, "-m", "tests.simulation", *arguments]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(1200)
def test_every_oracle_holds_through_every_kind_of_fault():
    seen = json.loads(simulate("--seeds", "200").removeprefix("seen: ").splitlines()[0])
    assert seen["seed"] == 200
    faults = ("crash", "lost request", "lost reply", "missed event", "watch 410", "partial render", "failing hook")
    results = ("operation Succeeded", "operation Failed", "operation Terminating", "deleted", "app deleted")
    assert [name for name in faults + results if seen.get(name, 0) < 10] == []


def test_a_replay_tells_the_same_story_every_time():
    story = simulate("--replay", "1")
    assert "lockstep: Application/shop" in story
    assert simulate("--replay", "1") == story
