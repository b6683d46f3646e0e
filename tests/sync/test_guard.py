"""What may be pruned, what holds a prune, and what approves it."""

from dataclasses import replace

import pytest
from reconciler.sync.approval import approved
from reconciler.sync.guard import Held

from reconciler.controllers.application.preflight import Disproved
from reconciler.deletion.baseline import Baseline
from reconciler.deletion.evidence import Evidence
from reconciler.loadtest.targets import judge
from reconciler.model.application import DELETION_APPROVED, Sources
from reconciler.model.objects import GroupKind, key_of
from reconciler.model.times import format_time, parse_time
from reconciler.sync import preflight as admission
from reconciler.sync import record
from reconciler.sync.plan import plan_sync
from reconciler.sync.progress import Progress
from tests.support.given import NOW, RUN, SOURCE, application, desired, live, obj, request, snapshot

ONE, TWO = Sources((SOURCE,)), Sources((SOURCE, SOURCE | {"path": "extra"}), plural=True)
CONFIG_MAP = GroupKind("", "ConfigMap")
HELD = Held(("a reason",))


def some(count, prefix="old"):
    return [obj(f"{prefix}{number}") for number in range(count)]


def case(before, after, *, more_sources=(), allow_empty=False, **sync):
    render, asked = desired(*after, more_sources=more_sources), request(prune=True, **sync)
    seen = snapshot(*map(live, before), absent=after)
    extras = admission.Extras.find(render, asked, seen)
    planned = plan_sync(render, asked, extras.doomed, RUN)
    return admission.case_for(planned, render, TWO if more_sources else ONE, extras, seen, allow_empty=allow_empty)


def reasons(judged, **evidence):
    verdict = judge(judged, Evidence(judged.desired, **evidence))
    return "; ".join(verdict.reasons) if verdict else ""


@pytest.mark.parametrize(
    ("found", "render", "sync", "pruned"),
    [
        (live(obj("a")), [], {}, True),
        (live(obj("a", helm_resource_policy="keep", compare_options="IgnoreExtraneous")), [], {}, True),
        (live(obj("a")), [], {"prune": False}, False),
        (live(obj("a")), [], {"resources": [{"kind": "ConfigMap", "name": "b"}]}, False),
        (live(obj("a")), [obj("a")], {}, False),
        (live(obj("a")), [obj("a", hook="Skip")], {}, False),
        (live(obj("a")), [obj("a", hook="PreSync")], {}, False),
        (live(obj("a", hook="PreSync")), [], {}, False),
        (live(obj("a"), tracked_by="other"), [], {}, False),
        (live(obj("a"), tracked_by=""), [], {}, False),
        (live(obj("a"), dependent=True), [], {}, False),
    ],
)
def test_only_the_apps_own_unmentioned_objects_are_pruned(found, render, sync, pruned):
    extras = admission.Extras.find(desired(*render), request(**{"prune": True} | sync), snapshot(found))
    assert list(extras.doomed) == [found] * pruned


def test_an_object_that_is_wanted_under_another_group_is_not_pruned():
    seen = snapshot(live(obj("a", "Widget")), live(obj("a")))  # the same UID
    assert not admission.Extras.find(desired(obj("a", "Widget")), request(prune=True), seen).doomed


@pytest.mark.parametrize(
    ("before", "kept", "created", "held"),
    [
        (10, 5, 0, False),
        (10, 4, 0, True),
        (5, 1, 0, False),
        (6, 1, 0, True),
        (9, 4, 0, True),
        (100, 50, 0, False),
        (100, 49, 0, True),
        (10, 0, 10, False),
        (10, 2, 3, False),
        (10, 2, 2, True),
    ],
)
def test_a_net_shrink_by_five_to_under_half_is_held(before, kept, created, held):
    expected = f"the app would shrink from {before} objects to {kept + created}"
    assert reasons(case(some(before), some(kept) + some(created, "new"))) == expected * held


@pytest.mark.parametrize("after", [[], [obj("job", hook="PreSync")]], ids=["nothing", "only hooks"])
@pytest.mark.parametrize(
    "sync", [{}, {"syncOptions": ["PruneGuard=false"]}, {"resources": [{"kind": "ConfigMap", "name": "old0"}]}], ids=str
)
def test_an_empty_render_is_held_unless_allow_empty_is_set(after, sync):
    assert "allowEmpty" in reasons(case(some(10), after, **sync))
    assert reasons(case(some(10), after, allow_empty=True, **sync)) == ""


