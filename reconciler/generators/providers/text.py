"""Regular expressions and slugs, as Argo CD's Go has them."""

import re
from collections.abc import Callable

from reconciler.model.errors import InvalidSpecError

_LONGEST_SLUG = 50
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
