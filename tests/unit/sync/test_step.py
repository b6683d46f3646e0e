"""Single steps of a sync and of an app's deletion."""

from dataclasses import replace
from functools import partial

import pytest

from cache.store import Unknown
from reconciler.deletion.authorize import authorize
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import HOOK_FINALIZER, Scope, key_of
from reconciler.model.options import Options
from reconciler.sync import step as steps
from reconciler.sync.actions import Accepted, absorb
from reconciler.sync.progress import Progress
from reconciler.sync.teardown import Teardown, finalizers_for, tear_down
from tests.support.evidence import evidence_for
from tests.support.given import NOW, RUN, desired, live, obj, plan, snapshot

ADMITTED = Progress("attempt1", NOW, admitted=True)
JOB, APP = obj("job", "Job", hook="PreSync"), obj("app", "Deployment")
RESOURCES, PRE, POST = (f"{name}-finalizer.argocd.argoproj.io" for name in ("resources", "pre-delete", "post-delete"))


def ran(manifest, health, stamp="attempt1/PreSync", **fields):
    health = health and Health(HealthStatus(health))
    return live(manifest, **{"finalizers": (HOOK_FINALIZER,)} | fields, stamp=stamp, health=health)


def outcome(decision):
    actions = ", ".join(f"{type(action).__name__} {action.key.name}" for action in decision.actions)
    return actions or decision.ending or "wait"


def with_verdicts(decide, seen, **evidence):
    """As the controller does: once to learn which deletions it asks for, and again with the verdicts."""
    asked = decide(seen).requests
    return replace(
        seen,
        verdicts={each.id: authorize(each, evidence_for(each.live, cause=each.cause, **evidence)) for each in asked},
    )


def step(planned, progress, seen, **evidence):
    return steps.step(
        planned, progress, with_verdicts(lambda each: steps.step(planned, progress, each), seen, **evidence)
    )


def stop(progress, seen, reason):
    return steps.stop(progress, with_verdicts(lambda each: steps.stop(progress, each, reason), seen), reason)


def after_first_writes(planned, *absent):
    first = step(planned, ADMITTED, snapshot(absent=absent))
    return absorb(first.progress, [(action, Accepted("created")) for action in first.actions], NOW)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (ran(JOB, "Healthy"), "RemoveFinalizer job, Apply app"),
        (ran(JOB, None), "RemoveFinalizer job, Apply app"),
        (ran(JOB, "Healthy", terminating=True), "RemoveFinalizer job, Apply app"),
        (ran(JOB, "Progressing"), "wait"),
        (ran(JOB, "Suspended"), "wait"),
        (ran(JOB, "Degraded"), "RemoveFinalizer job"),
        (ran(JOB, "Unknown"), "RemoveFinalizer job"),
        (ran(JOB, "Healthy", "attempt0/PreSync", finalizers=()), "Failed"),
        (None, "Failed"),
        (Unknown("the watch is down"), "wait"),
    ],
)
def test_only_the_object_with_the_stamp_finishes_a_started_hook(job, expected):
    planned = plan(JOB, APP)
    seen = replace(snapshot(), objects={key_of(JOB): job, key_of(APP): None})
    assert outcome(step(planned, after_first_writes(planned, JOB, APP), seen)) == expected


def test_a_hook_whose_start_was_never_saved_is_not_run_again():
    assert outcome(step(plan(JOB), ADMITTED, snapshot(ran(JOB, "Progressing")))) == "wait"


@pytest.mark.parametrize(
    ("kind", "policy", "expected"),
    [
        ("ConfigMap", "BeforeHookCreation", "Delete old"),
        ("ConfigMap", "HookFailed", "Apply old"),
        ("Job", "HookFailed", "Delete old"),
        ("Pod", "HookFailed", "Delete old"),
    ],
)
def test_a_leftover_hook_is_replaced_or_stamped_anew(kind, policy, expected):
    hook = obj("old", kind, hook="PreSync", hook_delete_policy=policy)
    leftover = ran(hook, "Healthy", "attempt0/PreSync", finalizers=())
    assert outcome(step(plan(hook), ADMITTED, snapshot(leftover))) == expected


