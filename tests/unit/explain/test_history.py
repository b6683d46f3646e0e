"""What the history says of its entries."""

import pytest

from reconciler.explain.actions import default_rollback
from reconciler.explain.source_changes import changed_fields
from reconciler.explain.summary import history, summarize
from reconciler.model.application import Sources
from reconciler.model.errors import LockstepError
from reconciler.sync.actions import Ending
from reconciler.sync.history import with_outcome
from tests.support.given import SOURCE, application
from tests.unit.sync.test_operations import ended, started


def deployed(app, revision, health, /, **sync):
    app = ended(started(app, {"sync": sync, "initiatedBy": {"username": "ann [lockstep:healthy]"}}, revision))
    return with_outcome(app.with_status(health={"status": health}))


def test_health_and_rollbacks_are_noted_beside_entries_of_others():
    old = {"id": 0, "revision": "r0", "source": SOURCE, "initiatedBy": {"automated": True}}
    app = with_outcome(application().with_status(history=[old], health={"status": "Healthy"}))
    app = deployed(deployed(app, "r1", "Healthy"), "r2", "Degraded")
    app = with_outcome(started(app, {"sync": {}}, "r3").with_status(health={"status": "Healthy"}))  # not r2's health
    app = deployed(app, "r1", "Healthy", source=SOURCE, revision="r1", syncStrategy={"apply": {}})
    assert [(each.rollback, each.became_healthy) for each in history(app)] == [
        (True, True),
        (False, False),
        (False, True),
        (None, None),
    ]
    assert {each.initiated_by for each in history(app)} == {"ann [lockstep:healthy]", "auto-sync"}


def attempted(app, revision, ending, /, **sync):
    return ended(started(app, {"sync": sync}, revision), ending)


def test_a_rollback_with_no_id_never_goes_to_what_is_being_left():
    app = deployed(deployed(deployed(application(), "old", "Healthy"), "good", "Healthy"), "bad", "Degraded")
    back = {"source": SOURCE, "revision": "good", "syncStrategy": {"apply": {}}}
    failed = attempted(app, "worse", Ending.FAILED)
    for revision, each in [
        ("good", app),
        ("good", attempted(app, "good", Ending.FAILED, **back)),
        ("good", attempted(app, "unrelated", Ending.SUCCEEDED, autoHealAttemptsCount=1, resources=[{"name": "a"}])),
        ("bad", failed),
        ("bad", attempted(failed, "worse", Ending.SUCCEEDED, dryRun=True)),
    ]:
        assert default_rollback(each)["revision"] == revision
    with pytest.raises(LockstepError, match="already been rolled back"):
        default_rollback(deployed(app, "good", "Healthy", **back))


def test_a_dry_run_is_not_the_last_sync():
    def after_dry_run(app, ending):
        return summarize(attempted(app, "r2", ending, dryRun=True)).operation

    assert after_dry_run(application(), Ending.SUCCEEDED) == ""
    assert after_dry_run(deployed(application(), "r1", "Healthy"), Ending.FAILED) == "Succeeded"
    assert after_dry_run(attempted(application(), "r1", Ending.FAILED), Ending.SUCCEEDED) == "Failed"


@pytest.mark.parametrize(
    ("before", "after", "fields"),
    [
        ({"valuesObject": {"image": {"tag": 1}}}, {"valuesObject": {"image": {"tag": 2}}}, ["valuesObject.image.tag"]),
        ({"valuesObject": {"on": False}}, {}, ["valuesObject.on"]),
        ({"parameters": [{"name": "a", "value": "1"}]}, {"parameters": [{"name": "a"}]}, ["parameters.a"]),
        ({"values": "a: 1", "valueFiles": ["a"]}, {"values": "a: 2"}, ["valueFiles", "values"]),
        ({"values": "", "skipCrds": False}, {}, []),
    ],
)
def test_what_differs_between_equal_chart_versions(before, after, fields):
    sources = (Sources(({"chart": "web", "helm": helm},)) for helm in (before, after))
    assert changed_fields(*sources) == tuple(f"helm.{name}" for name in fields)
