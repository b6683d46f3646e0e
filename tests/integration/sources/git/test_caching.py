"""Which changes cause a render, and that a cached render is never another than a fresh one."""

import random
import tempfile
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from redis.asyncio import Redis

from cache.manifests import open_manifest_cache
from reconciler.model.errors import RenderError
from reconciler.model.render import Capabilities, Render, SourceRender
from reconciler.sandbox.git import Symlink
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer, RendererStats
from reconciler.sources.tools.context import Context
from reconciler.sources.tools.detect import prepare
from reconciler.sources.tree import FolderTree
from tests.support.chartservers import Helm, WebServer, chart_files
from tests.support.engine import app, app_of, config_map, latest, latest_of_all, names, open_renderer

TEMPLATE = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.name }}\n"
CHART = {"chart/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n", "chart/templates/map.yaml": TEMPLATE}


async def cost_of(renderer, requests):
    renderer.stats = RendererStats()
    return await latest_of_all(renderer, requests), renderer.stats


@pytest.mark.slow
async def test_a_commit_to_one_of_a_thousand_apps_costs_one_fetch_and_one_render(
    tmp_path, new_repo, redis_server, started
):
    repo = new_repo({f"apps/{index}/map.yaml": config_map(f"app-{index}") for index in range(1000)})
    requests = [app(repo.url, f"apps/{index}") for index in range(1000)]
    async with open_renderer(tmp_path, redis_url=redis_server.url) as renderer:
        _, cost = await cost_of(renderer, requests)
        assert cost == RendererStats(ls_remotes=1, fetches=1, renders=1000)
        commit = repo.commit({"apps/500/map.yaml": config_map("changed")})
        started.clear()
        renders, cost = await cost_of(renderer, requests)
    assert cost == RendererStats(ls_remotes=1, fetches=1, renders=1, cache_hits=999)
    assert [command[1] for command in started if command[1] != "cat-file"] == ["ls-remote", "fetch", "ls-tree"]
    assert [names(render) for render in renders] == [["changed" if i == 500 else f"app-{i}"] for i in range(1000)]
    assert {render.revisions for render in renders} == {(commit,)}


async def test_a_shared_base_renders_exactly_its_users(binaries, renderer, new_repo):
    files = {f"bases/{base}/kustomization.yaml": "resources: [map.yaml]" for base in "ab"}
    files |= {f"bases/{base}/map.yaml": config_map(base) for base in "ab"}
    files |= {f"apps/{i}/kustomization.yaml": f"resources: [../../bases/{base}]" for i, base in enumerate("aabbb")}
    repo = new_repo(files)
    requests = [app(repo.url, f"apps/{index}") for index in range(5)]
    await latest_of_all(renderer, requests)
    repo.commit({"bases/a/map.yaml": config_map("new")})
    renders, cost = await cost_of(renderer, requests)
    assert [names(render)[0] for render in renders] == ["new", "new", "b", "b", "b"]
    assert (cost.renders, cost.cache_hits) == (2, 3)


async def test_a_shared_values_file_renders_exactly_its_users(binaries, renderer, new_repo):
    repo = new_repo(CHART | {f"values/{name}.yaml": f"name: {name}" for name in "ab"})
    requests = [
        app(repo.url, "chart", helm={"releaseName": f"app-{index}", "valueFiles": [f"../values/{name}.yaml"]})
        for index, name in enumerate("aabbb")
    ]
    await latest_of_all(renderer, requests)
    repo.commit({"values/a.yaml": "name: new"})
    renders, cost = await cost_of(renderer, requests)
    assert [names(render)[0] for render in renders] == ["new", "new", "b", "b", "b"]
    assert (cost.renders, cost.cache_hits) == (2, 3)


async def test_a_warm_render_starts_no_process(binaries, renderer, new_repo, plugin, started):
    repo = new_repo(
        CHART
        | {"chart/values.yaml": "name: chart", "app/map.yaml": config_map("a")}
        | {"app/kustomization.yaml": "resources: [map.yaml]", "overlay/kustomization.yaml": "resources: [../app]"}
        | {"code/main.jsonnet": str(config_map("code"))}
    )
    requests = [app(repo.url, path) for path in ("chart", "overlay", "code")]
    requests.append(app(repo.url, plugin=plugin("cat map.yaml")))
    cold = await latest_of_all(renderer, requests)
    started.clear()
    assert [await renderer.render(request, cold[0].revisions) for request in requests] == cold
    assert started == []


