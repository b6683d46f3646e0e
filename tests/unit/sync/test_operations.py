"""An operation's record, its retries and its history, and when auto-sync starts one."""

import json
from dataclasses import replace

import pytest

from reconciler.model.application import GENERATE_PATHS, Application
from reconciler.model.objects import key_of
from reconciler.model.operation import Operation
from reconciler.model.pause import Pause, with_pause
from reconciler.model.times import format_time
from reconciler.sync import autosync, record
from reconciler.sync.actions import Ending
from reconciler.sync.autosync import Advice, Drift
from reconciler.sync.progress import Progress, ResultCode, TaskResult, TaskState
from tests.support.argocd import status_after_sync
from tests.support.given import NOW, SOURCE, application, obj, plan

PROGRESS = Progress("attempt1", NOW, digest="digest1")
CHANGED = Drift(("r1",), "digest1", changed=[key_of(obj("a"))])
EXTRA = Drift(("r1",), "digest1", prunable=[key_of(obj("a"))])
NEW_COMMIT = replace(CHANGED, revisions=("r2",), digest="digest2")
SELECTION = [{"kind": "ConfigMap", "namespace": "shop", "name": "a"}]


def started(app, operation, revision="r1"):
    return record.pin(record.begin(app.replacing(operation=operation), NOW), app.sources, (revision,))


def ended(app, ending=Ending.SUCCEEDED, progress=PROGRESS):
    return record.conclude(app, Operation.parse(app.requested_operation), progress, ending, "it ended", NOW + 1)


def automated(**policy):
    return application({"automated": policy})


def synced(app, ending=Ending.SUCCEEDED, **sync):
    return ended(started(app, {"sync": sync, "initiatedBy": {"automated": "autoHealAttemptsCount" in sync}}), ending)


def advised(app, drift):
    advice = autosync.advise(app, drift, NOW + 1000)
    if advice.operation:
        return "heal" if advice.operation["sync"].get("resources") else "full"
    return "error" if advice.error else "nothing"


HEALING = automated(selfHeal=True)
WITH_PATHS = automated().with_metadata(annotations={GENERATE_PATHS: "."})
INHERITED = WITH_PATHS.with_status(**status_after_sync({"source": SOURCE, "destination": {}}, "r1", []))
ELSEWHERE = replace(CHANGED, revisions=("r2",))
AUTO_SYNC = {
    "not automated": (application(), CHANGED, "nothing"),
    "switched off": (automated(enabled=False), CHANGED, "nothing"),
    "paused": (with_pause(automated(), Pause("ann", "outage"), NOW), CHANGED, "nothing"),
    "paused, with drift": (with_pause(synced(HEALING), Pause("ann", "outage"), NOW), CHANGED, "nothing"),
    "a pause that cannot be read": (HEALING.with_status(conditions=[{"type": "lockstep/pause"}]), CHANGED, "nothing"),
    "resumed": (with_pause(with_pause(automated(), Pause(), NOW), None, NOW), CHANGED, "full"),
    "in sync": (automated(), Drift(("r1",), "digest1"), "nothing"),
    "not attempted": (automated(), CHANGED, "full"),
    "attempted and failed": (synced(HEALING, Ending.FAILED), CHANGED, "error"),
    "attempted with an error": (synced(HEALING, Ending.ERROR), CHANGED, "error"),
    "failed, but a new commit": (synced(automated(), Ending.FAILED), NEW_COMMIT, "full"),
    "drift without selfHeal": (synced(automated()), CHANGED, "nothing"),
    "drift with selfHeal": (synced(HEALING), CHANGED, "heal"),
    "only extras, prune off": (HEALING, EXTRA, "nothing"),
    "only extras, prune on": (automated(prune=True), EXTRA, "full"),
    "drift after a commit that changed nothing": (synced(automated()), replace(CHANGED, revisions=("r2",)), "full"),
    "the same, with manifest-generate-paths": (
        synced(automated()).with_metadata(annotations={GENERATE_PATHS: "."}),
        replace(CHANGED, revisions=("r2",)),
        "nothing",
    ),
    "Argo CD's sync, of a revision that renders the same": (
        INHERITED,
        replace(ELSEWHERE, renders_as_synced=True),
        "nothing",
    ),
    "Argo CD's sync, of one that does not": (INHERITED, ELSEWHERE, "full"),
    "another source at the same revision": (
        synced(automated()).replacing(spec=automated().raw["spec"] | {"source": SOURCE | {"path": "other"}}),
        CHANGED,
        "full",
    ),
    "new content never ships without hooks": (synced(HEALING), replace(CHANGED, digest="digest2"), "full"),
    "a dry run is no attempt": (synced(HEALING, dryRun=True), CHANGED, "full"),
    "a manual partial sync is no attempt": (synced(HEALING, resources=SELECTION), CHANGED, "full"),
}


