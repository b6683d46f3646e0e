"""What a sync asks to prune, and the two checks that only prunes get: explained by Git, and size."""

import pytest

from reconciler.deletion.baseline import Baseline
from reconciler.deletion.evidence import AppInfo
from reconciler.model.objects import GroupKind
from reconciler.sync import preflight
from tests.support.evidence import STAYS, TWO, child, inside, options, some, verdict
from tests.support.given import RUN, desired, live, obj, request, snapshot

OLD = live(obj("old"))
UNGUARDED = options("PruneGuard=false")


def prunes_of(render, sync, seen):
    return preflight.forecast(render, sync, RUN, seen, None, lambda _: None).prunes


@pytest.mark.parametrize(
    ("found", "render", "sync", "pruned"),
    [
        (live(obj("a")), [], {}, True),
        (live(obj("a", compare_options="IgnoreExtraneous")), [], {}, True),
        (live(obj("a", helm_resource_policy="keep")), [], {}, False),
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
    extras = prunes_of(desired(*render), request(**{"prune": True} | sync), snapshot(found))
    assert list(extras) == [found] * pruned


def test_an_object_that_is_wanted_under_another_group_is_not_pruned():
    seen = snapshot(live(obj("a", "Widget")), live(obj("a")))  # the same UID
    assert not prunes_of(desired(obj("a", "Widget")), request(prune=True), seen)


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
    going, render = list(map(live, some(before)[kept:])), {"staying": some(kept), "created": some(created, "new")}
    assert verdict(*going, **render) == ("Hold Shrink" if held else "Permit")
    assert verdict(*going, **render, options=UNGUARDED) == "Permit"


def test_the_objects_of_child_apps_count_towards_a_shrink():
    large, small = child("large"), child("small")
    its = [inside(live(each, tracked_by="large"), child_options=options()) for each in some(20)]
    sizes = {large.key: AppInfo(None, 20, False), small.key: AppInfo(None, 2, False)}
    assert verdict(large, takes=its, apps=sizes, owned=[large, small], size_before=2) == "Hold Shrink"
    sizes[small.key] = AppInfo(None, 30, False)
    assert verdict(large, takes=its, apps=sizes, owned=[large, small], size_before=2) == "Permit"


@pytest.mark.parametrize(("count", "cascading", "held"), [(4, True, False), (5, True, True), (5, False, False)])
def test_five_cascading_apps_at_once_are_held(count, cascading, held):
    children = [child(f"c{number}") if cascading else child(f"c{number}", ()) for number in range(count)]
    assert verdict(*children, staying=some(20)) == ("Hold ManyApps" if held else "Permit")


@pytest.mark.parametrize("after", [[], [obj("job", hook="PreSync")]], ids=["nothing", "only hooks"])
def test_an_empty_render_is_held_unless_allow_empty_is_set(after):
    going, render = list(map(live, some(10))), {"staying": (), "created": after, "creations": 0}
    assert verdict(*going, **render, options=UNGUARDED) == "Hold Empty"
    assert verdict(*going, **render, allow_empty=True) == "Permit"


@pytest.mark.parametrize(("had_objects", "expected"), [(True, "Hold EmptySource"), (False, "Permit")])
def test_one_empty_source_of_two_holds_only_if_it_had_objects(had_objects, expected):
    before = desired(STAYS, obj("old"), more_sources=[some(had_objects, "extra")])
    baseline = Baseline(TWO, ("r", "r"), {GroupKind("", "ConfigMap"): 2 + had_objects}, frozenset())
    assert verdict(OLD, more_sources=[[]], baseline=baseline, baseline_render=before) == expected


@pytest.mark.parametrize(
    ("again", "expected"),
    [
        (desired(*some(2)), "Permit"),
        (desired(*some(3, "renamed")), "Permit"),
        (desired(STAYS), "Hold BaselineShrank"),
        (desired(STAYS, obj("a", "Secret"), obj("b", "Secret")), "Hold BaselineShrank"),
        ("the commit is gone", "Hold BaselineFails"),
        (None, "Hold NoBaseline"),
    ],
)
@pytest.mark.parametrize(
    "changes", [{}, {"allow_empty": True}, {"options": UNGUARDED}], ids=lambda each: str(list(each))
)
def test_the_baseline_must_render_as_many_objects_of_each_kind_again(again, expected, changes):
    assert verdict(OLD, baseline_render=again, **changes) == expected


@pytest.mark.parametrize("changes", [{}, {"options": UNGUARDED}], ids=lambda each: str(list(each)))
def test_nothing_is_pruned_unless_a_second_render_agrees(changes):
    assert verdict(OLD, second=desired(STAYS, obj("old")), **changes) == "Keep Disproved"
    assert verdict(OLD, second=desired(), **changes) == "Hold RendersDiffer"


def test_a_plugin_needs_a_change_in_its_own_folder_or_parameters():
    assert verdict(OLD, unchanged_plugins={0}) == "Hold PluginUnchanged"
    assert verdict(OLD, unchanged_plugins={1}) == "Permit"
