"""argocd-cm and Secrets are read as Argo CD reads them, and what is not understood is named."""

import base64
import json

import pytest

from reconciler.cluster.clusters import connection_for
from reconciler.cluster.context import is_skipped
from reconciler.health.scripts import scripts_in_map
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ConfigError
from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.objects import GroupKind, key_of
from reconciler.model.project import namespace_listed
from reconciler.settings import read_settings
from tests.support.given import ARGO, application, obj, said

SERVER = "https://edge.invalid"
HOME = Connection("https://home.invalid")
HIDDEN = "hunter2"
IGNORE = "resource.customizations.ignoreDifferences."
REPORT = GroupKind("x.io", "PolicyReport")


def secret(kind, annotations=None, **data):
    metadata = {"name": "edge", "labels": {ARGO + "secret-type": kind}, "annotations": annotations}
    return {"metadata": metadata, "data": {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}}


def read(*secrets, config=None, projects=()):
    return read_settings({"argocd-cm": {"data": config}}, secrets, projects, None)


def with_cluster(config=None, annotations=None, **data):
    return read(secret("cluster", annotations, server=SERVER, config=json.dumps(config or {}), **data))


def connection(config, **options):
    return connection_for(with_cluster(config).clusters[SERVER], HOME, **options)


@pytest.mark.parametrize(
    ("value", "skipped", "understood"),
    [
        *((value, True, True) for value in ("true", "True", "TRUE", "t", "T", "1")),
        *((value, False, True) for value in ("false", "False", "FALSE", "f", "F", "0")),
        *((value, False, False) for value in ("yes", "tRUE", " true", "")),
    ],
)
def test_skip_reconcile_on_an_app_or_its_cluster(value, skipped, understood):
    app, settings = application(destination={"server": SERVER}), with_cluster(annotations=said(skip_reconcile=value))
    assert is_skipped(app, settings) == skipped
    assert is_skipped(app.with_metadata(annotations=said(skip_reconcile=value)), with_cluster()) == skipped
    assert ["skip-reconcile" in problem for problem in settings.problems] == ([] if understood else [True])


def test_the_keys_of_a_clusters_config_may_be_in_any_case():
    proper = {"bearerToken": "a", "proxyUrl": "http://proxy.invalid", "tlsClientConfig": {"serverName": "b"}}
    other = {"BearerToken": "a", "proxyURL": "http://proxy.invalid", "TLSClientConfig": {"servername": "b"}}
    assert connection(other) == connection(proper) != connection({})
    assert with_cluster(other).problems == ()


def test_of_two_spellings_the_last_counts_unless_it_is_null_and_objects_are_merged():
    twice = {"bearerToken": "a", "BearerToken": "b", "BEARERTOKEN": None}
    twice |= {"tlsClientConfig": {"insecure": True}, "TLSClientConfig": {"serverName": "c"}}
    assert connection(twice) == connection(
        {"bearerToken": "b", "tlsClientConfig": {"insecure": True, "serverName": "c"}}
    )


def test_an_aws_role_is_assumed_however_its_key_is_spelt(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    plugin = connection({"awsAuthConfig": {"clusterName": "edge", "roleArn": "deployer"}}).credentials
    assert plugin.args == ("aws", "--cluster-name", "edge", "--role-arn", "deployer")


def test_a_program_needs_consent_in_any_spelling_and_its_variables_keep_their_case():
    env = {"a": "1", "A": "2"}
    config = {"ExecProviderConfig": {"Command": "login", "APIVersion": "client.authentication.k8s.io/v1", "Env": env}}
    with pytest.raises(ConfigError, match="--allow-exec"):
        connection(config, allow_exec=False)
    assert dict(connection(config).credentials.env) == env


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (with_cluster({"awsAuthConfig": {"clusterName": "a", "role_arn": HIDDEN}}), "awsAuthConfig.role_arn"),
        (with_cluster({"token": HIDDEN}), "token"),
        (with_cluster({f"Bearer {HIDDEN}": ""}), "config"),
        (with_cluster(clusterResources=HIDDEN), "clusterResources"),
        (with_cluster(Namespaces=HIDDEN), "Namespaces"),
    ],
)
def test_what_is_not_understood_in_a_cluster_secret_is_named_without_its_value(settings, named):
    (warning,) = settings.clusters[SERVER].warnings
    assert "Secret edge" in warning
    assert named in warning
    assert HIDDEN not in warning
    assert settings.warnings == (warning,)


def test_an_unknown_key_in_argocd_cm_or_a_repository_secret_is_named_without_its_value():
    settings = read(secret("repository", url=SERVER, Password=HIDDEN), config={"resource.exclusion": "[]", "url": "a"})
    assert settings.warnings == (
        "argocd-cm: resource.exclusion: Lockstep does not read it",
        "Secret edge: Password: Lockstep does not read it",
    )


