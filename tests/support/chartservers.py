"""Chart repositories and OCI registries on loopback, filled by the real helm."""

import base64
import hashlib
import io
import json
import shutil
import ssl
import subprocess
import tarfile
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

import anyio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from reconciler.sandbox.certificates import Authority
from reconciler.sandbox.processes import LOOPBACK, Component, answers
from reconciler.sources.credentials import SECRET_TYPE_LABEL

LOGIN = {"username": "reader", "password": "registry-pass-2"}
BASIC = "Basic " + base64.b64encode("{username}:{password}".format(**LOGIN).encode()).decode()
_HTPASSWD = "reader:$2b$04$iAEx0jU2Ogy0lYu7MwxLm.jF4u6EjTN/pBvmPM2.SqwKWzKep65yq"
_TEMPLATE = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Chart.Name }}
data:
  version: {{ .Chart.Version | quote }}
  greeting: {{ .Values.greeting | quote }}
"""


def secret(secret_type="repository", secret_name="repo", **data):
    return {
        "metadata": {"name": secret_name, "labels": {SECRET_TYPE_LABEL: secret_type}},
        "data": {key: base64.b64encode(value.encode()).decode() for key, value in data.items()},
    }


def chart_files(name, version="1.0.0", greeting="hello", **metadata):
    return {
        "Chart.yaml": json.dumps({"apiVersion": "v2", "name": name, "version": version, **metadata}),
        "values.yaml": f"greeting: {greeting}\n",
        "templates/config.yaml": _TEMPLATE,
    }


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def tar_of(entries, mode="w:gz"):
    """An archive of name: text, or name: (tar type, link target)."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, entry in entries.items():
            info, content = tarfile.TarInfo(name), b"" if isinstance(entry, tuple) else entry.encode()
            info.type, info.linkname = entry if isinstance(entry, tuple) else (tarfile.REGTYPE, "")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def digest_of(content):
    return "sha256:" + hashlib.sha256(content).hexdigest()


