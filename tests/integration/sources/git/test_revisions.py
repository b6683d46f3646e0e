import anyio
import pytest

from reconciler.model.errors import InvalidSpecError, RenderError, RepositoryUnavailableError
from reconciler.sources.git.remote import parse_address, submodule_address
from tests.support.engine import app, app_of, config_map, credentials, latest, names, resolve


def change(repo, name, **where):
    return repo.commit({"app/map.yaml": config_map(name)}, **where)


async def test_every_form_of_revision_resolves_to_its_commit(renderer, repo):
    first = repo.git("rev-parse", "main")
    second, third = change(repo, "second"), change(repo, "third")
    side, review = change(repo, "side", branch="feature/x"), change(repo, "review", branch="review")
    repo.git("update-ref", "refs/pull/1/head", review)
    repo.git("branch", "-D", "review")
    tags = {"v1.0.0": first, "1.2": first, "v2.0.0-rc.1": third, "main": first, "api/1.9.0": side, "cafe123": first}
    for tag, commit in tags.items():
        repo.git("tag", tag, commit)
    repo.git("tag", "-a", "-m", "release", "v1.10.0", second)
    expected = {
        "": third,
        "HEAD": third,
        "main": third,
        "refs/tags/main": first,
        "feature/x": side,
        "refs/heads/feature/x": side,
        "refs/pull/1/head": review,
        "v1.10.0": second,
        "1.2": first,
        "1.x": second,
        ">=1.0.0 <1.2.0": first,
        "*": second,
        ">=2.0.0-0": third,
        "cafe123": first,
        second: second,
        second.upper(): second,
        second[:8]: second,
    }
    began = anyio.current_time()
    for revision, commit in expected.items():
        assert await renderer.resolve(app(repo.url, targetRevision=revision), not_before=began) == (commit,), revision
    assert await renderer.resolve(app(repo.url, targetRevision="1.x", tagPrefix="api/"), not_before=began) == (side,)
    assert await renderer.resolve(app(repo.url), not_before=began, revisions=["v1.0.0"]) == (first,)
    assert await renderer.resolve(app(repo.url), not_before=began, revisions=[""]) == (third,)
    assert renderer.stats.ls_remotes == 1
    assert names(await renderer.render(app(repo.url), [review])) == ["review"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"targetRevision": "nope"}, "has no branch or tag 'nope'"),
        ({"targetRevision": "3.x"}, "has no tag in the range '3.x'"),
        ({"targetRevision": "a" * 40}, f"has no commit {'a' * 40}"),
        ({"targetRevision": "abcdef1"}, "has no branch, tag or single commit 'abcdef1'"),
        ({"path": "gone"}, "gone: app path does not exist"),
        ({"path": "app/map.yaml"}, "not a folder"),
    ],
)
async def test_what_is_missing_is_named_and_is_no_outage(renderer, repo, fields, message):
    with pytest.raises(RenderError, match=message) as raised:
        await latest(renderer, app(repo.url, **fields))
    assert not isinstance(raised.value, RepositoryUnavailableError)


async def test_an_empty_repository_says_so(renderer, git_repo):
    with pytest.raises(RenderError, match="has no HEAD: it is empty"):
        await latest(renderer, app(git_repo.url))
    with pytest.raises(RenderError, match="has no commit"):
        await latest(renderer, app(git_repo.url, targetRevision="a" * 40))


async def test_a_force_push_is_followed_and_the_old_commit_still_renders(renderer, repo):
    base, old = repo.git("rev-parse", "main"), change(repo, "old")
    await latest(renderer, app(repo.url))
    repo.git("update-ref", "refs/heads/main", base)
    change(repo, "rewritten")
    assert names(await latest(renderer, app(repo.url))) == ["rewritten"]
    assert names(await renderer.render(app(repo.url), [old], fresh=True)) == ["old"]


async def test_a_branch_may_become_a_folder_of_branches(renderer, repo):
    change(repo, "flat", branch="release")
    await latest(renderer, app(repo.url, targetRevision="release"))
    repo.git("branch", "-D", "release")
    change(repo, "nested", branch="release/1")
    assert names(await latest(renderer, app(repo.url, targetRevision="release/1"))) == ["nested"]
    assert renderer.stats.fetches == 2


async def test_depth_fetches_one_commit_and_older_ones_on_demand(renderer, repo, tmp_path):
    first, second, third = repo.git("rev-parse", "main"), change(repo, "second"), change(repo, "third")
    renderer.configure(credentials=credentials({"url": repo.url, "depth": "1"}))
    assert names(await latest(renderer, app(repo.url))) == ["third"]
    [shallow] = tmp_path.glob("work/0/git/*/shallow")
    assert shallow.read_text().split() == [third]
    assert names(await renderer.render(app(repo.url), [second])) == ["second"]
    assert await resolve(renderer, app(repo.url, targetRevision=first[:7])) == first


