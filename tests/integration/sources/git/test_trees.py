"""What a tool gets to see of a commit: exact files, symlinks, submodules and refs."""

import hashlib

import pytest

from reconciler.model.errors import RenderError
from reconciler.sandbox.git import Executable, Symlink
from reconciler.sources.options import Limits
from tests.support.engine import add_submodule, app, app_of, config_map, latest, names, open_renderer

CHART = {
    "chart/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    "chart/templates/map.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Values.name }}\n",
}
RECURSE = {"recurse": True}


async def test_an_export_ignores_attributes_and_keeps_modes(renderer, new_repo, plugin):
    content = b"$Format:%H$ $Id$\nmixed\r\nends\n"
    repo = new_repo(
        {
            ".gitattributes": "* text eol=crlf ident export-subst\napp/data export-ignore\n",
            "app/data": content,
            "app/digest": Executable("#!/bin/sh\nsha256sum data | cut -c1-64"),
        }
    )
    script = 'echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: x$(./digest)}}"'
    render = await latest(renderer, app(repo.url, plugin=plugin(script)))
    assert names(render) == ["x" + hashlib.sha256(content).hexdigest()]


async def test_the_users_git_settings_do_not_apply(renderer, repo, monkeypatch, tmp_path):
    (tmp_path / ".gitconfig").write_text(f'[url "{tmp_path}/elsewhere"]\n\tinsteadOf = {repo.url}\n')
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "elsewhere"))
    assert names(await latest(renderer, app(repo.url))) == ["first"]


async def test_the_targets_of_symlinks_are_inputs(renderer, new_repo):
    repo = new_repo(
        {
            "current": Symlink("envs/prod"),
            "envs/prod/map.yaml": Symlink("../../other/../lib/latest.yaml"),
            "envs/prod/loop.txt": Symlink("loop.txt"),
            "envs/prod/dangling.txt": Symlink("../nothing"),
            "lib/latest.yaml": Symlink("v1/ü map.yaml"),
            "lib/v1/ü map.yaml": config_map("first"),
            "other/file": "1",
        }
    )
    request = app(repo.url, "current")
    assert names(await latest(renderer, request)) == ["first"]
    repo.commit({"other/file": "2", "lib/v2/map.yaml": config_map("third")})
    assert names(await latest(renderer, request)) == ["first"]
    assert renderer.stats.renders == 1
    repo.commit({"lib/v1/ü map.yaml": config_map("second")})
    assert names(await latest(renderer, request)) == ["second"]
    repo.commit({"lib/latest.yaml": Symlink("v2/map.yaml")})
    assert names(await latest(renderer, request)) == ["third"]
    assert renderer.stats.renders == 3


@pytest.mark.parametrize(
    "links",
    [
        {"far/link": "/absolute"},
        {"far/link": "../../outside"},
        {"far/link": "missing/../../../outside"},
        {"far/link": "up/..", "far/up": ".."},
    ],
)
async def test_a_bad_symlink_anywhere_fails_the_commit_even_if_the_app_is_cached(renderer, repo, links):
    await latest(renderer, app(repo.url))
    repo.commit({path: Symlink(target) for path, target in links.items()})
    with pytest.raises(RenderError, match=r"the symlink far/link -> .* leads outside the repository"):
        await latest(renderer, app(repo.url))


async def test_a_tree_with_a_parent_entry_is_refused(renderer, repo):
    inner = repo.git("rev-parse", "main:app")
    folder = repo.git("mktree", stdin=f"040000 tree {inner}\t..\n".encode())
    root = repo.git("mktree", stdin=f"040000 tree {folder}\tapp\n".encode())
    repo.git("update-ref", "refs/heads/main", repo.git("commit-tree", "-m", "odd", root))
    with pytest.raises(RenderError, match="forbidden or repeated name"):
        await latest(renderer, app(repo.url, directory=RECURSE))


async def test_an_export_has_a_size_limit(tmp_path, repo):
    async with open_renderer(tmp_path, limits=Limits(export_bytes=20)) as renderer:
        with pytest.raises(RenderError, match="over the limit of 20 bytes"):
            await latest(renderer, app(repo.url))


async def test_many_and_large_files_all_arrive(renderer, new_repo, plugin):
    files = {f"app/small/{index}": str(index) for index in range(600)}
    files |= {f"app/large/{index}": bytes([index]) * 7_000_000 for index in range(5)}
    script = 'echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: x$(cat */* | wc -c)}}"'
    render = await latest(renderer, app(new_repo(files).url, plugin=plugin(script)))
    assert names(render) == [f"x{sum(map(len, files.values()))}"]


