"""Masks a tool's message before it becomes an error, and so a status, an Event or a log line.

Tools repeat their input, which may be a Secret, in ways that no list could cover. So a word is shown only if it is
known to be harmless, and never if it is part of an input value. A word that is missing from `vocabulary` makes a
message harder to read, and leaks nothing.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby

from reconciler.model.errors import RenderError
from reconciler.sources.tools.vocabulary import PHRASES, WORDS
from reconciler.sources.yamlread import Quoted

MASK = "***"

_WORD = re.compile(r"[^\W_]+")
_NAME = r"[\w$./-]{0,255}[\w$]"
_PLACE = re.compile(rf"(?P<name>{_NAME})(?P<line>(?::\d{{1,6}}){{1,2}}(?:-\d{{1,4}})?(?!\w))?")
_PUNCTUATION = re.compile(r"""[-_$.,:;/='"`<>()\[\]]*""")
_SLOTS = {"%s": f"({_NAME}(?:', '{_NAME})*)", "%d": r"\d{1,6}"}

Span = tuple[int, int]


class OutputError(RenderError):
    """A tool's output is not a valid set of objects. All that the message quotes of it is masked."""

    def __init__(self, *parts: str) -> None:
        self._parts = parts
        super().__init__(self.message(lambda _: MASK))

    def message(self, show: Callable[[str], str]) -> str:
        return "".join(show(part) if isinstance(part, Quoted) else part for part in self._parts)


@dataclass
class Known:
    """What is known of the inputs of one run. It must not change once it has been used."""

    values: list[str] = field(default_factory=list)  # any of these may be secret
    names: set[str] = field(default_factory=set)  # keys, and what code refers to, such as .Values.db.host
    file_names: set[str] = field(default_factory=set)  # of files and folders, without a slash
    messages: set[str] = field(default_factory=set)  # such as the text of a chart's `required`
    complete: bool = True  # False if the tool may have read values that are not among these

    def in_value(self, text: str) -> bool:
        return text.casefold() in self._values

    def is_path(self, text: str) -> bool:
        return bool(re.search("[./]", text)) and set(text.split("/")) - {"", ".", ".."} <= self.file_names

    def is_name(self, text: str) -> bool:
        return all(word in self._name_words or re.fullmatch(r"\d\d?", word) for word in _words(text))

    def is_plain(self, word: str) -> bool:
        """A word on its own could be a whole password, so it is harmless only if all values are known."""
        listed = word.casefold() in WORDS or word.casefold() in self._name_words
        return self.complete and listed and not word.isdigit() and not self.in_value(word)

    @cached_property
    def _values(self) -> str:
        return "\n".join(" ".join(value.casefold().split()) for value in self.values)

    @cached_property
    def _name_words(self) -> set[str]:
        return {word for name in self.names | self.file_names for word in _words(name)}


def mask(message: str, known: Known) -> str:
    """All between two spaces is shown or masked as one. Masks in a row become one, which hides a value's length."""
    message = " ".join(message.split())
    shown = [False] * len(message)
    for start, end in (*_phrases(message, known), *_places(message, known), *_plain_words(message, known)):
        shown[start:end] = [True] * (end - start)
    for number in re.finditer(r"\d{4,}", message):  # even where a line number belongs, this may be a PIN
        if shown[number.start()] and known.in_value(number[0]):
            shown[number.start()] = False

    def chunk(found: re.Match[str]) -> str:
        marks = shown[found.start() : found.end()]
        rest = "".join(" " if mark else character for character, mark in zip(found[0], marks, strict=True)).split()
        harmless = all(_PUNCTUATION.fullmatch(each) and not (len(each) > 2 and known.in_value(each)) for each in rest)
        return found[0] if any(marks) and harmless else MASK

    chunks = groupby(map(chunk, re.finditer(r"\S+", message)))
    return " ".join(text if text == MASK else " ".join(same) for text, same in chunks)


def _phrases(message: str, known: Known) -> Iterator[Span]:
    authored = [re.compile(_bounded(re.escape(text), text)) for text in known.messages if text in message]
    in_value = cache(known.in_value)
    for pattern in (*_patterns(), *authored):
        for found in pattern.finditer(message):
            if all(map(known.is_name, found.groups())) and not in_value(found[0]):
                yield found.span()


def _places(message: str, known: Known) -> Iterator[Span]:
    """Paths with their line and column, and names with dots."""
    for found in _PLACE.finditer(message):
        name = found["name"]
        if known.is_path(name) and not known.in_value(name):
            # Only a file has lines.
            yield found.span(0 if "." in name.rpartition("/")[2] and not known.in_value(found[0]) else "name")
        elif "." in name and name in known.names and not known.in_value(name):
            yield found.span("name")


def _plain_words(message: str, known: Known) -> Iterator[Span]:
    is_plain = cache(known.is_plain)
    return (found.span() for found in _WORD.finditer(message) if is_plain(found[0]))


@cache
def _patterns() -> list[re.Pattern[str]]:
    def pattern(phrase: str) -> str:
        return "".join(_SLOTS.get(part) or re.escape(part) for part in re.split("(%[sd])", phrase))

    return [re.compile(_bounded(pattern(phrase), phrase)) for phrase in PHRASES]


def _bounded(pattern: str, text: str) -> str:
    return r"(?<!\w)" * text[0].isalnum() + pattern + r"(?!\w)" * text[-1].isalnum()


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())
