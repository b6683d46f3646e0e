"""The programs and plugins that render sources, and the one way to run them."""

import os
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import msgspec

from reconciler.model.errors import RenderError
from reconciler.sources import process
from reconciler.sources.tools.plugin_config import Installed, installed

# What a tool needs to find programs and reach the network. Nothing else of the service's environment gets through.
_INHERITED = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_FOR_PLUGINS = "LOCKSTEP_PLUGIN_ENV_"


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


Invoke = Callable[[Invocation], Awaitable[process.Completed]]


class Toolbox(Protocol):
    async def program(self, name: str) -> Program: ...

    async def plugins(self, folder: Path | None) -> Installed: ...

    async def plugin_variables(self) -> dict[str, str]:
        """What the operator hands to plugins on purpose, such as the address of a secret store."""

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

    async def plugin_variables(self) -> dict[str, str]:
        return {k.removeprefix(_FOR_PLUGINS): v for k, v in sorted(os.environ.items()) if k.startswith(_FOR_PLUGINS)}

    @asynccontextmanager
    async def working_on(self, folders: Sequence[Path]) -> AsyncIterator[Invoke]:
        yield invoke


async def invoke(call: Invocation) -> process.Completed:
    env = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED} | call.env
    if call.search_first:
        env["PATH"] = os.pathsep.join((call.search_first, env.get("PATH") or os.defpath))
    return await process.run(
        call.argv, cwd=Path(call.cwd), env=env, stdin=call.stdin, timeout=call.timeout, max_output=call.max_output
    )
