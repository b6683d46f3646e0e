"""Runs the git commands that talk to a remote, with its credentials, a timeout and a limit on concurrency."""

import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import anyio
from anyio import to_thread

from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.sources.git.command import complaint, git
from reconciler.sources.git.github_app import AppTokens
from reconciler.sources.git.remote import Remote, remote_environment
from reconciler.sources.git.revisions import Refs
from reconciler.sources.options import Limits
from reconciler.sources.process import DeadlineError
from reconciler.sources.slots import Slots
from reconciler.sources.workspace import Workspace

Observer: TypeAlias = Callable[[str, str, float], None]  # repository, request type, seconds

_HINTS = {
    "Host key verification failed": "add the host's key to argocd-ssh-known-hosts-cm",
    "terminal prompts disabled": "it needs credentials, and no repository Secret gives this project any",
    "certificate verification failed": "add the host's CA to argocd-tls-certs-cm",
    "SSL certificate problem": "add the host's CA to argocd-tls-certs-cm",
    "returned error: 30": "use the URL that the server redirects to",
}
_NOT_OFFERED = re.compile(r"not our ref|unadvertised object|couldn't find remote ref|no such remote ref")
_CLONE_FAULT = re.compile(r"\.lock'|bad object|corrupt|necessary objects|unresolved delta")
_SERVER_FAULT = re.compile(
    r"unable to (access|connect|look up)|remote repository|Authentication failed|could not read Username|not found"
    r"|remote error|RPC failed|early EOF|hung up|disconnect|Connection reset"
)


class GitError(RepositoryUnavailableError):
    """git ran and failed. Its exit code tells no causes apart, so they are read from its own words."""

    def __init__(self, message: str, stderr: str = "", *, git_url: str = "") -> None:
        super().__init__(message, git_url=git_url)
        self.commit_not_offered = bool(_NOT_OFFERED.search(stderr))
        self.clone_may_be_damaged = bool(_CLONE_FAULT.search(stderr)) or not _SERVER_FAULT.search(stderr)


class Network:
    def __init__(self, workspace: Workspace, tokens: AppTokens, limits: Limits, observer: Observer) -> None:
        self._workspace = workspace
        self._limits = limits
        self._observer = observer
        self._tokens = tokens
        self._slots = Slots(limits.git_commands, limits.slot_grace_period)

    async def list_refs(self, remote: Remote) -> Refs:
        listing = await self._run(remote, None, ["ls-remote", "origin"], self._limits.list_timeout)
        return await to_thread.run_sync(Refs, listing)

    async def fetch(self, remote: Remote, git_dir: Path, options: Sequence[str], refspecs: Sequence[str]) -> None:
        fixed = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head"]
        await self._run(remote, git_dir, [*fixed, *options, "origin", *refspecs], self._limits.fetch_timeout)

    async def large_file(self, remote: Remote, git_dir: Path, pointer: bytes) -> bytes:
        """The content behind a Git LFS pointer. It is downloaded once, and kept in the clone."""
        if not shutil.which("git-lfs"):
            raise RenderError(f"{remote.url} has enableLfs set, but git-lfs is not installed")
        return await self._run(remote, git_dir, ["lfs", "smudge"], self._limits.fetch_timeout, pointer)

    async def _run(
        self, remote: Remote, git_dir: Path | None, arguments: list[str], timeout: float, stdin: bytes | None = None
    ) -> bytes:
        remote.check_supported()
        url = "" if arguments[0] == "lfs" else remote.url
        token = await self._tokens.get(remote)
        async with self._slots.take(remote.address.origin), self._workspace.scratch() as folder:
            env = remote_environment(remote, git_dir, token, folder)
            started = anyio.current_time()
            try:
                completed = await git(arguments, env, timeout=timeout, stdin=stdin)
            except DeadlineError:
                raise RepositoryUnavailableError(
                    f"cannot reach {remote.url}: no answer in {timeout:g} s", git_url=url
                ) from None
            finally:
                self._observer(remote.url, arguments[0], anyio.current_time() - started)
        if completed.returncode == 0:
            return completed.stdout
        message = stderr = complaint(completed)
        if "Authentication failed" in stderr:
            self._tokens.forget(remote)
        for secret in filter(None, (token, remote.address.password, remote.address.username)):
            message = message.replace(secret, "***")
        hint = next((f" ({hint})" for sign, hint in _HINTS.items() if sign in message), "")
        # git repeats the URL, and a name such as anti-corruption.git is no sign of damage.
        raise GitError(f"cannot reach {remote.url}: {message}{hint}", stderr.replace(remote.url, ""), git_url=url)
