"""Asks a pipeline's own checkout which commits contain the one that it pushed."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from reconciler.model.errors import LockstepError
from reconciler.sources import process
from reconciler.sources.credentials import Credentials
from reconciler.sources.git.command import MAX_OUTPUT, complaint

_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FETCH_AGAIN_AFTER = 10
_GIT_TIMEOUT = 60


@dataclass
class Ancestry:
    checkout: Path
    commit: str
    problems: dict[str, str] = field(default_factory=dict)  # why a commit could not be fetched
    _contains: dict[str, bool] = field(default_factory=dict)
    _tried_at: dict[str, float] = field(default_factory=dict)
    _lock: anyio.Lock = field(default_factory=anyio.Lock)

    async def check(self) -> None:
        if not re.fullmatch(r"[0-9a-fA-F]{7,64}", self.commit) or not await self._has(self.commit):
            raise LockstepError(f"--or-later needs a checkout that has the commit {self.commit}: run it in one")

    async def containing(self, revisions: Iterable[str]) -> frozenset[str]:
        """Those that are known to contain the commit. What the checkout lacks is fetched from its own remotes."""
        async with self._lock:
            for revision in filter(_COMMIT.fullmatch, set(revisions) - self._contains.keys()):
                if anyio.current_time() < self._tried_at.get(revision, -_FETCH_AGAIN_AFTER) + _FETCH_AGAIN_AFTER:
                    continue
                if await self._has(revision) or await self._fetch(revision):
                    done = await self._git("merge-base", "--is-ancestor", self.commit, revision)
                    self._contains[revision] = done.returncode == 0
                    self.problems.pop(revision, None)
                self._tried_at[revision] = anyio.current_time()
        return frozenset(revision for revision, contains in self._contains.items() if contains)

    async def _fetch(self, revision: str) -> bool:
        self.problems[revision] = "it has no remote"
        for remote in (await self._git("remote")).stdout.decode().split():
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
            try:
                done = await self._git("fetch", *options, "--", remote, revision)
            except process.DeadlineError as error:
                self.problems[revision] = str(error)
                continue
            if done.returncode == 0:
                return True
            self.problems[revision] = Credentials().redact(complaint(done))
        return False

    async def _has(self, revision: str) -> bool:
        return (await self._git("cat-file", "-e", f"{revision}^{{commit}}")).returncode == 0

    async def _git(self, *arguments: str) -> process.Completed:
        env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        return await process.run(
            ["git", *arguments], cwd=self.checkout, env=env, timeout=_GIT_TIMEOUT, max_output=MAX_OUTPUT
        )
