"""What annotations, sync options, tracking marks and times mean."""

from itertools import permutations

import pytest

from reconciler.kube.apply import apply_options
from reconciler.model.annotations import parse_annotations
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import annotations_of, key_of, labels_of
from reconciler.model.operation import Operation, RetryPolicy
from reconciler.model.options import Options
from reconciler.model.times import format_time, parse_duration, parse_time
from reconciler.model.tracking import Tracking
from reconciler.sync.preflight import forecast
from tests.support.given import ARGO, NOW, RUN, desired, live, obj, request, said, snapshot


@pytest.mark.parametrize(
    ("annotations", "ordinary", "phases"),
    [
        (said(), True, set()),
        (said(hook="PreSync, PostSync"), False, {"PreSync", "PostSync"}),
        (said(hook="SyncFail,PreDelete,PostDelete"), False, {"SyncFail", "PreDelete", "PostDelete"}),
        (said(hook="Skip"), False, set()),
        (said(helm_hook="pre-install,pre-upgrade"), False, {"PreSync"}),
        (said(helm_hook="post-install"), False, {"PostSync"}),
        (said(helm_hook="post-upgrade,pre-delete,post-delete"), False, {"PostSync", "PreDelete", "PostDelete"}),
        (said(helm_hook="crd-install"), True, set()),
        (said(helm_hook="test"), False, set()),
        (said(helm_hook="pre-rollback"), False, set()),
        (said(helm_hook="pre-install", hook="PostSync"), False, {"PostSync"}),
    ],
)
def test_hook_types(annotations, ordinary, phases):
    annotations = parse_annotations(annotations)
    assert (annotations.ordinary, annotations.phases, annotations.warnings) == (ordinary, phases, ())


@pytest.mark.parametrize(
    ("annotations", "wave"),
    [
        (said(), 0),
        (said(sync_wave=-3), -3),
        (said(helm_hook_weight=20), 20),
        (said(sync_wave=0, helm_hook_weight=5), 0),
    ],
)
def test_the_wave_is_the_sync_wave_or_else_helms_weight(annotations, wave):
    assert parse_annotations(annotations).wave == wave


@pytest.mark.parametrize(
    ("annotations", "policies"),
    [
        (said(hook="Sync"), {"BeforeHookCreation"}),
        (said(hook_delete_policy="HookSucceeded"), {"HookSucceeded"}),
        (
            said(hook_delete_policy="HookFailed", helm_hook_delete_policy="before-hook-creation, hook-succeeded"),
            {"HookFailed", "BeforeHookCreation", "HookSucceeded"},
        ),
    ],
)
def test_delete_policies_are_the_union_with_helms(annotations, policies):
    assert parse_annotations(annotations).delete_policies == policies


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("sync_wave", value) for value in ("soon", "1.5", "", "1_0", "٣")),
        ("sync_wave", "9" * 5000),
        ("hook", "presync"),
        ("helm_hook", "pre-instal"),
        ("hook_delete_policy", "hook-succeeded"),
        ("sync_options", "Replace=yes"),
        ("sync_options", "CreateNamespace=true"),
    ],
    ids=lambda text: text[:20],
)
def test_a_value_that_makes_no_sense_has_no_effect_and_is_named_with_its_object(name, value):
    render = desired(obj("odd", **{name: value}))
    (warning,), (manifest,) = render.warnings, render.manifests.values()
    assert "ConfigMap shop/odd" in warning.message
    assert repr(value) in warning.message
    assert (manifest.annotations.wave, manifest.annotations.phases, manifest.annotations.options.values) == (
        0,
        set(),
        {},
    )


@pytest.mark.parametrize(
    ("name", "value", "hint"),
    [
        ("ignore_healthcheck", "True", "counts as false"),
        ("ignore_restart_policy", "1", "counts as false"),
        ("ignore_default_links", "yes", "counts as false"),
        ("compare_options", "ignoreExtraneous", "IgnoreExtraneous"),
        ("helm_resource_policy", "Keep", "counts as keep"),
        ("sync_option", "Prune=false", "sync-options?"),
        ("syncwave", "1", "sync-wave?"),
    ],
)
def test_an_annotation_that_is_not_understood_gives_a_warning(name, value, hint):
    (warning,) = parse_annotations(said(**{name: value})).warnings
    assert hint in warning


def test_annotations_for_argocds_other_programs_give_none():
    names = ("hydrate", "managed_by_url", "application_set_refresh", "hook_finalizer", "ignore_resource_updates")
    assert parse_annotations(said(**dict.fromkeys(names, "true"), compare_options="ServerSideDiff=true")).warnings == ()


