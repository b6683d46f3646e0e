"""The entry point to Helm chart repositories and OCI registries.

It resolves version ranges, downloads charts into the chart cache, and fetches a chart's dependencies. A dependency gets
credentials only if the app's project permits its repository.
"""

import shutil
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias

import anyio
from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj, dig
from reconciler.model.render import RenderRequest
from reconciler.model.repo_urls import redacted, repo_permitted
from reconciler.sources import semver
from reconciler.sources.charts import dependencies
from reconciler.sources.charts.cache import ChartCache, Package
from reconciler.sources.charts.dependencies import Dependency, pack_local
from reconciler.sources.charts.index import ChartRepositories, IndexedChart
from reconciler.sources.charts.registry import DIGEST, TAG, Artifact, Registries
from reconciler.sources.credentials import Credentials, RepoAccess
from reconciler.sources.transport import AccessDeniedError, NotFoundError, Request, Transport, parse_url, shown

_Origin: TypeAlias = IndexedChart | Artifact

_LISTING_REUSED_FOR = 60  # seconds, on the way back through a range. Resolving it has just made one
_GIB = 1024**3
_VALUES_LIMIT = 10 * 1024 * 1024


class ChartStore:
    """Raises RepositoryUnavailableError for what may pass by itself, and RenderError for all else."""

    def __init__(
        self, folder: Path, credentials: Callable[[], Credentials], *, max_size: int = _GIB, capacity: int = 2 * _GIB
    ) -> None:
        """`max_size` bounds one index or archive, packed or not. `capacity` bounds what is kept in `folder`."""
        self._credentials = credentials
        self._max_size = max_size
        self._transport = Transport(credentials)
        self._cache = ChartCache(folder, capacity, max_size)
        self._repositories = ChartRepositories(self._transport, self._cache, max_size)
        self._registries = Registries(self._transport, max_size)

    async def __aenter__(self) -> Self:
        await self._cache.clear()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with anyio.CancelScope(shield=True):
            await self._transport.aclose()
            await self._cache.clear()

    async def resolve(self, source: Obj, project: str, not_before: float) -> str:
        """A chart's version, or an `oci://` source's digest, from listings that began at or after `not_before`."""
        origin, target = self._origin_of(source, project), str(source.get("targetRevision") or "").strip()
        with self._errors_about(origin):
            if _is_oci_artifact(source) and isinstance(origin, Artifact):
                return await self._resolve_digest(origin, "latest" if target in ("", "HEAD") else target, not_before)
            if not target:
                raise RenderError("a chart needs a targetRevision")
            return target if semver.is_version(target) else await self._highest(origin, target, not_before)

    async def previous(self, source: Obj, project: str, version: str, oldest: str) -> str:
        """What the source's range stood for before this version or digest. "" if nothing, or if `oldest` is newer."""
        origin, target = self._origin_of(source, project), str(source.get("targetRevision") or "").strip()
        if not semver.is_range(target):
            return ""
        with self._errors_about(origin):
            versions = await self._versions(origin, anyio.current_time() - _LISTING_REUSED_FOR)
            if _is_oci_artifact(source) and isinstance(origin, Artifact):
                return await self._previous_digest(origin, semver.fitting(versions, target), version, oldest)
        return semver.highest(semver.between(versions, oldest, version), target) or ""

    async def _previous_digest(self, artifact: Artifact, tags: Sequence[str], digest: str, oldest: str) -> str:
        is_passed = False
        for tag in tags:
            found = await self._registries.digest(artifact, tag, anyio.current_time() - _LISTING_REUSED_FOR)
            if is_passed and found != digest:
                return found
            if found == oldest:
                break
            is_passed = found == digest
        return ""

    @asynccontextmanager
    async def open(
        self, source: Obj, project: str, revision: str, fresh: bool = False
    ) -> AsyncIterator[tuple[Path, str]]:
        """The unpacked content, which is shared and must not be changed, and the digest of its archive."""
        origin = self._origin_of(source, project)
        async with AsyncExitStack() as stack:
            with self._errors_about(origin):
                package = await stack.enter_async_context(self._borrow(origin, revision, fresh))
            yield package.content, package.digest

    async def build_dependencies(
        self, chart_dir: Path, root: Path, request: RenderRequest, fresh: bool = False
    ) -> None:
        """Fills chart_dir/charts, if a dependency is missing there. `file://` cannot leave `root`."""
        began = anyio.current_time()
        with self._errors_about("chart dependencies"):
            plan = await to_thread.run_sync(dependencies.plan, chart_dir, root, self._max_size)
        installed = set()
        for dependency in plan.fetch:
            with self._errors_about(f"dependency {dependency.name}"):
                async with self._cache.scratch_file() as archive:
                    if dependency.is_local:
                        pack = partial(pack_local, dependency, chart_dir, root, archive, self._max_size)
                        version = await to_thread.run_sync(pack)
                    else:
                        version = await self._copy_remote(dependency, request, began, fresh, archive)
                    installed.add(await to_thread.run_sync(_install, archive, chart_dir, dependency.name, version))
        for outdated in plan.outdated:
            if outdated.name not in installed:
                await anyio.Path(outdated).unlink()

    async def download(self, url: str, request: RenderRequest) -> bytes:
        """A value file. It gets the credentials that cover its URL only if the project permits that URL."""
        with self._errors_about("value file"):
            location, credentials = parse_url(url), self._credentials()
            permitted = repo_permitted(shown(location), request.permitted_repos)
            access = credentials.lookup(shown(location), request.project) if permitted else credentials.anonymous(url)
            wanted = Request(location, access, _VALUES_LIMIT, access.authorization, compress=True)
            return (await self._transport.send(wanted)).checked().body

    def _origin_of(self, source: Obj, project: str) -> _Origin:
        url, chart = str(source.get("repoURL") or "").strip(), str(source.get("chart") or "")
        credentials = self._credentials()
        with self._errors_about("repoURL " + redacted(url).partition("?")[0]):
            if _is_oci_artifact(source):
                return Artifact.at(url, credentials.lookup_registry(url, project))
            access = credentials.lookup(url, project) if "://" in url else credentials.lookup_registry(url, project)
            return _chart_at(url, chart, access, bool(dig(source, "helm", "passCredentials")))

    async def _resolve_digest(self, artifact: Artifact, target: str, not_before: float) -> str:
        if DIGEST.fullmatch(target):
            return target
        if semver.is_range(target):
            # `1.x` may be a tag too, and then the tag wins.
            tags = await self._registries.versions(artifact, not_before)
            target = target if target in tags else _choose(tags, target)
        return await self._registries.digest(artifact, target, not_before)

    async def _highest(self, origin: _Origin, target: str, not_before: float) -> str:
        return _choose(await self._versions(origin, not_before), target)

    async def _versions(self, origin: _Origin, not_before: float) -> Collection[str]:
        if isinstance(origin, Artifact):
            return await self._registries.versions(origin, not_before)
        return await self._repositories.versions(origin, not_before)

    def _borrow(self, origin: _Origin, revision: str, fresh: bool) -> AbstractAsyncContextManager[Package]:
        if isinstance(origin, Artifact):
            fetch = partial(self._registries.fetch, origin, revision)
        else:
            fetch = partial(self._repositories.fetch, origin, revision, fresh)
        return self._cache.borrow((origin[:2], origin.access.identity, revision), fetch, fresh)

    async def _copy_remote(
        self, dependency: Dependency, request: RenderRequest, not_before: float, fresh: bool, archive: Path
    ) -> str:
        url, access, permitted = _repository_of(dependency, request, self._credentials())
        passes = any(dig(source, "helm", "passCredentials") for source in request.sources)
        origin, version = _chart_at(url, dependency.name, access, passes), dependency.version or "*"
        try:
            if not dependency.exact and not _is_pin(version):
                version = await self._highest(origin, version, not_before)
            async with self._borrow(origin, version, fresh) as package:
                await to_thread.run_sync(shutil.copyfile, package.archive, archive)
        except AccessDeniedError as error:
            if permitted:
                raise
            raise RenderError(f"{error} (none were sent: project {request.project} does not permit it)") from None
        return version

    @contextmanager
    def _errors_about(self, subject: object) -> Iterator[None]:
        """Starts each error's message with `subject`, and redacts it."""
        try:
            yield
        except RenderError as error:
            raise type(error)(self._credentials().redact(f"{subject}: {error}")) from None
        except OSError as error:
            raise RenderError(f"{subject}: {error.strerror}") from None


