"""The faults of the soak, one after another in a shuffled cycle."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

import anyio
from redis.asyncio import Redis

from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.processes import Component

_LONGEST_OUTAGE = 20


@dataclass
class Chaos:
    sandbox: Sandbox
    victims: Sequence[Component]  # the replicas that may be killed
    rng: random.Random
    done: Counter[str] = field(default_factory=Counter)

    async def run(self, seconds: float) -> None:
        """Every fault comes at least once, even if that takes longer."""
        faults: dict[str, Callable[[float], Awaitable[object]]] = {
            "API server restarts": lambda _: self.sandbox.api_server.restart(),
            "etcd compactions": lambda _: self.sandbox.etcd.compact(),
            "Redis flushes": self._flush_redis,
            "Redis outages": lambda length: _outage(self.sandbox.redis, length),
            "Git outages": lambda length: _outage(self.sandbox.git, length),
            "replicas stopped": lambda _: _roll(self.rng.choice(self.victims)),
            "replicas killed": lambda length: _outage(self.rng.choice(self.victims), length),
        }
        end = anyio.current_time() + seconds
        pause = min(_LONGEST_OUTAGE, seconds / len(faults) / 2)
        while True:
            for name in self.rng.sample(sorted(faults), len(faults)):
                if anyio.current_time() >= end and self.done.keys() == faults.keys():
                    return
                await anyio.sleep(pause * self.rng.uniform(0.5, 1.5))
                await faults[name](pause * self.rng.uniform(0.2, 1))
                self.done[name] += 1

    async def _flush_redis(self, _: float) -> None:
        async with Redis.from_url(self.sandbox.redis_url) as redis:
            await redis.flushall()


async def _roll(replica: Component) -> None:
    replica.check()
    await replica.shut_down(grace_period=15)
    await replica.start()


async def _outage(component: Component, seconds: float) -> None:
    component.check()
    await component.stop()
    await anyio.sleep(seconds)
    await component.start()
