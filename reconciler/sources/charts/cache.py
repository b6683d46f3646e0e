"""The chart cache: downloaded archives and their unpacked content, on disk up to a size limit."""

import math
import tempfile
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

import anyio
from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.sources.charts.archives import unpack
from reconciler.sources.charts.recent import Recent
from reconciler.sources.workspace import remove

_PREFIX = "download-"


class Download(NamedTuple):
    digest: str
    is_chart: bool


Fetch: TypeAlias = Callable[[Path], Awaitable[Download]]  # saves an archive under the given name


@dataclass(eq=False)
class Package:
    folder: Path
    digest: str = ""
    size: int = 0
    stored_at: float = 0
    readers: int = 0

    @property
    def archive(self) -> Path:
        return self.folder / "archive"

    @property
    def content(self) -> Path:
        return self.folder / "content"


class ChartCache:
    """A package in use is never removed; of the others, the least recently used go first."""

    def __init__(self, folder: Path, capacity: int, package_limit: int) -> None:
        self._folder = folder
        self._capacity = capacity
        self._package_limit = package_limit
        self._current: OrderedDict[Hashable, Package] = OrderedDict()
        self._replaced: list[Package] = []
        self._downloads: Recent[Package] = Recent(4096)

    async def clear(self) -> None:
        """Also removes what an earlier process left behind."""
        self._current.clear()
        self._replaced.clear()
        await remove(*self._folder.glob(_PREFIX + "*"))

    @asynccontextmanager
    async def scratch_file(self) -> AsyncIterator[Path]:
        folder = self._new_folder()
        try:
            yield folder / "file"
        finally:
            await remove(folder)

    @asynccontextmanager
    async def borrow(self, key: Hashable, fetch: Fetch, fresh: bool) -> AsyncIterator[Package]:
        not_before = anyio.current_time() if fresh else -math.inf
        package = None if fresh else self._current.get(key)
        while package is None:
            last = await self._downloads.get(key, not_before, lambda _: self._add(key, fetch))
            package = self._current.get(key)
            not_before = math.nextafter(last.stored_at, math.inf)  # if it is gone again, any later download will do
        self._current.move_to_end(key)
        package.readers += 1
        try:
            yield package
        finally:
            package.readers -= 1
            await remove(*(each.folder for each in self._evict()))

    async def _add(self, key: Hashable, fetch: Fetch) -> Package:
        package = Package(self._new_folder())
        try:
            package.digest, is_chart = await fetch(package.archive)
            package.size = package.archive.stat().st_size + await to_thread.run_sync(
                lambda: unpack(package.archive, package.content, self._package_limit, is_chart=is_chart)
            )
        except BaseException as error:
            await remove(package.folder)
            if isinstance(error, OSError):
                raise RenderError(f"cannot store the download: {error.strerror}") from None
            raise
        if previous := self._current.get(key):
            self._replaced.append(previous)
        package.stored_at = anyio.current_time()
        self._current[key] = package
        return package

    def _evict(self) -> list[Package]:
        evicted = [package for package in self._replaced if not package.readers]
        self._replaced = [package for package in self._replaced if package.readers]
        used = sum(package.size for package in self._current.values())
        for key, package in list(self._current.items()):
            if used <= self._capacity:
                break
            if not package.readers:
                evicted.append(self._current.pop(key))
                used -= package.size
        return evicted

    def _new_folder(self) -> Path:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=_PREFIX, dir=self._folder))
        except OSError as error:
            raise RenderError(f"cannot store the download: {error.strerror}") from None
