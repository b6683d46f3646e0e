"""Decides when one repository is listed and fetched.

Apps that ask at the same time share one `ls-remote` or fetch. A listing is reused only if it began after the caller's
`not_before`, so a refresh that follows a push never sees the refs from before it. Where a push is
likely, the fetch runs beside the listing instead of after it.
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio
import structlog

from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.sources.git.clone import Clone, Commit, DamagedCloneError, Memo
from reconciler.sources.git.network import GitError, Network
from reconciler.sources.git.remote import Remote
from reconciler.sources.git.revisions import Refs, is_commit, is_short_commit, not_found
from reconciler.sources.singleflight import SingleFlight

log = structlog.get_logger()

_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/origin/heads/*", "+refs/tags/*:refs/origin/tags/*")
_DEEPEN_BY = 100  # commits
_FAILURE_LASTS = 5  # seconds
_PREFETCH_COOLDOWN = 5  # seconds without a prefetch, since a thousand apps may ask one after another
_FETCHES_PER_MAINTENANCE = 20  # even to find nothing to do, it adds a process to a fetch


class _Listing(NamedTuple):
    started: float
    outcome: Refs | RenderError


class _Failure(NamedTuple):
    started: float
    ended: float
    commit: str
    error: RenderError


class Repository:
    def __init__(self, clone: Clone, network: Network, singleflight: SingleFlight) -> None:
        self.clone = clone
        self.users = 0
        self.last_used = -math.inf
        self.size: int | None = None  # bytes on disk; None when it has to be measured again
        self._network = network
        self._singleflight = singleflight
        self._fetching = anyio.Lock()
        self._fetches = 0
        self._listing: _Listing | None = None
        self._prefetch_from = -math.inf
        self._failure: _Failure | None = None
        self._latest_not_before = -math.inf  # no failure from before it is passed on

    @property
    def is_idle(self) -> bool:
        return not self.users and not self._fetching.locked()

    async def resolve(self, remote: Remote, revision: str, tag_prefix: str, not_before: float, prefetch: bool) -> str:
        not_before = min(not_before, anyio.current_time())
        self._latest_not_before = max(self._latest_not_before, not_before)
        if is_commit(revision):
            return revision.lower()
        commit = (await self._refs(remote, not_before, prefetch)).find(revision, tag_prefix)
        if commit is None and is_short_commit(revision):
            if not await self.clone.find_commit(revision):
                await self._share_fetch(remote, revision)
            commit = await self.clone.find_commit(revision)
        if commit is None:
            raise not_found(remote.url, revision, tag_prefix)
        return commit

    async def commit(self, remote: Remote, oid: str, memo: Memo) -> Commit:
        commit = await self.clone.commit(oid, memo)
        if commit is None:
            await self._share_fetch(remote, oid)
            commit = await self.clone.commit(oid, memo)
        if commit is None:
            raise self._missing_commit(remote, oid)
        return commit

    async def deepen(self, remote: Remote, commit: str) -> None:
        """Brings ancestors of a commit at which a shallow clone ends."""
        async with self._fetching:
            self.size = None
            await self._fetch_commit(remote, commit, _DEEPEN_BY)
            if commit in await self.clone.shallow_commits():  # the server offers only branches and tags
                await self._fetch_everything(remote, commit)

    async def with_submodule_at(self, parent: str, path: str, commit: str, *, files_of: str) -> str:
        """Makes a child of `parent` in the clone."""
        async with self._fetching:  # a fetch would remove the unfinished pack
            return await self.clone.commit_gitlink(parent, files_of, path, commit)

    async def large_file(self, remote: Remote, pointer: bytes) -> bytes:
        try:
            return await self._network.large_file(remote, self.clone.folder, pointer)
        finally:
            self.size = None

    async def _refs(self, remote: Remote, not_before: float, prefetch: bool) -> Refs:
        # A listing in flight may have begun too early. Then all who waited for it share the next.
        while self._listing is None or self._listing.started < not_before:
            await self._singleflight.share((self, "list"), lambda: self._list(remote, prefetch), always_finish=True)
        if isinstance(outcome := self._listing.outcome, RenderError):
            raise outcome.with_traceback(None)
        return outcome

    async def _list(self, remote: Remote, prefetch: bool) -> None:
        started, before = anyio.current_time(), self._listing and self._listing.outcome
        scope = anyio.CancelScope()
        if prefetches := prefetch and isinstance(before, Refs) and self._may_prefetch(remote):
            self._singleflight.start((self, "prefetch"), lambda: self._prefetch(remote, scope))
        try:
            self._listing = _Listing(started, await self._network.list_refs(remote))
        except RenderError as error:
            self._listing = _Listing(started, error)
            scope.cancel()  # if it hangs, it would hold up the fetches after the outage
        if prefetches and self._listing.outcome == before:
            self._prefetch_from = scope.deadline = anyio.current_time() + _PREFETCH_COOLDOWN

    def _may_prefetch(self, remote: Remote) -> bool:
        is_usual = not (remote.access.depth or self.clone.damaged or self._failure or self._fetching.locked())
        return is_usual and anyio.current_time() >= self._prefetch_from and self.clone.folder.exists()

    async def _prefetch(self, remote: Remote, scope: anyio.CancelScope) -> None:
        """It decides nothing. If it fails or misses the commit, the fetch for that commit follows."""
        async with self._fetching:
            with scope, suppress(RenderError):
                await self.clone.remove_partial_packs()
                await self._fetch_everything(remote, "")
            self.size = None

    async def _share_fetch(self, remote: Remote, commit: str) -> None:
        await self._singleflight.share((self, commit), lambda: self._fetch_once(remote, commit), always_finish=True)

    async def _fetch_once(self, remote: Remote, commit: str) -> None:
        async with self._fetching:
            if await self.clone.find_commit(commit):
                return
            self._repeat_recent_failure(commit)
            await self.clone.remove_partial_packs()
            started = anyio.current_time()
            try:
                await self._fetch_or_clone(remote, commit)
                self._failure = None
            except RenderError as error:
                self._failure = _Failure(started, anyio.current_time(), commit, error)
                raise
            finally:
                self.size = None

    def _repeat_recent_failure(self, commit: str) -> None:
        failure = self._failure
        if (
            failure
            and failure.started >= self._latest_not_before
            and anyio.current_time() < failure.ended + _FAILURE_LASTS
            and (failure.commit == commit or isinstance(failure.error, RepositoryUnavailableError))
        ):
            raise failure.error.with_traceback(None)

    async def _fetch_or_clone(self, remote: Remote, commit: str) -> None:
        if self.clone.folder.exists():
            try:
                if not self.clone.damaged:
                    return await self._fetch(remote, commit)
            except GitError as error:
                if not error.clone_may_be_damaged:
                    raise
            log.warning("A clone is damaged; fetching it anew", repo=remote.url)
        await self.clone.create()
        return await self._fetch(remote, commit)

    async def _fetch(self, remote: Remote, commit: str) -> None:
        """Without a depth, one fetch brings every branch and tag, whichever of them other apps follow."""
        steps: list[Callable[[Remote, str], Awaitable[None]]] = [
            self._fetch_everything,
            partial(self._fetch_commit, depth=remote.access.depth),
        ]
        for step in reversed(steps) if remote.access.depth else steps:
            await step(remote, commit)
            if await self.clone.find_commit(commit):
                return
        raise self._missing_commit(remote, commit)

    def _missing_commit(self, remote: Remote, commit: str) -> Exception:
        return DamagedCloneError() if self.clone.damaged else not_found(remote.url, commit, "")

    async def _fetch_everything(self, remote: Remote, _commit: str) -> None:
        options = ["--prune", "--unshallow"] if (self.clone.folder / "shallow").exists() else ["--prune"]
        options += ["--no-auto-maintenance"] if self._fetches % _FETCHES_PER_MAINTENANCE else []
        self._fetches += 1
        await self._network.fetch(remote, self.clone.folder, options, _BRANCHES_AND_TAGS)

    async def _fetch_commit(self, remote: Remote, commit: str, depth: int) -> None:
        """Reaches what no branch or tag does: a pull request, or a commit that was pushed over."""
        if not is_commit(commit):
            return
        options = [f"--depth={depth}"] if depth else []
        try:
            await self._network.fetch(remote, self.clone.folder, options, [f"+{commit}:refs/origin/wanted"])
        except GitError as error:
            if not error.commit_not_offered:
                raise
