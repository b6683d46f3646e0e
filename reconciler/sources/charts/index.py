"""Helm chart repositories: an index.yaml and the archives that it points to."""

from pathlib import Path
from typing import Any, NamedTuple

import anyio
import msgspec
from anyio import to_thread
from yarl import URL

from reconciler.model.errors import RenderError
from reconciler.sources import semver
from reconciler.sources.charts.cache import ChartCache, Download
from reconciler.sources.charts.recent import Recent
from reconciler.sources.charts.yaml_fields import Shape, read_fields
from reconciler.sources.credentials import RepoAccess, basic_auth
from reconciler.sources.transport import NotFoundError, Request, Transport, parse_url, same_server, shown

_SHAPE: dict[str, Shape] = {"apiVersion": str, "entries": {"*": [{"version": str, "urls": [str]}]}}
_REUSED_FOR_DOWNLOADS = 300  # seconds


class _JsonEntry(msgspec.Struct):
    version: str = ""
    urls: list[str] | None = None


class _JsonIndex(msgspec.Struct):
    entries: dict[str, list[_JsonEntry] | None]


class Index(NamedTuple):
    digest: str
    charts: dict[str, dict[str, str]]  # the archive's URL, by chart and version


class IndexedChart(NamedTuple):
    repository: URL
    name: str
    access: RepoAccess
    pass_credentials: bool = False

    def __str__(self) -> str:
        return f"chart {self.name} in {shown(self.repository)}"


class ChartRepositories:
    def __init__(self, transport: Transport, cache: ChartCache, limit: int) -> None:
        self._transport = transport
        self._cache = cache
        self._limit = limit
        self._indexes: Recent[Index] = Recent(256)
        self._parsing = anyio.CapacityLimiter(2)  # each thread takes turns from the event loop

    async def versions(self, chart: IndexedChart, not_before: float) -> dict[str, str]:
        key = chart.repository, chart.access.identity
        index = await self._indexes.get(key, not_before, lambda previous: self._load(chart, previous))
        if not (versions := index.charts.get(chart.name)):
            raise NotFoundError("the repository's index has no such chart")
        return versions

    async def fetch(self, chart: IndexedChart, version: str, fresh: bool, into: Path) -> Download:
        now = anyio.current_time()
        if not fresh:
            try:
                return await self._fetch(chart, version, now - _REUSED_FOR_DOWNLOADS, into)
            except NotFoundError:
                pass  # the index in hand may be older than the version
        return await self._fetch(chart, version, now, into)

    async def _fetch(self, chart: IndexedChart, version: str, not_before: float, into: Path) -> Download:
        versions = await self.versions(chart, not_before)
        # As in Helm, 1.2.3 also finds v1.2.3, and 1.2 the highest 1.2.x.
        if not (found := version if version in versions else semver.highest(versions, version)):
            raise NotFoundError(f"the repository's index has no version {version}")
        url = _locate(chart.repository, versions[found])
        trusted = chart.pass_credentials or same_server(chart.repository, url)
        reply = await self._transport.send(Request(url, chart.access, self._limit, _login(chart), trusted, into))
        return Download(reply.checked().digest, is_chart=True)

    async def _load(self, chart: IndexedChart, previous: Index | None) -> Index:
        url = _locate(chart.repository, "index.yaml")
        async with self._cache.scratch_file() as file:
            request = Request(url, chart.access, self._limit, _login(chart), into=file, compress=True)
            digest = (await self._transport.send(request)).checked().digest
            if previous and previous.digest == digest:
                return previous
            return Index(digest, await to_thread.run_sync(parse_index, file, limiter=self._parsing))


def parse_index(file: Path) -> dict[str, dict[str, str]]:
    with file.open("rb") as stream:
        index = _read_json(stream.read()) if stream.peek(1).startswith(b"{") else None
        stream.seek(0)
        index = index or read_fields(stream, _SHAPE, "index.yaml")
    if not index:
        raise RenderError("index.yaml is not the index of a chart repository")
    charts: dict[str, dict[str, str]] = {}
    for name, entries in index.get("entries", {}).items():
        for entry in entries or ():
            if entry.get("version") and entry.get("urls"):
                charts.setdefault(name, {}).setdefault(entry["version"], entry["urls"][0])
    return charts


def _read_json(content: bytes) -> Any:
    try:
        return msgspec.to_builtins(msgspec.json.decode(content, type=_JsonIndex))
    except (ValueError, RecursionError):
        return None


def _locate(repository: URL, reference: str) -> URL:
    """A relative reference keeps the repository's query, which may be an access token."""
    folder = repository.with_user(None).with_path(repository.raw_path.rstrip("/") + "/", encoded=True)
    url = parse_url(reference, base=folder)
    if "://" in reference or url.raw_query_string or not repository.raw_query_string or not same_server(folder, url):
        return url
    return URL(f"{url}?{repository.raw_query_string}", encoded=True)


def _login(chart: IndexedChart) -> str:
    return chart.access.authorization or basic_auth(chart.repository.user or "", chart.repository.password or "")