@pytest.mark.parametrize(("had_objects", "held"), [(True, True), (False, False)])
def test_one_empty_source_of_two_holds_only_if_it_had_objects(had_objects, held):
    control = desired(*some(3), more_sources=[some(had_objects, "extra")])
    baseline = Baseline(TWO, ("r", "r"), {CONFIG_MAP: 3 + had_objects})
    found = reasons(case(some(3), some(2), more_sources=[[]]), baseline=baseline, control=control)
    assert ("source 2" in found, bool(found)) == (held, held)


@pytest.mark.parametrize(
    ("control", "expected"),
    [
        (desired(*some(3)), ""),
        (desired(*some(4, "renamed")), ""),
        (desired(*some(2)), "only 2 of 3 ConfigMap"),
        (desired(*some(2), obj("a", "Secret"), obj("b", "Secret")), "only 2 of 3 ConfigMap"),
        ("the commit is gone", "the commit is gone"),
    ],
)
@pytest.mark.parametrize("after", [some(2), []], ids=["partial", "empty with allowEmpty"])
def test_the_control_must_have_as_many_objects_of_each_kind(after, control, expected):
    judged = case(some(3), after, allow_empty=not after)
    found = reasons(judged, baseline=Baseline(ONE, ("r",), {CONFIG_MAP: 3}), control=control)
    assert expected in found
    assert bool(found) == bool(expected)


def test_prune_guard_false_turns_off_the_control_the_shrink_and_the_cascade():
    evidence = {"baseline": Baseline(ONE, ("r",), {CONFIG_MAP: 9}), "control": desired(), "cascades": {None: "in use"}}
    assert len(reasons(case(some(9), some(1)), **evidence).split("; ")) == 3
    assert reasons(case(some(9), some(1), syncOptions=["PruneGuard=false"]), **evidence) == ""


@pytest.mark.parametrize("options", [[], ["PruneGuard=false"]])
def test_nothing_is_pruned_unless_a_second_render_agrees(options):
    judged = case(some(3), some(2), syncOptions=options)
    assert judge(judged, Evidence(desired(*some(3)))) == Disproved((key_of(obj("old2")),))
    assert not judge(judged, Evidence("Git is down")).approvable


def test_a_sync_that_deletes_nothing_is_never_held():
    assert case(some(3), some(3)) is None


def is_released(judged, progress, approved_at, held=HELD):
    return admission.hold(progress, judged, held, snapshot(now=NOW + 100, approved_at=approved_at)) is None


def held_since(judged, now, approved_at=None):
    return admission.hold(Progress("a", NOW), judged, HELD, snapshot(now=now, approved_at=approved_at))


@pytest.mark.parametrize(
    ("at_first", "later", "released"),
    [
        (None, None, False),
        (None, NOW - 1, False),
        (None, NOW, True),
        (NOW - 5, NOW + 5, True),
        (NOW, NOW, False),
        (NOW + 999, NOW + 999, False),
    ],
)
def test_an_approval_must_come_after_the_hold(at_first, later, released):
    judged = case(some(9), [])
    assert is_released(judged, held_since(judged, NOW + 0.5, at_first), later) == released


def test_an_approval_covers_neither_another_set_nor_a_failed_second_render():
    progress = held_since(case(some(9), []), NOW)
    assert not is_released(case(some(10), []), progress, NOW + 5)
    assert not is_released(case(some(9), []), progress, NOW + 5, replace(HELD, approvable=False))


@pytest.mark.parametrize("stale", [None, NOW], ids=["none before", "one from that very second"])
def test_approving_works_from_a_clock_that_is_behind(stale):
    judged = case(some(9), [])
    progress = held_since(judged, NOW + 0.5, stale)
    app = record.note(record.begin(application().replacing(operation={"sync": {}}), NOW), progress, "held")
    app = app.with_metadata(annotations=stale and {DELETION_APPROVED: format_time(stale)})
    assert is_released(judged, progress, parse_time(approved(app, NOW - 60).annotations[DELETION_APPROVED]))
