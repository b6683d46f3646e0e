"""Whole generations, from the real Git and Helm."""

import anyio
import pytest

from reconciler.generators import git
from reconciler.generators.generate import Generators
from reconciler.generators.http import Http
from reconciler.model.application import RESOURCES_FINALIZER
from reconciler.model.application_set import ApplicationSet
from reconciler.model.errors import LockstepError
from reconciler.sandbox.git import Symlink
from reconciler.settings import ClusterSecret, Settings
from tests.support.engine import open_renderer

CLUSTERS = tuple(
    ClusterSecret(name, f"https://{name}.example", "", {"tier": tier}, {})
    for name, tier in {"east": "test", "west": "prod"}.items()
)
FILES = dict.fromkeys(
    (
        *("app.json", "apps/cart/app.json", "apps/cart/eu/app.json", "apps/cart-v2/app.json", "apps/.old/app.json"),
        *("apps/é/app.json", "apps/[x]/app.json", "apps/{cart}/app.json"),
    ),
    "{}",
)
NEW_GLOBS = {"applicationsetcontroller.enable.new.git.file.globbing": "true"}


@pytest.fixture
async def generate(binaries, tmp_path):
    async with open_renderer(tmp_path / "work") as renderer, Http() as http:

        async def generate(name, *generators, params=None, **spec):
            template = {"metadata": {"name": name, "namespace": "other"}, "spec": {"project": "shop"}}
            spec = {"generators": generators, "template": template, "goTemplate": "{{." in name} | spec
            appset = ApplicationSet({"metadata": {"name": "fleet", "namespace": "argocd"}, "spec": spec})
            settings = Settings(params=params or {}, cluster_secrets=CLUSTERS)
            run = Generators(renderer, http, None, "argocd").generate
            return (await run(appset, settings, not_before=anyio.current_time(), uncached=False)).apps

        yield generate


@pytest.fixture
def names(generate):
    async def names(*arguments, **options):
        return [app["metadata"]["name"] for app in await generate(*arguments, **options)]

    return names


def listed(*elements, **more):
    return {"list": {"elements": list(elements), **more}}


def matrix(*generators):
    return {"matrix": {"generators": list(generators)}}


def merge(key, *generators):
    return {"merge": {"mergeKeys": [key], "generators": list(generators)}}


def clusters(tier, **more):
    return {"clusters": {"selector": {"matchLabels": {"tier": tier}}, **more}}


def in_git(repo, kind, *patterns):
    paths = [{"path": each.lstrip("!"), "exclude": each.startswith("!")} for each in patterns]
    return {"git": {"repoURL": repo.url, "revision": "main", kind: paths}}


async def test_an_app_is_in_its_sets_namespace_with_a_finalizer_unless_resources_are_preserved(generate):
    generator = listed({"id": "a", "values": {"size": "s"}})
    assert await generate("{{id}}-{{values.size}}", generator) == [
        {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": "a-s", "namespace": "argocd", "finalizers": [RESOURCES_FINALIZER]},
            "spec": {"project": "shop", "destination": {}},
        }
    ]
    [app] = await generate("{{id}}", generator, syncPolicy={"preserveResourcesOnDeletion": True})
    assert "finalizers" not in app["metadata"]


async def test_only_a_top_level_generator_has_a_template_of_its_own(names):
    own = listed({"id": "a"}, template={"metadata": {"name": "own-{{id}}"}})
    assert await names("{{id}}", own, listed({"id": "b"}), matrix(own, listed({"n": "1"}))) == ["own-a", "b", "a"]


async def test_a_patch_is_filled_for_each_app(generate):
    patch = "{{ if .auto }}spec: {project: admin, syncPolicy: {automated: {prune: {{ .auto }}}}}{{ end }}"
    elements = listed({"id": "a", "auto": True}, {"id": "b", "auto": False})
    automated, manual = await generate("{{.id}}", elements, templatePatch=patch)
    assert "syncPolicy" not in manual["spec"]
    assert automated["spec"] == manual["spec"] | {"syncPolicy": {"automated": {"prune": True}}}


async def test_a_post_selector_sees_nested_parameters_and_values(names):
    selector = {"matchLabels": {"metadata.labels.tier": "prod", "values.url": "https://west.example/"}}
    assert await names("{{.name}}", {"clusters": {"values": {"url": "{{.server}}/"}}, "selector": selector}) == ["west"]


async def test_a_flat_list_of_clusters_gives_one_app(names):
    name = "{{range .clusters}}{{.name}}.{{end}}"
    assert await names(name, {"clusters": {"flatList": True}}) == ["east.west.in-cluster."]


@pytest.mark.parametrize("dot", ["", "."], ids=["flat", "go"])
async def test_values_at_any_depth_of_a_matrix_may_use_either_generators_parameters(names, dot):
    def tag(name):
        return "{{" + dot + name + "}}"

    tiers = listed({"tier": "prod"}, {"tier": "test"})
    inner = clusters(tag("tier"), values={"outer": tag("tier"), "own": tag("name")})
    name = f"{tag('values.outer')}-{tag('values.own')}"
    assert await names(name, matrix(tiers, inner)) == ["prod-west", "test-east"]
    nested = merge("name", inner, clusters("test", values={"own": "other"}))
    assert await names(name, matrix(tiers, nested)) == ["prod-west", "test-other"]


