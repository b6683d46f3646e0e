"""The entry point to Git: resolves revisions, and opens a commit with its submodules as a `GitTree`.

There is one clone for each repository and set of credentials, so no project reads what only another could fetch.
`Clones` removes the least recently used ones when they outgrow their disk budget.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

import anyio
import structlog
from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj
from reconciler.model.render import RenderRequest
from reconciler.model.repo_urls import repo_permitted
from reconciler.sources.credentials import Credentials
from reconciler.sources.git.clone import Clone, Memo
from reconciler.sources.git.history import CommitRange
from reconciler.sources.git.network import Network
from reconciler.sources.git.remote import Remote, remote_for, submodule_address
from reconciler.sources.git.repository import Repository
from reconciler.sources.git.revisions import check_revision, is_commit
from reconciler.sources.git.tree import GitTree, Mount
from reconciler.sources.singleflight import SingleFlight
from reconciler.sources.workspace import Workspace, disk_usage

log = structlog.get_logger()

_MAX_SUBMODULES = 500
_LONGEST_SUBJECT = 300  # bytes
_MAX_CLONES = 5000
_MAX_IDLE_READERS = 8
_READER_IDLE_SECONDS = 60


class GitStore:
    def __init__(self, clones: "Clones", credentials: Callable[[], Credentials], export_bytes: int) -> None:
        self._clones = clones
        self._credentials = credentials
        self._export_bytes = export_bytes
        self._memo = Memo()
        self._with_submodules = os.environ.get("ARGOCD_GIT_MODULES_ENABLED", "").lower() != "false"

    async def resolve(self, source: Obj, project: str, not_before: float, *, prefetch: bool = False) -> str:
        revision = (source.get("targetRevision") or "").strip()
        check_revision(revision)
        remote = self._remote(source, project)
        with self._clones.use(remote) as repository:
            return await repository.resolve(remote, revision, source.get("tagPrefix") or "", not_before, prefetch)

    @asynccontextmanager
    async def open(self, source: Obj, request: RenderRequest, commit: str, fresh: bool) -> AsyncIterator[GitTree]:
        """Every repository involved is first reached with this project's credentials, whatever is cached."""
        if not is_commit(commit):
            raise RenderError(f"{commit!r} is not a full commit id")
        memo = Memo() if fresh else self._memo
        with ExitStack() as in_use:
            mounts = {"": await self._mount(self._remote(source, request.project), commit, in_use)}
            waiting = [""] if self._with_submodules else []
            while waiting:
                parent = mounts[top := waiting.pop()]
                for name, (url, oid) in parent.commit.submodules.items():
                    path = f"{top}/{name}".lstrip("/")
                    if len(mounts) > _MAX_SUBMODULES:
                        raise RenderError(f"the repository has more than {_MAX_SUBMODULES} submodules")
                    try:
                        mounts[path] = await self._mount(self._submodule(parent.remote, url, request), oid, in_use)
                    except RenderError as error:
                        raise type(error)(f"submodule {path}: {error}") from None
                    waiting.append(path)
            yield GitTree(mounts, memo, self._export_bytes)

    @asynccontextmanager
    async def commit_range(
        self, source: Obj, request: RenderRequest, since: str, until: str, paths: frozenset[str]
    ) -> AsyncIterator[CommitRange]:
        with ExitStack() as in_use:

            async def mount_submodule(parent: Remote, url: str, commit: str) -> Mount:
                return await self._mount(self._submodule(parent, url, request), commit, in_use)

            mount = await self._mount(self._remote(source, request.project), until, in_use)
            with suppress(RenderError):  # a commit with a bad symlink has a history too
                async with self.open(source, request, until, fresh=False) as tree:
                    paths = paths if "" in paths else frozenset(await tree.tracked_as(paths))
            yield CommitRange(mount, since, paths, self._memo, mount_submodule if self._with_submodules else None)

    async def subject(self, source: Obj, project: str, commit: str) -> str:
        """The first line of the commit's message."""
        if not is_commit(commit):
            return ""
        remote = self._remote(source, project)
        with self._clones.use(remote) as repository:
            await repository.commit(remote, commit, self._memo)
            [content] = await repository.clone.contents([f"{commit}^{{commit}}"])
        message = content.partition(b"\n\n")[2].lstrip()
        return message[:_LONGEST_SUBJECT].partition(b"\n")[0].decode(errors="replace").strip()

    async def _mount(self, remote: Remote, commit: str, in_use: ExitStack) -> Mount:
        """Even fresh renders share the list of a commit's symlinks and submodules, which takes a process to make."""
        repository = in_use.enter_context(self._clones.use(remote))
        return Mount(repository, remote, commit, await repository.commit(remote, commit, self._memo))

    def _remote(self, source: Obj, project: str) -> Remote:
        return remote_for(source["repoURL"], self._credentials(), project)

    def _submodule(self, parent: Remote, url: str, request: RenderRequest) -> Remote:
        """Its own Secret if the project may use that repository; else its parent's, on the same server only."""
        if not url:
            raise RenderError(".gitmodules gives no url for it")
        address = submodule_address(parent.address, url)
        credentials = self._credentials()
        permitted = repo_permitted(address.url, request.permitted_repos)
        if address.protocol == "file" and not permitted:
            raise RenderError(f"project {request.project} does not permit {address.url}")
        written = address.url if url.startswith(".") else url
        access = (
            remote_for(written, credentials, request.project).access if permitted else credentials.anonymous(written)
        )
        if not access.has_credentials and parent.access.has_credentials and address.origin == parent.address.origin:
            access = parent.access
        return Remote(address, access)


