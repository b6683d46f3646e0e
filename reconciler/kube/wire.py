"""The bytes of requests and replies."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias
from urllib.parse import quote, urlencode

import msgspec

from reconciler.kube.errors import KubeError

Params: TypeAlias = Mapping[str, str | int | None]

# The server reads an apply as YAML, which refuses or alters these when they are bare: U+007F-009F, U+2028, U+2029,
# U+FEFF, U+FFFE and U+FFFF. All else must stay bare, since it also refuses escaped surrogate pairs.
_UNSAFE_IN_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbb\xbf|\xef\xbf[\xbe\xbf]")
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*)"')


def encode_body(body: object) -> bytes:
    """JSON that means the same when it is read as YAML. Bytes are taken to be JSON already."""
    try:
        encoded = body if isinstance(body, bytes) else msgspec.json.encode(body)
    except UnicodeEncodeError:
        raise KubeError("the object holds text that is not valid Unicode") from None
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return _UNSAFE_IN_YAML.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), encoded)


def encode_target(path: str, params: Params | None) -> str:
    pairs = [(k, str(v).lower() if isinstance(v, bool) else v) for k, v in (params or {}).items() if v is not None]
    target = quote(path, safe="/%:@?=&,+")
    return f"{target}{'&' if '?' in target else '?'}{urlencode(pairs)}" if pairs else target


def warning_texts(headers: Iterable[str]) -> Iterator[str]:
    for header in headers:
        for text in _WARNING.findall(header):
            yield re.sub(r"\\(.)", r"\1", text)


class LineSplitter:
    """Cuts chunks into lines of any length, looking at each byte once."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    @property
    def mid_line(self) -> bool:
        return bool(self._pieces)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes, without their line ends and without empty ones."""
        *lines, rest = chunk.split(b"\n")
        if lines and self._pieces:
            lines[0] = b"".join([*self._pieces, lines[0]])
            self._pieces.clear()
        if rest:
            self._pieces.append(rest)
        return [line for line in lines if line]