@pytest.mark.parametrize(
    ("seen", "named"),
    [
        (snapshot(live(JOB, terminating=True, finalizers=("example.com/hold",))), "example.com/hold"),
        (snapshot(absent=[JOB], stragglers={key_of(JOB): ("job-x7",)}), "job-x7"),
    ],
    ids=["a foreign finalizer", "an unfinished Pod"],
)
def test_a_replacement_waits_five_minutes_for_the_old_hook_without_deleting_it_again(seen, named):
    waiting = step(plan(JOB), ADMITTED, seen)
    decisions = [step(plan(JOB), waiting.progress, replace(seen, now=NOW + later)) for later in (299, 300)]
    assert [outcome(each) for each in (waiting, *decisions)] == ["wait", "wait", "Failed"]
    assert all("Job shop/job" in each.message and named in each.message for each in decisions)


@pytest.mark.parametrize(
    ("policy", "health", "expected"),
    [
        ("HookSucceeded", "Healthy", "Delete job"),
        ("HookSucceeded", "Degraded", "Failed"),
        ("HookFailed", "Healthy", "Succeeded"),
        ("HookFailed", "Degraded", "Delete job"),
    ],
)
def test_delete_policies_follow_the_outcome_of_the_whole_sync(policy, health, expected):
    first, last = obj("job", "Job", hook="PreSync", hook_delete_policy=policy), obj("last", "Job", hook="PostSync")
    seen = snapshot(ran(first, "Healthy", finalizers=()), ran(last, health, "attempt1/PostSync", finalizers=()))
    assert outcome(step(plan(first, last), ADMITTED, seen)) == expected


@pytest.mark.parametrize(
    ("health", "expected"),
    [("Healthy", "Apply next"), ("Progressing", "wait"), ("Suspended", "wait"), ("Degraded", "Apply alarm")],
)
def test_the_next_wave_needs_health_and_a_failure_runs_the_sync_fail_hooks(health, expected):
    others = obj("next", sync_wave=1), obj("alarm", hook="SyncFail")
    planned = plan(APP, *others)
    seen = snapshot(live(APP, health=Health(HealthStatus(health))), absent=others)
    assert outcome(step(planned, after_first_writes(planned, APP), seen)) == expected


def test_an_unknown_object_blocks_writes_to_itself_alone():
    seen = snapshot(absent=[obj("b")])
    assert outcome(step(plan(obj("a"), obj("b")), ADMITTED, seen)) == "Apply b"


@pytest.mark.parametrize(
    ("found", "confirmed", "expected"),
    [
        (live(obj("old")), False, "Delete old"),
        (live(obj("old"), tracked_by="other"), False, "Succeeded"),
        (live(obj("old"), terminating=True), False, "Succeeded"),
        (live(obj("old", sync_options="Prune=false")), False, "Succeeded"),
        (live(obj("old", sync_options="Prune=confirm")), False, "wait"),
        (live(obj("old", sync_options="Prune=confirm")), True, "Delete old"),
    ],
)
def test_a_planned_prune_goes_by_the_object_as_it_is_now(found, confirmed, expected):
    assert outcome(step(plan(prunes=[obj("old")]), ADMITTED, snapshot(found), confirmed=confirmed)) == expected


def test_terminating_deletes_the_running_hooks_alone():
    done = ran(obj("done", "Job", hook="PreSync"), "Healthy", finalizers=())
    first = stop(ADMITTED, snapshot(ran(JOB, "Progressing"), done), "Operation terminated")
    last = stop(first.progress, snapshot(done, absent=[JOB]), "Operation terminated")
    assert (outcome(first), outcome(last), last.message) == (
        "Delete job, RemoveFinalizer job",
        "Failed",
        "Operation terminated",
    )


