"""Reads YAML and JSON as kubectl does.

PyYAML's own loader gives other values for scalars such as `y`, `0o644` and `22:22`, which would deploy something else
than `kubectl apply`. So libyaml only parses, and the values are built here, within limits on size, depth and aliases.
Errors name the file and line, and never quote the content, which may be a Secret.
"""

import base64
import json
import math
import re
import struct
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple, Self, TypeAlias

import msgspec
import yaml
from yaml.events import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from reconciler.model.errors import RenderError
from reconciler.model.objects import MAX_DEPTH
from reconciler.sources.options import MIB

MAX_SIZE = 10 * MIB
MAX_ALIAS_BYTES = 8 * MIB
# Keys, scalars, mappings and lists. Bytes say little of memory: `[]` takes 30 times its size.
MAX_DOCUMENT_VALUES = 1_000_000
MAX_SOURCE_VALUES = 10_000_000
_LONGEST_QUOTE = 320

_MARK_AFTER_SEPARATOR = re.compile("^(---.*\n)\ufeff|^\ufeff(?=---)".encode(), re.MULTILINE)
_JSON_START = re.compile(r"\s*\{")
_JSON_SPACE = re.compile(r"[ \t\n]*")
_JSON_TOKEN = re.compile(r'([\[{])|([\]}])|"(?:[^"\\]++|\\.)*+"?|[^ \t\n,:\[\]{}"]++')
_SURROGATE = re.compile("[\ud800-\udfff]")
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_TOO_MANY = f"a document has more than the limit of {MAX_DOCUMENT_VALUES:,} keys and values"
_HINTS = {
    r"^ *\t": "indent with spaces, not tabs",
    "\xa0": "there is a no-break space on this line or the one before",
    "^```": "remove the Markdown fence",
    "^(<{7}|={7}|>{7})": "resolve the merge conflict",
}
# By the text at which the parser stopped, and then by how its own message begins.
_JSON_CAUSES = {
    "```": "remove the Markdown fence",
    "//|/\\*|#": "JSON allows no comments; remove this one",
    "<{7}|={7}|>{7}": "resolve the merge conflict",
    "'": "strings and keys need double quotes",
    "\xa0": "there is a no-break space on this line",
    r"\s*\Z": "the text ends before every bracket and quote is closed",
}
_JSON_MESSAGES = {
    "Expecting property name": "a key in double quotes is missing",
    "Expecting value": "a value is missing, or a string has no quotes",
    "Expecting ','": "a comma or a closing bracket is missing",
    "Expecting ':'": "a colon is missing after a key",
    "Invalid control": "a string holds a line break or a tab; close its quote, or write \\n or \\t",
    "Invalid \\": "a string has a backslash that starts no escape; write \\\\",
}
_JSON = json.JSONDecoder()
_NO_KEY: Any = object()
_MERGE: Any = object()

Scalar: TypeAlias = str | int | float | bool | None

# What a scalar means to kubectl, which follows neither YAML 1.1 nor 1.2 to the letter.
_NUMBER_START = frozenset("0123456789+-.")
_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
    **{sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in (".inf", ".Inf", ".INF")},
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[oO][0-7]+|0[bB][01]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(?:_[0-9]+)*(?:[eE][-+]?[0-9]+)?")
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_INT64 = 2**63
_SPECIAL = frozenset((*_WORDS, "<<"))


class Quoted(str):
    """A part of a message that comes from the input, such as a kind or a key. In a tool's output it may be secret."""

    def __new__(cls, text: str) -> Self:
        return super().__new__(cls, text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]} [...]")


class YamlError(RenderError):
    def __init__(self, file: str, line: int, *parts: str) -> None:
        self.line, self.parts = line, parts
        super().__init__(f"{file}:{line}: {''.join(parts)}")


class YamlLimitError(YamlError):
    """The input may be well-formed, but is too large to be read."""


