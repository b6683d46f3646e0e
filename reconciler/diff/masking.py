"""Keeps a Secret's values out of messages."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

from reconciler.diff.manifest import is_secret, last_applied, recorded_text
from reconciler.model.objects import ARGO, UNREADABLE, Obj, dig

HIDDEN = "********"
SECRET_FIELDS = ("data", "stringData")
_SHORT = 6  # shorter values are hidden only where they stand alone, or no word of the message would be left
_PUBLIC_FIELDS = ("apiVersion", "kind", "metadata", "type", "immutable", UNREADABLE)
_WORD = re.compile(r"[^\W_]{4,}")
_BYTES = re.compile(r"\[\d{1,3}(?: \d{1,3})+]|\[]byte\{[^}]*}")  # as Go prints them


def mask_secret_values(text: str, obj: Obj) -> str:
    """`text` without the values of `obj`, if that is a Secret: plain, in base64 or quoted."""
    if not is_secret(obj):
        return text
    spellings = _all_spellings(obj) | {recorded_text(obj) or ""}
    for spelling in sorted((each for each in spellings if each.strip() and each in text), key=len, reverse=True):
        if len(spelling) < _SHORT:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(spelling)}(?![A-Za-z0-9])", HIDDEN, text)
        else:
            text = text.replace(spelling, HIDDEN)
    return text


def mask_annotation(name: str, value: Any, *secrets: Obj) -> str:
    """Tools keep tokens and old copies of a Secret in its annotations, so only Argo CD's and Lockstep's are shown."""
    if not name.startswith((ARGO, "lockstep/")):
        return HIDDEN
    return reduce(mask_secret_values, secrets, str(value))


def mask_parts_of_values(text: str, obj: Obj) -> str:
    """For what a server or a webhook says of a Secret, since that may quote any piece of a value, in any wording."""
    if not is_secret(obj):
        return text
    text = _BYTES.sub(HIDDEN, mask_secret_values(text, obj))
    keys = [name for field in SECRET_FIELDS if isinstance(obj.get(field), dict) for name in obj[field]]
    public = set(_WORD.findall(f"Secret {keys} {dig(obj, 'metadata', 'name')} {dig(obj, 'metadata', 'namespace')}"))
    values = "\n".join(_all_spellings(obj))
    return _WORD.sub(lambda word: HIDDEN if word[0] in values and word[0] not in public else word[0], text)


def _all_spellings(secret: Obj) -> set[str]:
    """Also of what may be a value under a misspelt field."""
    versions = (secret, last_applied(secret) or {})
    parts = (part for version in versions for name, part in version.items() if name not in _PUBLIC_FIELDS)
    return {spelling for part in parts for value in _scalars(part) for spelling in _spellings(value)}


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