@pytest.mark.parametrize(("value", "insecure"), [("True", [True]), ("1", [True]), ("F", [False]), ("tRUE", [])])
def test_a_boolean_in_a_repository_secret(value, insecure):
    settings = read(secret("repository", url=SERVER, insecure=value))
    assert [each.insecure for each in settings.credentials.repositories] == insecure
    assert bool(settings.problems) == (not insecure)


@pytest.mark.parametrize(
    ("key", "value", "is_on", "expected"),
    [
        ("application.sync.impersonation.enabled", "True", lambda found: found.impersonates, False),
        ("application.sync.impersonation.enforced", "False", lambda found: found.enforces_impersonation, True),
        ("cluster.inClusterEnabled", "0", lambda found: IN_CLUSTER_SERVER in found.clusters, True),
        ("helm.enable", "True", lambda found: found.render.helm_enabled, False),
    ],
)
def test_a_switch_that_argocd_compares_as_text_has_no_other_spelling(key, value, is_on, expected):
    settings = read(config={key: value})
    assert is_on(settings) == expected
    (problem,) = settings.problems
    assert key in problem
    assert problem.endswith(f"counts as {str(expected).lower()}")


@pytest.mark.parametrize(
    ("rule", "covered", "problem"),
    [
        ("{kinds: [PolicyReport]}", True, ""),
        ("{kinds: ['*'], apiGroups: ['*.io']}", True, ""),
        ("{Kinds: [Other]}", False, ""),
        ("{APIGroups: [other.io]}", False, ""),
        ("{kinds: ['*Report']}", False, "'*Report'"),
        ("{kinds: ['{PolicyReport,Other}']}", False, "'{PolicyReport,Other}'"),
        ("{kind: [Other]}", True, "kind is not a known field"),
    ],
)
@pytest.mark.parametrize("key", ["resource.exclusions", "resource.inclusions"])
def test_a_kind_is_excluded_or_included_by_its_name_or_a_lone_star(key, rule, covered, problem):
    settings = read(config={key: f"- {rule}"})
    assert settings.kinds.excludes(REPORT, SERVER) == (covered == (key == "resource.exclusions"))
    assert [problem in each for each in settings.problems] == ([True] if problem else [])


@pytest.mark.parametrize(
    "config",
    [
        {"resource.customizations.ignoreDifferences.ConfigMap": "JSONPointers: [/data]"},
        {"resource.customizations": "ConfigMap: {IgnoreDifferences: 'jsonpointers: [/data]'}"},
    ],
)
def test_the_fields_of_an_ignore_rule_may_be_in_any_case(config):
    settings = read(config=config)
    proper = read(config={"resource.customizations.ignoreDifferences.ConfigMap": "jsonPointers: [/data]"})
    assert settings.diff.rules_for(key_of(obj("a")), ()) == proper.diff.rules_for(key_of(obj("a")), ())
    assert settings.problems == ()


def test_so_may_those_of_compare_options_and_health_scripts():
    options = "resource.compareoptions"
    assert (
        read(config={options: "IgnoreAggregatedRoles: true"}).diff
        == read(config={options: "ignoreAggregatedRoles: true"}).diff
    )
    assert scripts_in_map({"resource.customizations": "Pod: {Health.lua: x}"})["Pod"].source == "x"


@pytest.mark.parametrize(
    ("entry", "inherited", "problems"),
    [
        ("{ProjectName: base, LabelSelector: {MatchLabels: {tier: prod}}}", (), 0),
        ("{projectName: base, selector: {matchLabels: {tier: prod}}}", ("a",), 1),
    ],
)
def test_the_fields_of_a_global_project(entry, inherited, problems):
    projects = [{"metadata": {"name": "base"}, "spec": {"sourceRepos": ["a"]}}, {"metadata": {"name": "shop"}}]
    settings = read(config={"globalProjects": f"- {entry}"}, projects=projects)
    assert (settings.project("shop").source_repos, len(settings.problems)) == (inherited, problems)


@pytest.mark.parametrize(
    "text",
    ["a: !!bool maybe", "a: !!timestamp x", 'a: "\\U99999999"', 'jqPathExpressions: ["\\ud800"]', "? 0x" + "f" * 4000],
    ids=lambda text: text[:20],
)
def test_yaml_that_breaks_the_parser_is_malformed_like_any_other(text):
    for key in ("globalProjects", "resource.compareoptions", "resource.customizations", IGNORE + "all"):
        settings = read(config={key: text})
        assert [key in problem and "not valid YAML" in problem for problem in settings.problems] == [True]
        assert not settings.fatal
    with pytest.raises(InvalidSpecError, match="not valid YAML"):
        scripts_in_map({"resource.customizations": text})
    read(config={"resource.exclusions": text})  # has a reader of its own


