import anyio
import pytest

from cache.manifests import open_manifest_cache
from reconciler.model.render import RenderRequest
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer
from tests.support.chartservers import BASIC, LOGIN, Answer, chart_files, secret


@pytest.fixture
async def renderer(binaries, tmp_path):
    async with (
        open_manifest_cache(None, b"k" * 32) as cache,
        Renderer(cache, tmp_path / "work", RenderOptions()) as renderer,
    ):
        yield renderer


@pytest.fixture
def render(renderer, settings):
    """Returns the first source's revision, and each ConfigMap's data by name."""

    async def render(*sources, fresh=False):
        renderer.configure(credentials=settings())
        request = RenderRequest("shop", "shop", "team", "prod", sources)
        revisions = await renderer.resolve(request, not_before=anyio.current_time())
        objects = (await renderer.render(request, revisions, fresh=fresh)).objects()
        return revisions[0], {obj["metadata"]["name"]: obj["data"] for obj in objects}

    return render


async def test_a_chart_from_a_private_repository_takes_values_from_git(
    serve, render, renderer, settings, authority, git_repo
):
    server = serve(authority=authority, authorization=BASIC)
    settings.use(secret(url=server.url, type="helm", **LOGIN))
    git_repo.commit({"prod.yaml": "greeting: from Git"})
    chart = {
        "repoURL": server.url,
        "chart": "web",
        "targetRevision": "~1.2",
        "helm": {"valueFiles": ["$values/prod.yaml"]},
    }
    for _ in range(2):
        rendered = await render(chart, {"repoURL": git_repo.url, "ref": "values"})
        assert rendered == ("1.2.0", {"web": {"version": "1.2.0", "greeting": "from Git"}})
    assert (renderer.stats.renders, server.count(".tgz")) == (1, 1)


async def test_a_chart_from_a_registry_takes_values_from_a_url(registry, serve, render, settings):
    server, url = serve(), f"{registry.token}/charts"
    server.routes["/prod.yaml"] = Answer(body=b"greeting: from a URL")
    settings.use(secret(url=url, enableOCI="true", **LOGIN))
    chart = {
        "repoURL": url,
        "chart": "web",
        "targetRevision": "2.x",
        "helm": {"valueFiles": [f"{server.url}/prod.yaml"]},
    }
    assert await render(chart) == ("2.0.0", {"web": {"version": "2.0.0", "greeting": "from a URL"}})


async def test_a_generic_source_is_rendered_from_its_path(registry, render):
    manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {a: b}}"
    digest = registry.push_files(
        "public/plain", "v1", {f"{name}/config.yaml": manifest % name for name in ("dev", "prod")}
    )
    source = {"repoURL": f"oci://{registry.token}/public/plain", "targetRevision": "v1", "path": "prod"}
    assert await render(source) == (digest, {"prod": {"a": "b"}})
    chart = {"repoURL": f"oci://{registry.token}/public/web", "targetRevision": "1.0.0", "path": "."}
    assert (await render(chart))[1] == {"web": {"version": "1.0.0", "greeting": "hello"}}


async def test_a_chart_in_git_gets_dependencies_of_every_kind(registry, serve, render, git_repo):
    dependencies = [
        {"name": "db", "version": "0.x", "repository": serve().url, "alias": "orders"},
        {"name": "web", "version": "1.0.0", "repository": f"oci://{registry.token}/public"},
        {"name": "common", "version": "*", "repository": "file://../common"},
    ]
    charts = {"app": chart_files("app", dependencies=dependencies), "common": chart_files("common", "0.1.0")}
    git_repo.commit({f"{folder}/{name}": text for folder, files in charts.items() for name, text in files.items()})
    _, rendered = await render({"repoURL": git_repo.url, "path": "app"})
    versions = {name: data["version"] for name, data in rendered.items()}
    assert versions == {"app": "1.0.0", "orders": "v0.3.0", "web": "1.0.0", "common": "0.1.0"}


@pytest.mark.parametrize("as_dependency", [False, True])
async def test_a_fresh_render_sees_a_version_that_was_published_again(serve, render, helm, git_repo, as_dependency):
    server = serve()
    source = {"repoURL": server.url, "chart": "web", "targetRevision": "1.0.0"}
    if as_dependency:
        git_repo.commit(
            chart_files("app", dependencies=[{"name": "web", "version": "1.0.0", "repository": server.url}])
        )
        source = {"repoURL": git_repo.url, "path": "."}
    await render(source)
    helm.publish(server.folder, chart_files("web", greeting="changed"))
    greetings = [(await render(source, fresh=fresh))[1]["web"]["greeting"] for fresh in (False, True, False)]
    assert greetings == ["hello", "changed", "changed"]


async def test_a_generic_source_follows_its_tag_and_is_cached_by_digest(registry, render, renderer):
    def push(value):
        kustomization = (
            f"configMapGenerator: [{{name: app, literals: [a={value}], options: {{disableNameSuffixHash: true}}}}]"
        )
        return registry.push_files("public/moving", "stable", {"kustomization.yaml": kustomization})

    source = {"repoURL": f"oci://{registry.token}/public/moving", "targetRevision": "stable", "path": "."}
    first = push("old")
    assert await render(source) == (first, {"app": {"a": "old"}})
    second = push("new")
    assert await render(source) == (second, {"app": {"a": "new"}})
    assert await render(source | {"targetRevision": first}) == (first, {"app": {"a": "old"}})
    assert renderer.stats.renders == 2
