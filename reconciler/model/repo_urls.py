"""Comparing, showing and permitting the URLs of repositories."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from reconciler.model.globs import matches
from reconciler.model.objects import Obj, text

_SCP_FORM = re.compile(r"([^/:]+@(?:\[[^\]]*\]|[^/:]+)):/?(.*)", re.DOTALL)
_AUTHORITY = re.compile(r"(?:[a-z][a-z0-9+.-]*://)?(?:[^/?#]*@)?(\[[^\]]*\]|[^/:?#]*)")
_USERINFO = re.compile(r"^(\s*(?:[a-zA-Z][a-zA-Z0-9+.-]*://)?)([^/]*)@")
_PROXY = re.compile(r"(?:\w+://|(?!\w+://))(?:[^/?#\s]*@)?(?:\[[\w:.%]+\]|[\w.-]+)(?::([0-9]{0,5}))?(?:/[^@\s]*)?")
_LAST_PORT = 65535


def normalize(url: str) -> str:
    """Lower case, with no trailing `/` or `.git`. Both SSH forms become `user@host/path`."""
    url = url.strip().lower().rstrip("/").removesuffix(".git")
    if scp := _SCP_FORM.fullmatch(url):
        return f"{scp[1]}/{scp[2]}".rstrip("/")
    return url.removeprefix("ssh://")


def repository_of(source: Obj) -> str:
    return normalize(text(source, "repoURL"))


def host_of(url: str) -> str:
    """The lower-case host name, without user or port, of a URL in any form. Empty for a local path."""
    authority = _AUTHORITY.match(url.strip().lower())
    return authority[1].strip("[]") if authority else ""


def redacted(url: str) -> str:
    """The URL without credentials. Only an SSH user name stays: over HTTP the name is often the token."""
    found = _USERINFO.match(url)
    if not found:
        return url
    scheme, userinfo = found.groups()
    rest = url[found.end() :]
    if scheme.strip().lower() in ("", "ssh://", "git+ssh://"):
        return f"{scheme}{userinfo.partition(':')[0]}@{rest}"
    return scheme + rest


def is_proxy_url(url: str) -> bool:
    """A `/`, `?` or `#` in a password ends the host early. Errors would then show the login as the proxy's address."""
    found = _PROXY.fullmatch(url)
    return found is not None and int(found[1] or 0) <= _LAST_PORT


def climbs(url: str) -> bool:
    """Whether the path has a `..` step, so that its beginning says nothing about where it leads."""
    return ".." in re.split(r"[/:\\]", unquote(url))


def repo_permitted(url: str, source_repos: Iterable[str]) -> bool:
    """An AppProject's sourceRepos rule. As in Argo CD, `!pattern` denies what it matches and allows all else."""
    patterns = [pattern.strip() for pattern in source_repos]
    denying = [normalize(pattern[1:]) for pattern in patterns if pattern.startswith("!")]
    if climbs(url):
        return "*" in patterns and not denying
    target = normalize(url)
    if denying:
        # With a user name before its host, a URL still leads to the same repository, and finds its Secret.
        spellings = (target, normalize(redacted(url)))
        return not any(_covers(pattern, spelling) for pattern in denying for spelling in spellings)
    return any(_covers(normalize(pattern), target) for pattern in patterns)


def _covers(pattern: str, url: str) -> bool:
    return pattern == "*" or matches(pattern, url, separator="/")