class _LimitError(ValueError):
    pass


class Document(NamedTuple):
    value: Any
    line: int


class _Size(NamedTuple):
    bytes: int
    values: int
    height: int


class Text(NamedTuple):
    content: str  # with "\n" for every line end, the last one included
    damaged: bool  # bytes that the encoding does not allow were replaced by U+FFFD


def decode(data: bytes) -> Text:
    encoding = json.detect_encoding(data)
    if encoding.startswith("utf-8") and b"\r" in data:  # as text, a copy can take four times the memory
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        content, damaged = data.decode(encoding), False
    except UnicodeDecodeError:
        content, damaged = data.decode(encoding, errors="replace"), True
    if "\r" in content:
        content = content.replace("\r\n", "\n").replace("\r", "\n")
    return Text(content if content.endswith("\n") else content + "\n", damaged)


def read_documents(data: bytes, file: str) -> list[Document]:
    if len(data) > MAX_SIZE:
        raise YamlLimitError(file, 1, f"larger than the limit of {MAX_SIZE // MIB} MiB")
    return list(Reader(MAX_DOCUMENT_VALUES).yaml(decode(data), file))


def read_mapping(data: bytes, file: str) -> dict[str, Any]:
    """The first document of a settings file, which may be empty."""
    for value, line in read_documents(data, file):
        if not isinstance(value, dict):
            raise YamlError(file, line, "expected a mapping")
        return value
    return {}


