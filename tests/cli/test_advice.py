"""What `why` advises must be true of the app's state."""

from reconciler.sync.guard import Case, Held

from reconciler.explain.summary import is_approvable, split_hold
from reconciler.explain.tree import listed_members
from reconciler.explain.why import Diagnosis
from reconciler.model.application import AppKey, Application
from reconciler.model.objects import ObjectKey
from reconciler.sync.preflight import describe_hold

SPEC = {"source": {"repoURL": "https://example.com/apps"}, "syncPolicy": {"automated": {"selfHeal": True}}}
NO_RETRY = "does not try a failed revision again"


def explained(metadata=None, **status):
    head = {"namespace": "argocd", "name": "shop", **(metadata or {})}
    app = Application({"metadata": head, "spec": SPEC, "status": status})
    return str(Diagnosis(app, {member.key: member for member in listed_members(app)}, (), {}).explain(()))


def failed(**sync):
    return {"phase": "Failed", "message": "it broke", "operation": {"sync": sync}}


def test_a_refusal_to_sync_is_not_taken_for_a_failed_sync():
    refusal = {"type": "SyncError", "message": "The app is not synced, because its project wants signatures"}
    said = explained(conditions=[refusal], resources=[{"kind": "ConfigMap", "name": "a", "status": "OutOfSync"}])
    assert "wants signatures" in said
    assert NO_RETRY not in said


def test_a_failed_dry_run_or_partial_sync_is_not_said_to_stop_auto_sync():
    assert NO_RETRY in explained(operationState=failed())
    assert NO_RETRY not in explained(operationState=failed(resources=[{"kind": "ConfigMap", "name": "a"}]))
    said = explained(operationState=failed(dryRun=True))
    assert "its last dry run failed" in said
    assert NO_RETRY not in said


def test_no_sync_is_advised_for_an_app_that_is_being_deleted():
    assert "lockstep sync" not in explained({"deletionTimestamp": "2026-01-01T00:00:00Z"}, operationState=failed())


def test_a_long_hold_counts_the_objects_that_it_does_not_name():
    keys = [ObjectKey("", "ConfigMap", "shop", f"c{number}") for number in range(35)]
    case = Case(None, None, keys, 35, 0, allow_empty=False, guarded=True)
    message = describe_hold(case, Held(("it would be empty",)), AppKey("argocd", "shop"))
    assert split_hold(message) == (
        "The sync is held, because it would be empty.",
        [*map(str, keys[:30]), "5 more objects"],
    )
    assert is_approvable(message)
