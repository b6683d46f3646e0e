from reconciler.sources.git import reader
from tests.support.engine import app, config_map, latest_of_all, names


async def test_an_old_git_process_is_replaced_between_two_reads(git_repo, monkeypatch):
    monkeypatch.setattr(reader, "_LIFETIME", 0)
    commit = git_repo.commit({"a.txt": "text"})
    objects, processes = reader.ObjectReader(git_repo.path), []
    for _ in range(2):
        [(_, content)] = await objects.read([f"{commit}:a.txt"])
        assert content == b"text"
        processes.append(objects._running[0])
    assert [process.returncode is None for process in processes] == [False, True]
    await objects.close()


async def test_renders_that_run_together_share_exchanges_with_git(renderer, new_repo, monkeypatch):
    wanted = [f"app-{number}" for number in range(64)]
    repo = new_repo({f"{name}/map.yaml": config_map(name) for name in wanted})
    exchanges, read = [], reader.ObjectReader.read
    monkeypatch.setattr(reader.ObjectReader, "read", lambda self, oids: exchanges.append(oids) or read(self, oids))
    renders = await latest_of_all(renderer, [app(repo.url, path=name) for name in wanted])
    assert [names(render) for render in renders] == [[name] for name in wanted]
    assert max(map(len, exchanges)) > 1