async def test_an_empty_element_leaves_a_matrixs_second_generator_unfilled(names):
    generator = matrix(listed({}, {"a": "1"}), listed({"id": "{{.a}}"}))
    assert await names("{{.id}}", generator, goTemplateOptions=["missingkey=error"]) == ["{{.a}}", "1"]


async def test_files_give_parameters_and_may_feed_a_list(names, git_repo):
    git_repo.commit({"a/one.yaml": "size: {cpu: 2}", "b/many.json": '[{"size": {"cpu": 0.5}}, {}]', "c/empty.yaml": ""})
    found = await names("{{path}} {{size.cpu}}", in_git(git_repo, "files", "*"))
    assert found == ["a 2", "b 0.5", "b {{size.cpu}}", "c {{size.cpu}}"]
    generator = matrix(in_git(git_repo, "files", "a/*"), listed(elementsYaml="[{{ toJson .size }}]"))
    assert await names("{{.path.filename}} {{.cpu}}", generator) == ["one.yaml 2"]


async def test_directories_match_one_level_and_an_exclusion_always_wins(names, git_repo):
    git_repo.commit(FILES)
    for patterns, expected in {
        ("*",): ["apps"],
        ("apps/**",): ["[x]", "cart", "cart-v2", "{cart}", "é"],
        ("!apps/cart", "apps/c*", "apps/*/*"): ["eu", "cart-v2"],
        ("apps/[^c]",): ["é"],
        ("apps/[!c]art",): ["cart"],
        ("apps/{cart}",): ["{cart}"],
    }.items():
        assert await names("{{path.basename}}", in_git(git_repo, "directories", *patterns)) == expected, patterns


async def test_file_patterns_select_what_git_ls_files_does(names, git_repo, tmp_path):
    git_repo.commit(FILES)
    clone = git_repo.clone(tmp_path / "clone")
    for pattern in (
        *(".", "*.json", "**/app.json", "./app.json", "app.json/", "apps/cart", "apps/cart/", "apps//cart/../cart/*"),
        *("apps/*/app.json", "apps/**/app.json", "apps/*/eu", "apps/*.json/", "apps/?/*", "apps/??/*", "APPS/*"),
        *("apps/[x]/app.json", "apps/[!c]*", "apps/[^c]*", "apps/{cart}/*", r"apps/\[x\]/*"),
    ):
        expected = clone.git("-c", "core.quotePath=false", "ls-files", "--", pattern).splitlines()
        found = await names("{{path}}/{{path.filename}}", in_git(git_repo, "files", pattern))
        assert [path.removeprefix("./") for path in found] == expected, pattern


async def test_the_new_globs_stop_at_a_slash_and_follow_symlinks(names, git_repo):
    git_repo.commit(FILES | {"linked": Symlink("apps/cart/eu")})
    for patterns, expected in {
        ("apps/c*/app.json",): ["apps/cart-v2", "apps/cart"],
        ("apps/cart/**/app.json",): ["apps/cart", "apps/cart/eu"],
        ("apps/{cart,é}/*.json",): ["apps/cart", "apps/é"],
        ("**/app.json", "!apps/**"): [".", "linked"],
    }.items():
        assert await names("{{path}}", in_git(git_repo, "files", *patterns), params=NEW_GLOBS) == expected, patterns


async def test_a_bad_pattern_or_file_fails_the_whole_generation(names, git_repo, monkeypatch):
    monkeypatch.setattr(git, "_MOST_BYTES", 100)
    git_repo.commit({"text.yaml": "words", "cut.json": '{"a": [', "lost.yaml": Symlink("no"), "big.yaml": "#" * 101})
    for pattern, message in {
        "apps/[a": "not a valid pattern",
        "/text.yaml": "outside the repository",
        "../*": "outside the repository",
        ":(glob)*": "not supported",
        "[[:alpha:]]*": "not supported",
        "text.yaml": "text.yaml holds neither a mapping nor a list",
        "cut.json": "cut.json:1: invalid",
        "lost.yaml": "leads to no file",
        "big.yaml": "over the limit",
    }.items():
        with pytest.raises(LockstepError, match=rf"generators\[1\]: .*{message}"):
            await names("{{id}}", listed({"id": "a"}), in_git(git_repo, "files", pattern))


async def test_what_cannot_be_generated_is_refused_by_name(names):
    one = listed({"id": "a"})
    rows, columns = (listed(*({name: str(n)} for n in range(101))) for name in "ab")
    for message, generator in {
        "the clusterDecisionResource generator is not supported": {"clusterDecisionResource": {}},
        "names none of these generators": {},
        "exactly two generators, and has 3": matrix(one, one, one),
        "may name only one generator": matrix(one, one | {"clusters": {}}),
        "two or more generators": merge("id", one),
        "a list element is malformed": listed({"id": 1}),
        "elementsYaml is malformed": listed(elementsYaml="id: a"),
        "git is malformed": {"git": {"repoURL": "", "files": "*"}},
        "the limit of 10,000": matrix(rows, columns),
    }.items():
        with pytest.raises(LockstepError, match=message):
            await names("{{id}}", generator)