@pytest.mark.parametrize(("app", "drift", "expected"), AUTO_SYNC.values(), ids=AUTO_SYNC)
def test_auto_sync(app, drift, expected):
    assert advised(app, drift) == expected


@pytest.mark.parametrize(
    ("app", "drift", "revisions"),
    [
        (INHERITED, ELSEWHERE, ("r1",)),
        (synced(synced(WITH_PATHS), dryRun=True), ELSEWHERE, ("r1",)),
        (synced(WITH_PATHS), ELSEWHERE, ()),
        (INHERITED, CHANGED, ()),
        (INHERITED, replace(ELSEWHERE, changed=()), ()),
        (INHERITED.with_metadata(annotations={GENERATE_PATHS: ""}), ELSEWHERE, ()),
    ],
    ids=["Argo CD's sync", "a dry run since", "a digest", "no commit", "no drift", "no paths"],
)
def test_the_last_synced_revision_is_rendered_only_where_that_decides(app, drift, revisions):
    assert autosync.revisions_to_render(app, drift) == revisions


@pytest.mark.parametrize(("retry", "expected"), [(None, {"limit": 5}), ({"limit": 1}, {"limit": 1})])
def test_an_automated_sync_carries_the_apps_policy(retry, expected):
    app = application({"automated": {"prune": True}, "syncOptions": ["PruneLast=true"], "retry": retry})
    assert autosync.advise(app, CHANGED, NOW).operation == {
        "initiatedBy": {"automated": True},
        "retry": expected,
        "sync": {"revision": "r1", "prune": True, "syncOptions": ["PruneLast=true"]},
    }


@pytest.mark.parametrize(("heals", "delay"), list(enumerate([0, 2, 6, 18, 54, 162, 300, 300])))
def test_self_heals_come_further_and_further_apart(heals, delay):
    app, due = synced(HEALING, autoHealAttemptsCount=heals), NOW + 1 + delay
    assert autosync.advise(app, CHANGED, due).operation["sync"]["autoHealAttemptsCount"] == heals + 1
    if delay:
        assert autosync.advise(app, CHANGED, due - 0.5) == Advice(not_before=due)


@pytest.mark.parametrize("count", [1, 5000])
def test_a_self_heal_of_any_size_runs_no_hooks_and_makes_no_history(count):
    drift = replace(CHANGED, changed=[key_of(obj(f"a{number}")) for number in range(count)])
    heal = Operation.parse(autosync.advise(synced(HEALING), drift, NOW + 1).operation)
    assert (heal.sync.runs_hooks, heal.makes_history) == (False, False)
    assert all(map(heal.sync.selects, drift.changed))


@pytest.mark.parametrize(
    ("is_automated", "drift", "outdated"),
    [(True, NEW_COMMIT, True), (True, replace(CHANGED, revisions=("r2",)), False), (False, NEW_COMMIT, False)],
)
def test_only_a_commit_that_changes_the_render_replaces_only_an_automated_sync(is_automated, drift, outdated):
    operation = {"sync": {}, "initiatedBy": {"automated": is_automated}}
    assert autosync.is_outdated(started(HEALING, operation), Operation.parse(operation), PROGRESS, drift) == outdated


def with_running_hook(progress):
    (task,) = plan(obj("job", "Job", hook="PreSync")).tasks()
    return progress.with_results({task.id: TaskResult.of(task, TaskState.RUNNING, ResultCode.SYNCED, "created")})


def test_a_sync_gives_way_after_a_minute_but_never_while_a_hook_runs():
    waiting = PROGRESS.at_stage("a wave", NOW)
    assert [autosync.replaceable_at(each) for each in (waiting, with_running_hook(waiting))] == [NOW + 60, None]


