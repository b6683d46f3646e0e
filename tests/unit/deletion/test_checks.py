"""Each check of the table, for each cause."""

from dataclasses import replace

import pytest

from cache.store import Unknown
from reconciler.deletion.authorize import CHECKS, authorize
from reconciler.deletion.cascade import ListFailure
from reconciler.deletion.evidence import AppInfo, Newest, Refusal, Request
from reconciler.deletion.hold import Cause
from reconciler.model.health import Health, HealthStatus
from reconciler.model.objects import APP_PROJECT, ObjectKey, key_of
from tests.support.evidence import CLAIM, STAYS, child, evidence_for, inside, newest, options, other_app, said, verdict
from tests.support.given import desired, live, obj

PRUNE, RECREATE, APP = Cause.PRUNE, Cause.RECREATE, Cause.APP_DELETION
REPLACE, CLEAN_UP = Cause.HOOK_REPLACEMENT, Cause.HOOK_CLEANUP
OLD, DATA, SPACE = live(obj("old")), live(obj("data", CLAIM)), live(obj("own", "Namespace"))
OF_OBJECTS = [cause for cause in Cause if cause not in (Cause.SET_REMOVAL, Cause.SET_DELETION)]  # see test_removal.py
UNSEEN = Unknown("the watch is down")


def subject(cause, kind="ConfigMap", **fields):
    """An object that is usual for the cause."""
    return live(obj("old", kind, **({"hook": "PreSync"} if cause in (REPLACE, CLEAN_UP) else {})), **fields)


def content(kind="ConfigMap", tracked_by="", **annotations):
    return live(obj("content", kind, "own", **annotations), tracked_by=tracked_by)


def test_every_cause_has_checks():
    assert set(CHECKS) == set(Cause)


@pytest.mark.parametrize("cause", OF_OBJECTS)
def test_only_fresh_evidence_gives_a_permit(cause):
    assert verdict(subject(cause), cause=cause) == "Permit"
    assert verdict(subject(cause), cause=cause, fresh=False) == "Wait Unconfirmed"


@pytest.mark.parametrize("cause", OF_OBJECTS)
@pytest.mark.parametrize("missing", [{"findings": None}, {"cascades": {}}], ids=str)
def test_what_an_object_takes_along_must_have_been_listed(cause, missing):
    assert verdict(subject(cause, "Widget"), cause=cause, **missing) == "Wait Unchecked"


@pytest.mark.parametrize(
    ("cause", "missing"),
    [
        (PRUNE, {"verification": None}),
        (PRUNE, {"scope": None}),
        (PRUNE, {"second": "Git is down"}),
        (PRUNE, {"second": "Git is down", "options": options("PruneGuard=false")}),
        (PRUNE, {"newest": Newest((), "Git is down", unavailable=True)}),
        (PRUNE, {"others": UNSEEN}),
        (APP, {"others": UNSEEN}),
        *((cause, {"failures": [ListFailure("503", forbidden=False)]}) for cause in (PRUNE, RECREATE, APP)),
    ],
)
@pytest.mark.parametrize("found", [OLD, DATA], ids=["plain", "data"])
def test_missing_evidence_means_wait(found, cause, missing):
    assert verdict(found, cause=cause, **missing).startswith("Wait")


@pytest.mark.parametrize("cause", OF_OBJECTS)
def test_another_apps_object_is_never_deleted(cause):
    theirs = subject(cause, tracked_by="other")
    assert verdict(theirs, cause=cause, options=options("PruneGuard=false"), confirmed=True) == "Keep OtherApp"
    assert verdict(theirs, cause=cause, app_exists=lambda _: UNSEEN) in ("Keep OtherApp", "Wait Unknown")


