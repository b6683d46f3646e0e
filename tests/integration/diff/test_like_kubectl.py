"""`kubectl apply`, Argo CD's default, is the oracle: twins go through the same commits and foreign edits.

Whatever kubectl leaves in place, Lockstep leaves, and what Git drops goes from both. Lockstep may keep more of what
others add, since kubectl replaces some values whole. LOCKSTEP_TEST_SEEDS=50 searches longer.
"""

import copy
import json
import os
import random

import pytest

from reconciler.diff.manifest import LAST_APPLIED
from reconciler.kube.errors import ApiError
from tests.support.marks import first_and_slow

SEEDS = range(int(os.environ.get("LOCKSTEP_TEST_SEEDS", "1")))
POD = ("spec", "template", "spec")
# Maps and lists in which both Git and others add, change and remove entries.
PLACES = {
    "ConfigMap": [("data",), ("metadata", "labels")],
    "Service": [("spec", "selector"), ("metadata", "annotations")],
    "Deployment": [
        (*POD, "nodeSelector"),
        (*POD, "containers", 0, "env"),
        ("spec", "template", "metadata", "annotations"),
    ],
    "PodDisruptionBudget": [("spec", "selector", "matchLabels")],
    "NetworkPolicy": [("spec", "podSelector", "matchLabels")],
    "Widget": [("spec", "selector"), ("spec", "free"), ("spec", "free", "deep", "er"), ("spec", "parts")],
}


def at(obj, path):
    for step in path:
        obj = obj[step] if isinstance(step, int) else obj.setdefault(step, [] if step in ("env", "parts") else {})
    return obj


def entries(obj, path):
    found = at(copy.deepcopy(obj), path)
    return found if isinstance(found, dict) else {item["name"]: item for item in found}


def change(obj, path, name, value):
    """None removes the entry."""
    place = at(obj, path)
    if isinstance(place, list):
        item = {"name": name, "value": f"v{value}"} if path[-1] == "env" else {"name": name, "weight": value}
        place[:] = [each for each in place if each["name"] != name] + [item] * (value is not None)
    elif value is None:
        place.pop(name, None)
    else:
        place[name] = f"v{value}"


def random_change(rng, kind, names):
    return rng.choice(PLACES[kind]), rng.choice(names), rng.choice([None, 1, 2, 3])


async def edit(applier, obj, how):
    while True:
        change(live := await applier.live(obj), *how)
        try:
            return await applier.kube.client.json(
                "PUT", await applier.path(obj), params={"fieldManager": "other"}, body=live
            )
        except ApiError as error:
            if error.status != 409:
                raise


def twins(applier, kind):
    theirs = applier.example(kind)
    theirs["spec" if kind != "ConfigMap" else "data"].pop("free", None)
    for path in PLACES[kind]:
        change(theirs, path, "always", 1)  # kubectl drops a whole map that Git drops, with what others put there
    ours = copy.deepcopy(theirs)
    ours["metadata"]["name"] += "-twin"
    return theirs, ours


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("origin", first_and_slow("argo", "lockstep", "server-side"))
async def test_lockstep_leaves_and_removes_what_kubectl_does(applier, origin, seed):
    await applier.install_widgets()
    rng, options = random.Random(f"{origin} {seed}"), {"server_side": origin == "server-side"}
    pairs = [twins(applier, kind) for kind in PLACES]
    await applier.kubectl_apply(*(obj for pair in pairs for obj in pair[: 2 if origin == "argo" else 1]))
    for _, ours in pairs if origin != "argo" else ():
        await applier.apply(ours, **options)
    history, foreign = [], 0
    for _ in range(3):
        for pair in pairs:
            kind = pair[0]["kind"]
            for _ in range(2):
                by_hand, commit = (
                    random_change(rng, kind, ["git0", "other0", "other1"]),
                    random_change(rng, kind, ["git0", "git1"]),
                )
                history.append((kind, by_hand, commit))
                for obj in pair:
                    await edit(applier, obj, by_hand)
                    change(obj, *commit)
        await applier.kubectl_apply(*(theirs for theirs, _ in pairs))
        for theirs, ours in pairs:
            before = await applier.live(ours)
            expected, found = await applier.live(theirs), (await applier.apply(ours, **options)).object
            story = json.dumps([each[1:] for each in history if each[0] == ours["kind"]]) + json.dumps([before, found])
            for path in PLACES[ours["kind"]]:
                left, kept = entries(expected, path), entries(found, path)
                names = (left.keys() | {"git1"}) - {LAST_APPLIED}  # others never set git1
                assert {n: kept.get(n) for n in names} == {n: left.get(n) for n in names}, f"{path}\n{story}"
                foreign += "other0" in kept
            assert not await applier.differs(ours, **options), story
    assert foreign > 0
