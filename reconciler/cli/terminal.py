"""Writes to a terminal or a pipe. Text gets here as it came from a repository or a cluster, and leaves as mere text."""

import json
import os
import re
import shutil
import sys
import textwrap
import time
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

import msgspec
import yaml

from reconciler.model.escaping import escaped, escaped_but_tabs
from reconciler.model.times import parse_time

_BREAKS = re.compile(r"\s*[\n\t]\s*")
_CODES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "blue": "34", "cyan": "36"}
_STATUSES = {
    "green": "Synced Healthy Succeeded UpToDate",
    "yellow": "OutOfSync Missing Held Terminating Warning Retrying Unfinished",
    "red": "Degraded Failed Error",
    "blue": "Progressing Running Pending",
    "dim": "Unknown Suspended Skipped",
}
_COLOURS = {status: colour for colour, statuses in _STATUSES.items() for status in statuses.split()}
_ERASE_LINE = "\r\x1b[K"
_WIDEST_PARAGRAPH = 120
_GAP = 3


class Styled(NamedTuple):
    text: str
    style: str = ""


Span = str | Styled


def one_line(text: str) -> str:
    return escaped(_BREAKS.sub(" ", text))


def status(word: str) -> Styled:
    return Styled(word, _COLOURS.get(word, ""))


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _cleaned(span: Span) -> Styled:
    text, style = (span, "") if isinstance(span, str) else span
    return Styled(one_line(text), style)


class Terminal:
    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stdout
        self.interactive = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._coloured = self.interactive and not os.environ.get("NO_COLOR")
        self._has_status_line = False

    @property
    def columns(self) -> int:
        return shutil.get_terminal_size().columns

    def write(self, safe_text: str) -> None:
        encoding = self._stream.encoding or "utf-8"
        erase = _ERASE_LINE if self._has_status_line else ""
        self._has_status_line = False
        self._stream.write(erase + safe_text.encode(encoding, "replace").decode(encoding))
        self._stream.flush()

    def line(self, *spans: Span) -> None:
        self.write(self._joined(map(_cleaned, spans)) + "\n")

    def log(self, lines: Iterable[str], prefix: str = "") -> None:
        """With their tabs and indentation."""
        lead = self._joined([Styled(one_line(prefix), "dim")])
        self.write("".join(f"{lead}{escaped_but_tabs(line)}\n" for line in lines))

    def data(self, value: object, output: str) -> None:
        """As JSON or YAML."""
        plain = msgspec.json.decode(msgspec.json.encode(value))
        if output == "json":
            self.write(json.dumps(plain, indent=2) + "\n")
        else:
            self.write(yaml.safe_dump(plain, sort_keys=False, width=1 << 30))

    def status_line(self, text: str) -> None:
        """A line that the next output replaces. A pipe gets none."""
        if self.interactive:
            self.write(self._joined([Styled(_cut(one_line(text), self.columns - 1), "dim")]))
            self._has_status_line = True

    def clear(self) -> None:
        self.write("\x1b[H\x1b[J" if self.interactive else "\n")

    def separate(self, output: str, *, is_first: bool) -> None:
        """Before each report of a command that keeps printing."""
        if output == "yaml":
            self.write("---\n")
        elif output != "json" and (self.interactive or not is_first):
            self.clear()

    def paragraph(self, text: str, lead: Span = "", *, style: str = "") -> None:
        """Wrapped under its `lead` on a terminal, where a `command` is never split; one line in a pipe."""
        lead, text = _cleaned(lead), one_line(text)
        lines = [text]
        if self.interactive:
            glued = re.sub(r"`[^`]*`", lambda found: found[0].replace(" ", "\0"), text)
            room = max(20, min(self.columns, _WIDEST_PARAGRAPH) - _width(lead.text) - 1)
            lines = textwrap.wrap(glued, room, break_long_words=False, break_on_hyphens=False) or [""]
        for index, line in enumerate(lines):
            parts = re.split(r"(`[^`]*`)", line.replace("\0", " "))
            spans = (Styled(part, "cyan" if place % 2 else style) for place, part in enumerate(parts))
            self.line(" " * _width(lead.text) if index else lead, *spans)

    def table(self, rows: Iterable[Sequence[Span]], widths: list[int] | None = None, *, fit: bool = False) -> None:
        """`widths` keeps later rows in line with earlier ones. `fit` cuts the last column at the terminal's edge."""
        cleaned = [[_cleaned(cell) for cell in row] for row in rows]
        widths = [] if widths is None else widths
        for row in cleaned:
            widths += [0] * (len(row) - len(widths))
            widths[: len(row)] = [max(known, _width(cell.text)) for known, cell in zip(widths, row, strict=False)]
        room = max(24, self.columns - sum(widths[:-1]) - _GAP * len(widths[:-1]) - 1)
        lines = []
        for *cells, last in cleaned:
            spans = []
            for cell, width in zip(cells, widths, strict=False):
                spans += [cell, Styled(" " * (width - _width(cell.text) + _GAP))]
            spans.append(last._replace(text=_cut(last.text, room)) if fit and self.interactive else last)
            lines.append(self._joined(spans).rstrip() + "\n")
        self.write("".join(lines))

    def _joined(self, spans: Iterable[Styled]) -> str:
        return "".join(
            f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self._coloured and style and text else text
            for text, style in spans
        )


def _cut(text: str, room: int) -> str:
    return text if len(text) <= room else text[: room - 1] + "…"


def heading(*names: str) -> list[Span]:
    return [Styled(name, "bold") for name in names]


def print_notes(notes: Iterable[str]) -> None:
    errors = Terminal(sys.stderr)
    for note in notes:
        errors.paragraph(note, Styled("Note: ", "yellow"))


def print_error(message: str) -> None:
    first, *rest = message.splitlines() or [""]
    errors = Terminal(sys.stderr)
    errors.paragraph(first, "lockstep: ")
    errors.table([f"  {line}"] for line in rest)


def short_duration(seconds: float) -> str:
    whole = max(0, int(seconds))
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    return next((f"{whole // size}{unit}" for size, unit in units if whole >= 2 * size), f"{whole}s")


def age(timestamp: str) -> str:
    moment = parse_time(timestamp)
    return "" if moment is None else short_duration(time.time() - moment)


def short(revision: str) -> str:
    return revision[:7] if re.fullmatch(r"[0-9a-f]{40,}", revision) else revision[:19]
