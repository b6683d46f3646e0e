"""Tools that run git themselves, against a private server."""

import json

import pytest

from reconciler.model.errors import RenderError
from reconciler.sources.credentials import Credentials, RepoAccess
from reconciler.sources.options import RenderOptions
from reconciler.sources.tools.context import git_access
from tests.support.gitservers import HttpsGit, basic


@pytest.fixture
async def private(repo, binaries, git_server, git_repo, tmp_path):
    """The URL of a private base, and a way to render an app whose own repository is on the same server."""
    git_repo.commit({"kustomization.yaml": "resources: [a.yaml]", "a.yaml": repo.config_map("private")})
    async with HttpsGit(tmp_path, git_server).serve() as server:
        own = f"{server.url}/app.git"

        async def names(password):
            access = RepoAccess(url=own, username="ci", password=password)
            credentials = Credentials((access,), tls_certs=(("127.0.0.1", server.ca),))
            recipe = await repo.recipe(repoURL=own, credentials=credentials)
            (scratch := tmp_path / password).mkdir()
            return [json.loads(obj)["metadata"]["name"] for obj in await recipe.generate(repo.root, {}, scratch)]

        yield server.private(git_repo, basic("ci", "right")), names


async def test_a_remote_base_is_fetched_with_the_credentials_of_the_source(repo, private):
    url, names = private
    repo.write({"app/kustomization.yaml": {"resources": [url]}})
    assert await names("right") == ["private"]
    with pytest.raises(RenderError, match="Authentication failed"):
        await names("wrong")


@pytest.mark.parametrize("asks", [True, False])
async def test_a_plugin_gets_the_credentials_only_if_it_asks(repo, private, asks):
    url, names = private
    script = f"git clone -q {url} base 2>/dev/null && cat base/a.yaml; true"
    spec = {"provideGitCreds": asks, "discover": {"fileName": "*"}, "generate": {"command": ["sh", "-c", script]}}
    config = {"kind": "ConfigManagementPlugin", "metadata": {"name": "p"}, "spec": spec}
    repo.write({"app/marker": "", "../plugins/p/plugin.yaml": config})
    repo.options = RenderOptions(plugins=repo.root.parent / "plugins")
    assert await names("right") == (["private"] if asks else [])


async def test_a_secret_whose_url_holds_the_user_name_is_found(repo, tmp_path):
    url = "https://team@git.example.com/repo.git"
    repo.write({"app/a.yaml": ""})
    recipe = await repo.recipe(repoURL=url, credentials=Credentials((RepoAccess(url=url, password="right"),)))
    assert (await git_access(recipe.context, tmp_path))["REPO_PASSWORD"] == "right"
