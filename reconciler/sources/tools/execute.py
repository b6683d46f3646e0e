"""Runs a tool on an untrusted repository, and turns its failure into a message for the user."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from reconciler.model.errors import RenderError
from reconciler.sources import process
from reconciler.sources.options import RenderOptions

# What a tool needs to find programs and reach the network. Nothing else of the service's environment gets through.
_INHERITED = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_FOR_PLUGINS = "LOCKSTEP_PLUGIN_ENV_"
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


class Program(NamedTuple):
    """An installed program. Size and time tell one version from another without starting it."""

    path: str
    size: int
    modified: int


def find_program(name: str) -> Program:
    path = shutil.which(name)
    if path is None:
        raise RenderError(f"{name} is not installed: this source needs it on the PATH")
    status = Path(path).stat()
    return Program(str(Path(path).absolute()), status.st_size, int(status.st_mtime))


def plugin_variables() -> dict[str, str]:
    """What the operator hands to plugins on purpose, such as the address of a secret store."""
    return {k.removeprefix(_FOR_PLUGINS): v for k, v in sorted(os.environ.items()) if k.startswith(_FOR_PLUGINS)}


@dataclass(frozen=True)
class Workspace:
    root: Path
    scratch: Path
    options: RenderOptions
    labels: dict[str, str] = field(default_factory=dict)  # what users call the files in `scratch`

    def stage(self, content: bytes, label: str) -> Path:
        """Writes a file under a name that no flag's syntax can misread."""
        path = self.scratch / f"input-{len(self.labels)}.yaml"
        path.write_bytes(content)
        self.labels[str(path)] = label
        return path

    async def run(
        self,
        what: str,
        argv: Sequence[str | Path],
        *,
        folder: str = "",
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
    ) -> bytes:
        """The standard output. `what` opens the message of a failure."""
        try:
            done = await process.run(
                argv,
                cwd=self.root / folder,
                env={**self._environment(), **(env or {})},
                stdin=stdin,
                timeout=self.options.timeout,
                max_output=self.options.max_output,
            )
        except process.ProcessError as error:
            raise type(error)(f"{what}: {error}") from None
        if done.returncode != 0:
            ending = f"exit code {done.returncode}" if done.returncode > 0 else f"killed by signal {-done.returncode}"
            raise ToolError(f"{what} failed: {self._readable(done.stderr) or ending}")
        return done.stdout

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name.upper() in _INHERITED}
        scratch = str(self.scratch)
        return {**inherited, "HOME": scratch, "TMPDIR": scratch, "LANG": "C.UTF-8", "KUBECONFIG": os.devnull}

    def _readable(self, stderr: bytes) -> str:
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


def _is_noise(line: str) -> bool:
    return line.startswith(("# Warning: ", "Use --debug flag", "level=INFO "))


def _masked(match: re.Match[str]) -> str:
    start, end = match.span(match.lastindex or 0)
    return f"{match.string[match.start() : start]}***{match.string[end : match.end()]}"
