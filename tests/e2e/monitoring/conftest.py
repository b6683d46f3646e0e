import pytest

from reconciler.sandbox.processes import LOOPBACK
from reconciler.web.server import listen, serving
from tests.support.replicas import Endpoints


@pytest.fixture
async def endpoints(world):
    with listen(LOOPBACK, 0) as listener:
        async with serving(world.controller.manager, listener):
            yield Endpoints(listener.getsockname()[1])
