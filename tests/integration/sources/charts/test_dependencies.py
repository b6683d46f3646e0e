import json
import shutil
import tarfile

import pytest

from reconciler.model.errors import RenderError
from reconciler.model.render import RenderRequest
from tests.support.chartservers import BASIC, LOGIN, chart_files, secret, write_files


@pytest.fixture
def root(tmp_path):
    return tmp_path / "repository"


@pytest.fixture
def app(root):
    return lambda *dependencies: write_files(root / "app", chart_files("app", dependencies=dependencies))


@pytest.fixture
def build(store, root):
    """Builds the app's dependencies, and returns the names in its charts folder."""

    async def build(*permitted):
        request = RenderRequest("app", "app", "team", "default", (), permitted_repos=permitted or ("*",))
        await store.build_dependencies(root / "app", root, request)
        return sorted(path.name for path in (root / "app/charts").iterdir())

    return build


def needs(name, version, repository, **more):
    return {"name": name, "version": version, "repository": repository, **more}


def names_in(archive):
    with tarfile.open(archive) as tar:
        return sorted(tar.getnames())


async def test_the_result_equals_that_of_helm(serve, app, build, root, helm, published):
    url = serve().url
    ignored = {
        ".helmignore": "# notes\n*.md\n/top.txt\ndocs/\n",
        "a.md": "",
        "top.txt": "",
        "f/top.txt": "",
        "docs/x": "",
    }
    write_files(root / "common", chart_files("common", "0.1.0") | ignored | {"templates/.swap": "{{"})
    chart = app(
        needs("web", "1.0", url, alias="old"),
        needs("web", ">=1.2", url, alias="new"),
        needs("db", "0.3.0", url),
        needs("common", "0.x", "file://../common"),
        needs("vendored", "1.0.0", ""),
    )
    write_files(chart / "charts/vendored", chart_files("vendored"))
    shutil.copy(published / "web-1.2.0.tgz", chart / "charts")
    twin = shutil.copytree(chart, root / "twin")
    helm("dependency", "build", twin)
    assert len(await build()) == len(list((twin / "charts").iterdir())) == 5
    assert helm("template", "x", chart) == helm("template", "x", twin)
    assert names_in(chart / "charts/common-0.1.0.tgz") == names_in(twin / "charts/common-0.1.0.tgz")


async def test_a_lock_holds_versions_back_and_must_fit_the_chart(serve, app, build, helm):
    server = serve()
    chart = app(needs("web", "2.x", server.url), needs("db", "*", server.url))
    helm("dependency", "update", chart)
    shutil.rmtree(chart / "charts")
    helm.publish(server.folder, chart_files("web", "2.5.0"))
    assert await build() == ["db-v0.3.0.tgz", "web-2.0.0.tgz"]
    shutil.rmtree(chart / "charts")
    app(needs("web", "1.x", server.url))
    with pytest.raises(RenderError, match=r"Chart\.lock is out of sync with dependency web 1\.x"):
        await build()
    app(needs("web", "2.x", server.url))
    (chart / "Chart.lock").unlink()
    assert await build() == ["web-2.5.0.tgz"]


async def test_a_v1_chart_is_read_from_its_requirements(serve, build, root):
    url = serve().url
    requirements = {
        "requirements.yaml": json.dumps({"dependencies": [needs("web", "1.x", url)]}),
        "requirements.lock": json.dumps({"dependencies": [needs("web", "1.2.0", url)]}),
    }
    write_files(root / "app", chart_files("app", apiVersion="v1") | requirements)
    assert await build() == ["web-1.2.0.tgz"]


async def test_vendored_dependencies_need_no_network(serve, app, build, published):
    server = serve()
    (charts := app(needs("web", "1.x", server.url)) / "charts").mkdir()
    shutil.copy(published / "web-1.0.0.tgz", charts / "renamed.tgz")
    assert (await build(), server.seen) == (["renamed.tgz"], [])


@pytest.mark.parametrize("repository", ["@private", "alias:private", None])
async def test_credentials_serve_only_repositories_that_the_project_permits(serve, app, build, settings, repository):
    server = serve(authorization=BASIC)
    settings.use(secret(url=server.url, name="private", type="helm", **LOGIN))
    chart = app(needs("web", "1.0.0", repository or server.url))
    assert await build(server.url) == ["web-1.0.0.tgz"]
    shutil.rmtree(chart / "charts")
    with pytest.raises(RenderError, match=r"dependency web: .*401.*project team does not permit it"):
        await build("https://example.com/*")


async def test_a_registry_is_permitted_or_denied_in_either_spelling(registry, app, build, settings):
    settings.use(secret(url=registry.token, enableOCI="true", **LOGIN))
    chart = app(needs("web", "~1.2.0", f"oci://{registry.token}/charts"))
    for spelling in (f"{registry.token}/*", f"oci://{registry.token}/*"):
        assert await build(spelling) == ["web-1.2.0.tgz"]
        shutil.rmtree(chart / "charts")
        with pytest.raises(RenderError, match="does not permit"):
            await build("*", f"!{spelling}")


@pytest.mark.parametrize(
    ("dependency", "cause"),
    [
        (needs("outside", "*", "file://../../outside"), "outside lies outside the repository"),
        (needs("outside", "*", "file://../link"), "link lies outside the repository"),
        (needs("leaky", "*", "file://../leaky"), "stolen lies outside the repository"),
        (needs("leaky", "2.x", "file://../leaky"), "has version '1.0.0', not 2.x"),
        (needs("absent", "*", "file://../absent"), "there is no chart at"),
        (needs("absent", "*", ""), "has no repository"),
        (needs("web", "*", "@unknown"), "no repository Secret has the name unknown"),
        (needs("../web", "*", "file://../leaky"), "not a valid name"),
    ],
)
async def test_a_bad_dependency_is_refused_with_its_cause(app, build, root, tmp_path, dependency, cause):
    outside = write_files(tmp_path / "outside", chart_files("outside"))
    (write_files(root / "leaky", chart_files("leaky")) / "stolen").symlink_to(outside / "values.yaml")
    (root / "link").symlink_to(outside)
    app(dependency)
    with pytest.raises(RenderError, match=cause):
        await build()
