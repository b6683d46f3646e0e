"""Keeps text from a repository or a cluster from steering a terminal, or from reading as something else."""

import re

# Control characters, line separators, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """With what a terminal would obey spelt out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def escaped_but_tabs(text: str) -> str:
    return "\t".join(map(escaped, text.split("\t")))
