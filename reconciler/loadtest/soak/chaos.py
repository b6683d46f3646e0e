"""The faults of the soak, one after another in a shuffled cycle."""

import os
import random
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import anyio
import msgspec
from redis.asyncio import Redis

from reconciler.loadtest.proxy.control import Proxy
from reconciler.loadtest.tools import Tools
from reconciler.loadtest.usage import children_of
from reconciler.loadtest.workloads import config_map
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.processes import Component

Injection = Callable[[float], Awaitable[object]]  # is told for how many seconds

_LONGEST_OUTAGE = 20
_LOST_REPLIES = 20
_LAGGING = ("/jobs", "/pods", "/deployments", "/configmaps", "/applications")


@dataclass
class Chaos:
    sandbox: Sandbox
    proxy: Proxy
    tools: Tools
    victims: Sequence[Component]  # the replicas that may be killed. Each has workers
    rng: random.Random
    done: Counter[str] = field(default_factory=Counter)

    async def run(self, seconds: float, more: Mapping[str, Injection]) -> None:
        """Every fault comes at least once, even if that takes longer."""
        faults = self._outages() | self._misleading_answers() | dict(more)
        end = anyio.current_time() + seconds
        pause = min(_LONGEST_OUTAGE, seconds / len(faults) / 2)
        while True:
            for name in self.rng.sample(sorted(faults), len(faults)):
                if anyio.current_time() >= end and self.done.keys() == faults.keys():
                    return
                await anyio.sleep(pause * self.rng.uniform(0.5, 1.5))
                await faults[name](pause * self.rng.uniform(0.2, 1))
                self.done[name] += 1

    def _outages(self) -> dict[str, Injection]:
        return {
            "API server restarts": lambda _: self.sandbox.api_server.restart(),
            "etcd compactions": lambda _: self.sandbox.etcd.compact(),
            "Redis flushes": self._flush_redis,
            "Redis outages": lambda length: _outage(self.sandbox.redis, length),
            "Git outages": lambda length: _outage(self.sandbox.git, length),
            "replicas stopped": lambda _: _roll(self.rng.choice(self.victims)),
            "replicas killed": lambda length: _outage(self.rng.choice(self.victims), length),
            "workers killed": self._kill_worker,
            "workers frozen": self._freeze_worker,
        }

    def _misleading_answers(self) -> dict[str, Injection]:
        proxy, printing, part = self.proxy, self.tools.kustomize_printing, msgspec.json.encode(config_map("steady"))
        return {
            "lagging watches": lambda length: _during(proxy.hold_events(path=self.rng.choice(_LAGGING)), length),
            "spells of lost replies": lambda length: _during(proxy.lose_reply(write=True, count=_LOST_REPLIES), length),
            "spells of empty renders": lambda length: _during(printing(""), length),
            "spells of partial renders": lambda length: _during(printing(part.decode()), length),
        }

    async def _flush_redis(self, _: float) -> None:
        async with Redis.from_url(self.sandbox.redis_url) as redis:
            await redis.flushall()

    def _some_worker(self) -> int:
        return self.rng.choice(children_of(self.rng.choice(self.victims).pid))

    async def _kill_worker(self, _: float) -> None:
        os.kill(self._some_worker(), signal.SIGKILL)

    async def _freeze_worker(self, seconds: float) -> None:
        """For twice as long as other faults, so that it often outlasts its Leases."""
        os.kill(pid := self._some_worker(), signal.SIGSTOP)
        try:
            await anyio.sleep(2 * seconds)
        finally:
            os.kill(pid, signal.SIGCONT)


async def _during(fault: AbstractContextManager[object], seconds: float) -> None:
    with fault:
        await anyio.sleep(seconds)


async def _roll(replica: Component) -> None:
    replica.check()
    await replica.shut_down(grace_period=15)
    await replica.start()


async def _outage(component: Component, seconds: float) -> None:
    component.check()
    await component.stop()
    await anyio.sleep(seconds)
    await component.start()
