"""Keeps a Secret's values out of messages."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from reconciler.diff.manifest import is_secret, last_applied, recorded_text
from reconciler.model.objects import Obj

HIDDEN = "********"
SECRET_FIELDS = ("data", "stringData")
_SHORT = 6  # shorter values are hidden only where they stand alone, or no word of the message would be left


def mask_secret_values(text: str, obj: Obj) -> str:
    """`text` without the values of `obj`, if that is a Secret: plain, in base64 or quoted."""
    if not is_secret(obj):
        return text
    versions = (obj, last_applied(obj) or {})
    values = {value for version in versions for field in SECRET_FIELDS for value in _scalars(version.get(field))}
    spellings = {spelling for value in values for spelling in _spellings(value)} | {recorded_text(obj) or ""}
    for spelling in sorted((each for each in spellings if each.strip() and each in text), key=len, reverse=True):
        if len(spelling) < _SHORT:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", HIDDEN, text)
        else:
            text = text.replace(spelling, HIDDEN)
    return text


def _scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _scalars(child)
    elif value is not None:
        yield value if isinstance(value, str) else json.dumps(value)


def _spellings(value: str) -> Iterator[str]:
    texts = [value]
    with contextlib.suppress(ValueError):
        texts.append(base64.b64decode(value).decode())
    yield base64.b64encode(value.encode(errors="replace")).decode()
    for text in texts:
        for part in (text, text.strip(), *(line.strip() for line in text.splitlines() if len(line.strip()) >= _SHORT)):
            quoted = json.dumps(part, ensure_ascii=False)[1:-1]
            yield from (part, quoted, json.dumps(quoted, ensure_ascii=False)[1:-1], json.dumps(part)[1:-1])
