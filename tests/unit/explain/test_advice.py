"""What `why` advises must be true of the app's state."""

from reconciler.deletion.hold import Cause, HeldObject, HeldSet, with_held_set
from reconciler.deletion.reasons import Code, Reason
from reconciler.explain.advice import DO, logs_of, worded
from reconciler.explain.results import Finding
from reconciler.explain.summary import hold_of, summarize
from reconciler.explain.tree import listed_nodes
from reconciler.explain.why import Diagnosis
from reconciler.model.application import AppKey, Application
from reconciler.model.objects import ObjectKey

SPEC = {"source": {"repoURL": "https://example.com/apps"}, "syncPolicy": {"automated": {"selfHeal": True}}}
NO_RETRY = "does not try a failed revision again"


def explained(metadata=None, **status):
    head = {"namespace": "argocd", "name": "shop", **(metadata or {})}
    app = Application({"metadata": head, "spec": SPEC, "status": status})
    return str(Diagnosis(app, {node.key: node for node in listed_nodes(app)}, (), {}).explain(()))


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


def test_advice_names_a_command_for_a_terminal_and_a_button_for_the_dashboard():
    extra = {"kind": "ConfigMap", "name": "a", "status": "OutOfSync", "requiresPruning": True}
    said = explained(resources=[extra], conditions=[{"type": "ComparisonError"}, {"type": "InvalidSpecError"}])
    assert "next_step='To delete, run `lockstep sync shop --prune`.'" in said
    assert "action='prune', dashboard_step='To delete, press Sync and tick Prune.'" in said
    assert said.count("action='refresh'") == 1
    assert "\\x00" not in said


def test_logs_are_advised_beside_an_action():
    step = f"Read {logs_of('web-1', '-c main')}. To give up, {DO}."
    found = worded(Finding("error", "", next_step=step, action="terminate"), AppKey("argocd", "shop"))
    assert found.next_step == "Read `lockstep logs shop pod/web-1 -c main`. To give up, run `lockstep terminate shop`."
    assert "Logs of the Pod web-1" in found.dashboard_step
    assert found.dashboard_step.endswith("press Terminate.")


def test_no_sync_is_advised_for_an_app_that_is_being_deleted():
    assert "lockstep sync" not in explained({"deletionTimestamp": "2026-01-01T00:00:00Z"}, operationState=failed())


def test_the_hold_of_a_rollback_is_not_blamed_on_the_source():
    data = HeldObject(ObjectKey("", "PersistentVolumeClaim", "shop", "data"), "1", Cause.PRUNE, (Reason(Code.DATA),))
    for sync, advice in (({}, "bring them back in the source"), ({"revision": "r0"}, "ends with the next sync")):
        app = with_held_set(
            Application({"metadata": {"namespace": "argocd", "name": "shop"}}), HeldSet(1, (data,), sync=sync), 1
        )
        assert advice in explained(**app.status)


def test_a_long_hold_lists_every_object_and_its_sentence_counts_those_that_it_does_not_name():
    keys = [ObjectKey("", "ConfigMap", "shop", f"c{number}") for number in range(35)]
    held = HeldSet(1, tuple(HeldObject(key, key.name, Cause.PRUNE, (Reason(Code.EMPTY),)) for key in keys))
    app = with_held_set(Application({"metadata": {"namespace": "argocd", "name": "shop"}, "spec": SPEC}), held, 1)
    assert hold_of(app).objects == tuple(map(str, keys))
    assert f"{keys[29]} and 5 more" in summarize(app).awaiting_approval
