"""Real etcd, kube-apiserver and kube-controller-manager on loopback."""

import base64
import json
import os
import secrets
import ssl
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiohttp

from reconciler.model.objects import Obj
from reconciler.sandbox.certificates import Authority
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.processes import LOOPBACK, Component, Workspace, serves

# The API server dials the addresses of Services for webhooks and aggregated APIs. These never leave the machine.
_SERVICE_RANGE = "127.96.0.0/16"
_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=10)


def _flags(settings: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in settings.items()]


async def _fetch(url: str, trust: ssl.SSLContext, headers: dict[str, str] | None = None) -> bytes:
    """The body of a successful GET, or nothing."""
    with suppress(aiohttp.ClientError, OSError):
        async with aiohttp.ClientSession(timeout=_PROBE_TIMEOUT, raise_for_status=True) as session:
            return await (await session.get(url, ssl=trust, headers=headers)).read()
    return b""


def _go_environment() -> dict[str, str]:
    """Trades some memory for CPU time, which the control plane shares with whatever is being tried on it."""
    return {"GOGC": "300", **os.environ}


class Etcd(Component):
    def __init__(self, workspace: Workspace, program: Path) -> None:
        port = workspace.reserve_port()
        self.url = f"http://{LOOPBACK}:{port}"
        peer_url = f"http://{LOOPBACK}:{workspace.reserve_port()}"
        self.data = workspace.folder / "etcd"
        settings = {
            "data-dir": self.data,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
            "heartbeat-interval": 100,
            "election-timeout": 500,  # a single member has nobody to wait for
            "unsafe-no-fsync": "true",
            "quota-backend-bytes": 8 << 30,
            "experimental-watch-progress-notify-interval": "5s",  # without it, quiet kinds get no bookmarks
            "logger": "zap",
            "log-level": "warn",
        }
        super().__init__(workspace, "etcd", [program, *_flags(settings)], serves(port, "/health"), _go_environment())

    async def compact(self) -> int:
        """Drops all history, and returns the revision that is now the oldest."""
        try:
            async with aiohttp.ClientSession(self.url) as session:
                status = await (await session.post("/v3/maintenance/status", json={})).json()
                revision = int(status["header"]["revision"])
                reply = await session.post("/v3/kv/compaction", json={"revision": revision, "physical": True})
                if not reply.ok and "has been compacted" not in (text := await reply.text()):
                    raise SandboxError(f"etcd refused to compact: {text}")
        except aiohttp.ClientError as error:
            raise SandboxError(f"cannot compact etcd: {error}") from error
        return revision


class ApiServer(Component):
    def __init__(self, workspace: Workspace, program: Path, etcd: Etcd, extra_flags: Sequence[str]) -> None:
        port = workspace.reserve_port()
        self.url = f"https://{LOOPBACK}:{port}"
        self.token = secrets.token_urlsafe()  # a cluster administrator's
        self.authority = Authority(workspace.folder, "lockstep-sandbox")
        self.trust = ssl.create_default_context(cafile=self.authority.certificate)

        serving = self.authority.issue("kube-apiserver")
        signing = self.authority.issue("service-accounts")
        self.signing_key = signing.key
        front_proxy = Authority(workspace.folder, "front-proxy")
        aggregator = front_proxy.issue("aggregator")
        tokens = workspace.folder / "tokens.csv"
        tokens.write_text(f"{self.token},admin,admin,system:masters\n")
        settings = {
            "etcd-servers": etcd.url,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": _SERVICE_RANGE,
            "tls-cert-file": serving.certificate,
            "tls-private-key-file": serving.key,
            "client-ca-file": self.authority.certificate,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": signing.certificate,
            "service-account-signing-key-file": signing.key,
            "requestheader-client-ca-file": front_proxy.certificate,
            "requestheader-allowed-names": "aggregator",
            "requestheader-username-headers": "X-Remote-User",
            "requestheader-group-headers": "X-Remote-Group",
            "requestheader-extra-headers-prefix": "X-Remote-Extra-",
            "proxy-client-cert-file": aggregator.certificate,
            "proxy-client-key-file": aggregator.key,
            "allow-privileged": "true",
            "disable-admission-plugins": "TaintNodesByCondition",  # no controller would lift the taint
            "feature-gates": "WatchList=false",  # this etcd is too old for it, and watches would fail
        }
        command = [str(program), *_flags(settings), *extra_flags]
        super().__init__(workspace, "kube-apiserver", command, partial(self.has, "/readyz"), _go_environment())

    async def get(self, path: str, accept: str = "*/*") -> bytes:
        """What the administrator gets at `path`, or nothing."""
        headers = {"Authorization": f"Bearer {self.token}", "Accept": accept}
        return await _fetch(self.url + path, self.trust, headers)

    async def has(self, path: str) -> bool:
        return bool(await self.get(path))

    def write_kubeconfig(self, path: Path, *, user: Obj | None = None, url: str | None = None) -> Path:
        """A kubeconfig for the administrator or `user`, leading here or to `url`."""
        authority = base64.b64encode(self.authority.certificate.read_bytes()).decode()
        cluster = {"server": url or self.url, "certificate-authority-data": authority}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": user or {"token": self.token}}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path


class ControllerManager(Component):
    def __init__(self, workspace: Workspace, program: Path, api_server: ApiServer, kubeconfig: Path) -> None:
        port = workspace.reserve_port()
        serving = api_server.authority.issue("kube-controller-manager")
        settings = {
            "kubeconfig": kubeconfig,
            "bind-address": LOOPBACK,
            "secure-port": port,
            "tls-cert-file": serving.certificate,
            "tls-private-key-file": serving.key,
            "root-ca-file": api_server.authority.certificate,
            "service-account-private-key-file": api_server.signing_key,
            "leader-elect": "false",
            "controllers": "*,-node-lifecycle-controller,-taint-eviction-controller",  # the Node sends no heartbeats
            "kube-api-qps": 2000,
            "kube-api-burst": 4000,
            "flex-volume-plugin-dir": workspace.folder / "volume-plugins",  # it creates this folder
        }

        async def healthy() -> bool:
            return bool(await _fetch(f"https://{LOOPBACK}:{port}/healthz", api_server.trust))

        super().__init__(workspace, "kube-controller-manager", [program, *_flags(settings)], healthy, _go_environment())
