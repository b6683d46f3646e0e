"""Credential plugins: programs that print an ExecCredential."""

import base64
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import datetime

import anyio
import msgspec
from anyio.abc import ByteReceiveStream, Process
from anyio.lowlevel import RunVar

from reconciler.kube import cloudlogin
from reconciler.kube.auth import Credential, Stored, bearer
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ConfigError, CredentialError
from reconciler.model.objects import Obj

V1BETA1 = "client.authentication.k8s.io/v1beta1"
_API_VERSIONS = ("client.authentication.k8s.io/v1", V1BETA1)

_RENEW_MARGIN = 30
_LOGIN_TIMEOUT = 300  # a person may have to go through a browser
_MAX_OUTPUT = 1 << 20
_CLOUD_LOGINS_AT_ONCE = 4  # each is a Python process, and at a start all clusters log in together
_cloud_logins = RunVar[dict[tuple[str, ...], anyio.Semaphore]]("cloud logins")
_LOOKS_SECRET = re.compile(
    r"(?i)(?:bearer\s+|\S*(?:token|secret|password|key)\W?\s*[=:]\s*)\S+|(?=\S*\d)[\w+/=.~-]{20,}"
)


class _Status(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


@dataclass(frozen=True, repr=False)
class ExecPlugin:
    command: str
    args: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    api_version: str = V1BETA1
    install_hint: str = ""
    cluster: Obj | None = field(default=None, hash=False)  # for a plugin that asks with provideClusterInfo
    interactive: bool = False  # whether it may use the terminal, if there is one
    stored: Stored = field(default_factory=Stored)  # a client certificate that goes with the plugin's token
    timeout: float = 60

    def __post_init__(self) -> None:
        if self.api_version not in _API_VERSIONS:
            raise ConfigError(f"a credential plugin's apiVersion must be {' or '.join(_API_VERSIONS)}")

    @property
    def has_stand_in(self) -> bool:
        """Whether Lockstep can do the program's work itself. Some Secrets give its path in Argo CD's image."""
        return self.command.rpartition("/")[2] == cloudlogin.COMMAND

    def is_installed(self) -> bool:
        return shutil.which(self.command, path=dict(self.env).get("PATH")) is not None

    async def fetch(self) -> Credential:
        built_in = self.has_stand_in and not self.is_installed()
        async with _cloud_login_slot(self.args[:1]) if built_in else nullcontext():
            status = self._parse(await self._run(built_in))
        certificate, key = status.client_certificate_data.encode(), status.client_key_data.encode()
        if not certificate:
            stored = await self.stored.fetch()
            certificate, key = stored.certificate, stored.key
        expires_at = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
        margin = min(_RENEW_MARGIN, (expires_at - time.time()) / 2)
        authorization = bearer(status.token) if status.token else ""
        return Credential(authorization, certificate, key, expires_at - max(margin, 0), expires_at)

    async def _run(self, built_in: bool) -> bytes:
        program = [sys.executable, "-P", "-m", cloudlogin.__name__] if built_in else [self.command]
        on_terminal = self.interactive and not built_in and sys.stdin is not None and sys.stdin.isatty()
        timeout = _LOGIN_TIMEOUT if on_terminal else self.timeout
        with anyio.CancelScope(shield=True):  # a cancellation in mid-start would leave the plugin's children running
            process = await self._start(program, on_terminal)
        output, stderr = bytearray(), bytearray()
        try:
            with anyio.move_on_after(timeout) as deadline:
                async with anyio.create_task_group() as readers:
                    readers.start_soon(_collect, process.stderr, stderr)
                    await _collect(process.stdout, output)
                    await process.wait()
                    # A helper that the plugin left running may hold its stderr open.
                    readers.cancel_scope.deadline = anyio.current_time() + 1
        except BaseException:
            await _kill(process, on_terminal)
            raise
        if deadline.cancelled_caught:
            await _kill(process, on_terminal)
            raise self._error(f"gave no answer within {timeout:g} s")
        await process.aclose()
        if built_in and process.returncode == cloudlogin.EXPLAINED:
            raise self._error(f"(built in) failed: {output.decode(errors='replace').strip()}")
        if process.returncode:
            said = "" if built_in else self._last_line(stderr)  # a cloud's library may log what it sent
            raise self._error(f"exited with status {process.returncode}: {said}".rstrip(": "))
        return bytes(output)

    async def _start(self, program: list[str], on_terminal: bool) -> Process:
        spec: Obj = {"interactive": on_terminal} | ({"cluster": self.cluster} if self.cluster else {})
        info = msgspec.json.encode({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": spec})
        try:
            return await anyio.open_process(
                [*program, *self.args],
                env={**os.environ, **dict(self.env), "KUBERNETES_EXEC_INFO": info.decode()},
                stdin=None if on_terminal else subprocess.DEVNULL,
                stderr=None if on_terminal else subprocess.PIPE,
                start_new_session=not on_terminal,
            )
        except FileNotFoundError:
            raise self._error(f"is not installed. {' '.join(self.install_hint.split())}".rstrip(". ")) from None
        except (OSError, ValueError) as error:
            raise self._error(f"cannot be run: {getattr(error, 'strerror', error)}") from None

    def _parse(self, output: bytes) -> _Status:
        try:
            answer = msgspec.json.decode(output, type=_ExecCredential)
        except ValueError as error:
            raise self._error(f"printed no valid ExecCredential: {error}") from None
        status = answer.status
        if answer.api_version != self.api_version:
            raise self._error(f"answered in another apiVersion than {self.api_version}")
        if bool(status.client_certificate_data) != bool(status.client_key_data):
            raise self._error("gave only one of clientCertificateData and clientKeyData")
        if not status.token and not status.client_certificate_data:
            raise self._error("gave neither a token nor a client certificate")
        return status

    def _last_line(self, stderr: bytearray) -> str:
        """The last line of stderr, without what the plugin was given and what looks like a credential."""
        text = stderr.decode(errors="replace")
        given = [*self.args, *(arg.partition("=")[2] for arg in self.args), *(value for _, value in self.env)]
        for value in sorted(filter(None, given), key=len, reverse=True):
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", text)
        return _LOOKS_SECRET.sub("***", text.strip().rpartition("\n")[2][:1000])[:300]

    def _error(self, problem: str) -> CredentialError:
        return CredentialError(f"the credential plugin {self.command} {problem}")


def cluster_info(connection: Connection, config: object) -> Obj:
    """What a plugin with provideClusterInfo is told."""
    info = {
        "server": connection.server,
        "tls-server-name": connection.tls.server_name,
        "insecure-skip-tls-verify": connection.tls.insecure,
        "certificate-authority-data": base64.b64encode(connection.tls.authority).decode(),
        "proxy-url": connection.proxy_url,
        "disable-compression": not connection.compress,
        "config": config,
    }
    return {name: value for name, value in info.items() if value}


def _cloud_login_slot(cloud: tuple[str, ...]) -> anyio.Semaphore:
    """Each cloud has its own, so that one that hangs does not hold up the others."""
    slots = _cloud_logins.get({})
    _cloud_logins.set(slots)
    return slots.setdefault(cloud, anyio.Semaphore(_CLOUD_LOGINS_AT_ONCE))


async def _collect(stream: ByteReceiveStream | None, into: bytearray) -> None:
    if stream is not None:
        async for chunk in stream:
            into += chunk
            del into[:-_MAX_OUTPUT]


async def _kill(process: Process, on_terminal: bool) -> None:
    with suppress(ProcessLookupError):
        if on_terminal:
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    with anyio.move_on_after(5, shield=True):
        await process.aclose()
