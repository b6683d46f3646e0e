"""Runs a tool on an untrusted repository, and turns its failure into a message for the user."""

import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.model.errors import RenderError
from reconciler.sources import process
from reconciler.sources.options import RenderOptions
from reconciler.sources.tools.toolbox import Invocation, Invoke, Toolbox

# The places where Helm and Kustomize repeat their input, which may be a Secret. The group is what gets masked.
_QUOTED_INPUT = re.compile(
    "|".join(
        (
            r"://([^/@\s]+)@",
            r"literal sources (.*?)(?:, expected key=value|$)",
            r"with config: `([^`]*\b(?:patch|literals):.*?)(?:`:|$)",
            r"\[patch: \"((?:[^\"\\]|\\.)*)",
            r"unknown anchor '([^']*)'",
            r"(?:unmarshal|decode) !!\w+ `([^`]*)`",
            r"(?:invalid|unsupported) map key\b(.*)",
            r"invalid utf8 bytes: (.*)",
        )
    )
)
_SECRET_DATA = re.compile(r"\b(?:stringData|data)\\?\"?:(.*)")
# Helm and Kustomize live briefly. Collecting garbage less often saves a fifth of their CPU, for up to half more memory.
GO_TUNING = {"GOGC": "400", "GOMEMLIMIT": "512MiB"}
_MAX_MESSAGE = 2000


class ToolError(RenderError):
    """A tool ran and reported a failure."""


@dataclass(frozen=True)
class Workspace:
    root: Path
    scratch: Path
    options: RenderOptions
    toolbox: Toolbox
    labels: dict[str, str] = field(default_factory=dict)  # what users call the files in `scratch`

    def stage(self, content: bytes, label: str) -> Path:
        """Writes a file under a name that no flag's syntax can misread."""
        path = self.scratch / f"input-{len(self.labels)}.yaml"
        path.write_bytes(content)
        self.labels[str(path)] = label
        return path

    @asynccontextmanager
    async def session(self) -> AsyncIterator["Session"]:
        """Every input must be in place by now: the tools may get a copy."""
        async with self.toolbox.working_on((self.root, self.scratch)) as invoke:
            yield Session(self, invoke)

    def readable(self, stderr: bytes) -> str:
        lines = stderr.decode(errors="replace").splitlines()
        message = " ".join(line.strip() for line in lines if line.strip() and not _is_noise(line))
        for path, label in self.labels.items():
            message = message.replace(path, label)
        for folder, name in ((self.root, "."), (self.scratch, "~")):
            for spelling in (folder.resolve(), folder):
                message = message.replace(f"{spelling}/", "").replace(str(spelling), name)
        message = _QUOTED_INPUT.sub(_masked, message).removeprefix("Error: ")
        if "Secret" in message:
            message = _SECRET_DATA.sub(_masked, message)
        if len(message) > _MAX_MESSAGE:
            message = f"{message[: _MAX_MESSAGE // 2]} [...] {message[-_MAX_MESSAGE // 2 :]}"
        return message


@dataclass(frozen=True)
class Session:
    """Runs that see each other's files."""

    workspace: Workspace
    invoke: Invoke

    async def run(
        self,
        what: str,
        argv: Sequence[str | Path],
        *,
        folder: str = "",
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        search_first: str = "",
    ) -> bytes:
        """The standard output. `what` opens the message of a failure."""
        workspace, scratch = self.workspace, str(self.workspace.scratch)
        call = Invocation(
            argv=list(map(str, argv)),
            cwd=str(workspace.root / folder),
            env={"HOME": scratch, "TMPDIR": scratch, "LANG": "C.UTF-8", "KUBECONFIG": os.devnull, **(env or {})},
            stdin=stdin,
            timeout=workspace.options.timeout,
            max_output=workspace.options.max_output,
            search_first=search_first,
        )
        try:
            done = await self.invoke(call)
        except process.ProcessError as error:
            raise type(error)(f"{what}: {error}") from None
        if done.returncode != 0:
            ending = f"exit code {done.returncode}" if done.returncode > 0 else f"killed by signal {-done.returncode}"
            lent = call.env.get("REPO_PASSWORD", "").encode()  # a GitHub App's token is in no Secret
            said = workspace.readable(done.stderr.replace(lent, b"***") if lent else done.stderr)
            failure = ToolError if done.returncode > 0 else process.ProcessError
            raise failure(f"{what} failed: {said or ending}")
        return done.stdout


def _is_noise(line: str) -> bool:
    return line.startswith(("# Warning: ", "Use --debug flag", "level=INFO "))


def _masked(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return f"{match.string[match.start() : start]}***{match.string[end : match.end()]}"
