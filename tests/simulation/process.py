"""One life of the real controller, from its informers and queues to its executor, until it crashes."""

from dataclasses import replace

import anyio

from queues.pipeline import Pipeline
from reconciler.control.applications import Applications
from reconciler.control.config import Config
from reconciler.control.health_judge import HealthJudge
from reconciler.control.live.clusters import Clusters
from reconciler.control.live.objects import Reach
from reconciler.control.runtime import Shared
from reconciler.control.settings import Polling, read_settings
from reconciler.control.workers import Workers
from tests.simulation.network import CONNECTION, Client
from tests.simulation.people import CONTROL_NAMESPACE, NAMESPACE
from tests.simulation.server import wall_clock


def _settings():
    """No polling, so that no timer covers for a lost wake-up."""
    stock = read_settings({}, [], [], None)
    reach = Reach(frozenset({NAMESPACE}), cluster_resources=False)
    clusters = {server: replace(spec, reach=reach) for server, spec in stock.clusters.items()}
    return replace(stock, polling=Polling(0, 0), clusters=clusters)


_SETTINGS = _settings()
_CONFIG = Config(CONNECTION, CONTROL_NAMESPACE, clock=wall_clock)


async def live_once(world):
    async with anyio.create_task_group() as tasks:
        client = world.client = Client(world, tasks.cancel_scope.cancel)
        pipeline = Pipeline(refresh_workers=1, operation_workers=1)

        def wake(key, priority, delay):
            pipeline.wake(key, priority, delay=delay)

        applications = Applications(client, CONTROL_NAMESPACE, tasks, pipeline.wake)
        clusters = Clusters(CONNECTION, lambda _: client, tasks, pipeline.wake)
        parts = _CONFIG, client, applications, world.git, HealthJudge(), tasks, wake, pipeline.retry
        workers = Workers(Shared(*parts, clusters, lambda: _SETTINGS), clusters, _SETTINGS)
        await pipeline.run(workers.refresh, workers.operate)
