import pytest

from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import ObjectKey
from reconciler.model.project import Project

SERVER = "https://prod.example"
ANYWHERE = {"server": "*", "namespace": "*"}
SECRET = ObjectKey("", "Secret", "shop", "x")
NAMESPACE = ObjectKey("", "Namespace", "", "shop")


def project(name="team", labels=None, **spec):
    return Project.parse({"metadata": {"name": name, "labels": labels}, "spec": spec})


def refusal(subject, key):
    return subject.refuse_object(key, namespaced=bool(key.namespace), server=SERVER, name="prod")


def test_the_stock_project_permits_everything_and_an_empty_one_nothing():
    def refusals(subject):
        places = subject.refuse_source("https://git.example/a/b"), subject.refuse_destination(SERVER, "prod", "")
        return [*places, refusal(subject, SECRET), refusal(subject, NAMESPACE)]

    assert not any(refusals(Project.stock_default()))
    assert all(refusals(project()))


def test_a_refused_repository_is_named_without_its_password():
    team = project(sourceRepos=["https://git.example/team/*"])
    assert team.refuse_source("https://GIT.example/team/shop.git") is None
    assert team.refuse_source("https://me:hunter2@git.example/other/shop") == (
        "repository https://git.example/other/shop is not permitted in project team (see its sourceRepos)"
    )


@pytest.mark.parametrize(
    ("destinations", "permitted"),
    [
        ([{"server": "https://*.example", "namespace": "sh*"}], True),
        ([{"name": "prod", "namespace": "shop"}], True),
        ([{"name": "prod", "namespace": "other"}, {"name": "dev", "namespace": "shop"}], False),
        ([{"server": SERVER}], False),
        ([{"server": "*", "namespace": "!kube-*"}], True),
        ([ANYWHERE, {"server": "*", "namespace": "!shop"}], False),
        ([ANYWHERE, {"name": "prod", "namespace": "!shop"}], False),
        ([ANYWHERE, {"name": "dev", "namespace": "!shop"}], True),
        ([ANYWHERE, {"server": "!" + SERVER, "namespace": "*"}], False),
        ([ANYWHERE, {"server": "!" + SERVER, "namespace": "other"}], True),
        ([ANYWHERE, {"name": "!prod", "namespace": "other"}], False),
    ],
)
def test_destinations_hold_for_the_app_and_for_each_object(destinations, permitted):
    team = project(destinations=destinations)
    assert (team.refuse_destination(SERVER, "prod", "shop") is None) == permitted
    assert (refusal(team, SECRET) is None) == permitted


def test_a_project_can_be_limited_to_its_own_clusters():
    team = project(destinations=[ANYWHERE], permitOnlyProjectScopedClusters=True)
    assert team.refuse_destination(SERVER, "prod", "shop", cluster_project="team") is None
    assert "permitOnlyProjectScopedClusters" in team.refuse_destination(SERVER, "prod", "shop")


def test_repositories_and_clusters_that_name_the_project_are_permitted():
    team = project().with_scoped(["https://git.example/shop"], [(SERVER, ["shop"]), ("https://dev.example", [])])
    assert team.refuse_source("https://git.example/shop") is None
    assert team.refuse_destination(SERVER, "", "shop") is None
    assert team.refuse_destination("https://dev.example", "", "any") is None
    assert team.refuse_destination(SERVER, "", "other")


ALL = [{"group": "*", "kind": "*"}]


@pytest.mark.parametrize(
    ("lists", "key", "refused_by"),
    [
        ({}, SECRET, None),
        ({"namespaceResourceWhitelist": None}, SECRET, None),
        ({"namespaceResourceWhitelist": []}, SECRET, "namespaceResourceWhitelist"),
        ({"namespaceResourceWhitelist": [{"group": "apps", "kind": "*"}]}, SECRET, "namespaceResourceWhitelist"),
        ({"namespaceResourceBlacklist": [{"group": "", "kind": "Secret"}]}, SECRET, "namespaceResourceBlacklist"),
        ({"clusterResourceBlacklist": ALL}, SECRET, None),
        ({}, NAMESPACE, "clusterResourceWhitelist"),
        ({"clusterResourceWhitelist": [{"kind": "Namespace", "name": "sh*"}]}, NAMESPACE, None),
        ({"clusterResourceWhitelist": [{"kind": "Namespace", "name": "x*"}]}, NAMESPACE, "clusterResourceWhitelist"),
        ({"clusterResourceWhitelist": ALL, "clusterResourceBlacklist": ALL}, NAMESPACE, "clusterResourceBlacklist"),
    ],
)
def test_a_kind_must_be_listed_and_not_banned(lists, key, refused_by):
    expected = refused_by and f"{key} is not permitted in project team (see its {refused_by})"
    assert refusal(project(destinations=[ANYWHERE], **lists), key) == expected


