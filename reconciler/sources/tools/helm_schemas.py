"""Refuses a chart whose values.schema.json would make Helm open a file of the machine.

Helm takes each schema to be at `file:///values.schema.json`. So even a relative `$ref` starts at the root of the
machine, and never names a file of the chart.
"""

import io
import json
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urldefrag, urljoin

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj
from reconciler.sources.charts.archives import read_files
from reconciler.sources.charts.dependencies import confined
from reconciler.sources.options import MIB

_SCHEMA = "values.schema.json"
_LOCATION = f"file:///{_SCHEMA}"
_UNKNOWN = "file:///"  # as a base, it lets only complete URLs through
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef", "$schema")
_WEB = ("http://", "https://")
_MAX_UNPACKED = 100 * MIB  # Helm's own limit for an archive
_MAX_DEPTH = 32


def check_schemas(chart: Path, root: Path) -> None:
    for name, text in _in_folder(chart, root, "", set()):
        try:
            found = next(_file_references(json.loads(text.decode("utf-8-sig", "replace"), parse_int=float)), None)
        except json.JSONDecodeError:
            continue  # Helm reports it, if that chart is enabled
        except (RecursionError, ValueError):
            raise RenderError(f"{name} is nested too deeply, or has a malformed URL") from None
        if found is not None:
            raise RenderError(
                f"{name}: Helm would look for {found!r} outside the repository; "
                "bundle that schema into this one, name it by an http(s) URL, or set helm.skipSchemaValidation"
            )


def _in_folder(chart: Path, root: Path, prefix: str, seen: set[Path]) -> Iterator[tuple[str, bytes]]:
    if (chart := confined(chart, root)) in seen:
        return
    seen.add(chart)
    if (schema := confined(chart / _SCHEMA, root)).is_file():
        yield prefix + _SCHEMA, schema.read_bytes()
    for entry in sorted(confined(chart / "charts", root).glob("[!._]*")):
        name = f"{prefix}charts/{entry.name}"
        if entry.is_dir():
            yield from _in_folder(entry, root, f"{name}/", seen)
        elif entry.suffix == ".tgz" and entry.is_file():
            yield from _in_archive(confined(entry, root).read_bytes(), name)


def _in_archive(archive: bytes, name: str) -> Iterator[tuple[str, bytes]]:
    todo, room = [(archive, name, 0)], _MAX_UNPACKED
    while todo:
        archive, name, depth = todo.pop()
        try:
            if depth > _MAX_DEPTH or room <= 0:
                raise RenderError("the archives within it are too many or too large")
            found, used = read_files(io.BytesIO(archive), room, _matters)
        except RenderError as error:
            raise RenderError(f"{name}: {error}") from None
        room -= used
        for inner, content in found:
            if _cleaned(inner).endswith(".tgz"):
                todo.append((content, f"{name}/{inner}", depth + 1))
            else:
                yield f"{name}/{inner}", content


def _cleaned(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))


def _matters(name: str) -> bool:
    folder, file = posixpath.split(_cleaned(name))
    return file == _SCHEMA or (file.endswith(".tgz") and "charts" in folder.split("/"))


def _file_references(schema: Any) -> Iterator[str]:
    """An `$id` counts only where Helm is sure to honour it: at the top, and on the definitions directly below."""
    if not isinstance(schema, dict):
        return
    dialect = str(schema.get("$schema", "2020-12"))
    base = _base_of(schema, _LOCATION, dialect)
    holders = ("definitions", "$defs") if _is_modern(dialect) else ("definitions",)
    bases = {id(schema): base} | {
        id(definition): _base_of(definition, base, dialect)
        for holder in holders
        if isinstance(definitions := schema.get(holder), dict)
        for definition in definitions.values()
        if isinstance(definition, dict) and _draft(str(definition.get("$schema", dialect))) == _draft(dialect)
    }
    bundled = set(bases.values()) - {_UNKNOWN}
    todo: list[tuple[Any, str]] = [(schema, base)]
    while todo:
        node, base = todo.pop()
        if isinstance(node, dict):
            base = bases.get(id(node)) or _doubtful_base(node, base)
            yield from (each for each in _texts(node, _REFERENCES) if not _is_harmless(each, base, bundled))
        children = node.values() if isinstance(node, dict) else node
        todo += [(child, base) for child in children if isinstance(child, dict | list)]


def _draft(dialect: str) -> str:
    return dialect.removeprefix("https://").removeprefix("http://").removesuffix("#").removeprefix("json-schema.org/")


def _is_modern(dialect: str) -> bool:
    return _draft(dialect) in ("2020-12", "schema", "draft/2020-12/schema", "draft/2019-09/schema")


def _base_of(schema: Obj, outer: str, dialect: str) -> str:
    is_old = _draft(dialect) in ("draft-06/schema", "draft-07/schema")
    if isinstance(name := schema.get("$id"), str) and (_is_modern(dialect) or (is_old and "$ref" not in schema)):
        return urldefrag(urljoin(outer, name)).url
    return _doubtful_base(schema, outer)


def _doubtful_base(node: Obj, outer: str) -> str:
    """Holds whether or not Helm honours the node's id."""
    stays = all(
        outer.startswith(_WEB) and urljoin(outer, name).startswith(_WEB) for name in _texts(node, ("$id", "id"))
    )
    return outer if stays else _UNKNOWN


def _texts(node: Obj, keys: tuple[str, ...]) -> list[str]:
    """Without those that point within the same document."""
    return [text for key in keys if isinstance(text := node.get(key), str) and text[:1] not in ("", "#")]


def _is_harmless(reference: str, base: str, bundled: set[str]) -> bool:
    target = urldefrag(urljoin(base, reference)).url
    return target.startswith((*_WEB, "urn:")) or (base != _UNKNOWN and target in bundled)