async def test_submodules_are_recursive_and_follow_their_pinned_commit(renderer, repo, new_repo):
    inner, outer = new_repo({"map.yaml": config_map("inner")}), new_repo({"map.yaml": config_map("outer")})
    add_submodule(outer, "sub", f"../{inner.path.name}", inner.git("rev-parse", "main"))
    add_submodule(repo, "app/vendor", outer.url, outer.git("rev-parse", "main"))
    moved = outer.commit({"map.yaml": config_map("moved")})
    assert names(await latest(renderer, app(repo.url, directory=RECURSE))) == ["first", "outer", "inner"]
    add_submodule(repo, "app/vendor", outer.url, moved)
    assert names(await latest(renderer, app(repo.url, directory=RECURSE))) == ["first", "moved", "inner"]
    assert names(await latest(renderer, app(repo.url, "app/vendor/sub"))) == ["inner"]
    add_submodule(repo, "app/vendor", outer.url, moved, "\tupdate = none\n")
    assert names(await latest(renderer, app(repo.url, directory=RECURSE))) == ["first"]


async def test_submodules_can_be_turned_off(tmp_path, repo, monkeypatch):
    add_submodule(repo, "app/vendor", "../missing.git", "a" * 40)
    monkeypatch.setenv("ARGOCD_GIT_MODULES_ENABLED", "false")
    async with open_renderer(tmp_path) as renderer:
        assert names(await latest(renderer, app(repo.url, directory=RECURSE))) == ["first"]


async def test_a_submodule_that_cannot_be_had_fails_the_render(renderer, repo, new_repo):
    add_submodule(repo, "app/vendor", new_repo({"a": "b"}).url, "a" * 40)
    with pytest.raises(RenderError, match=r"submodule app/vendor: .* has no commit a{40}"):
        await latest(renderer, app(repo.url, directory=RECURSE))


async def test_a_submodules_symlink_cannot_leave_the_repository(renderer, repo, new_repo):
    part = new_repo({"link": Symlink("../../outside")})
    add_submodule(repo, "vendor", part.url, part.git("rev-parse", "main"))
    with pytest.raises(RenderError, match="the symlink vendor/link"):
        await latest(renderer, app(repo.url))


@pytest.mark.parametrize("prefix", ["", "file://"])
async def test_only_a_local_repository_may_have_a_local_submodule(renderer, repo, new_repo, prefix):
    part = new_repo({"map.yaml": config_map("local")})
    add_submodule(repo, "vendor", f"{prefix}{part.path}", part.git("rev-parse", "main"))
    assert names(await latest(renderer, app(repo.path, "vendor"))) == ["local"]
    with pytest.raises(RenderError, match="a remote repository cannot use the local path"):
        await latest(renderer, app(repo.url, "vendor"))
    with pytest.raises(RenderError, match="does not permit"):
        await latest(renderer, app(repo.path, "vendor", permitted=(str(repo.path),)))


def chart_with_ref(chart_url, values_url, **ref_fields):
    return app_of(
        {"repoURL": chart_url, "path": "chart", "helm": {"valueFiles": ["$values/prod.yaml"]}},
        {"repoURL": values_url, "ref": "values", **ref_fields},
    )


async def test_a_ref_keeps_its_slot_and_only_the_files_read_are_inputs(binaries, renderer, new_repo):
    chart, values = new_repo(CHART), new_repo({"prod.yaml": "name: first", "map.yaml": config_map("unused")})
    request = chart_with_ref(chart.url, values.url)
    render = await latest(renderer, request)
    assert names(render) == ["first"]
    assert [source.source_type for source in render.sources] == ["Helm", ""]
    commit = values.commit({"dev.yaml": "name: other"})
    assert (await latest(renderer, request)).revisions == (render.revisions[0], commit)
    assert renderer.stats.renders == 1
    values.commit({"prod.yaml": "name: second"})
    assert names(await latest(renderer, request)) == ["second"]


async def test_a_pinned_chart_takes_values_from_a_branch_of_its_own_repository(binaries, renderer, new_repo):
    repo = new_repo(CHART | {"prod.yaml": "name: first"})
    pinned = repo.git("rev-parse", "main")
    request = chart_with_ref(repo.url, repo.url)
    request.sources[0]["targetRevision"] = pinned
    assert names(await latest(renderer, request)) == ["first"]
    head = repo.commit({"prod.yaml": "name: second", "chart/templates/new.yaml": config_map("unreleased")})
    render = await latest(renderer, request)
    assert (names(render), render.revisions) == (["second"], (pinned, head))


async def test_an_error_in_one_source_fails_them_all(renderer, repo):
    repo.commit({"second/map.yaml": config_map("second")})
    request = app_of({"repoURL": repo.url, "path": "app"}, {"repoURL": repo.url, "path": "second"})
    assert names(await latest(renderer, request)) == ["first", "second"]
    repo.commit({"second/map.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: [\n"})
    with pytest.raises(RenderError, match=r"second/map\.yaml"):
        await latest(renderer, request)
