import pytest

from reconciler.generators.generate import planner_for
from reconciler.model.application import REFRESH, Application
from reconciler.model.application_set import ApplicationSet
from reconciler.sets.plan import Generation, Plan
from reconciler.settings import read_settings

OWNER = {"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "fleet", "uid": "1"}
OWNER |= {"controller": True, "blockOwnerDeletion": True}
SETTINGS = read_settings({}, [], [], None)


def generated(name="web", metadata=None, **spec):
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": name, "namespace": "argocd", **(metadata or {})},
        "spec": {"project": "default", "destination": {"name": "in-cluster"}, "source": {"repoURL": "/a"}} | spec,
    }


def owned(app, **owner):
    return Application(app).with_metadata(ownerReferences=[OWNER | owner])


def plan(apps, *live, **spec):
    metadata = {"name": "fleet", "namespace": "argocd", "uid": "1"}
    appset = ApplicationSet({"metadata": metadata, "spec": {"generators": [], "template": {}, **spec}})
    return planner_for(appset, SETTINGS).plan(Generation(apps), {app.key.name: app for app in live})


def test_a_new_app_is_owned_by_its_set():
    assert plan([generated()]) == Plan(creations=[owned(generated())])


def test_another_spelling_of_the_same_app_is_adopted_with_no_write():
    wanted = generated(metadata={"finalizers": ["a", "b"]}, syncPolicy={"automated": {"prune": False}})
    live = generated(
        metadata={"finalizers": ["b", "a"], "annotations": {REFRESH: "normal"}},
        syncPolicy={"automated": {}},
        source={"repoURL": "/a", "directory": {"jsonnet": {}}, "kustomize": {"forceCommonLabels": True}},
    )
    assert plan([wanted], owned(live)) == Plan()


def test_an_update_keeps_only_what_is_preserved_or_ignored():
    live = generated(metadata={"labels": {"kept": "1", "lost": "1"}}, syncPolicy={"automated": {}})
    [updated] = plan(
        [generated(source={"repoURL": "/b"})],
        owned(live),
        preservedFields={"labels": ["kept"]},
        ignoreApplicationDifferences=[{"jsonPointers": ["/spec/syncPolicy"]}],
    ).updates
    wanted = generated(metadata={"labels": {"kept": "1"}}, source={"repoURL": "/b"}, syncPolicy={"automated": {}})
    assert updated == owned(wanted)


def test_create_only_changes_no_app():
    changed = [generated(source={"repoURL": "/b"})]
    assert plan(changed, owned(generated()), syncPolicy={"applicationsSync": "create-only"}) == Plan()


def test_an_app_with_no_owner_is_taken_and_another_sets_is_not():
    assert plan([generated()], Application(generated())) == Plan(updates=[owned(generated())])
    refused = Plan(invalid={"web": "it belongs to the ApplicationSet other"})
    assert plan([generated()], owned(generated(), name="other", uid="2")) == refused


@pytest.mark.parametrize(
    ("apps", "reason"),
    [
        ([generated("")], "no name"),
        ([generated(), generated()], "2 apps of this name"),
        ([generated(project="absent")], "the project absent does not exist"),
        ([generated(destination={"name": "nowhere"})], "nowhere"),
    ],
)
def test_an_invalid_app_does_not_stop_the_others(apps, reason):
    result = plan([*apps, generated("sound")])
    assert [app.key.name for app in result.creations] == ["sound"]
    [found] = result.invalid.values()
    assert reason in found
