"""The controller's side of the script processes."""

import os
import signal
import subprocess
import sys
from collections import Counter

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.cluster.lua.protocol import CPU_SECONDS, Reply, Request
from reconciler.health.scripts import Script
from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj

_PATIENCE_SECONDS = 30  # for a process that is frozen or starved; one that is busy ends itself
_LONGEST_REPLY = 2**17
_CRASHES_BEFORE_REST = 3
_REST_SECONDS = 30


class _CrashError(LockstepError):
    """The process ended, or had to be ended, before it answered."""


class _Lane:
    """One script process, started when first needed and again after a crash. Hold `lock` to use it."""

    def __init__(self) -> None:
        self.lock = anyio.Lock(fast_acquire=True)
        self._process: Process | None = None

    async def ask(self, request: bytes) -> Reply:
        try:
            with anyio.fail_after(_PATIENCE_SECONDS):
                return await self._exchange(request)
        except BaseException as error:
            await self.stop()  # also when cancelled: the next caller must not read this one's reply
            if isinstance(error, OSError):
                raise _CrashError(f"the script process failed: {str(error) or 'no answer'}") from None
            raise

    async def _exchange(self, request: bytes) -> Reply:
        if self._process and self._process.returncode is not None:
            await self.stop()
        process = self._process = self._process or await _start_worker()
        assert process.stdin and process.stdout
        try:
            await process.stdin.send(request + b"\n")
            line = await BufferedByteReceiveStream(process.stdout).receive_until(b"\n", _LONGEST_REPLY)
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            code = await process.wait()
            if code == -signal.SIGPROF:
                raise _CrashError(f"the script ran for more than {CPU_SECONDS} s") from None
            raise _CrashError(f"the script process ended with code {code}") from None
        return msgspec.json.decode(line, type=Reply)

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with anyio.CancelScope(shield=True):
                if process.returncode is None:
                    process.kill()
                await process.aclose()


async def _start_worker() -> Process:
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    return await anyio.open_process(
        [sys.executable, "-P", "-m", "reconciler.cluster.lua.worker"],
        env={**inherited, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "TZ": "UTC"},
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # a Ctrl-C is for the controller to handle
    )


class ScriptRunner:
    """A script that has once run away gets a second process from then on, so it delays the others only once."""

    def __init__(self) -> None:
        self._trusted, self._suspect = _Lane(), _Lane()
        self._crashes_in_a_row: Counter[Script] = Counter()  # has a key for each script that ever crashed
        self._resting: dict[Script, tuple[float, Reply]] = {}

    async def run(self, script: Script, obj: Obj) -> Reply:
        if script not in self._crashes_in_a_row:
            async with self._trusted.lock:
                if script not in self._crashes_in_a_row:
                    return await self._run_on(self._trusted, script, obj)
        if refusal := self._refusal(script):
            return refusal
        async with self._suspect.lock:
            return self._refusal(script) or await self._run_on(self._suspect, script, obj)

    async def aclose(self) -> None:
        await self._trusted.stop()
        await self._suspect.stop()

    def _refusal(self, script: Script) -> Reply | None:
        until, reply = self._resting.get(script, (0.0, None))
        return reply if anyio.current_time() < until else None

    async def _run_on(self, partition: _Lane, script: Script, obj: Obj) -> Reply:
        try:
            reply = await partition.ask(msgspec.json.encode(Request(script.source, script.open_libs, obj)))
        except _CrashError as error:
            self._crashes_in_a_row[script] += 1
            if self._crashes_in_a_row[script] >= _CRASHES_BEFORE_REST:
                refusal = Reply(error=f"{error}, several times in a row, so it is tried only every {_REST_SECONDS} s")
                self._resting[script] = anyio.current_time() + _REST_SECONDS, refusal
            return Reply(error=str(error))
        if script in self._crashes_in_a_row:
            self._crashes_in_a_row[script] = 0
        return reply
