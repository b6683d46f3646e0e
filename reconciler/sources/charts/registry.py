"""OCI registries: tags, manifests, and the one layer that holds the content."""

import math
import re
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import msgspec
from anyio import current_time
from yarl import URL

from reconciler.model.errors import RenderError
from reconciler.sources.charts.cache import Download
from reconciler.sources.charts.recent import Recent
from reconciler.sources.credentials import RepoAccess, basic_auth
from reconciler.sources.transport import Reply, Request, Transport, parse_url, same_server, shown

T = TypeVar("T")

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,127}")  # with the `+` that Helm stores as `_`

_NAME = re.compile(r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*")
_CHALLENGE_FIELD = re.compile(r'(\w+)=(?:"([^"]*)"|([^\s,]*))')
_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="?next')
_MANIFEST_TYPES = (
    "application/vnd.oci.image.manifest.v1+json, application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.oci.image.index.v1+json"
)
_CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip"
_CHART_CONFIG = "application/vnd.cncf.helm.config.v1+json"
_JSON_LIMIT = 4 * 1024 * 1024
_MAX_TAGS = 200_000
_MAX_PAGES = 2000
_TOKEN_LIFETIME = 60  # seconds, where the token service does not say
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)  # ECR Public answers 400


class _Descriptor(msgspec.Struct, rename="camel"):
    media_type: str = ""
    digest: str = ""


class _Manifest(msgspec.Struct):
    config: _Descriptor = msgspec.field(default_factory=_Descriptor)
    layers: list[_Descriptor] | None = None


class _TagPage(msgspec.Struct):
    tags: list[str] | None = None


class _Token(msgspec.Struct):
    token: str | None = None
    access_token: str | None = None
    expires_in: object = None


class _Login(NamedTuple):
    identity: str
    authorization: str
    expires: float = math.inf


class Artifact(NamedTuple):
    """One repository of a registry."""

    server: URL
    name: str
    access: RepoAccess

    @classmethod
    def at(cls, reference: str, access: RepoAccess) -> Self:
        host, _, name = reference.strip().rpartition("://")[2].strip("/").partition("/")
        host = "registry-1.docker.io" if host == "docker.io" else host
        if "@" in host:
            raise RenderError("an OCI URL cannot hold credentials; put them in a repository Secret")
        if not _NAME.fullmatch(name):
            raise RenderError("an OCI URL needs a host and a lower-case path, with the tag in targetRevision")
        return cls(parse_url(f"{'http' if access.insecure_oci_force_http else 'https'}://{host}"), name, access)

    def __str__(self) -> str:
        return f"oci://{self.server.raw_authority}/{self.name}"

    def request(self, path: str, limit: int = _JSON_LIMIT) -> Request:
        return Request(self.server.with_path(f"/v2/{self.name}/{path}"), self.access, limit)