class Reader:
    """Reads the files of one source, which share the limits on values and on what aliases may add."""

    def __init__(self, max_values: int = MAX_SOURCE_VALUES) -> None:
        self._max_values = max_values
        self._values = self._alias_bytes = 0
        self._anchors: dict[str, Any] = {}
        self._sizes: dict[int, tuple[Any, _Size]] = {}  # of what aliases refer to, which is held to keep its id

    def yaml(self, text: Text, file: str) -> Iterator[Document]:
        """The documents that are not empty, from YAML or from JSON objects one after another."""
        if _JSON_START.match(text.content):
            values = self._values
            try:
                documents = self.json(text, file)
                first = list(islice(documents, 1))
                if not sum(1 for _ in documents):
                    return iter(first)
                self._values = values
                return self.json(text, file)  # again, so that they are never all in memory
            except YamlLimitError:
                raise
            except YamlError:
                self._values = values  # YAML's flow style starts the same way
        # As bytes, so that the text can go: one emoji makes it four times their size.
        return self._yaml_documents(_with_plain_separators(text.content.encode()), text.damaged, file)

    def json(self, text: Text, file: str) -> Iterator[Document]:
        content, start, end, line = text.content, 0, 0, 1
        if text.damaged:
            raise _damage(file, content.count("\n", 0, content.index("\ufffd")) + 1)
        may_be_dense = sum(map(content.count, ",:[{")) >= MAX_DOCUMENT_VALUES
        while (space := _JSON_SPACE.match(content, end)) and space.end() < len(content):
            line += content.count("\n", start, space.end())
            start = space.end()
            try:
                if may_be_dense:
                    _check_json_size(content, start)
                value, end = _JSON.raw_decode(content, start)
                value = self._normalised(value, MAX_DEPTH)
                self._count(1)
            except json.JSONDecodeError as error:
                raise _json_error(error, file) from None
            except RecursionError:
                raise YamlLimitError(file, line, _TOO_DEEP) from None
            except _LimitError as error:
                raise YamlLimitError(file, line, str(error)) from None
            except ValueError:
                raise YamlError(file, line, "invalid JSON: a number is out of range") from None
            if value is not None:
                yield Document(value, line)

    def _normalised(self, value: Any, depth_left: int) -> Any:
        """A parsed JSON value, changed in place to have kubectl's numbers, and U+FFFD for half a surrogate pair."""
        if isinstance(value, str):
            return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
        if not isinstance(value, dict | list):
            return _as_value(value)
        if depth_left == 0:
            raise _LimitError(_TOO_DEEP)
        is_mapping = isinstance(value, dict)
        self._values += len(value) * (2 if is_mapping else 1)
        for place, item in value.items() if isinstance(value, dict) else enumerate(value):
            value[place] = self._normalised(item, depth_left - 1)
        if isinstance(value, dict) and not all(map(str.isascii, value)):
            return {self._normalised(key, 0): item for key, item in value.items()}
        return value

    def _yaml_documents(self, data: bytes, damaged: bool, file: str) -> Iterator[Document]:
        try:
            if damaged:
                _refuse_damaged_values(data, file)
            next_event: Callable[[], Any] = yaml.CBaseLoader(data).get_event
            while event := next_event():
                if type(event) is DocumentStartEvent:
                    document = self._document(next_event, file)
                    if document.value is not None:
                        yield document
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, file, data.decode()) from None
        except yaml.reader.ReaderError as error:
            raise YamlError(file, data.count(b"\n", 0, error.position) + 1, f"invalid YAML: {error.reason}") from None
        except UnicodeDecodeError:
            raise YamlError(file, 1, "invalid YAML: a tag is not UTF-8") from None

    def _document(self, next_event: Callable[[], Any], file: str) -> Document:  # noqa: C901
        """One loop without calls for the common events, since its time is most of what a render adds to Helm's."""
        anchors = self._anchors = {}
        self._sizes = {}
        values = 0
        outer: list[tuple[Any, Any, str | None]] = []
        node: Any = None  # the open mapping or list
        key: Any = None  # in a mapping, the key that awaits its value or _NO_KEY; None elsewhere
        event = next_event()
        line = event.start_mark.line + 1
        try:
            while True:
                kind = type(event)
                values += 1
                if kind is ScalarEvent:
                    value = event.value
                    if (
                        event.tag
                        or event.anchor
                        or (not event.style and (value in _SPECIAL or value[0] in _NUMBER_START))
                    ):
                        value = self._scalar(event, is_key=key is _NO_KEY)
                elif kind is MappingEndEvent or kind is SequenceEndEvent:
                    value, values = node, values - 1
                    node, key, anchor = outer.pop()
                    if anchor:
                        anchors[anchor] = value
                elif kind is AliasEvent:
                    value, added = self._alias(event.anchor, len(outer), is_key=key is _NO_KEY)
                    values += added - 1
                else:
                    assert kind is MappingStartEvent or kind is SequenceStartEvent
                    if key is _NO_KEY:
                        raise ValueError("a mapping or list stands where a key belongs; is this an unfilled template?")
                    if len(outer) >= MAX_DEPTH:
                        raise _LimitError(_TOO_DEEP)
                    outer.append((node, key, event.anchor))
                    node, key = ({}, _NO_KEY) if kind is MappingStartEvent else ([], None)
                    event = next_event()
                    continue
                if values > MAX_DOCUMENT_VALUES:
                    raise _LimitError(f"with its aliases expanded, {_TOO_MANY}" if self._sizes else _TOO_MANY)
                if key is _NO_KEY:
                    key = value
                elif key is _MERGE:
                    _merge(node, value)
                    key = _NO_KEY
                elif key is not None:
                    node[key] = value
                    key = _NO_KEY
                elif outer:
                    node.append(value)
                else:
                    self._count(values)
                    # Aliases become copies, so that a later change to one place never shows in another.
                    return Document(msgspec.json.decode(msgspec.json.encode(value)) if self._sizes else value, line)
                event = next_event()
        except UnicodeDecodeError:
            raise
        except ValueError as error:
            failure = YamlLimitError if isinstance(error, _LimitError) else YamlError
            raise failure(file, event.start_mark.line + 1, str(error)) from None

    def _scalar(self, event: Any, *, is_key: bool) -> Any:
        text, tag = event.value, event.tag
        if text == "<<" and is_key and (tag == "tag:yaml.org,2002:merge" or not (tag or event.style)):
            return _MERGE
        scalar: Scalar = _resolve_tagged(text, tag) if tag else text if event.style else resolve_plain(text)
        if event.anchor:
            self._anchors[event.anchor] = scalar
        return _as_key(scalar) if is_key else _as_value(scalar)

    def _alias(self, anchor: str, depth: int, *, is_key: bool) -> tuple[Any, int]:
        """The value, not yet copied, and how many it stands for. Input past a limit is thus never expanded."""
        if anchor not in self._anchors:
            raise ValueError("an alias has no complete anchor before it; quote a value that starts with *")
        value = self._anchors[anchor]
        if not isinstance(value, dict | list):
            self._spend(len(str(value)))
            return _as_key(value) if is_key else _as_value(value), 1
        if is_key:
            raise ValueError("a mapping or list stands where a key belongs")
        size = self._measure(value)
        self._sizes[id(value)] = value, size
        if depth + size.height > MAX_DEPTH:
            raise _LimitError(_TOO_DEEP)
        self._spend(size.bytes)
        return value, size.values

    def _measure(self, value: Any) -> _Size:
        if known := self._sizes.get(id(value)):
            return known[1]
        size, values, height = 2, 1, 0
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            inner = self._measure(item) if isinstance(item, dict | list) else (len(str(item)) + 3, 1, 0)
            size, values, height = size + inner[0], values + inner[1], max(height, inner[2])
        return _Size(size, values, height + 1)

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > self._max_values:
            raise _LimitError(f"the documents have more than the limit of {self._max_values:,} keys and values")

    def _spend(self, size: int) -> None:
        self._alias_bytes += size
        if self._alias_bytes > MAX_ALIAS_BYTES:
            raise _LimitError(f"aliases expand to more than the limit of {MAX_ALIAS_BYTES // MIB} MiB")


