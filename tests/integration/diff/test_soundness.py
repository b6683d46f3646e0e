"""The real API server is the oracle. LOCKSTEP_TEST_SEEDS=50 searches longer."""

import copy
import json
import os
import random

import pytest

from reconciler.diff import IgnoreRules, changes, differs, proven_in_sync, respect_ignored
from reconciler.kube.apply import RecreateNeeded
from reconciler.kube.errors import ApiError
from tests.support.applying import KINDS, NO_RULES, WIDGETS, content
from tests.support.marks import first_and_slow

SEEDS = range(int(os.environ.get("LOCKSTEP_TEST_SEEDS", "1")))
# Changing these would name another object, or set the sandbox's controllers to work.
FIXED = {"apiVersion", "kind", "namespace", "replicas", "suspend", "paused", "nowhere", "globalDefault", "status"}
SERVER_SET = {"name", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"}
SPELLINGS = ["1", "1000m", 1, 0.5, "500m", "1Gi", "1024Mi", "1073741824", "1e3", "1.500", "1500m", "0.5Gi", "1k"]


async def leave(applier, origin, objects):
    if origin == "lockstep":
        for obj in objects:
            await applier.apply(obj)
    elif origin == "argo-server-side":
        for obj in objects:  # applied server-side, these nulls would be stored as empty strings
            obj["metadata"].get("labels", {}).pop("tier", None)
            obj.get("data", {}).pop("missing", None)
        await applier.kubectl_apply(*objects, flags=["--server-side"])
    else:
        if origin == "argo-after-helm":
            for obj in objects:
                path = (await applier.resource(obj)).path(applier.namespace)
                await applier.kube.client.json("POST", path, params={"fieldManager": "helm"}, body=obj)
        await applier.kubectl_apply(*objects)


def slots(value, path=()):
    for step in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        if step not in FIXED and not (path == ("metadata",) and step in SERVER_SET) and "last-applied" not in str(step):
            yield value, step, path
            yield from slots(value[step], (*path, step))


def mutated(obj, rng):
    obj = copy.deepcopy(obj)
    parent, step, path = rng.choice(
        [slot for slot in slots(obj) if slot[1] not in ("metadata", "spec")] or [({0: 0}, 0, ())]
    )
    value, choice = parent[step], rng.random()
    if choice < 0.35:
        del parent[step]
    elif choice < 0.5:
        parent[step] = None if value is None else type(value)()
    elif isinstance(value, list) and value:
        if choice < 0.7:
            value.reverse()
        else:
            value.insert(rng.randrange(len(value) + 1), another(rng.choice(value), rng))
    elif isinstance(value, dict):
        value[f"k{rng.randrange(3)}"] = "dg=="
    elif path and path[-1] in ("limits", "requests", "hard"):
        parent[step] = rng.choice(SPELLINGS)
    else:
        parent[step] = another(value, rng)
    return obj


def another(value, rng):
    if isinstance(value, dict):
        return value | {key: another(value[key], rng) for key in ("name", "port", "containerPort") if key in value}
    if isinstance(value, bool):
        return rng.choice([not value, not value, int(value)])
    if isinstance(value, int | float):
        return value + 1
    return value + "x" if isinstance(value, str) else value


def rules_near_changes(desired, live, prediction):
    """A rule for each field whose name occurs in the path of a change."""
    changed = " ".join(change.path for change in changes(live, prediction, NO_RULES))
    paths = {(*path, step) for obj in (desired, live) for _, step, path in slots(obj) if str(step) in changed}
    return [IgnoreRules(("".join("/" + str(step).replace("/", "~1") for step in path),)) for path in paths]


async def check_rules(applier, desired, live, prediction):
    for rules in [IgnoreRules(managers=("drift",)), *rules_near_changes(desired, live, prediction)]:
        if proven_in_sync(desired, live, rules) and differs(desired, live, prediction, rules):
            # Right only if an ignored field pulled the others along, as a Service's type does its node ports.
            respected = respect_ignored(desired, live, rules)
            assert not differs(respected, live, await applier.predict(respected, live), NO_RULES), rules


async def check_step(applier, desired):
    """Whether the server accepted `desired`."""
    live = await applier.live(desired)
    try:
        return await compare_with_server(applier, desired, live)
    except Exception as error:
        after = await applier.live(desired)
        error.add_note(f"desired: {json.dumps(desired)}\nlive: {json.dumps(live)}\nafter: {json.dumps(after)}")
        error.add_note(f"applied: {changes(live, after, NO_RULES)}")
        raise


async def compare_with_server(applier, desired, live):
    proven = proven_in_sync(desired, live, NO_RULES)
    try:
        prediction = await applier.predict(desired, live)
        await check_rules(applier, desired, live, prediction)
        applied = await applier.apply(desired)
    except (ApiError, RecreateNeeded):
        assert not proven
        return False
    predicted = differs(desired, live, prediction, NO_RULES)
    if proven:
        assert content(applied.object) == content(live)
        assert not predicted
    assert predicted == (content(applied.object) != content(live)), "the dry run must foretell the apply"
    live = await applier.live(desired)
    predicted = await applier.predict(desired, live)
    assert not differs(desired, live, predicted, NO_RULES), changes(live, predicted, NO_RULES)
    return True


ORIGINS = ["lockstep", "argo", "argo-server-side", "argo-after-helm"]


@pytest.mark.parametrize("origin", ORIGINS)
async def test_everyday_objects_are_proven_without_a_dry_run_and_no_apply_changes_them(applier, origin):
    await applier.install_widgets()
    objects = [applier.example(kind) for kind in KINDS]
    await leave(applier, origin, objects)

    assert [obj["kind"] for obj in objects if not await applier.proven(obj)] == []
    for obj in objects:
        assert await check_step(applier, obj)
    assert [obj["kind"] for obj in objects if not await applier.proven(obj)] == []
    assert await applier.proven(WIDGETS)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("origin", first_and_slow(*ORIGINS))
async def test_the_proof_is_sound_and_every_apply_settles_as_git_and_the_cluster_change(applier, origin, seed):
    await applier.install_widgets()
    objects = [applier.example(kind) for kind in [*KINDS, *["Deployment"] * 3, *["Widget"] * 2]]
    await leave(applier, origin, objects)
    accepted = 0
    for index, desired in enumerate(objects):
        rng = random.Random(f"{origin} {seed} {index}")
        for _ in range(3):
            if rng.random() < 0.4:
                await drift(applier, desired, rng)
            changed = mutated(desired, rng) if rng.random() < 0.75 else desired
            if await check_step(applier, changed):
                desired, accepted = changed, accepted + 1
    assert accepted > len(objects)


async def drift(applier, desired, rng):
    live = mutated(await applier.live(desired), rng)
    try:
        await applier.kube.client.json("PUT", await applier.path(desired), params={"fieldManager": "drift"}, body=live)
    except ApiError as error:
        assert not error.transient
