"""Which commit came before the last change to the files that a render reads."""

import pytest

from reconciler.sandbox.git import Symlink
from tests.support.chartservers import Helm, WebServer, chart_files
from tests.support.engine import add_submodule, app, app_of, config_map, credentials, latest, names, resolve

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


async def test_a_change_counts_behind_a_symlink(renderer, new_repo):
    repo = new_repo({"app/map.yaml": Symlink("../shared/map.yaml"), "shared/map.yaml": config_map("first")})
    before = repo.commit({"README.md": "one"})
    repo.commit({"shared/map.yaml": config_map("second")})
    assert await earlier(renderer, app(repo.url)) == [before]


async def names_on_the_way_back(renderer, request, since):
    """On every side of a merge, and each name once."""
    found, passed = [], [(await resolve(renderer, request),)]
    for revisions in passed:
        found += names(await renderer.render(request, revisions))
        earlier = await renderer.earlier(request, revisions, (since,), any_file=False)
        passed += [each for each in earlier if each not in passed]
    return list(dict.fromkeys(found))


@pytest.mark.parametrize("folder", ["vendor", "third party/é"])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_each_change_counts_that_a_submodule_was_moved_past(renderer, repo, new_repo, folder, is_nested):
    part, outer = new_repo({MAP: config_map("first")}), new_repo({"README.md": "Docs"})

    def move():
        if is_nested:
            add_submodule(outer, "inner", part.url, head(part))
        add_submodule(repo, folder, *((outer.url, head(outer)) if is_nested else (part.url, head(part))))
        return head(repo)

    first = move()
    for name in ("second", "third", "fourth"):
        part.commit({"README.md": name})
        part.commit({MAP: config_map(name)})
    last = move()
    request = app(repo.url, f"{folder}/inner/app" if is_nested else f"{folder}/app")
    assert await names_on_the_way_back(renderer, request, first) == ["fourth", "first", "third", "second"]
    lines = await renderer.added_lines(request, (last,), (first,))
    assert "name: fourth" in lines
    assert ">fourth" not in lines
    assert "kind: ConfigMap" in await renderer.added_lines(request, (last,), ("",))


@pytest.mark.parametrize("depth", ["0", "1"])
@pytest.mark.parametrize(("before", "after", "passed"), [(2, 5, {2, 3, 4, 5}), (5, 4, {4, 5})])
async def test_a_submodule_goes_back_no_further_than_its_pointer(
    renderer, repo, new_repo, depth, before, after, passed
):
    part = new_repo({"README.md": "Docs"})
    renderer.configure(credentials=credentials(*({"url": each.url, "depth": depth} for each in (repo, part))))
    commits = [part.commit({MAP: config_map(f"v{number}")}) for number in range(6)]
    request, url = app(repo.url, "vendor/app"), "../" + part.url.rpartition("/")[2]
    add_submodule(repo, "vendor", url, commits[before])
    first = head(repo)
    await latest(renderer, request)
    add_submodule(repo, "vendor", url, commits[after])
    assert set(await names_on_the_way_back(renderer, request, first)) == {f"v{number}" for number in passed}
    repo.commit({"README.md": "A fetch still works"})
    assert names(await latest(renderer, request)) == [f"v{after}"]


async def test_a_submodule_with_another_url_has_no_past(renderer, repo, new_repo):
    for name in ("first", "second"):
        part = new_repo({MAP: config_map("never")})
        add_submodule(repo, "vendor", part.url, part.commit({MAP: config_map(name)}))
    assert await earlier(renderer, app(repo.url, "vendor/app")) == [repo.git("rev-parse", "main~")]


@pytest.mark.parametrize(
    ("target", "since", "versions"),
    [("1.x", "1.1.0", ["1.10.0", "1.2.0", "1.1.0"]), (">=1.2 <2", "", ["1.10.0", "1.2.0"]), ("1.10.0", "", ["1.10.0"])],
)
async def test_a_chart_goes_back_through_its_range(binaries, renderer, tmp_path, target, since, versions):
    published = ("1.0.0", "1.1.0", "1.2.0", "1.3.0-rc.1", "1.10.0", "2.0.0")
    template = {"templates/config.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Chart.Version }} }}"}
    Helm(binaries.helm, tmp_path).publish(
        tmp_path / "site", *(chart_files("web", each) | template for each in published)
    )
    with WebServer(tmp_path / "site").running() as server:
        request = app_of({"repoURL": server.url, "chart": "web", "targetRevision": target})
        assert await names_on_the_way_back(renderer, request, since) == versions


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
    assert list(found) == [(before[0], before[0], now[1]), (now[0], now[0], before[1])]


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
    assert await renderer.added_lines(request, (removed,), (added,), or_removed=True) == ""


async def test_removed_lines_count_on_request(renderer, repo):
    before, after = (repo.commit({"app/notes.txt": text}) for text in ("one\ntwo\n", "one\n"))
    assert await renderer.added_lines(app(repo.url), (after,), (before,)) == ""
    assert await renderer.added_lines(app(repo.url), (after,), (before,), or_removed=True) == ">two"
