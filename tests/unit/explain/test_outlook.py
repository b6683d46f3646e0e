from dataclasses import replace

from reconciler.explain.outlook import outlook
from reconciler.explain.readiness import Goal
from reconciler.kube.errors import ApiError
from reconciler.model.application import AppKey, Application

OLD, NEW = "a" * 40, "b" * 40
GOAL = Goal(sync=True, health=True, operation=True)


def app(name, *children, sync="Synced", revision=NEW, branch="main", phase="Succeeded", listed="Synced", **spec):
    source = {"repoURL": "https://example.com/apps", "targetRevision": branch}
    compared = {"source": source, "destination": {"name": "in-cluster"}}
    entry = {"group": "argoproj.io", "kind": "Application", "namespace": "argocd", "status": listed}
    status = {
        "sync": {"status": sync, "revision": revision, "comparedTo": compared},
        "health": {"status": "Healthy"},
        "operationState": {"phase": phase, "message": "why", "syncResult": {"revision": revision, "source": source}},
        "resources": [entry | {"name": child} for child in children],
    }
    return Application({"metadata": {"namespace": "argocd", "name": name}, "spec": compared | spec, "status": status})


def of(root, *children, goal=GOAL):
    return outlook(root, {each.key: each for each in children}, goal, set())


def test_a_failure_is_found_at_any_depth_and_a_cycle_ends():
    root, team = app("root", "root", "team"), app("team", "root", "team", "shop")
    assert not of(root, team, app("shop", "team")).lacking
    assert of(root, team, app("shop", phase="Failed")).failure == "root > team > shop: its sync ended with Failed: why"
    assert not outlook(root, None, GOAL, set()).lacking


def test_a_child_does_not_count_before_its_parent_has_applied_it():
    found = of(app("root", "shop", sync="OutOfSync", listed="OutOfSync"), app("shop", phase="Failed"))
    assert (found.failure, found.counted) == ("", [])
    assert of(app("root", "shop", phase="Running"), app("shop", phase="Failed")).failure


def test_a_status_that_is_older_than_the_spec_is_neither_done_nor_failed():
    for phase in ("Succeeded", "Failed"):
        found = of(app("root", "shop"), app("shop", phase=phase, source={"repoURL": "https://example.com/new"}))
        assert (found.failure, found.lacking) == ("", "root > shop: its status does not show the present spec yet")


def test_a_child_that_needs_a_person_ends_the_wait_once_the_rest_have_arrived():
    root, manual = app("root", "shop", "db"), app("shop", sync="OutOfSync")
    found = of(root, manual, app("db", phase="Running"))
    assert not found.failure
    assert "auto-sync is off" in found.lacking
    assert "`lockstep sync shop`" in of(root, manual, app("db")).failure
    assert not of(root, manual, app("db"), goal=replace(GOAL, sync=False)).lacking
    for status, fails in ((403, True), (503, False)):
        found = outlook(app("root", "db"), {AppKey("argocd", "db"): ApiError(status, message="no")}, GOAL, set())
        assert bool(found.failure) == fails


def test_the_revision_is_asked_only_of_children_on_the_same_branch():
    root, goal = app("root", "shop"), replace(GOAL, revision=NEW)
    assert not of(root, app("shop", revision=OLD, branch="stable"), goal=goal).lacking
    found = of(root, app("shop", revision=OLD), goal=goal)
    assert (found.pending, found.revisions) == ([AppKey("argocd", "shop")], {OLD})
    assert not of(root, app("shop", revision=OLD), goal=replace(goal, later=frozenset([OLD]))).lacking
