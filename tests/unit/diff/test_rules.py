"""ignoreDifferences, from the settings to the fields that it selects."""

import copy

import pytest

from reconciler.diff import DiffSettings, IgnoreRules, changes, respect_ignored
from reconciler.model.errors import LockstepError
from reconciler.model.objects import ObjectKey

WEB = ObjectKey("apps", "Deployment", "shop", "web")
CONFIG = ObjectKey("", "ConfigMap", "shop", "web")
PREFIX = "resource.customizations.ignoreDifferences."


def widget(**spec):
    return {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": spec}


def named(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def changed_paths(before, after, rules):
    return [change.path for change in changes(before, after, rules)]


def test_rules_in_a_map_that_cannot_be_read_are_not_dropped():
    settings = DiffSettings.from_settings({"resource.customizations": "apps/Deployment: {ignoreDifferences: ["})
    with pytest.raises(LockstepError, match="not valid YAML"):
        settings.rules_for(WEB, [])
    scripts_only = DiffSettings.from_settings({"resource.customizations": "apps/Deployment: {health.lua: ["})
    assert scripts_only.problems
    assert not scripts_only.rules_for(WEB, [])


def test_misspelt_rules_in_the_older_map_are_not_dropped():
    settings = DiffSettings.from_settings({"resource.customizations": "ConfigMap: {ignoreDifference: '{}'}"})
    with pytest.raises(LockstepError, match="ignoreDifference is not a known field"):
        settings.rules_for(CONFIG, [])
    assert len(settings.problems) == 1


def test_a_rule_in_the_settings_is_not_narrowed_by_a_name():
    settings = DiffSettings.from_settings({PREFIX + "all": "{name: other, jsonPointers: [/data]}"})
    assert settings.rules_for(CONFIG, []) == IgnoreRules(("/data",))
    assert ["name has no effect" in problem for problem in settings.problems] == [True]


def test_a_rule_with_a_malformed_pattern_is_not_dropped():
    settings = DiffSettings.from_settings({"resource.customizations": "'apps/[D': {ignoreDifferences: '{}'}"})
    with pytest.raises(LockstepError, match="not a valid pattern"):
        settings.rules_for(WEB, [])
    assert not settings.rules_for(CONFIG, [])
    with pytest.raises(LockstepError, match="not a valid pattern"):
        DiffSettings().rules_for(WEB, [{"group": "apps", "kind": "[D"}])


def test_rules_of_the_settings_and_of_the_app_add_up():
    data = {
        PREFIX + "all": "managedFieldsManagers: [autoscaler]",
        PREFIX + "apps_Deployment": "jsonPointers: [/spec/replicas]",
        PREFIX + "ConfigMap": "jqPathExpressions: [.data.token]",
        "resource.customizations": """
            apps/Deployment: {ignoreDifferences: "jsonPointers: [/overridden]"}
            "app*/*": {ignoreDifferences: "jsonPointers: [/legacy]", health.lua: "return {}"}
        """,
    }
    settings = DiffSettings.from_settings(data)
    app = [
        {"group": "*", "kind": "Deploy*", "name": "web", "namespace": "shop", "jsonPointers": ["/app"]},
        {"group": "apps", "kind": "Deployment", "name": "other", "jsonPointers": ["/other-name"]},
        {"kind": "Deployment", "jsonPointers": ["/core-group"]},
    ]
    assert settings.rules_for(WEB, app) == IgnoreRules(("/spec/replicas", "/legacy", "/app"), (), ("autoscaler",))
    assert settings.rules_for(CONFIG, app) == IgnoreRules((), (".data.token",), ("autoscaler",))
    assert settings.problems == ()
    assert settings == DiffSettings.from_settings(dict(reversed(data.items())) | {"unrelated": "key"})
    assert {DiffSettings.from_settings({}).rules_for(WEB, []), IgnoreRules()} == {IgnoreRules()}


@pytest.mark.parametrize(
    "text", ["{", "[a]", "jsonPointer: [/a]", "jsonPointers: /a", "jsonPointers: [a]", "jqPathExpressions: ['.a[']"]
)
def test_a_broken_setting_is_reported_and_stops_the_comparison_of_its_kind_alone(text):
    settings = DiffSettings.from_settings({PREFIX + "apps_Deployment": text})
    assert [PREFIX + "apps_Deployment" in problem for problem in settings.problems] == [True]
    with pytest.raises(LockstepError, match="apps_Deployment"):
        settings.rules_for(WEB, [])
    assert not settings.rules_for(CONFIG, [])


@pytest.mark.parametrize(
    ("key", "text", "problem"),
    [
        ("resource.compareoptions", "ignoreResourceStatusField: off", "status is never applied or compared"),
        ("resource.compareoptions", "ignoreAggregatedRoles: sure", "true or false"),
        ("resource.compareoptions", "ignoreAll: true", "not a known field"),
        ("resource.customizations", "- a", "expected a mapping"),
        ("resource.customizations.knownTypeFields.a_B", "[]", "not supported"),
        (PREFIX + "a_b_C", "{}", "must end in"),
    ],
)
def test_a_setting_that_has_no_effect_is_reported(key, text, problem):
    [reported] = DiffSettings.from_settings({key: text}).problems
    assert key in reported
    assert problem in reported


@pytest.mark.parametrize(
    ("field", "text"),
    [
        ("jsonPointers", "spec/replicas"),
        ("jsonPointers", "/a~b"),
        ("jqPathExpressions", ".spec | nosuch"),
        ("jqPathExpressions", ".spec["),
    ],
)
def test_a_malformed_rule_of_an_app_is_named(field, text):
    with pytest.raises(LockstepError) as caught:
        DiffSettings().rules_for(CONFIG, [{"kind": "ConfigMap", field: [text]}])
    assert text in str(caught.value)


@pytest.mark.parametrize(
    ("rule", "in_process"),
    [
        ("/spec/env/1/value", True),
        (".spec.env[1].value", True),
        ('.spec.env[]? | select(.name == "b") | .value', True),
        ('.spec["env"][] | select(.name != "a" and .name != "c").value', True),
        ('.spec.env[] | select(.name | startswith("b"))', True),
        (".spec.env[-2]", False),
        (".spec.env[1:2][].value", False),
        ('.. | objects | select(.name? | strings | test("^b")) # a comment', False),
    ],
)
def test_a_rule_hides_what_it_selects_and_nothing_else(rule, in_process):
    rules = IgnoreRules(pointers=(rule,)) if rule.startswith("/") else IgnoreRules(expressions=(rule,))
    desired, live = widget(env=named(a=1, b=2, c=3)), widget(env=named(a=1, b=7, c=8))
    assert rules.needs_thread != in_process
    assert changed_paths(live, desired, rules) == ["spec.env[name=c].value"]
    assert respect_ignored(desired, live, rules) == widget(env=named(a=1, b=7, c=3))


def test_ignoring_the_only_annotation_leaves_no_difference_behind():
    plain = widget()
    tracked = plain | {"metadata": {"name": "w", "annotations": {"a/b~c": "1"}}}
    assert changed_paths(plain, tracked, IgnoreRules()) == ['metadata.annotations["a/b~c"]']
    assert changed_paths(plain, tracked, IgnoreRules().plus_pointers("/metadata/annotations/a~1b~0c")) == []


def test_a_rule_that_does_not_fit_an_object_selects_nothing():
    rules = IgnoreRules(("/spec/size/deeper", "/spec/none/0"), (".spec.missing[].a", ".spec.size.a"))
    assert changed_paths(widget(size=1), widget(size=2), rules) == ["spec.size"]


def test_respected_values_follow_their_item_and_injected_items_keep_their_place():
    desired, live = widget(env=named(new=0, a=1, b=2), gone=1), widget(env=named(b=8, injected=9, a=7))
    untouched = copy.deepcopy((desired, live))
    rules = IgnoreRules(("/spec/gone",), ('.spec.env[] | select(.name == "a").value',))
    assert respect_ignored(desired, live, rules) == widget(env=named(new=0, a=7, b=2))
    rules = IgnoreRules(expressions=('.spec.env[] | select(.name == "injected")',))
    assert respect_ignored(widget(env=named(b=2, a=1)), live, rules) == widget(env=named(b=2, injected=9, a=1))
    assert (desired, live) == untouched


def test_an_object_that_is_ignored_as_a_whole_keeps_its_identity():
    assert respect_ignored(widget(size=1), widget(size=2), IgnoreRules(expressions=(".",))) == widget(size=2)


@pytest.mark.parametrize(
    ("expression", "problem"),
    [("until(false; .)", "ran for more than 1 s"), (".spec | length", "must select fields")],
)
def test_an_expression_that_runs_away_or_selects_no_field_is_named(expression, problem):
    with pytest.raises(LockstepError, match=problem) as caught:
        changes(widget(size=1), widget(size=2), IgnoreRules(expressions=(expression,)))
    assert expression in str(caught.value)


@pytest.mark.parametrize("expression", [".spec[env.FIELD]", ".spec[$ENV.FIELD]", r'.spec["\(env.FIELD)"]'])
def test_jq_does_not_see_the_environment(monkeypatch, expression):
    monkeypatch.setenv("FIELD", "size")
    assert changed_paths(widget(size=1), widget(size=2), IgnoreRules(expressions=(expression,))) == ["spec.size"]


def test_an_item_whose_name_is_ignored_is_still_the_same_item():
    rules = IgnoreRules(("/spec/env/0/name",))
    assert changed_paths(widget(env=named(a=1)), widget(env=named(b=1)), rules) == []
