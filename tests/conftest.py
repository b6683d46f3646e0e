"""Fixtures that give tests the real components. docs/sandbox.md describes them."""

import os
from pathlib import Path

import anyio
import pytest

from reconciler.sandbox.binaries import ensure_binaries
from reconciler.sandbox.processes import Workspace
from reconciler.sandbox.redis import RedisServer
from tests.support import waiting
from tests.support.gitrepo import git_repo, git_server, own_git_server

__all__ = ["git_repo", "git_server", "own_git_server"]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def eventually():
    return waiting.eventually


@pytest.fixture(scope="session")
def binaries():
    """The pinned programs, which also come first on PATH."""
    own = os.environ.get("LOCKSTEP_BIN_DIR")
    found = anyio.run(ensure_binaries, Path(own) if own else None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(found.folder), prepend=os.pathsep)
        yield found


@pytest.fixture
def redis_server(binaries):
    """A Redis of this test's own: `.url`, `await .stop()`, `await .start()`, `.pause()`, `.resume()`."""
    with Workspace() as workspace:
        server = RedisServer(workspace, binaries.redis_server)
        anyio.run(server.start)
        yield server