def _check_json_size(content: str, start: int) -> None:
    """Counts the values of the document at `start` before any of them is built."""
    values = depth = 0
    for token in _JSON_TOKEN.finditer(content, start):
        opens, closes = token.lastindex == 1, token.lastindex == 2
        depth += opens - closes
        values += not closes
        if values > MAX_DOCUMENT_VALUES:
            raise _LimitError(_TOO_MANY)
        if depth <= 0:
            return


def _json_error(error: json.JSONDecodeError, file: str) -> YamlError:
    content, position = error.doc, error.pos
    before = content[max(position - 1000, 0) : position].rstrip()
    if error.msg.startswith("Illegal trailing comma"):  # from Python 3.13
        cause = "remove the comma before the closing bracket"
    elif before.endswith(",") and content.startswith(("}", "]"), position):
        cause, position = "remove the comma before the closing bracket", content.rindex(",", 0, position)
    else:
        causes = [cause for pattern, cause in _JSON_CAUSES.items() if re.compile(pattern).match(content, position)]
        causes += [cause for start, cause in _JSON_MESSAGES.items() if error.msg.startswith(start)]
        cause = causes[0] if causes else error.msg.removesuffix(" at")
    return YamlError(file, content.count("\n", 0, min(position, len(content) - 1)) + 1, f"invalid JSON: {cause}")


def _merge(mapping: dict[str, Any], value: Any) -> None:
    """`<<` overrides the keys before it. Within a list of mappings, the first one wins."""
    for merged in reversed(value) if isinstance(value, list) else [value]:
        if not isinstance(merged, dict):
            raise ValueError("<< needs a mapping or a list of mappings")
        mapping.update(merged)


def _with_plain_separators(data: bytes) -> bytes:
    """kubectl cuts at `---` before it parses, so a comment may touch it and each part may have a byte order mark."""
    if "\ufeff".encode() in data:
        data = _MARK_AFTER_SEPARATOR.sub(rb"\1", data)
    return (b"\n" + data).replace(b"\n---#", b"\n--- #")[1:] if b"---#" in data else data


