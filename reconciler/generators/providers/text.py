"""Regular expressions, slugs and flat parameters, as Argo CD's Go has them."""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj

_LONGEST_SLUG = 50
_LONGEST_NAME = 253
_IN_SLUGS = str.maketrans(
    {
        "&": "and",
        "@": "at",
        **dict.fromkeys("\"'\u2019", ""),
        **dict.fromkeys("\u2012\u2013\u2014\u2015", "-"),
        # Common letters that Go's table spells in another way. A slug may be in an Application's name.
        "Є": "ie",
        "€": "eu",
        "し": "shi",
        "シ": "shi",
        "ち": "chi",
        "チ": "chi",
        **dict.fromkeys("っつッツ", "tsu"),
        **dict.fromkeys("Ъъ一", "-"),
    }
)


def matcher(pattern: str) -> Callable[[str], bool]:
    """Whether the pattern occurs in a text. RE2 has Go's syntax, and takes time linear in the text."""
    if not pattern:
        return lambda _: True
    import re2  # type: ignore[import-untyped]  # most installations never need it

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise InvalidSpecError(f"the filter {pattern[:100]!r} is not a regular expression: {reason[:100]}") from None
    return lambda text: compiled.search(text) is not None


def slug(text: str) -> str:
    """Lower-case ASCII words with dashes between them, cut after a whole word."""
    text = text.translate(_IN_SLUGS)
    if not text.isascii():
        from text_unidecode import unidecode  # type: ignore[import-untyped]  # its table takes megabytes

        text = unidecode(text).replace("[?] ", "")  # an ideograph that the table lacks
    words = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
    return words if len(words) <= _LONGEST_SLUG else words[: _LONGEST_SLUG + 1].rsplit("-", 1)[0][:_LONGEST_SLUG]


def normalize(name: str) -> str:
    """With only what a DNS name may hold."""
    lower = name.replace("\u0130", "i").lower()  # Python would make two characters of that one
    return re.sub("[^-a-z0-9.]", "-", lower)[:_LONGEST_NAME].strip("-.")


def flatten(parameters: Obj) -> Obj:
    """Each leaf as text, under its path with dots between the steps."""
    return {path: _printed(leaf) for key, value in parameters.items() for path, leaf in _leaves(key, value)}


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{key}", item)
    else:
        yield path, value


def _printed(value: str | float | None) -> str:
    """As Go's %v, to which every number in JSON is a float64."""
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bool):
        return {None: "<nil>", True: "true", False: "false"}[value]
    number = Decimal(repr(float(str(value)))).normalize()
    if -4 <= number.adjusted() < 6:
        return f"{number:f}"
    return f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03d}"
