"""Child processes that never outlive their owner.

A `Workspace` puts its children into one process group, which a janitor kills if the owner dies without cleaning up.
Nothing here is bound to one event loop or thread, so a server may be started in one loop and stopped in another.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NoReturn, Self

import anyio
from anyio import to_thread

from reconciler.sandbox import janitor
from reconciler.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"
_START_TIMEOUT = 180
_RUN_TIMEOUT = 900

Probe = Callable[[], Awaitable[bool]]


async def run_program(*command: str | Path, stdin: IO[bytes] | None = None) -> bytes:
    """Returns its output. It has a session of its own, or Ctrl-C would reach it too and cut a cleanup short."""
    name, environment = Path(command[0]).name, os.environ | {"KUBECONFIG": os.devnull}
    with anyio.move_on_after(_RUN_TIMEOUT):
        done = await anyio.run_process(command, stdin=stdin, env=environment, check=False, start_new_session=True)
        if done.returncode:
            raise failure_of(name, done.stderr)
        return done.stdout
    raise SandboxError(f"{name} did not end within {_RUN_TIMEOUT} s")


def failure_of(program: str, stderr: bytes) -> SandboxError:
    return SandboxError(f"{program} failed: {' '.join(stderr.decode(errors='replace').split())[-2000:]}")


class Workspace:
    """A temporary folder, ports and a process group, which all go together."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="lockstep-sandbox-"))
        self._reservations: list[socket.socket] = []
        self._children: list[subprocess.Popen[bytes]] = []
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def reserve_port(self) -> int:
        """A port that stays ours, also while its server is down.

        Linux hands out no port that a socket is bound to, yet lets a server that names the port bind it too,
        as long as both allow reuse and this one does not listen.
        """
        reservation = socket.socket()
        self._reservations.append(reservation)
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind((LOOPBACK, 0))
        return int(reservation.getsockname()[1])

    def spawn(
        self, command: Sequence[str | Path], log: Path, environment: Mapping[str, str] = os.environ
    ) -> subprocess.Popen[bytes]:
        # etcd refuses to start when a variable of its own shadows a flag.
        environment = {name: value for name, value in environment.items() if not name.startswith("ETCD_")}
        environment["LC_ALL"] = "C"  # and Redis, under a locale that the machine lacks
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env=environment,
                process_group=self._janitor.pid,
            )
        self._children.append(child)
        return child

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._janitor.pid, signal.SIGKILL)
        self._janitor.communicate()
        for child in self._children:
            child.wait()
        for reservation in self._reservations:
            reservation.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class Component:
    """One server, which can be killed, frozen and started again at the same address."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[str | Path],
        ready: Probe,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        self.name = name
        self.log = workspace.folder / f"{name}.log"
        self._workspace = workspace
        self._command = command
        self._ready = ready
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._running().pid

    def launch(self) -> None:
        """Runs it unless it runs already, and does not wait."""
        if self._process is None or self._process.poll() is not None:
            try:
                self._process = self._workspace.spawn(self._command, self.log, self._environment)
            except OSError as error:
                raise SandboxError(f"cannot run {self._command[0]}: {error.strerror}") from error

    async def start(self) -> None:
        """Returns once it answers, whether it was stopped, paused or running."""
        self.launch()
        self.resume()
        await self.wait_until(self._ready, "become ready")

    async def stop(self) -> None:
        """Kills it as a crash would: a graceful API server waits a minute for its watches."""
        if process := self._process:
            self._process = None
            process.kill()
            await to_thread.run_sync(process.wait)

    async def shut_down(self, grace_period: float) -> None:
        """Asks it to end, and kills it if it does not. Also works in a cancelled task."""
        with anyio.CancelScope(shield=True):
            if process := self._process:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    await to_thread.run_sync(process.wait, grace_period)
            await self.stop()

    async def restart(self) -> None:
        await self.stop()
        await self.start()

    def pause(self) -> None:
        """Freezes it: connections stay open, and nothing answers."""
        pid = self.pid
        os.kill(pid, signal.SIGSTOP)
        # The signal takes a moment to reach each thread.
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def resume(self) -> None:
        self._running().send_signal(signal.SIGCONT)

    def check(self) -> None:
        """Raises if it ended without being stopped."""
        if self._process and (code := self._process.poll()) is not None:
            raise SandboxError(f"{self.name} exited with status {code}: {self._log_excerpt()}")

    async def wait_until(self, condition: Probe, goal: str) -> None:
        with anyio.move_on_after(_START_TIMEOUT):
            while not await condition():
                self.check()
                await anyio.sleep(0.05)
            return
        raise SandboxError(f"{self.name} did not {goal} within {_START_TIMEOUT} s: {self._log_excerpt()}")

    def log_tail(self, count: int) -> list[str]:
        return self.log.read_text(errors="replace").strip().splitlines()[-count:] if self.log.exists() else []

    def _running(self) -> subprocess.Popen[bytes]:
        self.check()
        if self._process is None:
            raise SandboxError(f"{self.name} is stopped")
        return self._process

    def _log_excerpt(self) -> str:
        return " | ".join(self.log_tail(3))[-800:] or "it printed nothing"


async def supervise(components: Sequence[Component]) -> NoReturn:
    """Waits for as long as none of them dies by itself, and then says which did."""
    while True:
        for component in components:
            component.check()
        await anyio.sleep(1)


def python_module(module: str, *arguments: str | Path) -> list[str | Path]:
    return [sys.executable, "-P", "-m", module, *arguments]


async def answers(port: int, greeting: bytes, expected: bytes) -> bool:
    """Whether a server on loopback replies to `greeting` with something that starts with `expected`."""
    with suppress(OSError, anyio.EndOfStream, anyio.BrokenResourceError), anyio.move_on_after(5):
        async with await anyio.connect_tcp(LOOPBACK, port) as stream:
            await stream.send(greeting)
            return (await stream.receive()).startswith(expected)
    return False


def serves(port: int, path: str, status: int = 200) -> Probe:
    request = f"GET {path} HTTP/1.1\r\nHost: {LOOPBACK}\r\nConnection: close\r\n\r\n".encode()
    return lambda: answers(port, request, b"HTTP/1.1 %d" % status)
