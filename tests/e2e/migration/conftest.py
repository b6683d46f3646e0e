import pytest

from tests.support.controller import open_world


@pytest.fixture
async def before(kube, git_repo, fault_proxy):
    """A world whose controller has yet to be started."""
    async with open_world(kube, git_repo, fault_proxy, start=False) as world:
        yield world