def test_a_project_that_breaks_its_parser_fails_alone():
    window = {"kind": "deny", "schedule": "* * * * *", "duration": "1h", "timeZone": "a/" * 900 + "b"}
    settings = read(projects=[{"metadata": {"name": "odd"}, "spec": {"syncWindows": [window]}}])
    assert settings.projects["odd"].startswith("AppProject odd ")
    assert settings.project("default")
    assert not settings.fatal


@pytest.mark.parametrize("pattern", ["/a{99999999999}/", "/(?u)(?a)a/"])
def test_a_namespace_pattern_that_does_not_compile_matches_nothing(pattern):
    assert not namespace_listed([pattern], "a")


def test_build_options_are_split_at_white_space_whatever_their_quotes():
    settings = read(config={"kustomize.buildOptions": "--enable-helm\n --helm-command 'my helm"})
    assert settings.render.kustomize_build_options == {"": ("--enable-helm", "--helm-command", "'my", "helm")}
    assert not settings.fatal


@pytest.mark.parametrize(
    "proxy",
    [
        *(f"http://u:{HIDDEN}{mark}x@127.0.0.1:1" for mark in "/?# "),
        f"http://{HIDDEN}:12/x@127.0.0.1:1",
        f"{HIDDEN}/x@127.0.0.1:1",
        f"http://u:{HIDDEN}",
        f"http://u:x@{HIDDEN}@127.0.0.1:99999",
    ],
)
def test_a_malformed_proxy_is_refused_without_being_quoted(proxy):
    settings = read(secret("repository", url=SERVER, proxy=proxy), secret("repo-creds", url=SERVER, proxy=proxy))
    assert settings.credentials.repositories == settings.credentials.templates == ()
    assert ["proxy is not a valid URL" in problem for problem in settings.problems] == [True, True]
    with pytest.raises(ConfigError, match="proxy is not a valid URL") as refusal:
        connection({"proxyUrl": proxy})
    from_git = settings.credentials.redact(f"Unsupported proxy syntax in '{proxy}'")
    assert HIDDEN not in f"{settings.warnings} {refusal.value} {from_git}"


@pytest.mark.parametrize("proxy", ["proxy:3128", "http://u:a%2F@b@proxy.invalid:3128/", "socks5://[::1]:1080"])
def test_a_well_formed_proxy_is_kept(proxy):
    assert read(secret("repository", url=SERVER, proxy=proxy)).credentials.lookup(SERVER, "").proxy == proxy


@pytest.mark.parametrize(("kind", "url"), [("repository", f"{SERVER}/a.git"), ("repo-creds", f"{SERVER}/a")])
def test_a_malformed_secret_is_named_to_the_apps_that_it_was_meant_for(kind, url):
    malformed = secret(kind, url=url, project="shop", password=HIDDEN, insecure="maybe")
    credentials = read(malformed).credentials
    with pytest.raises(RenderError, match=r"^Secret edge is ignored: insecure must be true or false$"):
        credentials.lookup(f"{SERVER}/a", "shop")
    assert not credentials.lookup(f"{SERVER}/a", "other").has_credentials
    assert not credentials.lookup(f"{SERVER}/b", "shop").has_credentials
    replaced = read(malformed, secret("repository", url=f"{SERVER}/a", password="right")).credentials
    assert replaced.lookup(f"{SERVER}/a", "shop").password == "right"


@pytest.mark.parametrize(
    ("key", "text", "is_fatal"),
    [
        ("resource.exclusions", "- apiGroups: ['[a']", True),
        ("resource.exclusions", "- clusters: ['[a']", True),
        ("resource.inclusions", "- clusters: ['[a']", True),
        ("resource.inclusions", "- apiGroups: ['[a']", False),
        ("resource.customizations", "'[a/B': {health.lua: x}", False),
    ],
)
def test_a_malformed_pattern_in_argocd_cm_is_fatal_if_it_would_let_more_be_managed(key, text, is_fatal):
    settings = read(config={key: text})
    (problem,) = filter(None, (settings.fatal, *settings.problems))
    assert key in problem
    assert "not a valid pattern" in problem
    assert bool(settings.fatal) == is_fatal


def test_a_malformed_namespace_pattern_is_a_warning():
    params = {"argocd-cmd-params-cm": {"data": {"application.namespaces": "a-*, /^b/, /(/, [c"}}}
    projects = [{"metadata": {"name": "shop"}, "spec": {"sourceNamespaces": ["[d"]}}]
    problems = read_settings(params, (), projects, None).problems
    assert [problem.split("'")[1] for problem in problems] == ["/(/", "[c", "[d"]