async def test_a_chart_from_a_repository_is_keyed_by_its_content_and_its_refs(binaries, renderer, new_repo, tmp_path):
    Helm(binaries.helm, tmp_path).publish(tmp_path / "site", chart_files("web") | {"templates/config.yaml": TEMPLATE})
    values = new_repo({"prod.yaml": "name: first"})
    with WebServer(tmp_path / "site").running() as server:
        request = app_of(
            {"repoURL": server.url, "chart": "web", "targetRevision": "1.x", "helm": {"valueFiles": ["$v/prod.yaml"]}},
            {"repoURL": values.url, "ref": "v"},
        )
        render = await latest(renderer, request)
        assert (names(render), render.revisions[0]) == (["first"], "1.0.0")
        assert await latest(renderer, request) == render
        values.commit({"prod.yaml": "name: second"})
        assert names(await latest(renderer, request)) == ["second"]
        assert (renderer.stats.renders, server.count(".tgz")) == (2, 1)
        await latest(renderer, request, fresh=True)
        assert server.count(".tgz") == 2


async def test_a_cached_render_keeps_the_type_that_discovery_by_command_found(renderer, repo, plugin):
    plugin("false", discover="discover: {find: {command: ['true']}}")
    cold = await latest(renderer, app(repo.url))
    assert cold.sources[0].source_type == "Directory"
    assert await latest(renderer, app(repo.url)) == cold
    assert renderer.stats.cache_hits == 1


async def test_new_capabilities_render_a_chart_again(binaries, renderer, new_repo):
    template = TEMPLATE.replace(
        ".Values.name", '.Capabilities.APIVersions.Has "example.com/v1" | ternary "has" "lacks"'
    )
    request = app(new_repo(CHART | {"chart/templates/map.yaml": template}).url, "chart")
    assert names(await latest(renderer, request)) == ["lacks"]
    later = replace(request, capabilities=Capabilities("1.34.0", ("example.com/v1",)))
    assert names(await latest(renderer, later)) == ["has"]


async def test_a_missed_input_is_rendered_from_the_whole_commit_and_keyed_by_it(renderer, new_repo, monkeypatch):
    async def no_imports(*_):
        return frozenset()

    monkeypatch.setattr("reconciler.sources.tools.jsonnet.Jsonnet.imports", no_imports)
    repo = new_repo(
        {"app/main.jsonnet": "import '../lib/map.libsonnet'", "lib/map.libsonnet": str(config_map("first"))}
    )
    assert names(await latest(renderer, app(repo.url))) == ["first"]
    assert names(await latest(renderer, app(repo.url))) == ["first"]
    assert (renderer.stats.renders, renderer.stats.cache_hits) == (2, 1)
    repo.commit({"lib/map.libsonnet": str(config_map("second"))})
    assert names(await latest(renderer, app(repo.url))) == ["second"]


@pytest.fixture
def fickle(tmp_path, repo, plugin):
    """An app whose objects change though its commit does not, and the way to change them."""
    output = tmp_path / "output"

    def gives(*object_names):
        output.write_text("\n---\n".join(str(config_map(name)) for name in object_names))

    return app(repo.url, plugin=plugin(f"cat {output}")), gives


async def test_an_empty_render_is_never_cached(renderer, fickle):
    request, gives = fickle
    gives()
    assert names(await latest(renderer, request)) == []
    gives("back")
    assert names(await latest(renderer, request)) == ["back"]


async def test_a_fresh_render_bypasses_the_cache_and_replaces_the_entry_only_if_told(renderer, fickle):
    request, gives = fickle
    gives("old")
    await latest(renderer, request)
    gives("new")
    assert names(await latest(renderer, request, fresh=True, store=False)) == ["new"]
    assert names(await latest(renderer, request)) == ["old"]
    await latest(renderer, request, fresh=True)
    gives("newer")
    assert names(await latest(renderer, request)) == ["new"]


async def test_a_distrusted_render_is_made_again(renderer, fickle):
    request, gives = fickle
    gives("half")
    doubted = await latest(renderer, request)
    gives("half", "rest")
    await renderer.distrust(doubted)
    assert names(await latest(renderer, request)) == ["half", "rest"]