def test_progress_survives_the_trip_through_the_application():
    progress = replace(with_running_hook(PROGRESS), admitted=True, held_since=NOW, failure="f", stopping="s")
    app = record.note(started(application(), {"sync": {}, "info": [{"name": "a", "value": "b"}]}), progress, "message")
    assert record.saved_progress(Application(json.loads(json.dumps(app.raw))), NOW) == replace(progress, resumed_at=NOW)
    assert app.operation_state["operation"]["info"][0] == {"name": "a", "value": "b"}


def test_a_request_that_was_copied_from_an_old_record_does_not_inherit_its_attempt():
    copied = synced(application()).operation_state["operation"]
    assert record.saved_progress(started(application(), copied), NOW) is None


@pytest.mark.parametrize(("limit", "attempts"), [(0, 1), (2, 3), (-1, 20)])
def test_a_failed_operation_stays_running_between_its_retries(limit, attempts):
    app, waits = started(application(), {"sync": {}, "retry": {"limit": limit}}), []
    while (app := ended(app, Ending.FAILED)).operation_in_progress and len(waits) < 19:
        waits.append(record.retry_due_at(app, Operation.parse(app.requested_operation).retry) - (NOW + 1))
        app = record.restart(app, PROGRESS, "retrying")
        assert "finishedAt" not in app.operation_state
    assert waits == [10, 20, 40, 80, 160, *[180] * 20][: attempts - 1]
    assert (app.operation_state["phase"], "operation" in app.raw) == (
        ("Running", True) if limit < 0 else ("Failed", False)
    )


def test_a_terminated_operation_is_not_retried():
    app = started(application(), {"sync": {}, "retry": {"limit": -1}})
    app = ended(record.terminating(app), Ending.FAILED, replace(PROGRESS, stopping="Operation terminated"))
    assert (app.operation_state["phase"], app.requested_operation) == ("Failed", None)


def test_a_request_that_arrives_meanwhile_is_kept():
    app = started(application(), {"sync": {}}).replacing(operation={"sync": {"prune": True}})
    assert ended(app).requested_operation == {"sync": {"prune": True}}


def test_a_history_entry():
    app = ended(started(application(), {"sync": {}, "initiatedBy": {"username": "admin"}}))
    times = {"deployStartedAt": format_time(NOW), "deployedAt": format_time(NOW + 1)}
    assert app.status["history"] == [
        {"id": 0, "revision": "r1", "source": SOURCE, "initiatedBy": {"username": "admin [lockstep:pending]"}, **times}
    ]


@pytest.mark.parametrize(
    ("ending", "sync", "entries"),
    [
        (Ending.SUCCEEDED, {"syncOptions": ["ApplyOutOfSyncOnly=true"]}, 1),
        (Ending.SUCCEEDED, {"dryRun": True}, 0),
        (Ending.SUCCEEDED, {"resources": SELECTION}, 0),
        (Ending.FAILED, {}, 0),
        (Ending.ERROR, {}, 0),
    ],
)
def test_only_a_successful_full_sync_makes_history(ending, sync, entries):
    assert len(synced(application(), ending, **sync).status.get("history", ())) == entries


@pytest.mark.parametrize(
    ("spec", "ids"), [({}, range(2, 12)), ({"revisionHistoryLimit": 1}, [11]), ({"revisionHistoryLimit": 0}, [])]
)
def test_the_history_keeps_its_latest_entries(spec, ids):
    app = application(**spec)
    for _ in range(12):
        app = synced(app)
    assert [entry["id"] for entry in app.status.get("history", ())] == list(ids)


def test_a_pause_keeps_an_automated_sync_from_being_retried_or_replaced():
    app = started(automated(), autosync.full_sync(automated(), ("r1",)))
    running, paused = Operation.parse(app.requested_operation), with_pause(app, Pause(), NOW)
    assert [autosync.is_outdated(each, running, PROGRESS, NEW_COMMIT) for each in (app, paused)] == [True, False]
    assert [autosync.may_retry(each, running) for each in (app, paused)] == [True, False]
    assert autosync.may_retry(paused, Operation.parse({"sync": {}}))
