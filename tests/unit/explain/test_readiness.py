from reconciler.explain.readiness import Goal, failure, obstacle
from reconciler.model.application import Application

OLD, NEW = "a" * 40, "b" * 40
EVERYTHING = Goal(sync=True, health=True, operation=True)
SPEC = {"source": {"repoURL": "https://example.com/apps"}, "destination": {"name": "here"}}


def app_after(phase, revision, *, reconciled="2026-01-01T00:00:05Z", **operation):
    state = {
        "phase": phase,
        "operation": operation,
        "syncResult": {"revision": revision, "source": SPEC["source"]},
        "finishedAt": "2026-01-01T00:00:05Z",
    }
    status = {
        "sync": {"status": "Synced", "revision": NEW, "comparedTo": SPEC},
        "health": {"status": "Healthy"},
        "operationState": state,
        "reconciledAt": reconciled,
    }
    return Application({"metadata": {"namespace": "argocd", "name": "shop"}, "spec": SPEC, "status": status})


def test_the_failure_of_an_automated_sync_to_the_commit_before_ends_no_wait():
    assert not failure(app_after("Failed", OLD, initiatedBy={"automated": True}), EVERYTHING, witnessed=True)
    assert failure(app_after("Failed", NEW, initiatedBy={"automated": True}), EVERYTHING, witnessed=False)


def test_a_manual_sync_to_another_revision_and_a_dry_run_count_only_if_they_ran_during_the_wait():
    for app in (app_after("Failed", OLD), app_after("Failed", NEW, sync={"dryRun": True})):
        assert failure(app, EVERYTHING, witnessed=True)
        assert not failure(app, EVERYTHING, witnessed=False)


def test_no_wait_succeeds_for_an_app_that_is_being_deleted():
    app = app_after("Succeeded", NEW).with_metadata(deletionTimestamp="2026-01-01T00:00:06Z")
    assert failure(app, Goal(sync=True, health=False, operation=False), witnessed=False) == "it is being deleted"


def test_health_from_before_the_last_operation_does_not_count():
    assert not obstacle(app_after("Succeeded", NEW), EVERYTHING)
    assert obstacle(app_after("Succeeded", NEW, reconciled="2026-01-01T00:00:01Z"), EVERYTHING)


def test_a_version_is_not_taken_for_the_beginning_of_another():
    assert not Goal(True, True, True, "10.20.3").is_among(("10.20.30",))
    assert Goal(True, True, True, NEW[:7]).is_among((OLD, NEW))


def test_health_does_not_count_while_the_commit_fails_to_render():
    app = app_after("Succeeded", OLD).with_status(sync={"status": "Unknown", "comparedTo": SPEC})
    assert obstacle(app, Goal(sync=False, health=True, operation=False)) == "it is Unknown"