async def test_each_fault_of_redis_costs_one_render_and_nothing_else(tmp_path, repo, redis_server, eventually):
    async with (
        Redis.from_url(redis_server.url) as redis,
        open_manifest_cache(redis_server.url, b"key", deadline=0.5, pause=0) as cache,
        Renderer(cache, tmp_path, RenderOptions()) as renderer,
    ):
        expected = await latest(renderer, app(repo.url))

        async def renders():
            before = renderer.stats.renders
            assert await renderer.render(app(repo.url), expected.revisions) == expected
            return renderer.stats.renders - before

        async def is_warm():
            return await renders() == 0

        async def empty():
            await redis.set(*await redis.keys(), b"")

        async def fill():
            await redis.flushall()
            await redis.config_set("maxmemory", 1)

        async def freeze():
            redis_server.pause()

        for fault in (empty, redis.flushall, fill, freeze, redis_server.stop):
            await eventually(is_warm)
            await fault()
            assert await renders() == 1, fault
            await redis_server.start()
            await redis.config_set("maxmemory", 0)


def random_change(chance):
    name = f"n{chance.randrange(3)}"  # few, so that old states come back
    choices = {
        "plain/a.yaml": [config_map(name), None, Symlink("../shared/one.yaml"), Symlink("../alias/two.yaml")],
        "plain/deep/b.yaml": [config_map(f"deep-{name}"), None],
        "plain/code.jsonnet": ["import '../shared/lib.libsonnet'", None],
        "plain/.argocd-source.yaml": ["directory: {recurse: true}", "directory: {exclude: a.yaml}", None],
        "shared/one.yaml": [config_map(f"one-{name}"), None],
        "shared/two.yaml": [config_map(f"two-{name}")],
        "shared/lib.libsonnet": [str(config_map(f"lib-{name}"))],
        "second/two.yaml": [config_map(f"second-{name}")],
        "alias": [Symlink("shared"), Symlink("second")],
        "base/map.yaml": [config_map(f"base-{name}")],
        "extra/kustomization.yaml": [
            f"{{kind: Component, apiVersion: kustomize.config.k8s.io/v1alpha1, nameSuffix: {name}}}"
        ],
        "extra": [None],
        "chart/values.yaml": [f"name: chart-{name}", Symlink("../values/a.yaml")],
        "values/a.yaml": [f"name: a-{name}", None],
        "values/more/b.yaml": [f"name: b-{name}", None],
        "README": [name],
    }
    return {path: chance.choice(choices[path]) for path in chance.sample(sorted(choices), 3)}


async def check_out(repo, commit, root):
    root.mkdir()
    repo.git("archive", f"--output={root}.tar", commit)
    await anyio.run_process(["tar", "-xf", f"{root}.tar", "-C", root])


async def from_a_checkout(root, request, commit):
    """The tool on a complete checkout by git, with neither keys nor exports: it would show an input that both miss."""
    scratch = Path(tempfile.mkdtemp(dir=root.parent))
    context = Context(request, commit, FolderTree(root), {}, RenderOptions(), charts=None)
    recipe = await prepare(request.sources[0], context)
    return Render((SourceRender(commit, "", tuple(await recipe.generate(root, {}, scratch))),))


async def outcome(rendering):
    try:
        return (await rendering).digest
    except RenderError:
        return None


@pytest.mark.parametrize("seed", range(2))
async def test_a_cached_render_always_equals_a_fresh_one(binaries, renderer, new_repo, tmp_path, seed):
    repo = new_repo(
        CHART
        | {
            "chart/values.yaml": "name: chart",
            "plain/keep.yaml": config_map("keep"),
            "base/map.yaml": config_map("base"),
        }
        | {"base/kustomization.yaml": "resources: [map.yaml]", "overlay/kustomization.yaml": "resources: [../base]"}
    )
    value_files = ["/values/a.yaml", "../values/**/b.yaml"]
    requests = [
        app(repo.url, "plain"),
        app(repo.url, "overlay", kustomize={"components": ["../extra"], "ignoreMissingComponents": True}),
        app(repo.url, "chart", helm={"valueFiles": value_files, "ignoreMissingValueFiles": True}),
    ]

    chance, seen = random.Random(seed), set()
    for _ in range(10):
        commit = repo.commit(random_change(chance))
        await check_out(repo, commit, tmp_path / commit)
        for request in requests:
            seen.add(fresh := await outcome(from_a_checkout(tmp_path / commit, request, commit)))
            assert await outcome(renderer.render(request, [commit])) == fresh, request.sources
    assert len(seen) > len(requests) + 1
    assert renderer.stats.cache_hits
