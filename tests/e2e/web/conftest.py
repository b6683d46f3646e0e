import pytest

from tests.support.site import CHANGE, open_site


@pytest.fixture
async def site(world):
    async with open_site(world) as opened:
        yield opened


@pytest.fixture
async def operator(site):
    """May read and change every app of the world."""
    return await site.user("operator", CHANGE)


@pytest.fixture
def quick_rechecks(monkeypatch):
    monkeypatch.setattr("reconciler.web.rest.access.REMEMBER", 0.05)
    monkeypatch.setattr("reconciler.web.rest.streams.HEARTBEAT", 0.05)