@pytest.mark.parametrize("prefix", ["", "file://"])
async def test_a_local_repository_works(renderer, repo, prefix):
    assert names(await latest(renderer, app(f"{prefix}{repo.path}"))) == ["first"]


@pytest.mark.parametrize("name", ["down", "anti-corruption"])  # the second has a word by which git reports damage
async def test_a_known_commit_renders_while_git_is_down(renderer, own_git_server, name):
    repo = own_git_server.create(name)
    commit = change(repo, "first")
    await latest(renderer, app(repo.url))
    await own_git_server.stop()
    with pytest.raises(RepositoryUnavailableError, match=f"cannot reach {repo.url}"):
        await latest(renderer, app(repo.url))
    with pytest.raises(RepositoryUnavailableError):
        await renderer.render(app(repo.url), [change(repo, "second")])
    assert names(await latest(renderer, app(repo.url, targetRevision=commit), fresh=True)) == ["first"]
    await own_git_server.start()
    assert names(await latest(renderer, app(repo.url))) == ["second"]


@pytest.mark.parametrize(
    "url",
    [
        "--upload-pack=false",
        "ext::false",
        "fd::3",
        "ftp://127.0.0.1/repo",
        "ssh://-oProxyCommand=false/repo",
        "ssh://-user@127.0.0.1/repo",
        "git@-oProxyCommand=false:repo",
        "git@127.0.0.1:-repo",
        "relative/path",
        "https://127.0.0.1/repo\nhost=other",
        "https://one.invalid#@127.0.0.1/repo",
        "htps://user:hunter2@127.0.0.1/repo",
        "https://user:hunter2/x@127.0.0.1/repo",
    ],
)
async def test_a_url_that_git_could_misread_never_reaches_it(renderer, started, url):
    with pytest.raises(InvalidSpecError, match="is not a Git URL") as raised:
        await latest(renderer, app(url))
    assert "hunter2" not in str(raised.value)
    assert started == []


async def test_a_revision_never_becomes_an_option(renderer, repo, started):
    with pytest.raises(InvalidSpecError, match="is not a branch"):
        await latest(renderer, app(repo.url, targetRevision="--upload-pack=false"))
    with pytest.raises(RenderError, match="not a full commit id"):
        await renderer.render(app(repo.url), ["--all"])
    assert started == []


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([], "no source"),
        (["text"], "must be a mapping"),
        ([{"path": "app"}], "needs a repoURL"),
        ([{"repoURL": "/repo"}], "needs a path or a chart"),
        ([{"repoURL": "/repo", "ref": "a"}], "needs a path or a chart"),
        ([{"repoURL": "/repo", "path": "app", "targetRevision": 1.2}], "targetRevision must be a string"),
        ([{"repoURL": "/repo", "chart": "web"}], "needs a targetRevision"),
        ([{"repoURL": "/repo", "path": "app", "ref": "a/b"}], "only letters"),
        ([{"repoURL": "/repo", "ref": "a"}] * 2, "two sources have the ref 'a'"),
        (
            [
                {"repoURL": "/charts", "chart": "web", "targetRevision": "1.0.0", "ref": "a"},
                {"repoURL": "/repo", "path": "app", "helm": {"valueFiles": ["$a/values.yaml"]}},
            ],
            "refers to a chart",
        ),
    ],
)
async def test_a_malformed_source_is_an_invalid_spec(renderer, sources, message):
    with pytest.raises(InvalidSpecError, match=message):
        await latest(renderer, app_of(*sources))


@pytest.mark.parametrize(
    ("parent", "relative", "expected"),
    [
        ("https://git.example/team/app.git", "../lib.git", "https://git.example/team/lib.git"),
        ("https://git.example/team/app", "./lib", "https://git.example/team/app/lib"),
        ("git@git.example:team/app.git", "../../other/lib.git", "git@git.example:other/lib.git"),
        ("ssh://git@git.example:2222/team/app", "../lib", "ssh://git@git.example:2222/team/lib"),
        ("file:///srv/app", "../lib", "file:///srv/lib"),
        ("/srv/app", "../lib", "/srv/lib"),
    ],
)
def test_a_relative_submodule_url_starts_from_its_parent(parent, relative, expected):
    assert submodule_address(parse_address(parent), relative).url == expected


def test_a_relative_submodule_url_cannot_change_the_host():
    with pytest.raises(RenderError, match="climbs above"):
        submodule_address(parse_address("https://git.example/app"), "../../other.example/lib")
