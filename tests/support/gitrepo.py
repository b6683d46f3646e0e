"""Fixtures for real Git repositories, served on loopback."""

import uuid

import anyio
import pytest

from reconciler.sandbox.git import GitServer
from reconciler.sandbox.processes import Workspace


def _serve():
    with Workspace() as workspace:
        server = GitServer(workspace)
        anyio.run(server.start)
        yield server


@pytest.fixture(scope="session")
def git_server():
    """Shared by the tests of one worker. `.create(name)` makes a repository."""
    yield from _serve()


@pytest.fixture
def own_git_server():
    """For a test that stops or pauses Git."""
    yield from _serve()


@pytest.fixture
def git_repo(git_server):
    """An empty repository with `.url`, `.commit(files, branch=...)` and `.git(...)`."""
    return git_server.create(f"repo-{uuid.uuid4().hex[:8]}")
