import shutil

import anyio

from queues.tasks import for_each
from reconciler.sources.git.clone import Clone, DamagedCloneError, Memo, ObjectReader
from reconciler.sources.workspace import claim_workspace
from tests.support.engine import app, config_map, latest_of_all, names


async def test_an_old_git_process_is_replaced_between_two_reads(git_repo, monkeypatch):
    monkeypatch.setattr("reconciler.sources.git.clone._READER_LIFETIME", 0)
    commit = git_repo.commit({"a.txt": "text"})
    objects, processes = ObjectReader(git_repo.path), []
    for _ in range(2):
        [(_, content)] = await objects.read([f"{commit}:a.txt"])
        assert content == b"text"
        processes.append(objects._running[0])
    assert [process.returncode is None for process in processes] == [False, True]
    await objects.close()


async def test_renders_that_run_together_share_exchanges_with_git(renderer, new_repo, monkeypatch):
    wanted = [f"app-{number}" for number in range(64)]
    repo = new_repo({f"{name}/map.yaml": config_map(name) for name in wanted})
    exchanges, read = [], ObjectReader.read
    monkeypatch.setattr(
        ObjectReader, "read", lambda self, oids, *rest: exchanges.append(oids) or read(self, oids, *rest)
    )
    renders = await latest_of_all(renderer, [app(repo.url, path=name) for name in wanted])
    assert [names(render) for render in renders] == [[name] for name in wanted]
    assert max(map(len, exchanges)) > 1


async def test_blobs_share_exchanges_and_a_reader_of_a_discarded_clone_does_not_damage_the_next(tmp_path, new_repo):
    repo = new_repo({"a.txt": "text"})
    oid = repo.git("rev-parse", "HEAD:a.txt").strip()
    async with claim_workspace(tmp_path / "work") as workspace:
        clone = Clone(shutil.copytree(repo.path, tmp_path / "clone"), workspace)
        outcomes, exchanges, read, renewed = [], [], clone.reader.read, anyio.Event()

        async def read_late(oids, in_use):
            exchanges.append(oids)
            await renewed.wait()
            return await read(oids, in_use)

        async def ask():
            try:
                outcomes.append(await clone.blob(oid, Memo()))
            except DamagedCloneError:
                outcomes.append("damaged")

        await for_each(range(8), lambda _: ask())
        assert outcomes == [b"text"] * 8

        clone.reader.read = read_late
        async with anyio.create_task_group() as readers:
            for _ in range(40):
                readers.start_soon(ask)
            await anyio.wait_all_tasks_blocked()
            assert exchanges == [[oid]]
            await clone.create()
            renewed.set()
        await clone.reader.close()
    assert outcomes[8:] == ["damaged"] * 40
    assert not clone.damaged
