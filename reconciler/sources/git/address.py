"""Which repository URLs are accepted, and what git is told of them."""

import posixpath
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.repo_urls import redacted

_HOST = r"(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_USER = r"\w[\w.+~-]*"
_FORMS = (
    ("file", re.compile(r"(?:file://)?/.+")),
    ("ssh", re.compile(rf"ssh://(?:{_USER}@)?{_HOST}(?::\d+)?/.+|{_USER}@{_HOST}:[^:-].*")),
    ("git", re.compile(rf"git://{_HOST}(?::\d+)?/.+")),
)
_HTTP = re.compile(rf"(https?)://(?:([^/?#]*)@)?({_HOST}(?::\d+)?(?:/.*)?)")


class Address(NamedTuple):
    url: str  # safe to show and to pass as an argument
    protocol: str  # https, http, ssh, git or file
    username: str = ""  # as written in an HTTP URL
    password: str = ""

    def __repr__(self) -> str:
        return self.url

    @property
    def origin(self) -> str:
        """The protocol, host and port: what a credential is good for."""
        url = self.url if "://" in self.url else f"{self.protocol}://{self.url.rpartition(':')[0]}"
        return f"{self.protocol}://{urlsplit(url).netloc.lower()}"


@lru_cache(maxsize=1024)
def parse_address(written: str) -> Address:
    url = written.strip().rstrip("/")
    if url.isprintable():
        if http := _HTTP.fullmatch(url):
            username, _, password = (http[2] or "").partition(":")
            return Address(f"{http[1]}://{http[3]}", http[1], unquote(username), unquote(password))
        for protocol, form in _FORMS:
            if form.fullmatch(url):
                return Address(url, protocol)
    # A malformed URL may hold a password anywhere before an "@".
    shown = redacted(url) if url.count("@") != 1 else "..." + url[url.index("@") :]
    raise InvalidSpecError(
        f"{shown!r} is not a Git URL: use http(s)://, ssh://, user@host:path, git://, file:// or an absolute path"
    )


def submodule_address(parent: Address, written: str) -> Address:
    try:
        address = _relative(parent, written) if written.startswith(("./", "../")) else parse_address(written)
    except InvalidSpecError as error:
        raise RenderError(str(error)) from None
    if address.protocol == "file" and parent.protocol != "file":
        raise RenderError(f"a remote repository cannot use the local path {address.url}")
    return address


def _relative(parent: Address, written: str) -> Address:
    found = re.match(r"[a-z]+://[^/]*/?|/|[^/]*:", parent.url)
    assert found
    path = posixpath.normpath(posixpath.join(parent.url[found.end() :], written))
    if path.partition("/")[0] == "..":
        raise RenderError(f"{written} climbs above the root of {parent.url}")
    return parent._replace(url=parse_address(found[0] + ("" if path == "." else path)).url)
