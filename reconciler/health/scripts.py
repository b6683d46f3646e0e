"""Which of the user's Lua scripts judges a kind."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import msgspec

from reconciler.model.decoding import load_yaml, match_fields, parse_bool
from reconciler.model.errors import InvalidSpecError
from reconciler.model.globs import matches
from reconciler.model.objects import GroupKind

_SETTING = "resource.customizations"


class Script(NamedTuple):
    source: str
    open_libs: bool = False


Scripts: TypeAlias = Mapping[str, Script]  # by `group/Kind`, by `Kind` in the core group, or by a pattern for those


class _Customization(msgspec.Struct):
    source: str | None = msgspec.field(default=None, name="health.lua")
    open_libs: bool | None = msgspec.field(default=None, name="health.lua.useOpenLibs")


def scripts_in_map(settings: Mapping[str, str]) -> Scripts:
    """From the one key of argocd-cm that holds a YAML map of all customizations."""
    try:
        written, _ = match_fields(load_yaml(settings.get(_SETTING) or "") or {}, dict[str, _Customization])
        found = msgspec.convert(written, dict[str, _Customization | None])
    except ValueError as error:
        raise InvalidSpecError(f"argocd-cm: {_SETTING} is malformed: {error}") from None
    return {name: Script(each.source or "", bool(each.open_libs)) for name, each in found.items() if each}


def with_single_keys(scripts: Scripts, settings: Mapping[str, str]) -> tuple[Scripts, list[str]]:
    """Lays the keys that each name one kind over the map. Also returns what is wrong with them."""
    merged, problems = dict(scripts), []
    for key, what, target in _single_keys(settings):
        name = "*/*" if target == "all" else target.replace("_", "/")
        script, value = merged.get(name, Script("")), settings[key]
        if name.count("/") > 1 or not name:
            problems.append(f"argocd-cm: {key} must end in <group>_<Kind> or <Kind>")
        elif what == "health":
            merged[name] = script._replace(source=value)
        elif (open_libs := parse_bool(value.strip())) is not None:
            merged[name] = script._replace(open_libs=open_libs)
        else:
            problems.append(f"argocd-cm: {key} must be true or false, not {value!r}")
    return {name: script for name, script in merged.items() if script.source}, problems


def _single_keys(settings: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    for key in sorted(settings):
        for what in ("health", "useOpenLibs"):
            if key.startswith(prefix := f"{_SETTING}.{what}."):
                yield key, what, key.removeprefix(prefix)


@dataclass(frozen=True)
class ScriptBook:
    configured: Scripts = field(default_factory=dict)
    folder: Scripts = field(default_factory=dict)  # by folder name, in which `_` stands for `*`
    _found: dict[GroupKind, Script | None] = field(default_factory=dict, init=False, compare=False)

    def find(self, kind: GroupKind) -> Script | None:
        if kind not in self._found:
            name = f"{kind.group}/{kind.kind}" if kind.group else kind.kind
            self._found[kind] = next(self._candidates(name), None)
        return self._found[kind]

    def _candidates(self, name: str) -> Iterator[Script]:
        if name in self.configured:
            yield self.configured[name]
        for pattern in sorted(self.configured, key=_most_specific_first):
            if matches(pattern, name):
                yield self.configured[pattern]
        if name in self.folder:
            yield self.folder[name]
        for path in sorted(self.folder):
            if "_" in path and matches(path.replace("_", "*"), name, separator="/"):
                yield self.folder[path]


def _most_specific_first(pattern: str) -> tuple[int, str]:
    return -len(pattern.replace("*", "")), pattern