@pytest.mark.parametrize("policy", ["keep", " keep", "other, keep", "Keep"])
def test_helms_keep_is_found_in_a_list(policy):
    assert parse_annotations(said(helm_resource_policy=policy)).helm_keep


def is_pruned(own="", of_app=(), **annotations):
    extra = live(obj("extra", sync_options=own, **annotations))
    return bool(
        forecast(desired(), request(prune=True, syncOptions=of_app), RUN, snapshot(extra), None, lambda _: None).prunes
    )


@pytest.mark.parametrize(
    ("own", "of_app", "pruned"),
    [("", [], True), ("Prune=false", [], False), ("", ["Prune=false"], False), ("Prune=true", ["Prune=false"], True)],
)
def test_an_objects_option_beats_the_apps(own, of_app, pruned):
    assert is_pruned(own, of_app) == pruned


@pytest.mark.parametrize(
    ("name", "winner", "loser"),
    [
        ("PruneLast", "true", "false"),
        ("Replace", "true", "false"),
        ("SkipDryRunOnMissingResource", "true", "false"),
        ("Validate", "false", "true"),
    ],
)
def test_some_options_cannot_be_taken_back_on_the_app_or_on_the_object(name, winner, loser):
    for own, of_app in permutations((f"{name}={winner}", f"{name}={loser}")):
        assert Options.parse([own], of_app=False).over(Options.parse([of_app], of_app=True)).get(name) == winner


@pytest.mark.parametrize(
    ("name", "winner", "loser", "of_app"),
    [
        ("ServerSideApply", "false", "true", False),
        ("ServerSideApply", "true", "false", True),
        ("Force", "true", "false", False),
        ("Validate", "false", "true", False),
        ("CreateNamespace", "true", "false", True),
        ("ClientSideApplyMigration", "false", "true", True),
        ("PrunePropagationPolicy", "background", "orphan", True),
        ("Prune", "false", "confirm", True),
    ],
)
def test_of_two_values_in_one_list_the_order_decides_nothing(name, winner, loser, of_app):
    for items in permutations((f"{name}={winner}", f"{name}={loser}")):
        options = Options.parse(items, of_app=of_app)
        assert options.get(name) == winner
        assert [f"{name}={loser}" in warning for warning in options.warnings] == [True]


@pytest.mark.parametrize(
    ("own", "of_app", "sides"),
    [("", "", ""), ("", "false", ""), ("", "true", "server"), ("true", "false", "server"), ("false", "true", "client")],
)
def test_only_an_object_can_ask_for_a_client_side_apply(own, of_app, sides):
    own, of_app = ([f"ServerSideApply={value}"] if value else [] for value in (own, of_app))
    options = apply_options(Options.parse(own, of_app=False).over(Options.parse(of_app, of_app=True)))
    assert (options.server_side, options.client_side) == (sides == "server", sides == "client")


@pytest.mark.parametrize(
    "misspelt",
    [
        *("prune=false", "PRUNE=FALSE", "Prune=False", "Prune=flase", "Prune=no", "Prun=false", "Prunne=false"),
        *("Prune: false", "Prune = false", "Prune", "Prune=", "'Prune=false'", "Prune=confrim", "NoPrune=true"),
        *("Validate=false;Prune=false", "Validate=false Prune=false", "PrunePropagationPolicy=Orphan"),
    ],
)
def test_a_misspelt_protection_still_protects(misspelt):
    assert not is_pruned(misspelt)
    assert not is_pruned(of_app=[misspelt])
    assert repr(misspelt) in Options.parse([misspelt], of_app=True).warnings[0]


@pytest.mark.parametrize("other", ["Prune=true", "prune=true", "PruneGuard=False", "PruneLast=yes", "=", "junk"])
@pytest.mark.parametrize("careful", ["Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm"])
def test_no_other_option_in_any_order_undoes_a_protection(careful, other):
    name, _, value = careful.partition("=")
    for items in permutations((careful, other)):
        options = Options.parse(items, of_app=True)
        assert options.get(name) in (value, "false")
        assert not options.off("PruneGuard")


def test_an_object_with_an_unknown_hook_type_is_neither_applied_nor_pruned():
    assert not desired(obj("odd", hook="Presync")).resources
    assert not is_pruned(hook="Presync")


def tracked_by(tracking, marked, managers=("argocd-controller",)):
    return tracking.tracked_by(key_of(marked), labels_of(marked), annotations_of(marked), managers)