@pytest.mark.parametrize(
    ("cause", "found", "expected"),
    [
        (PRUNE, replace(OLD, tracked_by=""), "Keep Untracked"),
        (PRUNE, replace(OLD, dependent=True), "Keep Untracked"),
        (PRUNE, subject(REPLACE), "Keep Untracked"),
        (APP, replace(OLD, tracked_by=""), "Keep Untracked"),
        (APP, replace(OLD, tracked_by="deleted"), "Keep OtherApp"),
        (APP, subject(REPLACE), "Permit"),
        (RECREATE, replace(OLD, tracked_by=""), "Hold Untracked"),
        (RECREATE, replace(OLD, tracked_by="deleted"), "Hold Untracked"),
        (REPLACE, replace(OLD, tracked_by=""), "Keep Untracked"),
        (REPLACE, subject(REPLACE, tracked_by=""), "Permit"),
        (REPLACE, subject(REPLACE, tracked_by="deleted"), "Permit"),
        (REPLACE, subject(REPLACE, "Job", health=Health(HealthStatus.PROGRESSING)), "Wait HookRunning"),
        (REPLACE, subject(REPLACE, "Job", health_failed=True), "Wait HookRunning"),
        (REPLACE, subject(REPLACE, "Job", health=Health(HealthStatus.DEGRADED)), "Permit"),
        (CLEAN_UP, subject(CLEAN_UP, "Job", health=Health(HealthStatus.PROGRESSING)), "Permit"),
    ],
)
def test_ours(cause, found, expected):
    assert verdict(found, cause=cause) == expected


@pytest.mark.parametrize(
    ("mark", "prune", "recreate", "app_deletion"),
    [
        ({"sync_options": "Prune=false"}, "Keep Marked", "Permit", "Permit"),
        ({"sync_options": "Delete=false"}, "Permit", "Hold Marked", "Keep Marked"),
        ({"helm_resource_policy": "keep"}, "Keep Marked", "Hold Marked", "Keep Marked"),
        ({"sync_options": "Prune=confirm"}, "Hold Confirm", "Permit", "Hold Confirm"),
        ({"sync_options": "Delete=confirm"}, "Permit", "Hold Confirm", "Hold Confirm"),
    ],
)
def test_marks_count_live_and_in_git(mark, prune, recreate, app_deletion):
    marked, causes = obj("old", **mark), {PRUNE: prune, RECREATE: recreate, APP: app_deletion}
    for cause, expected in causes.items():
        assert verdict(live(marked), cause=cause, options=options("PruneGuard=false")) == expected
        assert verdict(live(marked), cause=cause, confirmed=True) == expected.replace("Hold Confirm", "Permit")
    assert verdict(OLD, baseline_render=desired(STAYS, marked)) == prune.replace("Keep", "Hold")
    assert verdict(OLD, cause=RECREATE, staying=[marked]) == recreate
    assert verdict(OLD, cause=APP, newest=newest(marked)) == app_deletion


@pytest.mark.parametrize(
    ("cause", "option", "expected"),
    [
        (PRUNE, "Prune=false", "Keep Marked"),
        (PRUNE, "Prune=confirm", "Hold Confirm"),
        (APP, "Delete=false", "Keep Marked"),
        (APP, "Delete=confirm", "Hold Confirm"),
        (RECREATE, "Delete=false", "Permit"),
    ],
)
def test_an_apps_options_mark_what_leaves_it(cause, option, expected):
    assert verdict(OLD, cause=cause, options=options(option)) == expected


@pytest.mark.parametrize("cached", [None, desired(obj("old"))], ids=["no render", "an earlier render"])
def test_with_git_down_an_apps_deletion_is_held(cached):
    down = Newest((), "Git is down", unavailable=True)
    listed = {OLD.key: {"status": "Synced"}}
    assert verdict(OLD, cause=APP, desired=cached, newest=down, listed=listed) == "Hold NoRender"


@pytest.mark.parametrize(
    ("entry", "expected"), [({}, "Permit"), ({"requiresDeletionConfirmation": True}, "Hold Confirm")]
)
def test_once_an_apps_folder_has_left_git_the_status_says_what_needs_confirming(entry, expected):
    gone = Newest((), "no such path", unavailable=False)
    assert verdict(OLD, cause=APP, desired=None, newest=gone, listed={OLD.key: entry}) == expected


