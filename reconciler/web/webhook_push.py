"""A push to a Git repository, and the sources that it may have changed."""

import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from reconciler.model.objects import Obj
from reconciler.model.repo_urls import host_of, normalize
from reconciler.sources import semver

_BRANCHES, _TAGS = "refs/heads/", "refs/tags/"
_SSH_HOST_PREFIX = re.compile(r"^(?:alt)?ssh\.")


@dataclass(frozen=True)
class Push:
    urls: tuple[str, ...]  # the repository, in each form that the sender gave
    refs: tuple[str, ...]  # full names; created, moved or deleted
    default_branch: str = ""  # if the sender does not say, any branch may be HEAD

    def affects(self, source: Obj) -> bool:
        """Whether the source's revision may now resolve to another commit."""
        url = str(source.get("repoURL") or "")
        if source.get("chart") or url.startswith("oci://") or _location(url) not in self._locations:
            return False
        target = str(source.get("targetRevision") or "HEAD")
        if target == "HEAD":
            return self._moves_head()
        prefix = str(source.get("tagPrefix") or "")
        if semver.is_range(target):
            versions = [ref.removeprefix(_TAGS + prefix) for ref in self.refs if ref.startswith(_TAGS + prefix)]
            if semver.highest(versions, target):
                return True
        names = (target, f"refs/{target}", _BRANCHES + target, _TAGS + target, _TAGS + prefix + target)
        return any(name in self.refs for name in names)

    def _moves_head(self) -> bool:
        if self.default_branch:
            return _BRANCHES + self.default_branch.removeprefix(_BRANCHES) in self.refs
        return any(ref.startswith(_BRANCHES) for ref in self.refs)

    @cached_property
    def _locations(self) -> frozenset[tuple[str, str]]:
        return frozenset(_location(url) for url in self.urls if url)


def _location(url: str) -> tuple[str, str]:
    """Host and path, which a repository's web, HTTPS and SSH addresses have in common. Ports and users differ."""
    host = host_of(url)
    path = unquote(normalize(url).rpartition("://")[2].partition("/")[2]).strip("/")
    if host == "ssh.dev.azure.com":
        path = "/_git/".join(path.removeprefix("v3/").rsplit("/", 1))
    return _SSH_HOST_PREFIX.sub("", host), path
