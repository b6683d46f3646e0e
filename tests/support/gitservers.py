"""Private Git on loopback: HTTPS in front of the sandbox's server, an HTTP proxy, and a real sshd."""

import base64
import getpass
import json
import os
import shutil
import ssl
import subprocess
import time
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import anyio
import pytest
from aiohttp import web
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from queues.tasks import background_tasks
from reconciler.sandbox.certificates import Authority
from reconciler.sandbox.processes import LOOPBACK, Component, answers


def basic(username, password):
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


class HttpsGit:
    """Also speaks as much of Git LFS and of GitHub's API for apps as a client needs."""

    def __init__(self, folder, backend):
        self.authority = Authority(folder, "Git test CA")
        self.ca = self.authority.certificate.read_text()
        self.url = ""
        self.accepted = {}  # repository name: Authorization headers. Any other repository is public
        self.redirects = {}  # repository name: URL
        self.seen = []  # the Authorization header of each request
        self.large_files = {}  # by SHA-256
        self.app_key = None  # the public key of GitHub App 7, whose installation is 42
        self.app_tokens = []
        self.app_token_lifetime = 3600
        self.open = anyio.Event()  # requests hang while it is not set
        self.open.set()
        self._backend = backend

    def private(self, repo, *authorizations):
        self.accepted[repo.path.name] = list(authorizations)
        return self.url_of(repo)

    def url_of(self, repo):
        return f"{self.url}/{repo.path.name}"

    @asynccontextmanager
    async def serve(self, *, client_certificates=False):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=self.ca)
        tls.load_cert_chain(*self.authority.issue("git"))
        tls.verify_mode = ssl.CERT_REQUIRED if client_certificates else ssl.CERT_NONE
        app = web.Application()
        app.router.add_get("/api/repos/{name}/installation", self._installation)
        app.router.add_post("/api/app/installations/42/access_tokens", self._app_token)
        app.router.add_route("*", "/{name}/{rest:.*}", self._git)
        runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
            self.url = f"https://{LOOPBACK}:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()

    async def _git(self, request):
        name, rest = request.match_info["name"], request.match_info["rest"]
        self.seen.append(authorization := request.headers.get("Authorization"))
        await self.open.wait()
        if name in self.redirects:
            raise web.HTTPMovedPermanently(f"{self.redirects[name]}/{rest}?{request.query_string}")
        if authorization not in self.accepted.get(name, [authorization]):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="git"'})
        if rest == "info/lfs/objects/batch":
            wanted = (await request.json())["objects"]
            links = [o | {"actions": {"download": {"href": f"{self.url}/{name}/lfs/{o['oid']}"}}} for o in wanted]
            return web.json_response({"objects": links}, content_type="application/vnd.git-lfs+json")
        if rest.startswith("lfs/"):
            return web.Response(body=self.large_files[rest.removeprefix("lfs/")])
        headers = {"Git-Protocol": request.headers.get("Git-Protocol", "")}
        url = self._backend.url + request.path_qs
        async with aiohttp.request(request.method, url, headers=headers, data=await request.read()) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)

    def _check_app(self, request):
        signed, _, signature = request.headers["Authorization"].removeprefix("Bearer ").rpartition(".")
        claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
        proof = base64.urlsafe_b64decode(signature + "==")
        self.app_key.verify(proof, signed.encode(), padding.PKCS1v15(), hashes.SHA256())
        if claims["iss"] != "7" or not claims["iat"] <= time.time() < claims["exp"] <= time.time() + 600:
            raise web.HTTPUnauthorized

    async def _installation(self, request):
        self._check_app(request)
        return web.json_response({"id": 42})

    async def _app_token(self, request):
        self._check_app(request)
        self.app_tokens.append(token := f"installation-token-{len(self.app_tokens)}")
        for authorizations in self.accepted.values():
            authorizations.append(basic("x-access-token", token))
        expiry = datetime.fromtimestamp(time.time() + self.app_token_lifetime, UTC)
        return web.json_response({"token": token, "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}, status=201)


@asynccontextmanager
async def tunnelling_proxy(port):
    """Yields its URL and the requests that it gets. Every tunnel leads to `port` on loopback."""
    requests = []
    gone = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.IncompleteRead)

    async def pump(source, sink, scope):
        with suppress(*gone):
            async for chunk in source:
                await sink.send(chunk)
        scope.cancel()

    async def tunnel(client):
        with suppress(*gone):
            async with client, await anyio.connect_tcp(LOOPBACK, port) as server:
                requests.append((await BufferedByteReceiveStream(client).receive_until(b"\r\n\r\n", 8192)).decode())
                await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
                async with anyio.create_task_group() as pumps:
                    pumps.start_soon(pump, client, server, pumps.cancel_scope)
                    pumps.start_soon(pump, server, client, pumps.cancel_scope)

    async with await anyio.create_tcp_listener(local_host=LOOPBACK) as listener, background_tasks() as tasks:
        tasks.start_soon(listener.serve, tunnel)
        yield f"http://{LOOPBACK}:{listener.extra(SocketAttribute.local_port)}", requests


def ssh_key(path):
    """Makes a key pair, and returns the private and the public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return path.read_text(), path.with_suffix(".pub").read_text().strip()


class SshGit(Component):
    """OpenSSH's server, letting the current user in with `.private_key`."""

    def __init__(self, workspace):
        program = shutil.which("sshd") or shutil.which("sshd", path="/usr/sbin")
        if not program:
            pytest.skip("there is no sshd; on Debian, install openssh-server")
        if os.geteuid() == 0:  # as root it needs the folder that its service would make
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        folder, self.port = workspace.folder, workspace.reserve_port()
        self.private_key, _ = ssh_key(folder / "user")
        self.known_hosts = f"[{LOOPBACK}]:{self.port} {ssh_key(folder / 'host')[1]}"
        settings = {
            "ListenAddress": f"{LOOPBACK}:{self.port}",
            "HostKey": folder / "host",
            "AuthorizedKeysFile": folder / "user.pub",
            "PidFile": "none",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "PermitUserRC": "no",
            "DisableForwarding": "yes",
            "AcceptEnv": "GIT_PROTOCOL",
        }
        command = [program, "-D", "-e", "-f", os.devnull, *(f"-o{name}={value}" for name, value in settings.items())]
        super().__init__(workspace, "sshd", command, lambda: answers(self.port, b"SSH-2.0-probe\r\n", b"SSH-"))

    def url_of(self, repo):
        return f"ssh://{getpass.getuser()}@{LOOPBACK}:{self.port}{repo.path}"
