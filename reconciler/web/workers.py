"""Lets any worker of a replica answer the probes and `/metrics` for all of them, by asking each on a Unix socket."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from queues.tasks import for_each

_TIMEOUT = aiohttp.ClientTimeout(total=8)
_FAMILY = re.compile(rb"^(# HELP [^\n]*\n# TYPE [^\n]*\n)", re.MULTILINE)


@dataclass(frozen=True)
class Worker:
    number: int  # from 1
    count: int
    folder: Path  # of their sockets

    def socket_of(self, number: int) -> str:
        return str(self.folder / str(number))

    async def ask_all(self, path: str) -> list[tuple[int | None, bytes]]:
        """Each one's status and body. The status is None for a worker that is not running."""
        replies: list[tuple[int | None, bytes]] = [(None, b"")] * self.count

        async def ask(index: int) -> None:
            connector = aiohttp.UnixConnector(self.socket_of(index + 1))
            try:
                async with aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session:
                    reply = await session.get(f"http://worker{path}")
                    replies[index] = reply.status, await reply.read()
            except TimeoutError:
                replies[index] = 503, b"it does not answer"
            except aiohttp.ClientError:
                replies[index] = None, b"it is not running"

        await for_each(range(self.count), ask)
        return replies

    async def problem(self, path: str, *, must_run: bool) -> str:
        """The first that a worker has with this probe, or ""."""
        failed = (
            f"worker {number}: {body.decode().strip()}"
            for number, (status, body) in enumerate(await self.ask_all(path), 1)
            if status != 200 and (status or must_run)
        )
        return next(failed, "")

    async def metrics(self) -> bytes:
        return merged([body for status, body in await self.ask_all("/metrics") if status == 200])


def merged(pages: Sequence[bytes]) -> bytes:
    """Prometheus wants all samples of a family under one heading."""
    samples: dict[bytes, list[bytes]] = {}
    for page in pages:
        parts = _FAMILY.split(page)
        for heading, lines in zip(parts[1::2], parts[2::2], strict=True):
            samples.setdefault(heading, []).append(lines)
    return b"".join(heading + b"".join(lines) for heading, lines in samples.items())
