"""The messages between the controller and the renderer: MessagePack, each behind its length.

Every request gets a reply. Folders travel as batches of entries that fit a message, and no symlink is followed.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from anyio import BrokenResourceError, EndOfStream, IncompleteRead
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.model.errors import RenderError
from reconciler.sources.options import MIB
from reconciler.sources.process import DeadlineError, OutputLimitError, ProcessError
from reconciler.sources.tools.toolbox import Invocation

T = TypeVar("T")

_BATCH_SIZE = MIB
_LENGTH_SIZE = 4
_ERRORS = {kind.__name__: kind for kind in (ProcessError, DeadlineError, OutputLimitError)}


class Entry(NamedTuple):
    path: bytes  # Git allows names that are not UTF-8
    mode: int
    content: bytes = b""  # a symlink's target, or the next piece of a file


def file_batches(folders: Sequence[Path]) -> Iterator[list[Entry]]:
    """Each folder is named by its position."""
    batch: list[Entry] = []
    size = 0
    for index, folder in enumerate(folders):
        for entry in _entries(folder.resolve(), str(index)):
            batch.append(entry)
            size += len(entry.path) + len(entry.content)
            if size >= _BATCH_SIZE:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _entries(top: Path, top_name: str) -> Iterator[Entry]:
    todo = [(top, top_name)]
    while todo:
        path, name = todo.pop()
        entry = Entry(os.fsencode(name), path.lstat().st_mode)
        if stat.S_ISDIR(entry.mode):
            yield entry
            todo += [(child, f"{name}/{child.name}") for child in path.iterdir()]
        elif stat.S_ISLNK(entry.mode):
            yield entry._replace(content=os.readlink(os.fsencode(path)))  # noqa: PTH115 (Path would tidy the target)
        elif stat.S_ISREG(entry.mode):
            with path.open("rb") as file:
                yield entry._replace(content=file.read(_BATCH_SIZE))
                while piece := file.read(_BATCH_SIZE):
                    yield entry._replace(content=piece)


def write_files(entries: Iterable[Entry], top: Path) -> None:
    try:
        for name, mode, content in entries:
            path = top / os.fsdecode(name)
            if stat.S_ISDIR(mode):
                path.mkdir(mode=mode & 0o777 | 0o700)
            elif stat.S_ISLNK(mode):
                path.symlink_to(content)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW
                with os.fdopen(os.open(path, flags, mode & 0o777 | 0o600), "wb") as file:
                    file.write(content)
    except OSError as error:
        raise RenderError(f"the renderer cannot write to its work folder: {error.strerror}") from None


class FindProgram(msgspec.Struct, frozen=True, tag=True):
    name: str


class ListPlugins(msgspec.Struct, frozen=True, tag=True):
    folder: str | None  # used only by a renderer that has no --plugins of its own


class AddFiles(msgspec.Struct, frozen=True, tag=True):
    """To a folder that lasts as long as the connection. The answer is its path."""

    entries: list[Entry]


Query = FindProgram | ListPlugins
Request = Query | AddFiles | Invocation


class Reply(msgspec.Struct, Generic[T]):
    value: T | None = None
    error: tuple[str, str] | None = None  # the name of its class, and its text

    def unwrap(self) -> T:
        if self.error:
            raise _ERRORS.get(self.error[0], RenderError)(self.error[1])
        if self.value is None:
            raise ProtocolError("an answer is empty")
        return self.value


class ProtocolError(Exception):
    pass


class ClosedError(Exception):
    pass


class Channel:
    def __init__(self, stream: ByteStream) -> None:
        self._stream = stream
        self._incoming = BufferedByteReceiveStream(stream)

    async def send(self, message: msgspec.Struct) -> None:
        try:
            body = msgspec.msgpack.encode(message)
        except UnicodeEncodeError:
            raise RenderError("an argument, a variable or a path of the tool is not UTF-8") from None
        try:
            await self._stream.send(len(body).to_bytes(_LENGTH_SIZE) + body)
        except (BrokenResourceError, OSError):
            raise ClosedError from None

    async def receive(self, shape: Any, limit: int) -> Any:
        try:
            size = int.from_bytes(await self._incoming.receive_exactly(_LENGTH_SIZE))
            if size > limit:
                raise ProtocolError(f"a message is larger than the limit of {limit:,} bytes")
            return msgspec.msgpack.decode(await self._incoming.receive_exactly(size), type=shape)
        except (IncompleteRead, EndOfStream, BrokenResourceError, OSError):
            raise ClosedError from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise ProtocolError("a message is malformed") from None
