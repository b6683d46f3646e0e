"""One provider's REST API under one credential: single objects, and lists that are known to be complete."""

import hashlib
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from types import GenericAlias
from typing import Any, Protocol, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from reconciler.generators.http import MAX_BODY, Http
from reconciler.model.errors import InvalidSpecError, RepositoryUnavailableError
from reconciler.sources.credentials import RepoAccess
from reconciler.sources.transport import NotFoundError, Reply, Request, parse_url, shown

MAX_PAGES = 200
_PAGE_SIZE = 100
_ATTEMPTS = 3  # to read a list that changes meanwhile
_NEXT_LINK = re.compile(r'rel="?next\b')


class Item(Protocol):
    @property
    def key(self) -> Hashable:
        """What tells it from the others in its list."""


T = TypeVar("T")
ItemT = TypeVar("ItemT", bound=Item)


class AbsentError(NotFoundError):
    """The provider itself says that there is no such thing, or none that this credential may see."""


class _IncompleteError(RepositoryUnavailableError):
    pass


class _Message(msgspec.Struct):
    message: str


@dataclass(frozen=True)
class Api:
    http: Http
    base: str = field(repr=False)
    trust: RepoAccess
    uncached: bool
    authorization: str = field(default="", repr=False)
    account: str = ""  # for an authorization that changes while its rate limit stays
    at_once: int = 4
    size_parameter: str = "per_page"
    conditional: bool = False  # whether to send ETags

    async def get(self, path: str, shape: type[T], /, **query: str) -> T:
        return (await self._ask("GET", self._url(path, query), shape))[0]

    async def post(self, path: str, shape: type[T]) -> T:
        return (await self._ask("POST", self._url(path, {}), shape))[0]

    async def find(self, path: str, shape: type[T], /, **query: str) -> T | None:
        """None if the provider says that it is absent."""
        try:
            return await self.get(path, shape, **query)
        except AbsentError:
            return None

    async def every(self, path: str, shape: type[ItemT], /, **query: str) -> list[ItemT]:
        """All pages of a list. Only its first page can raise AbsentError."""
        api = self
        for _ in range(_ATTEMPTS - 1):
            try:
                return await api._every(path, shape, query)
            except _IncompleteError:
                api = replace(self, uncached=True)  # a page that has not changed may still have new neighbours
        return await api._every(path, shape, query)

    async def _every(self, path: str, shape: type[ItemT], query: Mapping[str, str]) -> list[ItemT]:
        where = shown(self._url(path, {}))
        pages: list[list[ItemT]] = []
        count, is_promised = 0, False
        for number in range(1, MAX_PAGES + 1):
            items, headers = await self._page(path, shape, query, number, is_first=not pages)
            if is_promised and not items:
                raise _IncompleteError(f"{where} announced page {number}, which is empty")
            pages.append(items)
            count, total = count + len(items), _total(headers)
            is_promised = bool(headers.get("X-Next-Page") or _NEXT_LINK.search(headers.get("Link", "")))
            # Not every list has links, and a proxy may drop them.
            may_go_on = len(items) >= _PAGE_SIZE if total is None else bool(items) and count < total
            if not is_promised and not may_go_on:
                break
        else:
            raise RepositoryUnavailableError(f"{where} lists more than the limit of {MAX_PAGES} pages")
        if total not in (None, count):
            raise _IncompleteError(f"{where} listed {count:,} items, but says that there are {total:,}")
        found = [item for page in pages for item in page]
        if len({item.key for item in found}) < count:
            raise _IncompleteError(f"{where} listed an item twice, so another may be missing")
        # When an item leaves a page that has been read, the first of the next moves up into it, and is never seen.
        for number, items in enumerate(pages[:-1], 1):
            again, _ = await self._page(path, shape, query, number, is_first=False)
            if {item.key for item in again} != {item.key for item in items}:
                raise _IncompleteError(f"{where} kept changing while its pages were read")
        return found

    async def _page(
        self, path: str, shape: type[ItemT], query: Mapping[str, str], number: int, *, is_first: bool
    ) -> tuple[list[ItemT], Mapping[str, str]]:
        # The URL in a link is not used: behind a proxy it names another host, which must not get the token.
        url = self._url(path, {**query, self.size_parameter: str(_PAGE_SIZE), "page": str(number)})
        page: Any = GenericAlias(list, shape) | None
        try:
            items, headers = await self._ask("GET", url, page)
        except AbsentError:
            if is_first:
                raise
            raise _IncompleteError(f"{shown(url)} answered HTTP 404 in the middle of a list") from None
        if items is None and _total(headers) != 0:  # Gitea writes an empty list as null
            raise RepositoryUnavailableError(f"{shown(url)} answered null in place of a list")
        return items or [], headers

    async def _ask(self, method: str, url: URL, shape: type[T]) -> tuple[T, Mapping[str, str]]:
        account = self.account or hashlib.sha256(self.authorization.encode()).hexdigest()
        key = account, str(url)
        cached = None if self.uncached else self.http.replies.get(key)
        headers = {"If-None-Match": cached.headers["ETag"]} if cached else {"Cache-Control": "no-cache"}
        request = Request(
            url, self.trust, MAX_BODY, self.authorization, accept="application/json", method=method, headers=headers
        )
        reply = await self.http.send(request, account, at_once=self.at_once)
        if cached and reply.status == HTTPStatus.NOT_MODIFIED:
            return _decode(cached, shape), reply.headers if "Link" in reply.headers else cached.headers
        if reply.status == HTTPStatus.NOT_FOUND and _is_from_provider(reply):
            raise AbsentError(f"{shown(url)} answered HTTP 404: it does not exist, or the credentials may not see it")
        value = _decode(reply.checked(), shape)
        if self.conditional and method == "GET" and "ETag" in reply.headers:
            # Only the fields that are read, which are about a hundredth of the body.
            body = msgspec.json.encode(value)
            kept = CIMultiDict((name, reply.headers[name]) for name in ("ETag", "Link") if name in reply.headers)
            if len(body) < self.http.replies.maxsize / 2:
                self.http.replies[key] = reply._replace(body=body, headers=CIMultiDictProxy(kept))
        return value, reply.headers

    def _url(self, path: str, query: Mapping[str, str]) -> URL:
        return parse_url(f"{self.base}/{path}?{urlencode(query)}".removesuffix("?"))


def segment(name: str) -> str:
    """A name as one step of a URL's path."""
    if name in ("", ".", ".."):
        raise InvalidSpecError(f"{name!r} is not a valid name of an owner, a repository or a file")
    return quote(name, safe="")


def segments(path: str) -> str:
    return "/".join(segment(name) for name in path.split("/") if name not in ("", "."))


def _decode(reply: Reply, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply.body, type=shape)
    except (ValueError, RecursionError) as error:
        raise RepositoryUnavailableError(f"the answer of {shown(reply.url)} is not the API's: {error}") from None


def _is_from_provider(reply: Reply) -> bool:
    """A gateway that has lost its backend answers 404 too, but with a page."""
    try:
        return bool(_decode(reply, _Message))
    except RepositoryUnavailableError:
        return False


def _total(headers: Mapping[str, str]) -> int | None:
    """GitHub gives none, nor does GitLab above 10,000."""
    total = headers.get("X-Total") or headers.get("X-Total-Count", "")
    return int(total) if total.isdecimal() and len(total) < 20 else None