@pytest.mark.parametrize(
    ("manifest", "tracking_id"),
    [
        (obj("a"), "team_shop:/ConfigMap:shop/a"),
        (obj("a", "Deployment", "other"), "team_shop:apps/Deployment:other/a"),
        (obj("a", "Namespace"), "team_shop:/Namespace:destination/a"),
        (obj("system:a:b", "Role"), "team_shop:/Role:shop/system:a:b"),
    ],
)
def test_the_tracking_id_names_its_object_and_a_copy_of_it_claims_nothing(manifest, tracking_id):
    marked = Tracking().mark(manifest, "team_shop", "destination")
    assert annotations_of(marked) == {ARGO + "tracking-id": tracking_id}
    assert tracked_by(Tracking(), marked) == "team_shop"
    assert tracked_by(Tracking(), marked | {"kind": "Secret"}) == ""
    assert tracked_by(Tracking(), marked | {"metadata": marked["metadata"] | {"name": "copy"}}) == ""


def test_a_copy_in_another_namespace_claims_nothing():
    marked = Tracking().mark(obj("a"), "shop", "shop")
    assert tracked_by(Tracking(), marked | {"metadata": marked["metadata"] | {"namespace": "other"}}) == ""


@pytest.mark.parametrize(
    ("written", "own", "claimed"), [("a", "a", "shop"), ("a", "b", ""), ("", "b", ""), ("a", "", "shop")]
)
def test_an_installation_id_must_match_only_if_one_is_set(written, own, claimed):
    marked = Tracking(installation_id=written).mark(obj("a"), "shop", "shop")
    assert tracked_by(Tracking(installation_id=own), marked) == claimed


def test_tracking_by_label():
    settings = {"application.resourceTrackingMethod": "label", "application.instanceLabelKey": "app"}
    marked = (tracking := Tracking.from_settings(settings)).mark(obj("a"), "shop", "shop")
    assert (labels_of(marked), annotations_of(marked), tracked_by(tracking, marked)) == ({"app": "shop"}, {}, "shop")
    assert tracked_by(tracking, marked, managers=["some-operator"]) == ""


def test_beside_the_annotation_the_label_is_cut_to_size_and_decides_nothing():
    marked = (tracking := Tracking("annotation+label")).mark(obj("a"), "x" * 70, "shop")
    assert (labels_of(marked), tracked_by(tracking, marked)) == ({"app.kubernetes.io/instance": "x" * 63}, "x" * 70)


def test_a_crd_is_left_unmarked():
    assert annotations_of(Tracking().mark(obj("widgets.x.io", "CustomResourceDefinition"), "shop", "shop")) == {}


def test_an_unknown_tracking_method_is_refused():
    with pytest.raises(LockstepError, match="'labels'"):
        Tracking.from_settings({"application.resourceTrackingMethod": "labels"})


@pytest.mark.parametrize(
    ("backoff", "delays"),
    [
        ({}, [10, 20, 40, 80, 160, 180]),
        ({"duration": "1", "factor": 3, "maxDuration": "1m"}, [3, 9, 27, 60, 60, 60]),
        ({"duration": "500ms", "factor": 1}, [0.5] * 6),
    ],
)
def test_the_first_retry_already_waits_one_factor_longer(backoff, delays):
    assert [RetryPolicy.parse({"backoff": backoff}).delay(count) for count in range(1, 7)] == delays


@pytest.mark.parametrize(
    ("operation", "named"),
    [
        ({}, "`sync`"),
        ({"sync": {"prune": "yes"}}, "operation.sync.prune"),
        ({"sync": {}, "retry": {"limit": "many"}}, "retry.limit"),
        ({"sync": {}, "retry": {"backoff": {"duration": "soon"}}}, "'soon'"),
    ],
)
def test_a_malformed_operation_is_refused_by_name(operation, named):
    with pytest.raises(InvalidSpecError, match=named):
        Operation.parse(operation)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("0", 0), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-5s", "5 minutes", "s", "1m30", "nan", "1e3"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "epoch"),
    [
        ("2027-01-15T08:00:00Z", NOW),
        ("2027-01-15T10:00:00.5+02:00", NOW + 0.5),
        *((text, None) for text in ("2027-01-15T08:00:00", "2027-01-15", "true", "", None, 5)),
    ],
)
def test_only_a_timestamp_with_a_zone_is_one(text, epoch):
    assert parse_time(text) == epoch


def test_timestamps_are_written_in_whole_seconds():
    assert format_time(NOW + 0.9) == "2027-01-15T08:00:00Z"
