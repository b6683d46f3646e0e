"""Wide and deep trees, and tools that write a lot."""

import anyio
import pytest
from cachetools import LRUCache

from reconciler.model.errors import RenderError
from reconciler.sandbox.git import Symlink
from reconciler.sources import renderer as renderer_module
from reconciler.sources.git import clone, tree
from reconciler.sources.slots import Slots
from tests.support.engine import app, config_map, latest, names


async def test_a_folder_too_wide_for_the_memo_is_parsed_once(renderer, new_repo, monkeypatch):
    repo, widths, parse = new_repo({f"app/{n}.yaml": config_map(f"m{n}") for n in range(50)}), [], clone._parse_tree

    def counting(content):
        widths.append(len(entries := parse(content)))
        return entries

    monkeypatch.setattr(clone, "_parse_tree", counting)
    monkeypatch.setattr(clone, "LRUCache", lambda _, getsizeof: LRUCache(1000, getsizeof))
    assert len(names(await latest(renderer, app(repo.url), fresh=True))) == 50
    assert widths.count(50) == 1


async def test_trees_that_list_each_other_are_refused(renderer, repo, monkeypatch):
    monkeypatch.setattr(tree, "MAX_FILES", 100)
    folder = repo.git("rev-parse", "main:app")
    for _ in range(3):
        folder = repo.git("mktree", stdin="".join(f"040000 tree {folder}\t{n}\n" for n in range(9)).encode())
    repo.git("update-ref", "refs/heads/main", repo.git("commit-tree", "-m", "wide", folder))
    with pytest.raises(RenderError, match="more than the limit of 100 files"):
        await latest(renderer, app(repo.url, "."))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"app/" + "d/" * 100 + "file": ""}, "deeper than the limit of 100 folders"),
        ({"link": Symlink("d/" * 2000)}, "link leads deeper than the limit"),
        ({"link": Symlink("./" * 3000)}, "symlink link is longer than the limit"),
    ],
)
async def test_a_path_has_limits(renderer, repo, files, message):
    repo.commit(files)
    with pytest.raises(RenderError, match=message):
        await latest(renderer, app(repo.url))


async def test_tools_with_large_output_run_again_one_at_a_time(renderer, repo, plugin, monkeypatch):
    monkeypatch.setattr(renderer_module, "USUAL_OUTPUT", 10)
    source = plugin('echo "{apiVersion: v1, kind: ConfigMap, metadata: {name: large}}"')
    run, events = renderer_module.Job.run, []

    async def recording(job, folder, *, whole):
        is_large = job.recipe.context.options.max_output > 10
        events.extend(["start"] * is_large)
        manifests = await run(job, folder, whole=whole)
        events.append("end")
        return manifests

    async def render():
        assert names(await latest(renderer, app(repo.url, plugin=source), fresh=True)) == ["large"]

    monkeypatch.setattr(renderer_module.Job, "run", recording)
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(render)
    assert events == ["start", "end"] * 3


async def test_large_files_of_all_repositories_are_in_memory_one_at_a_time(renderer, new_repo, monkeypatch):
    monkeypatch.setattr(clone, "_BATCH_BYTES", 1000)
    large = {
        "app/a.yaml": config_map("a"),
        "app/b.yaml": config_map("b", text="x" * 1000),
        "app/c.yaml": config_map("c"),
    }
    first, second, small = new_repo(large), new_repo(large), new_repo({"app/a.yaml": config_map("a")})
    add, held, rendered, written = tree.Export.add, [], [], anyio.Event()

    async def slow_disk(export, path, mode, content):
        if len(content) > 1000:
            held.append(path)
            await written.wait()
        await add(export, path, mode, content)

    async def render(repo):
        rendered.append(names(await latest(renderer, app(repo.url), fresh=True)))

    monkeypatch.setattr(tree.Export, "add", slow_disk)
    monkeypatch.setattr(renderer, "_slots", Slots(3, grace_period=3600))
    clone._large_reads.set(lock := anyio.Lock())
    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(render, first)
            tasks.start_soon(render, second)
            await render(small)
            while not (held and lock.statistics().tasks_waiting):
                await anyio.sleep(0.01)
            assert len(held) == 1
            written.set()
    assert rendered == [["a"], ["a", "b", "c"], ["a", "b", "c"]]