def torn_down(*present, finalizers=(RESOURCES,), render=(), options=(), **seen):
    teardown = Teardown(key_of(obj("shop", "Application")), None, finalizers, Options.parse(options, of_app=True), RUN)
    next_step = partial(tear_down, teardown, desired(*render), Progress(RUN.attempt, NOW))
    found = snapshot(*present, absent=render, **seen)
    return next_step(with_verdicts(lambda each: next_step(each).decision, found, options=teardown.options))


def test_an_app_is_deleted_in_order():
    hooks = [obj(phase, hook=phase, hook_delete_policy="HookSucceeded") for phase in ("PreDelete", "PostDelete")]
    cluster = {name: live(obj(name, sync_wave=wave)) for name, wave in (("low", -1), ("high", 3), ("middle", 0))}
    finalizers, done = finalizers_for([RESOURCES], desired(*hooks)), []
    for _ in range(20):
        found = torn_down(*cluster.values(), finalizers=finalizers, render=hooks)
        for action in found.decision.actions:
            verb, name = type(action).__name__, action.key.name
            if verb == "Apply" or (verb == "RemoveFinalizer" and name in cluster):
                held = (HOOK_FINALIZER,) * (verb == "Apply")
                cluster[name] = ran(hooks[name == "PostDelete"], None, f"attempt1/{name}", finalizers=held)
            elif verb == "Delete":
                del cluster[name]
            done += [f"{verb} {name}"] * (verb != "RemoveFinalizer")
        finalizers = [name for name in finalizers if name not in found.finished]
    assert done[:5] == ["Apply PreDelete", "Delete high", "Delete middle", "Delete low", "Apply PostDelete"]
    assert (sorted(done[5:]), finalizers, cluster) == (["Delete PostDelete", "Delete PreDelete"], [], {})


@pytest.mark.parametrize(
    "kept",
    [
        [live(obj("widgets.x.io", "CustomResourceDefinition"))],
        [live(obj("shop", "Application"))],
        [live(obj("a", helm_resource_policy="keep"))],
        [live(obj("a", sync_options="delete=False"))],
        [live(obj("a"), tracked_by="other"), live(obj("b"), dependent=True)],
    ],
    ids=["a CRD", "itself", "Helm's keep", "misspelt Delete=false", "not its own"],
)
def test_deleting_an_app_spares(kept):
    found = torn_down(*kept)
    assert (found.decision.actions, RESOURCES in found.finished) == ((), True)


@pytest.mark.parametrize(
    "found",
    [
        torn_down(live(obj("low")), live(obj("high", sync_wave=1), terminating=True)),
        torn_down(
            live(obj("a")), unseen_kinds={Scope.of(key_of(obj("a", "Secret"))): Unknown("forbidden", lasting=True)}
        ),
        torn_down(live(obj("a")), options=["Delete=confirm"]),
        torn_down(
            live(obj("a")),
            ran(obj("h", hook="PreDelete"), "Degraded", "attempt1/PreDelete"),
            finalizers=[PRE, RESOURCES],
            render=[obj("h", hook="PreDelete")],
        ),
    ],
    ids=["a higher wave", "a kind that cannot be seen", "a confirmation", "a failed PreDelete hook"],
)
def test_deleting_an_app_waits_for(found):
    assert (outcome(found.decision), found.finished) == ("wait", set())


@pytest.mark.parametrize(
    ("suffix", "propagation"), [("", "Foreground"), ("/foreground", "Foreground"), ("/background", "Background")]
)
def test_the_finalizer_says_how_objects_are_deleted(suffix, propagation):
    (action,) = torn_down(live(obj("a", sync_options="Prune=false")), finalizers=[RESOURCES + suffix]).decision.actions
    assert action.permit.request.propagation == propagation


def test_hook_finalizers_are_kept_in_step_with_the_render():
    before = ["example.com/hold", PRE, f"{PRE}/cleanup"]
    assert finalizers_for(before, desired(obj("h", hook="PostDelete"))) == ["example.com/hold", POST, f"{POST}/cleanup"]