def _refuse_damaged_values(data: bytes, file: str) -> None:
    """A stray Latin-1 letter does no harm in a comment, but a value would be deployed garbled."""
    next_event: Callable[[], Any] = yaml.CBaseLoader(data).get_event
    depth = 0
    while (event := next_event()) and depth <= MAX_DEPTH:
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if "\ufffd" in getattr(event, "value", ""):
            raise _damage(file, event.start_mark.line + 1)


def _damage(file: str, line: int) -> YamlError:
    return YamlError(file, line, "the text is neither UTF-8 nor UTF-16; save the file as UTF-8")


def _syntax_error(error: yaml.MarkedYAMLError, file: str, content: str) -> YamlError:
    line = min(error.problem_mark.line + 1, content.count("\n")) if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may reach its own limit first
        return YamlLimitError(file, line, _TOO_DEEP)
    problem = f"invalid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 < line:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    nearby = content[line_start(content, line - 1) : line_start(content, line + 1)]
    hint = next((f"; {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, nearby, re.MULTILINE)), "")
    return YamlError(file, line, problem + hint)


def line_start(content: str, line: int) -> int:
    """The offset of a line, counted from 1, or the end of the text. Splitting could take 20 times the text."""
    position, ahead = 0, line - 1
    while position < len(content) and (passed := content.count("\n", position, position + 4096)) < ahead:
        position, ahead = position + 4096, ahead - passed
    for _ in range(ahead if position < len(content) else 0):
        position = content.index("\n", position) + 1
    return min(position, len(content))


def resolve_plain(text: str) -> Scalar:
    """The meaning of a scalar that has no quotes and no tag."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_START or (text[0] == "." and not _FRACTION.fullmatch(text)):
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match["octal"] else 0)
        if -_INT64 <= number < (_INT64 if digits[0] == "+" else 2 * _INT64):
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(fraction := float(digits)):
        return fraction
    return text


def _resolve_tagged(text: str, tag: str) -> Scalar:
    """Raises ValueError, without the text, where it does not fit the tag. Unknown tags give strings."""
    name = tag.removeprefix(_TAG) if tag.startswith(_TAG) else ""
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise ValueError("a !!binary value is not base64") from None
    if name not in _TAGGED_TYPES:
        return text
    value = resolve_plain(text)
    if type(value) not in _TAGGED_TYPES[name]:
        raise ValueError(f"a value does not fit its tag !!{name}")
    return value


def _as_value(scalar: Scalar) -> Scalar:
    """The scalar after a trip through JSON, where a whole number is an integer if 64 bits hold it."""
    if isinstance(scalar, float):
        if not math.isfinite(scalar):
            raise ValueError("infinity and NaN have no JSON form; quote the value")
        return int(Decimal(repr(scalar))) if scalar.is_integer() and abs(scalar) < _INT64 else scalar
    if isinstance(scalar, int) and not -_INT64 <= scalar < _INT64:
        return _as_value(float(str(scalar)))
    return scalar


def _as_key(scalar: Scalar) -> str:
    if scalar is None:
        raise ValueError("a key is empty or null; quote it")
    if isinstance(scalar, bool):
        return "true" if scalar else "false"
    return _float_key(scalar) if isinstance(scalar, float) else str(scalar)


def _float_key(number: float) -> str:
    """Such a key is printed with the fewest digits that identify it as a 32-bit float."""
    single = _single(number)
    if not math.isfinite(single):
        return str(single).replace("inf", ".inf").replace("nan", ".nan")
    short = next(text for digits in range(9) if _single(float(text := f"{single:.{digits}e}")) == single)
    return f"{Decimal(short):f}" if -4 <= int(short.partition("e")[2]) < 6 else short


def _single(number: float) -> float:
    try:
        return float(struct.unpack("f", struct.pack("f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