class Registries:
    def __init__(self, transport: Transport, limit: int) -> None:
        self._transport = transport
        self._limit = limit
        self._tags: Recent[list[str]] = Recent(1024)
        self._digests: Recent[str] = Recent(4096)
        self._logins: dict[tuple[URL, str], _Login] = {}

    async def versions(self, artifact: Artifact, not_before: float) -> list[str]:
        tags = await self._tags.get(_key(artifact), not_before, lambda _: self._list_tags(artifact))
        return [tag.replace("_", "+") for tag in tags]

    async def digest(self, artifact: Artifact, tag: str, not_before: float) -> str:
        return await self._digests.get((_key(artifact), tag), not_before, lambda _: self._ask_digest(artifact, tag))

    async def fetch(self, artifact: Artifact, reference: str, into: Path) -> Download:
        reply = await self._manifest(artifact, reference, "GET")
        if DIGEST.fullmatch(reference) and reply.digest != reference:
            raise RenderError(f"the manifest that the registry sent does not have the digest {reference}")
        layer, is_chart = _content_layer(_decode(reply, _Manifest))
        blob = await self._send(artifact, artifact.request(f"blobs/{layer}", self._limit)._replace(into=into))
        if blob.digest != layer:
            raise RenderError(f"the layer that the registry sent does not have the digest {layer}")
        return Download(layer, is_chart)

    async def _ask_digest(self, artifact: Artifact, tag: str) -> str:
        # Registries that ration pulls do not count a HEAD.
        digest = (await self._manifest(artifact, tag, "HEAD")).headers.get("Docker-Content-Digest", "")
        return digest if DIGEST.fullmatch(digest) else (await self._manifest(artifact, tag, "GET")).digest

    async def _manifest(self, artifact: Artifact, reference: str, method: str) -> Reply:
        if not DIGEST.fullmatch(reference) and not TAG.fullmatch(reference):
            raise RenderError(f"{reference!r} is not a tag, a sha256 digest or a version range")
        request = artifact.request(f"manifests/{reference.replace('+', '_')}")
        return await self._send(artifact, request._replace(accept=_MANIFEST_TYPES, method=method))

    async def _list_tags(self, artifact: Artifact) -> list[str]:
        tags: list[str] = []
        request = artifact.request("tags/list")
        for _ in range(_MAX_PAGES):
            reply = await self._send(artifact, request)
            tags += _decode(reply, _TagPage).tags or ()
            if not (link := _NEXT_PAGE.search(",".join(reply.headers.getall("Link", [])))):
                return tags
            if len(tags) > _MAX_TAGS:
                break
            url = parse_url(link[1], base=reply.url)
            request = request._replace(url=url, trusted=same_server(artifact.server, url))
        raise RenderError(f"the list of tags does not end within {_MAX_TAGS:,} tags or {_MAX_PAGES:,} pages")

    async def _send(self, artifact: Artifact, request: Request) -> Reply:
        """Uses the last login until it expires or is refused, and then logs in anew, once."""
        place = (artifact.server, artifact.name)
        last = self._logins.get(place)
        if last and last.identity == artifact.access.identity and current_time() < last.expires:
            reply = await self._transport.send(request._replace(authorization=last.authorization))
            if reply.status not in _REFUSALS or not same_server(artifact.server, reply.url):
                return reply.checked()
        # Only a request without a login is sure to be told where to get one.
        reply = await self._transport.send(request)
        if reply.status == HTTPStatus.UNAUTHORIZED and same_server(artifact.server, reply.url):
            login = await self._log_in(artifact, reply.headers.get("WWW-Authenticate", ""))
            if login.authorization:
                self._logins[place] = login
                reply = await self._transport.send(request._replace(authorization=login.authorization))
        return reply.checked()

    async def _log_in(self, artifact: Artifact, challenge: str) -> _Login:
        access, began = artifact.access, current_time()
        if access.bearer_token or not challenge.lower().startswith("bearer "):
            return _Login(access.identity, access.authorization)
        fields = {name.lower(): quoted or bare for name, quoted, bare in _CHALLENGE_FIELD.findall(challenge)}
        realm = parse_url(fields.get("realm", ""), base=artifact.server)
        if realm.scheme != "https" and artifact.server.scheme == "https":
            raise RenderError(f"the registry asks for a login over plain HTTP, at {shown(realm)}")
        query = {"service": fields.get("service", ""), "scope": f"repository:{artifact.name}:pull"}
        request = Request(realm.update_query(query), access, _JSON_LIMIT, basic_auth(access.username, access.password))
        granted = _decode((await self._transport.send(request)).checked(), _Token)
        if not (token := granted.token or granted.access_token):
            raise RenderError(f"{shown(realm)} gave no token")
        lifetime = granted.expires_in
        if not isinstance(lifetime, int | float) or not 0 < lifetime < 2**32:
            lifetime = _TOKEN_LIFETIME
        return _Login(access.identity, f"Bearer {token}", began + lifetime)


def _key(artifact: Artifact) -> tuple[URL, str, str]:
    return artifact.server, artifact.name, artifact.access.identity


def _decode(reply: Reply, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply.body, type=shape)
    except (ValueError, RecursionError):
        raise RenderError(f"{shown(reply.url)} did not answer like an OCI registry") from None


def _content_layer(manifest: _Manifest) -> tuple[str, bool]:
    """The digest of the layer to unpack, and whether it is a chart. Signatures and provenance are passed over."""
    layers = [layer for layer in manifest.layers or () if layer.media_type.endswith(("tar", "tar+gzip", "tar.gzip"))]
    charts = [layer for layer in layers if layer.media_type == _CHART_LAYER]
    layers = charts or layers
    if len(layers) != 1:
        raise RenderError(f"the artifact must have exactly one tar layer, and has {len(layers)}")
    if not DIGEST.fullmatch(layers[0].digest):
        raise RenderError("the artifact's layer has no sha256 digest")
    return layers[0].digest, bool(charts) or manifest.config.media_type == _CHART_CONFIG
