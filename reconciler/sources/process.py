"""Runs another program with a deadline, a cap on its output, and nothing left behind."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from reconciler.model.errors import RenderError

_STDERR_KEPT = 64 * 1024


class ProcessError(RenderError):
    """A program could not start, or was stopped at a limit."""


class DeadlineError(ProcessError):
    pass


class OutputLimitError(ProcessError):
    pass


class Completed(NamedTuple):
    returncode: int
    stdout: bytes
    stderr: bytes  # its last 64 KiB


async def run(
    argv: Sequence[str | Path],
    *,
    cwd: Path,
    env: Mapping[str, str],
    stdin: bytes | None = None,
    timeout: float,
    max_output: int,
    max_memory: int = 0,
) -> Completed:
    """Runs `argv` with exactly `env`. However this ends, the program's whole process group is gone afterwards."""
    name = Path(argv[0]).name
    if max_memory:  # of data, since Go reserves far more than it uses. macOS refuses such a limit.
        argv = ["/bin/sh", "-c", f'ulimit -d {max_memory // 1024} 2>/dev/null; exec "$@"', "sh", *argv]
    try:
        with anyio.CancelScope(shield=True):  # a cancellation in mid-start would kill the leader alone
            process = await anyio.open_process(
                argv,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL if stdin is None else subprocess.PIPE,
                start_new_session=True,
            )
    except (OSError, ValueError) as error:
        raise ProcessError(f"cannot start {name}: {getattr(error, 'strerror', None) or error}") from None
    try:
        with anyio.fail_after(timeout):
            completed = await _communicate(process, stdin, max_output)
    except TimeoutError:
        raise DeadlineError(f"{name} did not finish within {timeout:g} s and was stopped") from None
    finally:
        _kill_group(process)
        with anyio.CancelScope(shield=True):
            await process.aclose()
    if completed is None:
        raise OutputLimitError(f"{name} wrote more than the limit of {max_output:,} bytes and was stopped")
    return completed


async def _communicate(process: Process, stdin: bytes | None, max_output: int) -> Completed | None:
    """None if the output is too long."""
    stdout, stderr = bytearray(), bytearray()

    async def collect(stream: ByteReceiveStream) -> None:
        async for chunk in stream:
            stdout.extend(chunk)
            if len(stdout) > max_output:
                tasks.cancel_scope.cancel()
                return

    assert process.stdout and process.stderr
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(collect, process.stdout)
        tasks.start_soon(_keep_end, process.stderr, stderr)
        if process.stdin and stdin is not None:
            tasks.start_soon(_feed, process.stdin, stdin)
        await process.wait()
        _kill_group(process)  # a child left in the background would hold the pipes open
    completed = Completed(process.returncode or 0, bytes(stdout), bytes(stderr)) if len(stdout) <= max_output else None
    stdout.clear()  # a cancelled task's traceback may hold on to it
    return completed


async def _keep_end(stream: ByteReceiveStream, kept: bytearray) -> None:
    async for chunk in stream:
        kept.extend(chunk)
        del kept[:-_STDERR_KEPT]


async def _feed(stream: ByteSendStream, data: bytes) -> None:
    # A program may exit without reading its input; its exit code says what went wrong.
    with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, ConnectionError):
        await stream.send(data)
        await stream.aclose()


def _kill_group(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
