"""Writes YAML that kubectl reads back as the same values."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from reconciler.sources.yamlread import resolve_plain

_OTHER_LINE_BREAKS = re.compile("[\r\x85\u2028\u2029]")


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    style: str | None
    if _OTHER_LINE_BREAKS.search(text) or not isinstance(resolve_plain(text), str):
        style = '"'
    else:
        style = "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_string)


def write_yaml(documents: Iterable[Any]) -> str:
    return "---\n".join(
        yaml.dump(document, Dumper=_Dumper, allow_unicode=True, width=1 << 30) for document in documents
    )
