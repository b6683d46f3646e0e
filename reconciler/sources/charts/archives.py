"""Unpacks untrusted tar archives.

No entry or link may lead outside the target folder, and the unpacked size and the number of entries are limited.
"""

import gzip
import io
import os
import posixpath
import shutil
import tarfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from reconciler.model.errors import RenderError

_MAX_ENTRIES = 100_000
_MAX_DEPTH = 64
_MAX_READ = 1024 * 1024  # tarfile reads an extended header into memory in one piece
_BLOCK = 4096  # the least that a file or folder takes on disk


class _LimitedReader:
    def __init__(self, stream: io.BufferedIOBase, limit: int) -> None:
        self._stream = stream
        self._limit = limit
        self.tell = stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_READ:
            raise tarfile.TarError("oversized header")
        _check_size(self.tell(), self._limit)
        return self._stream.read(size)

    def seek(self, position: int) -> int:
        _check_size(position, self._limit)
        return self._stream.seek(position)


def unpack(archive: Path, into: Path, limit: int, *, is_chart: bool) -> int:
    """Fills the new folder `into` and returns the space used. A chart loses the folder that wraps it."""
    into.mkdir()
    links: dict[Path, str] = {}
    used = 0
    with _open(archive, limit) as tar:
        for member in _members(tar):
            if not (name := _inner_name(member.name, is_chart)):
                continue
            target = into / name
            original = into / _inner_name(member.linkname, is_chart) if member.islnk() else None
            used += max(original.stat().st_size if original else member.size, _BLOCK)
            used += 0 if target.parent.exists() else name.count("/") * _BLOCK
            _check_size(used, limit)
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.issym():
                links[target] = member.linkname
            elif original:
                shutil.copy(original, target)
            else:
                _write(tar, member, target)
        # Links come last, so that nothing is ever written through one.
        _make_links(links, into)
    if is_chart and not (into / "Chart.yaml").is_file():
        raise RenderError("the archive is not a chart: it has no Chart.yaml")
    return used


def read_chart_file(archive: Path, limit: int) -> bytes:
    """The Chart.yaml of a packaged chart."""
    with _open(archive, limit) as tar:
        for member in _members(tar):
            if member.isfile() and _inner_name(member.name, is_chart=True) == "Chart.yaml":
                return cast(IO[bytes], tar.extractfile(member)).read(_MAX_READ)
    raise RenderError("the archive is not a chart: it has no Chart.yaml")


def read_files(archive: io.BytesIO, limit: int, wanted: Callable[[str], bool]) -> tuple[list[tuple[str, bytes]], int]:
    """The name and content of some files, and the size of the whole archive when unpacked."""
    found: list[tuple[str, bytes]] = []
    taken = 0
    with _open(archive, limit) as tar:
        for member in _members(tar):
            if member.isfile() and wanted(member.name):
                _check_size(taken := taken + member.size, limit)
                shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), content := io.BytesIO(), 64 * 1024)
                found.append((member.name, content.getvalue()))
        return found, max(tar.offset, taken)


@contextmanager
def _open(archive: Path | io.BytesIO, limit: int) -> Iterator[tarfile.TarFile]:
    try:
        with archive.open("rb") if isinstance(archive, Path) else io.BufferedReader(archive) as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
            reader = _LimitedReader(stream, limit)
            with tarfile.open(fileobj=cast(IO[bytes], reader), mode="r:") as tar:
                yield tar
            while reader.read(_MAX_READ):  # only the end of a gzip stream proves that it is whole
                pass
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RecursionError):
        raise RenderError("the archive is damaged or is not a tar file") from None
    except OSError as error:
        raise RenderError(f"the archive cannot be unpacked: {error.strerror or 'an entry is invalid'}") from None


def _members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for count, member in enumerate(tar):
        if count >= _MAX_ENTRIES:
            raise RenderError(f"the archive has more than {_MAX_ENTRIES:,} entries")
        yield member


def _inner_name(name: str, is_chart: bool) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts:
        raise RenderError(f"the archive's entry {name!r} lies outside it")
    if len(parts) > _MAX_DEPTH:
        raise RenderError(f"the archive has folders more than {_MAX_DEPTH} deep")
    return "/".join(parts[1:] if is_chart else parts)


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, target: Path) -> None:
    if member.isdir():
        target.mkdir(exist_ok=True)
        return
    if not member.isfile():
        raise RenderError(f"the archive's entry {member.name!r} is not a file, a folder or a link")
    with target.open("wb") as file:
        shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), file, 64 * 1024)
    target.chmod(0o755 if member.mode & 0o100 else 0o644)


def _make_links(links: dict[Path, str], root: Path) -> None:
    for link, destination in links.items():
        link.symlink_to(destination)
    for link, destination in links.items():
        name = link.relative_to(root).as_posix()
        as_written = posixpath.normpath(posixpath.join(posixpath.dirname(name), destination))
        if as_written.split("/")[0] in ("", "..") or not _stays_within(link, root):
            raise RenderError(f"the archive's link {name!r} points outside it")


def _stays_within(link: Path, root: Path) -> bool:
    try:
        # Only the strict form fails on a path too long to follow, where the other would guess.
        return Path(os.path.realpath(link, strict=True)).is_relative_to(root.resolve())
    except FileNotFoundError:
        return Path(os.path.realpath(link)).is_relative_to(root.resolve())


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise RenderError(f"the archive unpacks to more than the limit of {limit:,} bytes")
