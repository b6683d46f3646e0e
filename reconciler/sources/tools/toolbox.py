"""Finds and runs the programs that render sources, on this machine or through a remote renderer.

A repository is untrusted, so a tool gets a timeout, a cap on its output and almost none of our environment. When it
fails, its message goes through `masking`, and nowhere else. So does all that an error quotes of its output.
"""

import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import msgspec
from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.sources import process
from reconciler.sources.options import RenderOptions
from reconciler.sources.tools.known_inputs import Reads, Staged, known_inputs
from reconciler.sources.tools.masking import MASK, OutputError, mask
from reconciler.sources.tools.plugin_config import Installed, installed

T = TypeVar("T")

# What a tool needs to find programs and reach the network. Nothing else of the service's environment gets through.
_INHERITED = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# Helm and Kustomize live briefly. Collecting garbage less often saves a fifth of their CPU, for up to half more memory.
GO_TUNING = {"GOGC": "400", "GOMEMLIMIT": "512MiB"}
_NOISE = ("# Warning: ", "Use --debug flag", "level=INFO ")
_MAX_MESSAGE = 2000
_HINT = " (`lockstep render` shows what is masked)"


class Program(NamedTuple):
    """An installed program. Size and time tell one version from another without starting it."""

    path: str
    size: int
    modified: int


class Invocation(msgspec.Struct, frozen=True, tag=True):
    argv: list[str]
    cwd: str
    env: dict[str, str]
    stdin: bytes | None
    timeout: float
    max_output: int
    search_first: str = ""  # a folder that goes ahead of the PATH
    max_memory: int = 0  # bytes; 0 is no limit


Invoke = Callable[[Invocation], Awaitable[process.Completed]]


class Toolbox(Protocol):
    async def program(self, name: str) -> Program: ...

    async def plugins(self, folder: Path | None) -> Installed: ...

    def working_on(self, folders: Sequence[Path]) -> AbstractAsyncContextManager[Invoke]:
        """Runs see the folders as they are now, and each other's changes. The caller may never see those."""


class LocalToolbox:
    """Runs the tools of this machine as child processes."""

    async def program(self, name: str) -> Program:
        path = shutil.which(name)
        if path is None:
            raise RenderError(f"{name} is not installed: this source needs it on the PATH")
        status = Path(path).stat()
        return Program(str(Path(path).absolute()), status.st_size, int(status.st_mtime))

    async def plugins(self, folder: Path | None) -> Installed:
        return installed(folder)

    @asynccontextmanager
    async def working_on(self, folders: Sequence[Path]) -> AsyncIterator[Invoke]:
        yield invoke


async def invoke(call: Invocation) -> process.Completed:
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED} | call.env
    if call.search_first:
        env["PATH"] = os.pathsep.join((call.search_first, env.get("PATH") or os.defpath))
    return await process.run(
        call.argv,
        cwd=Path(call.cwd),
        env=env,
        stdin=call.stdin,
        timeout=call.timeout,
        max_output=call.max_output,
        max_memory=call.max_memory,
    )


class ToolError(RenderError):
    """A tool ran and reported a failure."""


class ExpectedError(ToolError):
    """A failure that the caller said it would handle. It has none of the tool's words."""


@dataclass(frozen=True)
class ToolRunner:
    """Runs tools on `root`, the private copy of one source's files."""

    root: Path
    scratch: Path
    options: RenderOptions
    toolbox: Toolbox
    staged: dict[Path, Staged] = field(default_factory=dict)

    def stage(self, content: bytes, label: str, *, is_yaml: bool = True) -> Path:
        """Writes a file under a name that no flag's syntax can misread."""
        path = self.scratch / f"input-{len(self.staged)}.yaml"
        path.write_bytes(content)
        self.staged[path] = Staged(label, is_yaml)
        return path

    async def run(
        self,
        commands: Mapping[str, Sequence[str | Path]],
        *,
        reads: Reads,
        folder: str = "",
        env: Mapping[str, str],
        stdin: bytes | None = None,
        search_first: str = "",
        expected: str | None = None,
        max_memory: int = 0,
    ) -> bytes:
        """Runs the commands in order, and returns the last one's output. A command's key opens its failure's message.

        Every input must be in place by now. The commands see each other's changes, but may be working on a copy.
        A failure whose message contains `expected` is an ExpectedError.
        """
        scratch, options = str(self.scratch), self.options
        cwd = str(self.root / folder)
        env = {"HOME": scratch, "TMPDIR": scratch, "LANG": "C.UTF-8", "KUBECONFIG": os.devnull, **env}
        async with self.toolbox.working_on((self.root, self.scratch)) as invoke:
            for what, argv in commands.items():
                call = Invocation(
                    list(map(str, argv)), cwd, env, stdin, options.timeout, options.max_output, search_first, max_memory
                )
                output = await self._checked(what, invoke, call, reads, expected)
        return output

    async def parsed(self, parsing: Awaitable[T], reads: Reads) -> T:
        """The result of parsing a run's output. An error shows those of its quotes that `masking` finds harmless."""
        try:
            return await parsing
        except OutputError as error:
            message = await to_thread.run_sync(error.message, self._masker(reads))
            raise RenderError(message + _HINT * (MASK in message)) from None

    def _masker(self, reads: Reads) -> Callable[[str], str]:
        known = cache(lambda: known_inputs(self.root, reads, self.staged))
        return lambda text: mask(text, known()) if text and self.options.mask_messages else text

    async def _checked(self, what: str, invoke: Invoke, call: Invocation, reads: Reads, expected: str | None) -> bytes:
        try:
            done = await invoke(call)
        except process.ProcessError as error:
            raise type(error)(f"{what}: {error}") from None
        if done.returncode == 0:
            return done.stdout
        if done.returncode > 0 and expected is not None and expected.encode() in done.stderr:
            raise ExpectedError(f"{what} failed")
        ending = f"exit code {done.returncode}" if done.returncode > 0 else f"killed by signal {-done.returncode}"
        message = await to_thread.run_sync(self._masker(reads), self._readable(done.stderr))
        hint = _HINT * (self.options.mask_messages and MASK in message)
        if len(message) > _MAX_MESSAGE:
            message = f"{message[: _MAX_MESSAGE // 2]} [...] {message[-_MAX_MESSAGE // 2 :]}"
        failure = ToolError if done.returncode > 0 else process.ProcessError
        raise failure(f"{what} failed: {ending if message in ('', MASK) else message}{hint}")

    def _readable(self, stderr: bytes) -> str:
        lines = stderr.decode(errors="replace").splitlines()
        message = " ".join(line.strip() for line in lines if line.strip() and not line.startswith(_NOISE))
        for path, staged in self.staged.items():
            message = message.replace(str(path), staged.label)
        for folder, name in ((self.root, "."), (self.scratch, "~")):
            for spelling in (folder.resolve(), folder):
                message = message.replace(f"{spelling}/", "").replace(str(spelling), name)
        return message.removeprefix("Error: ")
