"""Sync options, of an app or of one object."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches

# Of two values in one list, the one that comes first here counts.
_FLAG = ("true", "false")
_OPT_OUT = ("false", "true")
_PROTECTION = ("false", "confirm", "true")
_SHARED = {
    "Prune": _PROTECTION,
    "Delete": _PROTECTION,
    "Validate": _OPT_OUT,
    "SkipDryRunOnMissingResource": _FLAG,
    "PruneLast": _FLAG,
    "Replace": _FLAG,
    "ServerSideApply": _OPT_OUT,
    "WaitForOldPods": _FLAG,
    "PruneGuard": _FLAG,
}
_APP_ONLY = {
    "ClientSideApplyMigration": _OPT_OUT,
    "ApplyOutOfSyncOnly": _FLAG,
    "PrunePropagationPolicy": ("background", "foreground", "orphan"),
    "CreateNamespace": _FLAG,
    "FailOnSharedResource": _FLAG,
    "RespectIgnoreDifferences": _FLAG,
}
# Argo CD ignores Force on an app. Many apps carry it beside Replace, where it would recreate every object.
_OBJECT_ONLY = {"Force": _FLAG}
_KNOWN = _SHARED | _APP_ONLY | _OBJECT_ONLY
_BY_LOWER_CASE = {name.lower(): name for name in _KNOWN}
# Argo CD looks for these on the app or on the object, so neither can take back what the other says.
_ON_EITHER = {"PruneLast": "true", "Replace": "true", "SkipDryRunOnMissingResource": "true", "Validate": "false"}

# What stands in for a misspelt option that may have been meant to protect objects.
_CAUTIOUS = {
    "Prune": ("Prune", "false"),
    "Delete": ("Delete", "false"),
    "PruneLast": ("PruneLast", "true"),
    "PrunePropagationPolicy": ("Prune", "false"),
}


@dataclass(frozen=True, slots=True)
class Options:
    values: Mapping[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @classmethod
    def parse(cls, items: Iterable[str], *, of_app: bool) -> "Options":
        given: dict[str, set[str]] = {}
        cautious: dict[str, str] = {}
        warnings = []
        for item in items:
            name, _, value = item.partition("=")
            if value not in _KNOWN.get(name, ()):
                warning, stand_in = _misspelt(item)
                warnings.append(warning)
                cautious.update(stand_in)
            elif name in (_OBJECT_ONLY if of_app else _APP_ONLY):
                place = "a single object" if of_app else "an Application"
                warnings.append(f"sync option {item!r} is ignored: it works on {place} only")
            else:
                given.setdefault(name, set()).add(value)
        values = {name: min(found, key=_KNOWN[name].index) for name, found in given.items()}
        if of_app and "true" in given.get("ServerSideApply", ()):
            values["ServerSideApply"] = "true"
        warnings += (
            f"sync option '{name}={other}' is ignored beside {name}={value}"
            for name, value in values.items()
            for other in sorted(given[name] - {value})
        )
        if of_app and values.get("ServerSideApply") == "false":
            del values["ServerSideApply"]  # the default: only an object can opt out
        return cls(values | cautious, tuple(warnings)) if values or warnings else NO_OPTIONS

    def over(self, defaults: "Options") -> "Options":
        return Options({**defaults.values, **self.values, **self._overruled(defaults)}) if self.values else defaults

    def warnings_under(self, of_app: "Options") -> list[str]:
        """For an object's options that its app's leave without effect."""
        return [
            f"sync option '{name}={self.values[name]}' is ignored, since the app has {name}={value}"
            for name, value in self._overruled(of_app).items()
        ]

    def _overruled(self, defaults: "Options") -> dict[str, str]:
        return {
            name: value for name, value in _ON_EITHER.items() if defaults.get(name) == value != self.get(name, value)
        }

    def get(self, name: str, default: str = "") -> str:
        return self.values.get(name, default)

    def on(self, name: str) -> bool:
        return self.values.get(name) == "true"

    def off(self, name: str) -> bool:
        return self.values.get(name) == "false"


NO_OPTIONS = Options()


def _misspelt(item: str) -> tuple[str, dict[str, str]]:
    problem = f"sync option {item!r} is not known"
    words = item.lower().replace("=", " ").replace(":", " ").replace(";", " ").split()
    guesses = [_BY_LOWER_CASE[guess] for word in words for guess in get_close_matches(word, _BY_LOWER_CASE, 1, 0.7)]
    if not guesses:
        return problem, {}
    problem += f" (did you mean {guesses[0]}={'|'.join(_KNOWN[guesses[0]])}?)"
    stand_ins = dict(_CAUTIOUS[guess] for guess in guesses if guess in _CAUTIOUS)
    if stand_ins:
        problem += "; to be safe it counts as " + ", ".join(map("=".join, stand_ins.items()))
    return problem, stand_ins
