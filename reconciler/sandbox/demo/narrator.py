"""What the demo prints: plain lines, which read the same on a terminal and in a pipe."""

import os
import shutil
import sys
import textwrap
import time

_BOLD, _DIM = "1", "2"
_WIDEST = 110


class Narrator:
    def __init__(self) -> None:
        self._styled = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._since = time.monotonic()

    def heading(self, text: str) -> None:
        """Starts a part, and its clock."""
        self._since = time.monotonic()
        self.verbatim(f"\n{self._style(text, _BOLD)}")

    def event(self, text: str) -> None:
        stamp = f"{time.monotonic() - self._since:6.1f} s  "
        width = min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST) - len(stamp)
        lines = textwrap.wrap(text, max(width, 20), break_long_words=False, break_on_hyphens=False)
        self.verbatim(self._style(stamp, _DIM) + f"\n{' ' * len(stamp)}".join(lines))

    def verbatim(self, text: str) -> None:
        print(text, flush=True)

    def _style(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._styled else text
