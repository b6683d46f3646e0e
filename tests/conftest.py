"""Fixtures that give tests the real components. docs/how-to/sandbox.md describes them."""

import gc
import os
import uuid
from pathlib import Path

import anyio
import pytest
import structlog
from anyio.from_thread import start_blocking_portal

from reconciler.loadtest.proxy.control import open_upstream
from reconciler.sandbox.binaries import ensure_binaries
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.processes import Workspace
from reconciler.sandbox.redis import RedisServer
from tests.support import waiting
from tests.support.controller import own_world, world
from tests.support.faultproxy import FaultProxy
from tests.support.gitrepo import git_repo, git_server, own_git_server
from tests.support.kube import connect
from tests.support.sets import set_world

__all__ = ["git_repo", "git_server", "own_git_server", "own_world", "set_world", "world"]

collect_ignore = ["containers"]  # `make test-containers` names that folder

gc.set_threshold(20_000)  # thousands of collected tests make each full collection slow

# The default prints every local variable of a traceback, which takes long enough to fail other tests.
structlog.get_config()["processors"][-1] = structlog.dev.ConsoleRenderer(
    colors=False, exception_formatter=structlog.dev.plain_traceback
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refusing_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refusing_skips((yield))


def _refusing_skips(report):
    """CI installs every program that a test needs, so a skip there would hide a gap."""
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("LOCKSTEP_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]} (LOCKSTEP_TEST_NO_SKIPS makes that a failure)"
    return report


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}  # as the service runs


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
        patch.setenv("GOMAXPROCS", "1")  # each worker has a control plane, and Go's idle threads spin
        yield found


@pytest.fixture
def redis_server(binaries):
    """A Redis of this test's own: `.url`, `await .stop()`, `await .start()`, `.pause()`, `.resume()`."""
    with Workspace() as workspace:
        server = RedisServer(workspace, binaries.redis_server)
        anyio.run(server.start)
        yield server


def _run_sandbox(binaries):
    crd_files = [Path(path) for path in os.environ.get("LOCKSTEP_TEST_CRDS", "").split(os.pathsep) if path]
    starting = Sandbox(binaries, crd_files=crd_files)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(starting) as running:
        yield running


@pytest.fixture(scope="session")
def sandbox(binaries):
    """Shared by the tests of one worker, so a test must leave it working."""
    yield from _run_sandbox(binaries)


@pytest.fixture
def own_sandbox(binaries):
    """For a test that breaks the control plane or needs a second cluster."""
    yield from _run_sandbox(binaries)


@pytest.fixture
async def kube(sandbox):
    async with connect(sandbox) as client:
        yield client


@pytest.fixture
async def own_kube(own_sandbox):
    async with connect(own_sandbox) as client:
        yield client


@pytest.fixture
async def namespace(kube):
    """The name of a new, empty namespace. It stays: deleting one costs the control plane more than most tests do."""
    return await kube.create_namespace(f"test-{uuid.uuid4().hex[:8]}")


@pytest.fixture(scope="session")
def upstream(sandbox):
    with open_upstream(sandbox) as opened:
        yield opened


@pytest.fixture
def fault_proxy(sandbox, upstream, request):
    """Give `.kubeconfig` to the code under test. `kube` goes around the proxy."""
    # A controller opens dozens of connections, and their handshakes would take a sixth of its test's time.
    with FaultProxy(sandbox, tls="git_repo" not in request.fixturenames, upstream=upstream) as proxy:
        yield proxy
