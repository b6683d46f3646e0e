"""Stand-ins for objects that cannot be decoded, so that one of them does not hide all others of its kind.

The API server takes JSON that is nested 10,000 deep, which is more than Python can follow. A stand-in says why it is
one under the key UNREADABLE. It is not whole, so it must never be compared or written back.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from reconciler.kube.errors import KubeError
from reconciler.model.objects import MAX_DEPTH, UNREADABLE, Obj

TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels"
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')
_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "deletionTimestamp", "finalizers", "labels", "annotations")


class UnreadableError(KubeError):
    pass


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = (each for each in level if isinstance(each, dict | list))
        if not (level := [part for each in containers for part in (each.values() if isinstance(each, dict) else each)]):
            return False
    return True


def values_at(text: bytes, depth: int) -> list[bytes]:
    """The maps and lists that begin at this depth, where the outermost has depth 1."""
    return [text[start:end] for start, end in _spans(text, depth)]


def cut(text: bytes, depth: int) -> bytes:
    """The JSON with null in place of whatever is nested deeper."""
    edges = [0, *(edge for span in _spans(text, depth + 1) for edge in span), len(text)]
    return b"null".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _spans(text: bytes, depth: int) -> Iterator[tuple[int, int]]:
    start = level = 0
    for token in _TOKEN.finditer(text):
        if token[0] in b"[{" and (level := level + 1) == depth:
            start = token.start()
        elif token[0] in b"]}" and (level := level - 1) == depth - 1:
            yield start, token.end()


def stand_in(raw: bytes | msgspec.Raw, error: Exception) -> msgspec.Raw:
    obj: Obj = msgspec.json.decode(cut(bytes(raw), MAX_DEPTH // 2))
    if isinstance(error, RecursionError):
        return msgspec.Raw(msgspec.json.encode(obj | {UNREADABLE: TOO_DEEP}))
    metadata = {name: obj["metadata"][name] for name in _IDENTITY if name in obj["metadata"]}
    return msgspec.Raw(
        msgspec.json.encode({"metadata": metadata, UNREADABLE: f"it cannot be decoded ({type(error).__name__})"})
    )
