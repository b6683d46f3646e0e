"""Reads objects through one long-lived `git cat-file`, which answers far sooner than a new process would."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.model.errors import RenderError
from reconciler.sources.git.command import MAX_OUTPUT, environment

_BATCH_NAMES = 256  # they fit in a pipe, so that sending never waits for the answers to be read
_BATCH_BYTES = 16 << 20
_LIFETIME = 300  # seconds; git grows with every pack and object that it has read
_BROKEN = (OSError, anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError, anyio.ClosedResourceError)


class UnreadableError(Exception):
    """git stopped in the middle of an answer, or would not start in this folder."""


class ObjectReader:
    def __init__(self, git_dir: Path) -> None:
        self._git_dir = git_dir
        self._lock = anyio.Lock(fast_acquire=True)
        self._running: tuple[Process, BufferedByteReceiveStream] | None = None
        self._retires_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._running is not None

    async def read(self, names: Sequence[str]) -> list[tuple[str, bytes] | None]:
        """The id and content of the first names, at least one of them. None for an object that is not there."""
        async with self._lock:
            if self._running and (self._running[0].returncode is not None or anyio.current_time() >= self._retires_at):
                await self._stop()
            try:
                with anyio.fail_after(90, shield=True):  # half an answer would be read as the next caller's
                    return await self._exchange(names[:_BATCH_NAMES])
            except BaseException as error:
                await self._stop()
                if isinstance(error, _BROKEN):
                    raise UnreadableError from None
                raise

    async def close(self) -> None:
        """The next read starts a new process."""
        with anyio.CancelScope(shield=True):
            async with self._lock:
                await self._stop()

    async def _exchange(self, names: Sequence[str]) -> list[tuple[str, bytes] | None]:
        process, answers = self._running = self._running or await self._start()
        assert process.stdin
        await process.stdin.send("".join(f"{name}\n" for name in names).encode())
        found: list[tuple[str, bytes] | None] = []
        total = 0
        for name in names:
            if total > _BATCH_BYTES:
                await self._stop()
                break
            header = (await answers.receive_until(b"\n", 1024)).decode().split()
            if len(header) != 3:
                found.append(None)
                continue
            if (size := int(header[2])) > MAX_OUTPUT:
                raise RenderError(f"Git object {name} is larger than the limit of {MAX_OUTPUT >> 20} MiB for one file")
            found.append((header[0], (await answers.receive_exactly(size + 1))[:-1]))
            total += size
        return found

    async def _start(self) -> tuple[Process, BufferedByteReceiveStream]:
        try:
            process = await anyio.open_process(
                ["git", "cat-file", "--batch"],
                cwd="/",
                env=environment(self._git_dir),
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise RenderError(f"cannot start git: {error.strerror}") from None
        assert process.stdout
        self._retires_at = anyio.current_time() + _LIFETIME
        return process, BufferedByteReceiveStream(process.stdout)

    async def _stop(self) -> None:
        if self._running:
            (process, _), self._running = self._running, None
            with anyio.CancelScope(shield=True), suppress(*_BROKEN):
                with suppress(ProcessLookupError):
                    process.kill()
                await process.aclose()