class Clones:
    def __init__(self, workspace: Workspace, network: Network, singleflight: SingleFlight, budget: int) -> None:
        self._workspace = workspace
        self._network = network
        self._singleflight = singleflight
        self._budget = budget
        self._used = anyio.Event()
        self._repositories: dict[str, Repository] = {}
        with suppress(FileNotFoundError):
            for folder in workspace.clones.iterdir():  # from an earlier run
                self._repository(folder.name)

    @contextmanager
    def use(self, remote: Remote) -> Iterator[Repository]:
        """The clone stays on disk while it is in use."""
        repository = self._repository(remote.identity)
        repository.users += 1
        try:
            yield repository
        finally:
            repository.users -= 1
            repository.last_used = anyio.current_time()
            self._used.set()

    async def evict_forever(self) -> None:
        while True:
            self._used = anyio.Event()
            await self._close_idle_readers()
            try:
                await self._evict()
            except (RenderError, OSError) as error:
                log.warning("Cannot remove an old clone", error=str(error))
            await anyio.sleep(0.25)
            with anyio.move_on_after(_READER_IDLE_SECONDS):
                await self._used.wait()

    async def close(self) -> None:
        for repository in list(self._repositories.values()):
            await repository.clone.reader.close()

    def _repository(self, name: str) -> Repository:
        if name not in self._repositories:
            clone = Clone(self._workspace.clones / name, self._workspace)
            self._repositories[name] = Repository(clone, self._network, self._singleflight)
        return self._repositories[name]

    def _newest_first(self) -> list[Repository]:
        return sorted(self._repositories.values(), key=lambda each: each.last_used, reverse=True)

    async def _close_idle_readers(self) -> None:
        reading = [each for each in self._newest_first() if each.is_idle and each.clone.reader.is_open]
        for rank, repository in enumerate(reading):
            if rank >= _MAX_IDLE_READERS or anyio.current_time() > repository.last_used + _READER_IDLE_SECONDS:
                await repository.clone.reader.close()

    async def _evict(self) -> None:
        """Least recently used first. The newest always stays: it would only be fetched again at once."""
        for repository in self._newest_first():
            if repository.size is None:
                repository.size = 0
                size = await to_thread.run_sync(disk_usage, repository.clone.folder)
                repository.size = None if repository.size is None else size  # unless a fetch ended meanwhile
        repositories = self._newest_first()
        total = sum(each.size or 0 for each in repositories)
        for repository in reversed(repositories[1:]):
            if total <= self._budget and len(self._repositories) <= _MAX_CLONES:
                break
            if repository.is_idle:
                total -= repository.size or 0
                del self._repositories[repository.clone.folder.name]
                await repository.clone.discard()
