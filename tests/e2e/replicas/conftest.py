import pytest

from tests.support.replicas import open_fleet


@pytest.fixture
async def fleet(kube, git_repo, fault_proxy):
    async with open_fleet(kube, git_repo, fault_proxy) as opened:
        yield opened
