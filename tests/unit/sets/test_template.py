import pytest

from reconciler.generators.generate import schema_of_template
from reconciler.model.errors import InvalidSpecError
from reconciler.sets.template import filled_from, normalized_app, patched

SCHEMA = schema_of_template()
BASE = {"project": "shop", "destination": {"name": "west"}}


def app(metadata=None, **spec):
    return {"metadata": {"name": "web", **(metadata or {})}, "spec": BASE | spec}


def source(**fields):
    return {"repoURL": "/repo", **fields}


def with_patch(template, patch):
    return normalized_app(patched(template, patch, SCHEMA), SCHEMA)


def test_unknown_and_empty_fields_are_left_out():
    written = app(
        {"labels": {}, "uid": "1"},
        project="",
        source=source(path="", helm={"valueFiles": [], "skipCrds": False}, directory={"jsonnet": {}}),
        syncPolicy={"syncOptions": []},
        colour="red",
    )
    assert normalized_app(written, SCHEMA) == app(project="default", source=source())


@pytest.mark.parametrize(
    "spec",
    [
        {"syncPolicy": {"automated": {}}},
        {"syncPolicy": {"automated": {"enabled": False}, "retry": {}, "managedNamespaceMetadata": {}}},
        {"revisionHistoryLimit": 0},
        {"source": source(plugin={})},
        {"source": source(helm={"valuesObject": {"off": False, "none": {}}})},
        {"source": source(kustomize={"patches": [{"patch": "[]", "target": {}}]})},
    ],
    ids=str,
)
def test_an_empty_field_that_says_something_stays(spec):
    assert normalized_app(app(**spec), SCHEMA) == app(**spec)


def test_a_kustomize_switch_stays_only_beside_an_option():
    switch, labels = {"labelWithoutSelector": True}, {"commonLabels": {"team": "a"}}
    assert normalized_app(app(sources=[source(kustomize=switch)]), SCHEMA) == app(sources=[source()])
    result = with_patch(app(source=source(kustomize=switch)), {"spec": {"source": {"kustomize": labels}}})
    assert result == app(source=source(kustomize=switch | labels))


def test_a_generators_template_wins_wherever_it_says_something():
    base = app({"labels": {"a": "base", "b": "base"}}, source=source(path="base"), info=[{"name": "base"}])
    own = {
        "metadata": {"labels": {"b": "own"}},
        "spec": {"project": "", "source": {"repoURL": "", "path": "own"}, "info": [{"name": "own"}]},
    }
    assert filled_from(base, own) == app(
        {"labels": {"a": "base", "b": "own"}}, source=source(path="own"), info=[{"name": "own"}]
    )
    assert filled_from(base, None) == base
    assert filled_from({"valuesObject": {"a": 1}}, {"valuesObject": {"b": 2}}) == {"valuesObject": {"b": 2}}


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ({"automated": {"selfHeal": True}}, {"automated": {"prune": True, "selfHeal": True}, "syncOptions": ["a"]}),
        ({"Automated": {"selfheal": True}}, {"automated": {"prune": True, "selfHeal": True}, "syncOptions": ["a"]}),
        ({"automated": None, "syncOptions": ["b"]}, {"syncOptions": ["b"]}),
        ({"automated": {"$patch": "delete"}}, {"automated": {}, "syncOptions": ["a"]}),
        ({"$patch": "replace", "retry": {"limit": 2}}, {"retry": {"limit": 2}}),
    ],
    ids=str,
)
def test_a_patch_merges_maps_and_replaces_lists(patch, expected):
    template = app(syncPolicy={"automated": {"prune": True}, "syncOptions": ["a"]})
    assert with_patch(template, {"spec": {"syncPolicy": patch}}) == app(syncPolicy=expected)


@pytest.mark.parametrize("patch", [{"spec": {"project": "admin"}}, {"Spec": {"PROJECT": "admin"}}, {"spec": None}])
def test_a_patch_cannot_change_the_project(patch):
    assert with_patch(app(), patch)["spec"]["project"] == "shop"


def test_a_patch_adds_each_finalizer_once():
    result = with_patch(app({"finalizers": ["a", "b"]}), {"metadata": {"finalizers": ["c", "a", "c"]}})
    assert result["metadata"]["finalizers"] == ["c", "a", "b"]


def test_a_null_in_a_patchs_list_stays_only_if_the_template_had_that_list():
    patch = {"spec": {"sources": [source(helm={"valuesObject": {"Off": None, "On": 1}})]}}
    assert with_patch(app(sources=[source()]), patch) == app(**patch["spec"])
    assert with_patch(app(), patch) == app(sources=[source(helm={"valuesObject": {"On": 1}})])


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ({"spec": {"source": {"targetRevision": 1.2}}}, "spec.source.targetRevision must be of type string"),
        ({"spec": {"revisionHistoryLimit": True}}, "revisionHistoryLimit must be of type integer"),
        ({"metadata": {"finalizers": [{}]}}, r"finalizers\[0\] must be of type string"),
        ({"spec": {"$retainKeys": ["project"]}}, r"the directive \$retainKeys is not supported"),
    ],
)
def test_a_bad_patch_is_refused(patch, message):
    with pytest.raises(InvalidSpecError, match=message):
        with_patch(app(), patch)
