"""Which commit came before the last change to the files that a render reads."""

import pytest

from reconciler.sandbox.git import Symlink
from tests.support.engine import add_submodule, app, app_of, config_map, credentials, latest, resolve

MAP = "app/map.yaml"


def head(repo):
    return repo.git("rev-parse", "main")


async def earlier(renderer, request, since="", *, any_file=False):
    found = await renderer.earlier(request, (await resolve(renderer, request),), (since,), any_file=any_file)
    return [revision for (revision,) in found]


async def test_commits_to_other_files_are_passed_over(renderer, repo):
    first = head(repo)
    before = repo.commit({"README.md": "one"})
    repo.commit({MAP: config_map("second")})
    last = repo.commit({"README.md": "two", "app*/map.yaml": config_map("other")})
    repo.commit({"application/map.yaml": config_map("other")})
    assert await earlier(renderer, app(repo.url), first) == [before]
    assert await earlier(renderer, app(repo.url), before) == [before]
    assert await earlier(renderer, app(repo.url), last) == []
    assert await earlier(renderer, app(repo.url), first, any_file=True) == [last]
    assert await earlier(renderer, app(repo.url, "app*"), last) == []


async def test_a_change_counts_behind_a_symlink_and_in_a_submodule(renderer, new_repo):
    repo = new_repo({"app/map.yaml": Symlink("../shared/map.yaml"), "shared/map.yaml": config_map("first")})
    before = repo.commit({"README.md": "one"})
    repo.commit({"shared/map.yaml": config_map("second")})
    assert await earlier(renderer, app(repo.url)) == [before]

    part = new_repo({MAP: config_map("first")})
    add_submodule(repo, "vendor", part.url, head(part))
    before = repo.commit({"README.md": "two"})
    add_submodule(repo, "vendor", part.url, part.commit({MAP: config_map("second")}))
    assert await earlier(renderer, app(repo.url, "vendor/app"), before) == [repo.git("rev-parse", "main~")]


async def test_a_render_says_when_any_file_may_count(renderer, new_repo, monkeypatch):
    async def no_imports(*_):
        return frozenset()

    repo = new_repo({"app/main.jsonnet": "import '../map.libsonnet'", "map.libsonnet": str(config_map("first"))})
    assert not (await latest(renderer, app(repo.url))).sources[0].took_whole_commit
    monkeypatch.setattr("reconciler.sources.tools.jsonnet.Jsonnet.imports", no_imports)
    assert (await latest(renderer, app(repo.url))).sources[0].took_whole_commit


async def test_a_plugin_goes_by_its_folder(renderer, repo, plugin):
    before = head(repo)
    repo.commit({MAP: config_map("second")})
    repo.commit({"README.md": "one"})
    assert await earlier(renderer, app(repo.url, plugin=plugin("cat map.yaml"))) == [before]


async def test_sources_at_one_commit_go_back_together(renderer, repo, new_repo):
    other = new_repo({MAP: config_map("other")})
    before, now = (head(repo), head(other)), [each.commit({MAP: config_map("second")}) for each in (repo, other)]
    request = app_of(
        *({"repoURL": each.url, "path": path} for each, path in [(repo, "app"), (repo, "b"), (other, "app")])
    )
    found = await renderer.earlier(request, (now[0], *now), ("",) * 3, any_file=False)
    assert found == [(before[0], before[0], now[1]), (now[0], now[0], before[1])]


@pytest.mark.parametrize("content", [config_map("second"), None], ids=["changed", "removed"])
async def test_a_shallow_clone_is_deepened_as_far_as_it_takes(renderer, repo, content, monkeypatch):
    monkeypatch.setattr("reconciler.sources.git.repository._DEEPEN_BY", 3)
    renderer.configure(credentials=credentials({"url": repo.url, "depth": "1"}))
    first = head(repo)
    await latest(renderer, app(repo.url))
    before = repo.commit({"README.md": "one"})
    repo.commit({MAP: content})
    for number in range(7):
        repo.commit({"README.md": str(number)})
    assert await earlier(renderer, app(repo.url), first) == [before]


async def test_added_lines_are_those_of_the_files_that_the_render_reads(renderer, repo):
    first = head(repo)
    added = repo.commit({"app/notes.txt": "one\n++ two\n", "README.md": "three"})
    removed = repo.commit({MAP: None, "app/notes.txt": None, "README.md": "four"})
    request = app(repo.url)
    own = await renderer.added_lines(request, (first,), ("",))
    assert "name: first" in own
    assert await renderer.added_lines(request, (added,), (first,)) == ">one\n>++ two"
    assert await renderer.added_lines(request, (added,), ("",)) == f"{own}\n>one\n>++ two"
    assert await renderer.added_lines(request, (removed,), (added,)) == ""
