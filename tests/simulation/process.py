"""The real controller, from its informers and queues to its executor. Only this file knows how it is put together."""

import functools
import random
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import anyio
import msgspec

from queues.controller import Controller
from reconciler.cluster.applications import Applications
from reconciler.cluster.clusters import Clusters
from reconciler.cluster.health import HealthChecker
from reconciler.cluster.refreshes import RefreshRelay
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.reconciler import ApplicationReconciler
from reconciler.controllers.ownership import SoleOwner
from reconciler.deletion.authorize import CHECKS
from reconciler.manager.config import Config
from reconciler.manager.election import Elector
from reconciler.manager.sets import SetController
from reconciler.manager.shards import shard_of
from reconciler.settings import ClusterScope, Polling, read_settings
from tests.simulation.network import CONNECTION, Client
from tests.simulation.objects import CONTROL_NAMESPACE, NAMESPACE
from tests.simulation.server import now, wall_clock

__all__ = ["CHECK_NAMES", "Process", "deterministic", "take_out"]

CHECK_NAMES = (
    "ours",
    "not_marked",
    "still_unwanted",
    "explained_by_git",
    "replacement_first",
    "nothing_taken_along",
    "no_data",
    "size",
    "no_longer_generated",
)
_STOCK = read_settings({}, [], [], None)
_CONFIG = Config(CONNECTION, CONTROL_NAMESPACE, clock=wall_clock)


def take_out(name):
    """Takes a check out of the table of deletions, for the rest of this process."""
    for cause, checks in CHECKS.items():
        CHECKS[cause] = tuple(check for check in checks if check.__name__ != name)


@functools.cache
def _hash_structs_by_value():
    """msgspec mixes the address of a Struct's class into its hash, so sets of them would differ from run to run."""
    for struct in msgspec.Struct.__subclasses__():
        if struct.__module__.startswith("reconciler.") and struct.__struct_config__.frozen:
            struct.__hash__ = lambda self: hash(msgspec.structs.astuple(self))


@contextmanager
def deterministic(seed):
    """Seeds the controller's jitter and identities, and puts its Leases on the virtual clock."""
    random.seed(seed)
    _hash_structs_by_value()
    with (
        mock.patch("time.clock_gettime", lambda _: now()),
        mock.patch("secrets.token_hex", lambda size: random.randbytes(size).hex()),
    ):
        yield


def _settings(setup):
    """Mostly with no polling, so that no timer covers for a lost wake-up."""
    scope = ClusterScope(frozenset({NAMESPACE}), cluster_resources=False) if setup.one_namespace else ClusterScope()
    clusters = {server: replace(spec, scope=scope) for server, spec in _STOCK.clusters.items()}
    return replace(_STOCK, polling=Polling(setup.poll_interval, 0), clusters=clusters)


class Process:
    """One life of one replica."""

    def __init__(self, world, name):
        self._world = world
        self._scope = anyio.CancelScope()
        self._stopping = anyio.Event()
        self.client = Client(world, name, self._scope.cancel)

    def stop(self):
        """As on SIGTERM: it hands its Leases over first."""
        self._stopping.set()

    async def run(self):
        world, client, setup = self._world, self.client, self._world.setup
        with self._scope:
            async with anyio.create_task_group() as tasks:
                controller = Controller(workers=setup.workers)

                def on_shard(shard):
                    for key in sorted({*applications.keys(), *reconciler.apps}):
                        if shard_of(key, setup.shards) == shard:
                            controller.enqueue(key)
                    if sets:
                        sets.on_settings()

                ownership = SoleOwner()
                if setup.shards:
                    ownership = Elector(client, CONTROL_NAMESPACE, setup.shards, _CONFIG.lease_duration, on_shard)
                    tasks.start_soon(ownership.run)
                applications = Applications(client, CONTROL_NAMESPACE, tasks, controller.enqueue)
                clusters, settings = Clusters(CONNECTION, lambda _: client, tasks, controller.enqueue), _settings(setup)
                parts = applications, clusters, world.renderer, HealthChecker(), ownership, tasks, controller.enqueue
                relay = RefreshRelay(client, applications)
                dependencies = Dependencies(CONTROL_NAMESPACE, wall_clock, 0, lambda: settings, *parts, relay)
                reconciler = ApplicationReconciler(dependencies)
                tasks.start_soon(relay.run)
                if sets := world.scenario.has_set and SetController(dependencies, world.generator.generate):
                    tasks.start_soon(sets.run)
                tasks.start_soon(controller.run, reconciler.refresh, reconciler.operate)
                await self._stopping.wait()
                controller.close()
                await ownership.leave()
                client.end("has stopped")
