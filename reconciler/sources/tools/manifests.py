"""Checks that documents are Kubernetes objects, and unwraps lists of them."""

from collections.abc import Iterable, Iterator
from typing import Any

from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj, dig
from reconciler.sources.yamlread import Document, Reader, YamlError, decode

_HELM_SOURCE = "# Source: "


def objects_in(documents: Iterable[Document], file: str) -> list[Obj]:
    objects: list[Obj] = []
    for value, line in documents:
        for obj in _unwrapped(value):
            if problem := _problem_of(obj):
                raise YamlError(file, line, problem if obj is value else f"in this list, {problem}")
            objects.append(obj)
    return objects


async def objects_from_output(output: bytes, tool: str) -> list[Obj]:
    return await to_thread.run_sync(_read_output, output, tool)


def _read_output(output: bytes, tool: str) -> list[Obj]:
    text = decode(output)
    try:
        return objects_in(Reader().yaml(text, tool), tool)
    except YamlError as error:
        lines = text.content.split("\n", error.line)[: error.line]
        for distance, line in enumerate(reversed(lines)):
            if line.startswith(_HELM_SOURCE):
                template = line.removeprefix(_HELM_SOURCE)
                raise RenderError(f"{template}, line {distance} of its output: {error.problem}") from None
        raise RenderError(f"line {error.line} of the output of {tool}: {error.problem}") from None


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


def _problem_of(obj: Any) -> str | None:
    if not isinstance(obj, dict):
        return "expected a Kubernetes object, which is a mapping"
    for field in ("kind", "apiVersion"):
        if not obj.get(field) or not isinstance(obj[field], str):
            return f"the object has no {field}"
    kind, metadata = obj["kind"], obj.get("metadata")
    if not isinstance(metadata, dict):
        return f"the {kind} has no metadata.name"
    for field in ("name", "generateName", "namespace"):
        if not isinstance(metadata.get(field), str | None):
            return f"metadata.{field} of the {kind} is not a string; quote it"
    if not (name := metadata.get("name") or metadata.get("generateName")):
        return f"the {kind} has no metadata.name"
    return _problem_of_strings(metadata, f"{kind} {name}")


def _problem_of_strings(metadata: Obj, owner: str) -> str | None:
    for field in ("labels", "annotations"):
        entries = metadata.get(field)
        if not isinstance(entries, dict | None):
            return f"metadata.{field} of {owner} is not a mapping"
        for key, value in (entries or {}).items():
            if value is not None and not isinstance(value, str):
                return f"the value of {key} in metadata.{field} of {owner} is not a string; quote it"
    return None