def test_a_crd_outlives_its_app():
    assert verdict(live(obj("w", "CustomResourceDefinition")), cause=APP) == "Keep CustomResourceDefinition"


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"newest": newest(STAYS, obj("old"))}, "Keep Wanted"),
        ({"newest": newest(STAYS, obj("old", hook="Skip"))}, "Keep Wanted"),
        ({"newest": Newest([desired(STAYS), desired(obj("old"))], "", unavailable=False)}, "Keep Wanted"),
        ({"newest": Newest((), "bad YAML", unavailable=False)}, "Keep NewestRenderFails"),
        ({"newest": Newest((), "", unavailable=False)}, "Permit"),  # a revision that the user chose
        ({"pruning": False}, "Keep PruningOff"),
        ({"others": [other_app(OLD, leaving=True)]}, "Permit"),
    ],
)
def test_still_unwanted(changes, expected):
    assert verdict(OLD, **changes) == expected


@pytest.mark.parametrize("cause", [PRUNE, APP])
@pytest.mark.parametrize("found", [OLD, DATA], ids=["plain", "data"])
def test_what_another_app_wants_is_handed_over(cause, found):
    kept = authorize(Request(found, cause), evidence_for(found, cause=cause, others=[other_app(found)]))
    assert (kept.disown, kept.new_owner.instance) == (True, "other")


@pytest.mark.parametrize(
    ("cause", "leaving", "overdue", "expected"),
    [
        (PRUNE, False, False, "Hold InUse"),
        (APP, False, False, "Keep InUse"),
        (APP, True, False, "Wait AppLeaving"),
        (APP, True, True, "Keep InUse"),
    ],
)
def test_a_project_or_a_namespace_stays_for_an_app_that_needs_it(cause, leaving, overdue, expected):
    project = replace(OLD, key=ObjectKey(*APP_PROJECT, "argocd", "team"))
    apps = {child("tenant").key: AppInfo(project.key, 1, leaving)}
    assert verdict(project, cause=cause, apps=apps, overdue=overdue) == expected
    for tenant in (other_app(content(), leaving=leaving), other_app(leaving=leaving, namespace="own")):
        assert verdict(SPACE, cause=cause, others=[tenant], overdue=overdue) == expected


@pytest.mark.parametrize(
    ("cause", "refused", "refusal", "expected"),
    [
        (PRUNE, obj("new"), Refusal("no namespace", False, set()), "Wait Replacement"),
        (PRUNE, obj("new"), Refusal("the port is taken", False, {key_of(obj("old"))}), "Permit"),
        (PRUNE, obj("new", "Service"), Refusal("the port is taken", False, {key_of(obj("other"))}), "Wait Replacement"),
        (RECREATE, obj("old"), Refusal("denied", False, set()), "Keep Replacement"),
        (RECREATE, obj("old"), Refusal("503", True, set()), "Wait Replacement"),
        (RECREATE, obj("new"), Refusal("denied", False, set()), "Permit"),
    ],
)
def test_replacement_first(cause, refused, refusal, expected):
    assert verdict(OLD, cause=cause, refusals={live(refused).key: refusal}) == expected


@pytest.mark.parametrize(
    ("taken", "prune", "app_deletion"),
    [
        (inside(content(tracked_by="shop")), "Permit", "Permit"),
        (inside(content()), "Hold Untracked", "Permit"),
        (inside(content(tracked_by="deleted")), "Hold Untracked", "Permit"),
        (inside(content(), has_owner=True), "Permit", "Permit"),
        (inside(content(tracked_by="other")), "Hold OtherApp", "Keep Takes"),
        (inside(content(CLAIM)), "Hold Data Untracked", "Permit"),
        (inside(content(CLAIM), has_owner=True), "Hold Data", "Permit"),
        (inside(content(tracked_by="shop", sync_options="Prune=false")), "Hold Marked", "Permit"),
        (inside(content(tracked_by="shop", sync_options="Delete=false")), "Hold Marked", "Keep Takes"),
        (inside(content(helm_resource_policy="keep"), has_owner=True), "Hold Marked", "Keep Takes"),
        (inside(content(tracked_by="shop", sync_options="Prune=confirm")), "Hold Confirm", "Hold Confirm"),
        (inside(content(tracked_by="shop", sync_options="Delete=confirm")), "Hold Confirm", "Hold Confirm"),
        (inside(replace(child("by-hand"), tracked_by="")), "Hold Untracked", "Keep Takes"),
        (inside(replace(child("shop"), tracked_by="")), "Hold Untracked", "Keep Takes"),
    ],
)
def test_nothing_taken_along(taken, prune, app_deletion):
    assert verdict(SPACE, takes=[taken]) == prune
    assert verdict(SPACE, takes=[taken], options=options("PruneGuard=false")) == prune.replace(
        "Hold Data Untracked", "Hold Untracked"
    ).replace("Hold Data", "Permit")
    assert verdict(SPACE, takes=[taken], cause=APP) == app_deletion


