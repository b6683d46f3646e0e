"""Reads chosen fields of a YAML document, as text, without building the rest. An index can hold tens of megabytes."""

from collections.abc import Mapping, Sequence
from typing import IO, Any, TypeAlias

import yaml

from reconciler.model.errors import RenderError

# `str`, a list of one shape, or a dict of shapes by key, where "*" is any key.
Shape: TypeAlias = "type[str] | Sequence[Shape] | Mapping[str, Shape]"

_OPENING = (yaml.MappingStartEvent, yaml.SequenceStartEvent)
_CLOSING = (yaml.MappingEndEvent, yaml.SequenceEndEvent)
_NULLS = ("", "~", "null")
_MAX_DEPTH = 200


def read_fields(content: bytes | IO[bytes], shape: Mapping[str, Shape], name: str) -> dict[str, Any]:
    """The parts of the first document that fit `shape`. Nulls, and values of another shape, are left out."""
    parser = yaml.CSafeLoader(content)
    try:
        parser.get_event()
        if isinstance(parser.get_event(), yaml.StreamEndEvent):
            return {}
        return _Reader(parser).node(parser.get_event(), shape) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise RenderError(f"{name} is not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None


class _Reader:
    def __init__(self, parser: yaml.CSafeLoader) -> None:
        self._next = parser.get_event
        self._anchors: dict[str, Any] = {}

    def node(self, event: Any, shape: Shape) -> Any:
        if isinstance(event, yaml.AliasEvent):
            known_shape, value = self._anchors.get(event.anchor or "", (None, None))
            return value if known_shape == shape else None
        if isinstance(event, yaml.ScalarEvent) and shape is str:
            value = None if event.implicit[0] and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent) and isinstance(shape, list):
            value = self._sequence(shape[0])
        elif isinstance(event, yaml.MappingStartEvent) and isinstance(shape, dict):
            value = self._mapping(shape)
        else:
            return self._skip(event)
        if event.anchor:
            self._anchors[event.anchor] = shape, value
        return value

    def _sequence(self, shape: Shape) -> list[Any]:
        items = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            if (item := self.node(event, shape)) is not None:
                items.append(item)
        return items

    def _mapping(self, shapes: dict[str, Shape]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key, event = self.node(event, str), self._next()
            if key == "<<" and isinstance(event, yaml.AliasEvent):
                fields = (self.node(event, shapes) or {}) | fields
            elif key is None or (shape := shapes.get(key) or shapes.get("*")) is None:
                self._skip(event)
            elif (value := self.node(event, shape)) is not None:
                fields[key] = value
        return fields

    def _skip(self, event: Any) -> None:
        depth = 0
        while True:
            kind = type(event)
            if kind is yaml.ScalarEvent:
                if event.anchor:
                    self._anchors[event.anchor] = str, event.value
            else:
                depth += (kind in _OPENING) - (kind in _CLOSING)
            if depth == 0:
                return
            if depth > _MAX_DEPTH:
                raise yaml.YAMLError("nested too deeply")
            event = self._next()
