import os
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from anyio import to_thread

from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.git import Executable, Symlink, git_environment
from reconciler.web.webhook import parse
from tests.support.waiting import eventually


def git(*arguments, check=True):
    return subprocess.run(["git", *arguments], env=git_environment(), capture_output=True, text=True, check=check)


@pytest.mark.parametrize("protocol", [0, 2])
def test_a_clone_holds_every_kind_of_content(git_repo, tmp_path, protocol):
    git_repo.commit({"old/a": "a", "old/b": "b", "kept": "kept"})
    sha = git_repo.commit(
        {
            "old": None,
            'odd "näme".bin': b"\x00\xff",
            "app/objects.yaml": [{"a": "y"}, {"b": "1e3"}],
            "link": Symlink("kept"),
            "run": Executable("#!/bin/sh\n"),
        }
    )
    git("-c", f"protocol.version={protocol}", "clone", git_repo.url, tmp_path)

    assert git("-C", tmp_path, "rev-parse", "HEAD").stdout.strip() == sha
    assert not (tmp_path / "old").exists()
    assert (tmp_path / 'odd "näme".bin').read_bytes() == b"\x00\xff"
    assert (tmp_path / "app/objects.yaml").read_text() == "a: 'y'\n---\nb: '1e3'\n"
    assert (tmp_path / "link").is_symlink() and (tmp_path / "link").read_text() == "kept"
    assert os.access(tmp_path / "run", os.X_OK)


def test_a_new_branch_forks_from_main_and_leaves_it_alone(git_repo):
    first = git_repo.commit({"a": "1"})
    second = git_repo.commit({"b": "2"}, branch="feature/x")

    assert git_repo.git("rev-parse", f"{second}^") == first
    listed = git("ls-remote", git_repo.url).stdout.split()
    assert listed == [first, "HEAD", second, "refs/heads/feature/x", first, "refs/heads/main"]


def test_a_large_push_is_accepted_and_commits_go_on_top_of_it(git_repo, tmp_path):
    git_repo.commit({"a": "1"})
    git("clone", git_repo.url, tmp_path)
    (tmp_path / "large").write_bytes(os.urandom(3_000_000))
    git("-C", tmp_path, "add", "large")
    git("-C", tmp_path, "commit", "-m", "Add a large file")
    git("-C", tmp_path, "push")

    sha = git_repo.commit({"b": "2"})
    assert git_repo.git("ls-tree", "--name-only", sha).split() == ["a", "b", "large"]


async def test_a_push_calls_the_webhook_in_a_form_that_the_controller_reads(git_repo, tmp_path):
    pushes = []

    async def receive(request):
        pushes.append(parse(request.headers, await request.read(), {}))
        return web.Response()

    git_repo.commit({"a": "1"})
    git_repo.commit({"a": "2"}, branch="untouched")
    clone = git_repo.clone(tmp_path)
    (tmp_path / "b").touch()
    async with RawTestServer(receive) as receiver:
        git_repo.set_webhook(str(receiver.make_url("/")))
        sha = await to_thread.run_sync(clone.push, "Add b")
        (push,) = await eventually(lambda: pushes)

    assert git_repo.refs()["refs/heads/main"] == sha
    assert push.affects({"repoURL": git_repo.url, "targetRevision": "main"})
    assert not push.affects({"repoURL": git_repo.url, "targetRevision": "untouched"})


def test_a_missing_repository_is_not_found(git_server):
    assert "not found" in git("ls-remote", f"{git_server.url}/missing.git", check=False).stderr


def test_bad_and_taken_repository_names_are_refused(git_server):
    git_server.create("team/taken")
    with pytest.raises(SandboxError, match="exists already"):
        git_server.create("team/taken")
    with pytest.raises(SandboxError, match="no repository name"):
        git_server.create("../outside")


async def test_the_server_comes_back_at_the_same_address(own_git_server):
    repository = own_git_server.create("app")
    await own_git_server.stop()
    sha = repository.commit({"a": "1"})
    assert git("ls-remote", repository.url, check=False).returncode != 0

    await own_git_server.start()
    assert sha in git("ls-remote", repository.url).stdout