def _is_oci_artifact(source: Obj) -> bool:
    return str(source.get("repoURL")).strip().startswith("oci://")


def _is_pin(version: str) -> bool:
    """In a dependency, unlike in targetRevision, `1.2` is a range."""
    return semver.is_version(version) and version.partition("-")[0].count(".") >= 2


def _chart_at(url: str, chart: str, access: RepoAccess, pass_credentials: bool) -> _Origin:
    if "://" not in url or url.startswith("oci://") or access.enable_oci:
        return Artifact.at(f"{url.rstrip('/')}/{chart}", access)
    return IndexedChart(parse_url(url), chart, access, pass_credentials)


def _choose(versions: Collection[str], target: str) -> str:
    if found := semver.highest(versions, target) or (target in versions and TAG.fullmatch(target) and target):
        return found
    if semver.is_range(target) or semver.is_version(target):
        raise NotFoundError(f"none of the {len(versions)} versions is in the range {target}")
    raise RenderError(f"{target!r} is not a version or a version range")


def _repository_of(
    dependency: Dependency, request: RenderRequest, credentials: Credentials
) -> tuple[str, RepoAccess, bool]:
    """The URL of a dependency's repository, the access to it, and whether the project permits it."""
    url = dependency.repository
    if name := dependency.repository_name:
        if not (named := credentials.named(name, request.project)):
            raise RenderError(f"no repository Secret has the name {name}")
        url = named.url
    is_registry = url.startswith("oci://") or "://" not in url
    bare = url.removeprefix("oci://")
    spellings = [bare, f"oci://{bare}"] if is_registry else [url]
    # One spelling is enough to allow a registry, and one is enough to deny it.
    agree = all if any(pattern.startswith("!") for pattern in request.permitted_repos) else any
    if not agree(repo_permitted(spelling, request.permitted_repos) for spelling in spellings):
        return url, credentials.anonymous(url), False
    lookup = credentials.lookup_registry if is_registry else credentials.lookup
    return url, lookup(url, request.project), True


def _install(archive: Path, chart_dir: Path, name: str, version: str) -> str:
    if not TAG.fullmatch(version):
        raise RenderError(f"{version!r} is not a valid version")
    target = chart_dir / "charts" / f"{name}-{version}.tgz"
    target.parent.mkdir(exist_ok=True)
    target.unlink(missing_ok=True)  # it could be a link
    shutil.move(archive, target)
    return target.name
