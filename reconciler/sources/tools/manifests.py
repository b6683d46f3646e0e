"""Turns documents into manifests: checks that they are Kubernetes objects, unwraps lists, and encodes each as JSON.

Parsed YAML takes many times the memory of its text. So each document is encoded before the next is read, and only a few
sources are parsed at once.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj, dig
from reconciler.model.render import encode_manifests
from reconciler.sources.options import MIB
from reconciler.sources.tools.masking import OutputError
from reconciler.sources.yamlread import Document, Quoted, Reader, YamlError, YamlLimitError, decode, line_start

T = TypeVar("T")

MAX_OBJECTS = 100_000
MAX_MANIFEST_BYTES = 128 * MIB
_HELM_SOURCE = "# Source: "
_SIZE_CLASSES = (MIB // 8, MIB, 10 * MIB)
_limiters: RunVar[list[CapacityLimiter]] = RunVar("parsers")


async def parse_in_thread(parse: Callable[[], T], size: int) -> T:
    """One at a time in each class of size, so that a small source never waits for a large one."""
    if not (limiters := _limiters.get(None)):
        _limiters.set(limiters := [CapacityLimiter(1) for _ in range(len(_SIZE_CLASSES) + 1)])
    return await to_thread.run_sync(_releasing_on_error, parse, limiter=limiters[bisect_left(_SIZE_CLASSES, size)])


def _releasing_on_error(parse: Callable[[], T]) -> T:
    try:
        return parse()
    except RenderError as error:
        error.__traceback__ = error.__context__ = None  # their frames hold the document
        raise


class Encoder:
    """Encodes the objects of one source, up to the limits on their number and size."""

    def __init__(self) -> None:
        self._objects = self._bytes = 0

    def encode(self, documents: Iterable[Document], file: str) -> list[bytes]:
        manifests: list[bytes] = []
        for document in documents:
            manifests += (encoded := encode_manifests(objects_in([document], file)))
            self._objects += len(encoded)
            self._bytes += sum(map(len, encoded))
            if self._objects > MAX_OBJECTS or self._bytes > MAX_MANIFEST_BYTES:
                limit = (
                    f"{MAX_OBJECTS:,} objects" if self._objects > MAX_OBJECTS else f"{MAX_MANIFEST_BYTES // MIB} MiB"
                )
                raise YamlLimitError(file, document.line, f"the source gives more than the limit of {limit}")
        return manifests


def objects_in(documents: Iterable[Document], file: str) -> list[Obj]:
    objects: list[Obj] = []
    for value, line in documents:
        for obj in _unwrapped(value):
            if problem := _problem_of(obj):
                raise YamlError(file, line, "" if obj is value else "in this list, ", *problem)
            objects.append(obj)
    return objects


async def objects_from_output(output: bytes, tool: str) -> list[bytes]:
    return await parse_in_thread(partial(_read_output, output, tool), len(output))


def _read_output(output: bytes, tool: str) -> list[bytes]:
    try:
        return Encoder().encode(Reader().yaml(decode(output), tool), tool)
    except YamlError as error:
        error.__traceback__ = error.__context__ = None  # frees the document before the text is made again
        content = decode(output).content
        end = line_start(content, error.line + 1)
        start = content.rfind("\n" + _HELM_SOURCE, 0, end) + 1
        if content.startswith(_HELM_SOURCE, start):
            template = content[start + len(_HELM_SOURCE) : start + 1000].partition("\n")[0]
            distance = content.count("\n", start, end) - 1
            raise OutputError(Quoted(template), f", line {distance} of its output: ", *error.parts) from None
        raise OutputError(f"line {error.line} of the output of {tool}: ", *error.parts) from None


def _unwrapped(value: Any) -> Iterator[Any]:
    if _is_list(value):
        for item in value["items"] or ():
            yield from _unwrapped(item)
    else:
        yield value


def _is_list(value: Any) -> bool:
    if not isinstance(value, dict) or "items" not in value or not isinstance(kind := value.get("kind"), str):
        return False
    if not kind.endswith("List") and dig(value, "metadata", "name"):
        return False  # a custom resource with a field of that name
    return isinstance(value["items"], list) or (value["items"] is None and not value.keys() & {"spec", "status"})


def _problem_of(obj: Any) -> tuple[str, ...]:
    """The parts of a message. Whatever comes from the object is `Quoted`."""
    if not isinstance(obj, dict):
        return ("expected a Kubernetes object, which is a mapping",)
    for field in ("kind", "apiVersion"):
        if not obj.get(field) or not isinstance(obj[field], str):
            return (f"the object has no {field}",)
    kind, metadata = Quoted(obj["kind"]), obj.get("metadata")
    if not isinstance(metadata, dict):
        return "the ", kind, " has no metadata.name"
    for field in ("name", "generateName", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            return f"metadata.{field} of the ", kind, " is not a string; quote it"
    if not (name := metadata.get("name") or metadata.get("generateName")):
        return "the ", kind, " has no metadata.name"
    return _problem_of_strings(metadata, Quoted(f"{kind} {name}"))


def _problem_of_strings(metadata: Obj, owner: Quoted) -> tuple[str, ...]:
    for field in ("labels", "annotations"):
        entries = metadata.get(field)
        if not isinstance(entries, dict | None):
            return f"metadata.{field} of ", owner, " is not a mapping"
        for key, value in (entries or {}).items():
            if value is not None and not isinstance(value, str):
                return "the value of ", Quoted(key), f" in metadata.{field} of ", owner, " is not a string; quote it"
    return ()
