import os
import shutil

import pytest

from reconciler.model.errors import LockstepError, RenderError
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import GitRepository
from reconciler.sources.options import Limits
from tests.support.engine import app, config_map, latest, names, open_renderer


def spoil(paths):
    for path in paths:
        if path.is_file():
            path.unlink()
            path.write_bytes(b"junk")


def object_file(clone, oid):
    """Unpacks the clone, so that each object has a file of its own."""
    [pack] = clone.glob("objects/pack/*.pack")
    content = pack.read_bytes()
    shutil.rmtree(pack.parent)
    GitRepository(clone, "").git("unpack-objects", "-q", stdin=content)
    return clone / "objects" / oid[:2] / oid[2:]


DAMAGE = {
    "gone": lambda clone, repo: shutil.rmtree(clone),
    "half made": lambda clone, repo: [shutil.rmtree(clone), clone.mkdir()],
    "junk objects": lambda clone, repo: spoil(list(clone.glob("objects/*/*"))),
    "junk refs": lambda clone, repo: spoil(list(clone.glob("refs/**/*"))),
    "junk config": lambda clone, repo: spoil([clone / "config"]),
    "lost blob": lambda clone, repo: object_file(clone, repo.git("rev-parse", "main:app/map.yaml")).unlink(),
    "lost tree": lambda clone, repo: object_file(clone, repo.git("rev-parse", "main:app")).unlink(),
    "lost commit": lambda clone, repo: object_file(clone, repo.git("rev-parse", "main")).unlink(),
    "cut blob": lambda clone, repo: cut(object_file(clone, repo.git("rev-parse", "main:app/map.yaml"))),
    "stale lock": lambda clone, repo: (clone / "refs/origin/heads/main.lock").touch(),
}


def cut(path):
    path.chmod(0o600)
    os.truncate(path, path.stat().st_size - 20)


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
async def test_a_damaged_clone_heals_itself(repo, tmp_path, damage):
    async with open_renderer(tmp_path) as renderer:
        await latest(renderer, app(repo.url))
    damage(*tmp_path.glob("0/git/*"), repo)
    async with open_renderer(tmp_path) as renderer:
        assert names(await latest(renderer, app(repo.url))) == ["first"]
        repo.commit({"app/more.yaml": config_map("second")})
        assert names(await latest(renderer, app(repo.url))) == ["first", "second"]


async def test_the_work_folder_may_be_emptied_while_it_runs(renderer, repo, tmp_path):
    await latest(renderer, app(repo.url))
    shutil.rmtree(tmp_path / "work")
    assert names(await latest(renderer, app(repo.url), fresh=True)) == ["first"]
    repo.commit({"app/more.yaml": config_map("second")})
    assert names(await latest(renderer, app(repo.url))) == ["first", "second"]


async def test_a_fetch_lands_as_one_pack_so_that_no_commit_is_seen_without_its_files(renderer, repo, tmp_path):
    await latest(renderer, app(repo.url))
    assert {path.parent.name for path in tmp_path.glob("work/0/git/*/objects/*/*")} == {"pack"}


async def test_what_a_broken_fetch_left_does_not_pile_up(renderer, repo, tmp_path):
    await latest(renderer, app(repo.url))
    [pack] = tmp_path.glob("work/0/git/*/objects/pack/*.pack")
    with pytest.raises(SandboxError):
        GitRepository(pack.parents[2], "").git("index-pack", "--stdin", stdin=pack.read_bytes()[:-30])
    assert list(pack.parent.glob("tmp_*"))
    repo.commit({"app/more.yaml": config_map("second")})
    await latest(renderer, app(repo.url))
    assert not list(pack.parent.glob("tmp_*"))


async def test_clones_outlive_a_restart_and_scratch_folders_do_not(tmp_path, repo):
    async with open_renderer(tmp_path) as renderer:
        await latest(renderer, app(repo.url))
    (leftover := tmp_path / "0/scratch/crashed").mkdir()
    async with open_renderer(tmp_path) as renderer:
        assert names(await latest(renderer, app(repo.url))) == ["first"]
        assert renderer.stats.fetches == 0
        assert not leftover.exists()


async def test_two_renderers_in_one_folder_keep_apart(tmp_path, repo):
    async with open_renderer(tmp_path) as first, open_renderer(tmp_path) as second:
        assert await latest(first, app(repo.url)) == await latest(second, app(repo.url))
    assert len(list(tmp_path.glob("*/git/*"))) == 2


async def test_a_failed_render_leaves_no_scratch_folder(renderer, repo, plugin, tmp_path):
    with pytest.raises(RenderError, match="exit code 1"):
        await latest(renderer, app(repo.url, plugin=plugin("chmod 500 .; exit 1")))
    assert list((tmp_path / "work/0/scratch").iterdir()) == []


async def test_the_least_recently_used_clones_make_room(tmp_path, new_repo, eventually):
    repos = [new_repo({"app/map.yaml": config_map("a"), "ballast": os.urandom(400_000)}) for _ in range(3)]
    async with open_renderer(tmp_path, limits=Limits(clone_bytes=1_000_000)) as renderer:
        for index in (0, 1, 0, 2):
            await latest(renderer, app(repos[index].url))
        await eventually(lambda: len(list(tmp_path.glob("0/git/*"))) == 2)
        for index, fetches in [(0, 3), (2, 3), (1, 4)]:
            assert names(await latest(renderer, app(repos[index].url))) == ["a"]
            assert renderer.stats.fetches == fetches


async def test_an_unusable_work_folder_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(LockstepError, match=r"cannot use .* as the work folder"):
        async with open_renderer(tmp_path / "file"):
            pass