class Helm:
    """The real program, with a home of its own."""

    def __init__(self, program, home):
        self._program, self._home = program, home

    def __call__(self, *arguments):
        done = subprocess.run(
            [self._program, *arguments], env={"HOME": str(self._home)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def publish(self, folder, *charts):
        """Adds charts, each given as its files, to the repository in `folder`."""
        sources = [write_files(self._home / f"{time.time_ns()}-{n}", files) for n, files in enumerate(charts)]
        self("package", "--destination", folder, *sources)
        self("repo", "index", folder)


class Seen(NamedTuple):
    path: str
    headers: dict


class Answer(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: tuple = ()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        seen = Seen(self.path, dict(self.headers))
        self.server.seen.append(seen)
        answer = self.server.answer(seen)
        self.send_response(answer.status)
        for name, value in ({"Content-Length": str(len(answer.body))} | dict(answer.headers)).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            with suppress(OSError):
                self.wfile.write(answer.body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class WebServer(ThreadingHTTPServer):
    """Serves a folder, and notes each request. `routes` maps a path to an Answer, or to a function that gives one."""

    request_queue_size = 64

    def __init__(self, folder, authorization=None, authority=None, wants_client_certificate=False):
        super().__init__((LOOPBACK, 0), _Handler)
        self.folder, self.authorization, self.seen, self.routes = folder, authorization, [], {}
        self.host = f"{LOOPBACK}:{self.server_port}"
        self.url = f"{'https' if authority else 'http'}://{self.host}"
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.certificate)
            context.load_cert_chain(*authority.issue("server"))
            context.verify_mode = ssl.CERT_REQUIRED if wants_client_certificate else ssl.CERT_NONE
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def answer(self, seen):
        path = unquote(urlsplit(seen.path).path)
        if self.authorization and seen.headers.get("Authorization") != self.authorization:
            return Answer(401)
        if route := self.routes.get(path):
            return route(seen) if callable(route) else route
        file = self.folder / path.lstrip("/")
        return Answer(200, file.read_bytes()) if file.is_file() else Answer(404)

    def count(self, suffix):
        return sum(seen.path.endswith(suffix) for seen in self.seen)

    @contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class Registry:
    """One store behind three docker-registry processes: `.open` (HTTP), and `.basic` and `.token` (HTTPS, LOGIN)."""

    def __init__(self, workspace, token_server, authority):
        self._workspace = workspace
        self._signer = Authority(workspace.folder, "token issuer")
        self._signing = self._signer.issue("tokens")
        self.token_server = token_server
        token_server.routes["/token"] = self._grant
        (workspace.folder / "htpasswd").write_text(_HTPASSWD)
        tls = dict(zip(("certificate", "key"), map(str, authority.issue("registry")), strict=True))
        htpasswd = {"realm": "test", "path": str(workspace.folder / "htpasswd")}
        token = {"realm": f"{token_server.url}/token", "service": "registry", "issuer": "test"}
        self.open = self._start({}, {})
        self.basic = self._start({"tls": tls}, {"auth": {"htpasswd": htpasswd}})
        token["rootcertbundle"] = str(self._signer.certificate)
        self.token = self._start({"tls": tls}, {"auth": {"token": token}})

    @staticmethod
    def program():
        return shutil.which("docker-registry")

    def push_files(self, name, tag, files):
        """Uploads an artifact with one layer, and returns its digest."""
        manifest = {
            "schemaVersion": 2,
            "config": self._upload(name, b"{}", "application/vnd.oci.image.config.v1+json"),
            "layers": [self._upload(name, tar_of(files), "application/vnd.oci.image.layer.v1.tar+gzip")],
        }
        url, kind = f"http://{self.open}/v2/{name}/manifests/{tag}", "application/vnd.oci.image.manifest.v1+json"
        return _call("PUT", url, json.dumps(manifest).encode(), kind)["Docker-Content-Digest"]

    def _upload(self, name, content, media_type):
        location = _call("POST", f"http://{self.open}/v2/{name}/blobs/uploads/")["Location"]
        _call("PUT", f"{location}&digest={digest_of(content)}", content)
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content)}

    def _start(self, http, more):
        port, folder = self._workspace.reserve_port(), self._workspace.folder
        storage = {"filesystem": {"rootdirectory": str(folder / "store")}}
        config = folder / f"registry-{port}.json"
        config.write_text(
            json.dumps({"version": 0.1, "storage": storage, "http": {"addr": f"{LOOPBACK}:{port}"} | http} | more)
        )
        ready = partial(answers, port, b"GET / HTTP/1.0\r\n\r\n", b"HTTP/")
        anyio.run(Component(self._workspace, config.stem, [self.program(), "serve", config], ready).start)
        return f"{LOOPBACK}:{port}"

    def _grant(self, seen):
        """Anyone may pull public/*; all else needs LOGIN."""
        _, name, action = parse_qs(urlsplit(seen.path).query)["scope"][0].split(":")
        if not name.startswith("public/") and seen.headers.get("Authorization") != BASIC:
            return Answer(401)
        certificate = x509.load_pem_x509_certificate(self._signing.certificate.read_bytes())
        header = {
            "alg": "ES256",
            "x5c": [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()],
        }
        access = [{"type": "repository", "name": name, "actions": [action]}]
        claims = {"iss": "test", "aud": "registry", "exp": int(time.time()) + 3600, "access": access}
        signed = b".".join(_unpadded(json.dumps(part).encode()) for part in (header, claims))
        key = serialization.load_pem_private_key(self._signing.key.read_bytes(), None)
        numbers = utils.decode_dss_signature(key.sign(signed, ec.ECDSA(hashes.SHA256())))
        token = signed + b"." + _unpadded(b"".join(number.to_bytes(32) for number in numbers))
        return Answer(200, json.dumps({"token": token.decode()}).encode())


def _unpadded(content):
    return base64.urlsafe_b64encode(content).rstrip(b"=")


def _call(method, url, body=b"", content_type="application/octet-stream"):
    request = urllib.request.Request(url, body, {"Content-Type": content_type}, method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.headers