def test_a_namespace_is_held_for_what_the_app_itself_still_wants_in_it():
    wanted = obj("content", namespace="own")
    assert verdict(SPACE, staying=[wanted], takes=[inside(live(wanted))]) == "Hold InUse Wanted"
    assert verdict(SPACE, newest=newest(wanted)) == "Hold InUse"


@pytest.mark.parametrize("cause", [REPLACE, CLEAN_UP])
@pytest.mark.parametrize("taken", [content(), content(CLAIM), content(tracked_by="shop"), content(tracked_by="other")])
def test_a_hook_that_is_a_namespace_takes_nothing_along(cause, taken):
    assert verdict(subject(cause, "Namespace"), cause=cause, takes=[inside(taken)]) == "Keep Takes"


@pytest.mark.parametrize(
    ("cause", "forbidden", "expected"),
    [
        (PRUNE, True, "Hold Unlisted"),
        (PRUNE, False, "Hold Unlisted"),
        (APP, True, "Keep Unlisted"),
        (APP, False, "Keep Unlisted"),
    ],
)
def test_a_list_that_keeps_failing_is_not_waited_for_without_end(cause, forbidden, expected):
    assert verdict(SPACE, cause=cause, failures=[ListFailure("no", forbidden)], overdue=True) == expected


@pytest.mark.parametrize("kind", [CLAIM, "PersistentVolume"])
@pytest.mark.parametrize(
    ("cause", "expected"),
    [(PRUNE, "Hold Data"), (RECREATE, "Hold Data"), (REPLACE, "Keep Data"), (CLEAN_UP, "Keep Data"), (APP, "Permit")],
)
def test_data(kind, cause, expected):
    assert verdict(subject(cause, kind), cause=cause, confirmed=True) == expected
    assert verdict(subject(cause, kind), cause=cause, options=options("PruneGuard=false")) == "Permit"


def test_the_data_of_an_app_that_an_application_set_made_is_held_when_that_app_goes():
    data = live(obj("data", CLAIM))
    assert verdict(data, cause=APP, generated=True) == "Hold Data"
    assert verdict(SPACE, takes=[inside(content(CLAIM))], cause=APP, generated=True) == "Hold Data"
    assert verdict(data, cause=APP, generated=True, options=options("PruneGuard=false")) == "Permit"
    assert verdict(live(obj("old")), cause=APP, generated=True) == "Permit"


def test_a_claim_that_asks_for_the_guard_has_it_in_an_app_that_has_none():
    claim = inside(content(CLAIM, sync_options="PruneGuard=true"), has_owner=True)
    assert verdict(SPACE, takes=[claim], options=options("PruneGuard=false")) == "Hold Data"


def test_prune_guard_false_counts_on_the_object_on_what_takes_it_along_and_on_its_child_app():
    off = {"sync_options": "PruneGuard=false"}
    assert verdict(live(obj("data", CLAIM, **off))) == "Permit"
    assert verdict(SPACE, takes=[inside(content(CLAIM, **off), has_owner=True)]) == "Permit"
    assert verdict(live(obj("own", "Namespace", **off)), takes=[inside(content(CLAIM), has_owner=True)]) == "Permit"
    childs = content(CLAIM, tracked_by="preview")
    assert verdict(child("preview"), takes=[inside(childs, child_options=options())]) == "Hold Data"
    assert verdict(child("preview"), takes=[inside(childs, child_options=options("PruneGuard=false"))]) == "Permit"


def test_a_hook_claim_is_cleaned_up_by_the_sync_that_made_it():
    scratch = subject(CLEAN_UP, CLAIM)
    request = Request(scratch, CLEAN_UP, predates_sync=False)
    assert said(authorize(request, evidence_for(scratch, cause=CLEAN_UP))) == "Permit"
