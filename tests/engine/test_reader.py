from reconciler.sources.git import reader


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
