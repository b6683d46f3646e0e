"""The one way in to Git: resolves revisions and opens commits."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj
from reconciler.model.render import RenderRequest
from reconciler.model.repo_urls import repo_permitted
from reconciler.sources.credentials import Credentials
from reconciler.sources.git.address import submodule_address
from reconciler.sources.git.clone import Memo
from reconciler.sources.git.clones import Clones
from reconciler.sources.git.remote import Remote, remote_for
from reconciler.sources.git.revisions import check_revision, is_commit
from reconciler.sources.git.tree import GitTree, Mount

_MOST_SUBMODULES = 500


class GitStore:
    def __init__(self, clones: Clones, credentials: Callable[[], Credentials], export_bytes: int) -> None:
        self._clones = clones
        self._credentials = credentials
        self._export_bytes = export_bytes
        self._memo = Memo()
        self._with_submodules = os.environ.get("ARGOCD_GIT_MODULES_ENABLED", "").lower() != "false"

    async def resolve(self, source: Obj, project: str, not_before: float) -> str:
        revision = (source.get("targetRevision") or "").strip()
        check_revision(revision)
        remote = self._remote(source, project)
        with self._clones.use(remote) as repository:
            return await repository.resolve(remote, revision, source.get("tagPrefix") or "", not_before)

    @asynccontextmanager
    async def open(self, source: Obj, request: RenderRequest, commit: str, fresh: bool) -> AsyncIterator[GitTree]:
        """Every repository involved is first reached with this project's credentials, whatever is cached."""
        if not is_commit(commit):
            raise RenderError(f"{commit!r} is not a full commit id")
        memo = Memo() if fresh else self._memo
        with ExitStack() as in_use:
            mounts = {"": await self._mount(self._remote(source, request.project), commit, memo, in_use)}
            waiting = [""] if self._with_submodules else []
            while waiting:
                parent = mounts[top := waiting.pop()]
                for name, (url, oid) in parent.commit.submodules.items():
                    path = f"{top}/{name}".lstrip("/")
                    if len(mounts) > _MOST_SUBMODULES:
                        raise RenderError(f"the repository has more than {_MOST_SUBMODULES} submodules")
                    try:
                        mounts[path] = await self._mount(
                            self._submodule(parent.remote, url, request), oid, memo, in_use
                        )
                    except RenderError as error:
                        raise type(error)(f"submodule {path}: {error}") from None
                    waiting.append(path)
            yield GitTree(mounts, memo, self._export_bytes)

    async def _mount(self, remote: Remote, commit: str, memo: Memo, in_use: ExitStack) -> Mount:
        repository = in_use.enter_context(self._clones.use(remote))
        return Mount(repository, remote, await repository.commit(remote, commit, memo))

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
