"""Checks an object's fields and types against an OpenAPI v3 document. Pure.

A problem is reported only where the server is sure to refuse: whatever is unclear in a schema allows anything.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from reconciler.diff.paths import Path
from reconciler.model.objects import Obj


class _Shape(NamedTuple):
    types: tuple[str, ...] = ()  # empty allows any
    fields: Mapping[str, "_Shape | str"] | None = None  # a string names a shared shape
    rest: "_Shape | str | None" = None  # of a list's items or a map's other values; None allows no other field
    base64: bool = False


_ANYTHING = _Shape()
_SCALARS = {name: _Shape((name,)) for name in ("string", "integer", "number", "boolean")}
_RESOURCE_FIELDS = dict.fromkeys(("apiVersion", "kind", "metadata"), _ANYTHING)
_TYPE_NAMES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer", float: "number"}
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


@dataclass(frozen=True)
class Schemas:
    """The kinds of one group version, without the descriptions and paths that make up most of its document."""

    kinds: Mapping[tuple[str, str], str]  # by apiVersion and kind
    shapes: Mapping[str, _Shape | str]
    custom: bool  # defined by CRDs

    def describes(self, obj: Obj) -> bool:
        return (obj["apiVersion"], obj["kind"]) in self.kinds

    def problems(self, obj: Obj, *, strict: bool) -> list[str]:
        """Each names a field, and never a value. Unknown fields count only if `strict`."""
        root = self.kinds.get((obj["apiVersion"], obj["kind"]), _ANYTHING)
        found = []
        # The server drops the status of most kinds unread.
        pending: list[tuple[Path, Any, _Shape | str | None]] = [((), obj | {"status": None}, root)]
        while pending:
            path, value, named = pending.pop()
            if value is None:
                continue
            if named is None:
                if strict:
                    found.append(f"{field_path(path)}: unknown field")
                continue
            shape = self._resolve(named)
            if mismatch := _mismatch(value, shape):
                found.append(f"{field_path(path)}: {mismatch}")
            elif shape.fields is not None or shape.rest is not None:
                pending.extend(_children(path, value, shape))
        return found[::-1]

    def is_free_form(self, obj: Obj, path: Path) -> bool:
        """Whether the server stores whatever is given at this path, a null included."""
        shape = self._resolve(self.kinds.get((obj["apiVersion"], obj["kind"]), _ANYTHING))
        for step in path:
            named = (shape.fields or {}).get(step) if isinstance(step, str) else None
            if shape is _ANYTHING or (named is None and shape.rest is _ANYTHING):
                return True
            if (below := named or shape.rest) is None:
                return False
            shape = self._resolve(below)
        return False

    def _resolve(self, shape: _Shape | str) -> _Shape:
        found = self.shapes.get(shape) if isinstance(shape, str) else shape
        return found if isinstance(found, _Shape) else _ANYTHING


def field_path(path: Path) -> str:
    steps = (f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{step!r}]" for step in path)
    return "".join(steps).removeprefix(".")


def _children(path: Path, value: Any, shape: _Shape) -> Iterator[tuple[Path, Any, _Shape | str | None]]:
    if isinstance(value, list):
        return (((*path, index), item, shape.rest) for index, item in enumerate(value))
    fields = shape.fields or {}
    return (((*path, name), item, fields.get(name, shape.rest)) for name, item in value.items())


def _mismatch(value: object, shape: _Shape) -> str:
    actual = _TYPE_NAMES.get(type(value), "string")
    if isinstance(value, float) and value.is_integer():
        actual = "integer"
    if shape.types and actual not in shape.types and not (actual == "integer" and "number" in shape.types):
        return f"expected {' or '.join(shape.types)}, got {actual}"
    if shape.base64 and isinstance(value, str):
        text = value.replace("\n", "").replace("\r", "")
        if len(text) % 4 or not _BASE64.fullmatch(text):
            return "not valid base64"
    return ""


class _Gvk(msgspec.Struct):
    kind: str
    version: str
    group: str = ""


class _Schema(msgspec.Struct, rename="camel", gc=False):
    type: str = ""
    format: str = ""
    properties: dict[str, "_Schema"] | None = None
    additional_properties: "_Schema | bool | None" = None
    items: "_Schema | None" = None
    all_of: list["_Schema"] | None = None
    one_of: list["_Schema"] | None = None
    ref: str = msgspec.field(default="", name="$ref")
    int_or_string: bool = msgspec.field(default=False, name="x-kubernetes-int-or-string")
    keeps_unknown: bool = msgspec.field(default=False, name="x-kubernetes-preserve-unknown-fields")
    embedded: bool = msgspec.field(default=False, name="x-kubernetes-embedded-resource")
    kinds: list[_Gvk] | None = msgspec.field(default=None, name="x-kubernetes-group-version-kind")


class _Components(msgspec.Struct):
    schemas: dict[str, _Schema] = {}


class _Info(msgspec.Struct):
    title: str = ""


class _Document(msgspec.Struct):
    info: _Info
    components: _Components


def parse_schemas(document: bytes) -> Schemas | None:
    """None for a document that cannot be understood."""
    try:
        parsed = msgspec.json.decode(document, type=_Document)
        schemas = parsed.components.schemas
        shapes = {
            sys.intern(name): _compile(schema, is_resource=bool(schema.kinds)) for name, schema in schemas.items()
        }
    except (ValueError, RecursionError):
        return None
    kinds = {
        (f"{gvk.group}/{gvk.version}".removeprefix("/"), gvk.kind): sys.intern(name)
        for name, schema in schemas.items()
        for gvk in schema.kinds or ()
    }
    return Schemas(kinds, shapes, custom=parsed.info.title == "Kubernetes CRD Swagger")


def _compile(schema: _Schema, *, is_resource: bool = False, keeps_unknown: bool = False) -> _Shape | str:
    # An apply accepts unknown fields at any depth below a schema that keeps them, even where it then drops them.
    keeps_unknown = keeps_unknown or schema.keeps_unknown
    if ref := schema.ref or next((part.ref for part in schema.all_of or () if part.ref), ""):
        # A RawExtension is published as an object, but holds any JSON.
        return _ANYTHING if ref.endswith(".RawExtension") or keeps_unknown else sys.intern(ref.rpartition("/")[2])
    if schema.int_or_string or schema.format == "int-or-string":
        return _Shape(("integer", "string"))
    if schema.type == "object":
        return _compile_object(schema, is_resource or schema.embedded, keeps_unknown)
    if schema.type == "array":
        return _Shape(("array",), rest=_compile(schema.items, keeps_unknown=keeps_unknown) if schema.items else None)
    if schema.type == "string" and schema.format == "byte":
        return _Shape(("string",), base64=True)
    if not schema.type and schema.one_of and all(choice.type in _SCALARS for choice in schema.one_of):
        return _Shape(tuple(choice.type for choice in schema.one_of))
    return _SCALARS.get(schema.type, _ANYTHING)


def _compile_object(schema: _Schema, is_resource: bool, keeps_unknown: bool) -> _Shape:
    fields = {
        sys.intern(name): _compile(field, keeps_unknown=keeps_unknown)
        for name, field in (schema.properties or {}).items()
    }
    rest: _Shape | str | None = None
    if isinstance(schema.additional_properties, _Schema):
        rest = _compile(schema.additional_properties, keeps_unknown=keeps_unknown)
    elif keeps_unknown or schema.additional_properties or not fields:
        rest = _ANYTHING
    return _Shape(("object",), _RESOURCE_FIELDS | fields if is_resource else fields, rest)
