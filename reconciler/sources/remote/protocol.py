"""The messages between the controller and the renderer: MessagePack, each behind its length. Every one is answered."""

from typing import Any, Generic, TypeVar

import msgspec
from anyio import BrokenResourceError, EndOfStream, IncompleteRead
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteReceiveStream

from reconciler.model.errors import RenderError
from reconciler.sources.process import DeadlineError, OutputLimitError, ProcessError
from reconciler.sources.remote.files import Entry
from reconciler.sources.tools.toolbox import Invocation

T = TypeVar("T")

_LENGTH_SIZE = 4
_ERRORS = {kind.__name__: kind for kind in (ProcessError, DeadlineError, OutputLimitError)}


class FindProgram(msgspec.Struct, frozen=True, tag=True):
    name: str


class ListPlugins(msgspec.Struct, frozen=True, tag=True):
    folder: str | None  # used only by a renderer that has no --plugins of its own


class ListVariables(msgspec.Struct, frozen=True, tag=True):
    pass


class AddFiles(msgspec.Struct, frozen=True, tag=True):
    """To a folder that lasts as long as the connection. The answer is its path."""

    entries: list[Entry]


Question = FindProgram | ListPlugins | ListVariables
Request = Question | AddFiles | Invocation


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