def test_apps_outside_the_control_namespace_must_be_in_a_listed_one():
    team = project(sourceNamespaces=["team-*", "/^ci-[0-9]+$/", "/(/"])
    candidates = ["argocd", "team-a", "ci-7", "ci-x", "other"]
    assert [each for each in candidates if team.refuse_app_namespace(each, "argocd")] == ["ci-x", "other"]


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"signatureKeys": [{"keyID": "ABC"}]}, "spec.signatureKeys"),
        ({"sourceIntegrity": {"git": {"policies": [{}]}}}, "spec.sourceIntegrity"),
        ({"allowHooks": False}, "spec.allowHooks"),
        ({"destinations": [ANYWHERE, {"region": "eu"}]}, "spec.destinations[1].region"),
        ({"namespaceResourceWhitelist": [{"kind": "*", "name": "x"}]}, "spec.namespaceResourceWhitelist[0].name"),
        ({"signatureKeys": [], "sourceIntegrity": None, "description": "x", "roles": [{"name": "ci"}]}, None),
    ],
)
def test_no_field_is_silently_ignored(spec, field):
    expected = field and f"project team sets {field}, which Lockstep cannot enforce"
    assert project(**spec).refuse_unenforceable() == expected


@pytest.mark.parametrize("spec", [{"sourceRepos": "*"}, {"destinations": ["*"]}, {"orphanedResources": {"warn": "y"}}])
def test_a_malformed_project_names_the_field(spec):
    with pytest.raises(InvalidSpecError, match=f"AppProject team is malformed.*spec.{next(iter(spec))}"):
        project(**spec)


def test_the_first_matching_service_account_is_impersonated():
    accounts = {"shop": "ops:deployer", "broken": "deploy*", "*": "default"}
    rules = [{"server": SERVER, "namespace": where, "defaultServiceAccount": who} for where, who in accounts.items()]
    team = project(destinationServiceAccounts=rules)
    assert team.service_account(SERVER, "shop") == "system:serviceaccount:ops:deployer"
    assert team.service_account(SERVER, "blog") == "system:serviceaccount:blog:default"
    assert team.service_account(SERVER, "", app_namespace="apps") == "system:serviceaccount:apps:default"
    assert team.service_account("https://dev.example", "shop") is None
    with pytest.raises(InvalidSpecError, match="does not name a service account"):
        team.service_account(SERVER, "broken")


def test_orphans_leave_out_what_kubernetes_makes_and_what_the_project_lists():
    assert project().orphans is None
    orphans = project(orphanedResources={"warn": True, "ignore": [{"name": "tls-*"}]}).orphans
    ignored = [
        ("", "ServiceAccount", "shop", "default"),
        ("", "ConfigMap", "shop", "kube-root-ca.crt"),
        ("", "Service", "default", "kubernetes"),
        ("", "Secret", "shop", "tls-shop"),
    ]
    others = [("", "Service", "shop", "kubernetes"), ("apps", "Deployment", "shop", "tls-proxy"), SECRET]
    assert orphans.warn
    assert [key for key in ignored + others if orphans.ignores(ObjectKey(*key))] == ignored


GLOBALS = "- {projectName: base, labelSelector: {matchExpressions: [{key: tier, operator: In, values: [prod]}]}}"


def test_a_selected_project_inherits_permissions_and_bans():
    base = project("base", destinations=[ANYWHERE], namespaceResourceBlacklist=[{"kind": "Secret"}], signatureKeys=[1])
    merged = project(labels={"tier": "prod"}).with_globals(GLOBALS, [base])
    assert refusal(merged, SECRET._replace(kind="ConfigMap")) is None
    assert "Blacklist" in refusal(merged, SECRET)
    assert "signatureKeys of global project base" in merged.refuse_unenforceable()
    assert project(labels={"tier": "dev"}).with_globals(GLOBALS, [base]) == project(labels={"tier": "dev"})


@pytest.mark.parametrize(
    ("setting", "cause"), [(GLOBALS, "inherits from base, which is missing"), ("- [", "globalProjects is malformed")]
)
def test_global_restrictions_that_cannot_be_read_are_not_skipped(setting, cause):
    with pytest.raises(InvalidSpecError, match=cause):
        project(labels={"tier": "prod"}).with_globals(setting, [])


WINDOW = {"kind": "allow", "schedule": "* * * * *", "duration": "1h"}


@pytest.mark.parametrize(
    "spec",
    [
        {"clusterResourceBlacklist": [{"group": "*", "kind": "[ClusterRole"}]},
        {"namespaceResourceBlacklist": [{"group": "{a,b", "kind": "*"}]},
        {"sourceRepos": ["![a"]},
        {"destinations": [{"server": "*", "namespace": "![kube"}]},
        {"destinationServiceAccounts": [{"server": "[a", "defaultServiceAccount": "a"}]},
        {"syncWindows": [WINDOW | {"applications": ["[a"]}]},
    ],
)
def test_a_malformed_pattern_lifts_no_restriction(spec):
    with pytest.raises(InvalidSpecError, match=f"is malformed: .* in spec.{next(iter(spec))} is not a valid pattern"):
        project(**spec)


@pytest.mark.parametrize(
    "spec",
    [
        {"clusterResourceWhitelist": [{"kind": "[a"}]},
        {"sourceRepos": ["https://me:hunter2@git.example/[a"]},
        {"sourceNamespaces": ["/(/"]},
        {"orphanedResources": {"ignore": [{"name": "[a"}]}},
    ],
)
def test_any_other_malformed_pattern_is_a_warning(spec):
    (warning,) = project(description="[", syncWindows=[WINDOW | {"description": "["}], **spec).warnings
    assert f"spec.{next(iter(spec))} is not a valid pattern" in warning
    assert "hunter2" not in warning
