"""Version ranges as Helm and Argo CD read them (the Masterminds dialect, which differs from npm's and from PEP 440)."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

_IDENTIFIERS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SUFFIXES = rf"(?:-({_IDENTIFIERS}))?(?:\+{_IDENTIFIERS})?"
_VERSION = re.compile(rf"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?{_SUFFIXES}")
_PART = r"([0-9]+|[xX*])"
_PARTIAL = rf"v?{_PART}(?:\.{_PART})?(?:\.{_PART})?{_SUFFIXES}"
_TERM = re.compile(rf"\s*(!=|>=|=>|<=|=<|~>|[=<>~^]?)\s*{_PARTIAL}(?:\s*,(?=\s*\S)|\s+|$)")
_HYPHEN_RANGE = re.compile(r"(?<![^\s,])(v?[0-9xX*][^\s,]*)\s+-\s+(v?[0-9xX*])")
_LONGEST = 512
_LARGEST_NUMBER = 2**64 - 1


class _Version(NamedTuple):
    """Sorts by precedence."""

    numbers: tuple[int, ...]
    is_release: bool
    prerelease: tuple[tuple[bool, int, str], ...]


class _Term(NamedTuple):
    operator: str
    version: _Version  # with 0 for each part that is left open
    given: int  # how many leading parts are numbers

    def shares(self, version: _Version, parts: int) -> bool:
        return version.numbers[:parts] == self.version.numbers[:parts]


_Alternatives: TypeAlias = tuple[tuple[_Term, ...], ...]


def is_version(text: str) -> bool:
    """Whether the text names one version. `1.2` and `v1` do."""
    return _parse_version(text) is not None


def is_range(text: str) -> bool:
    return not is_version(text) and _parse_range(text) is not None


def highest(candidates: Iterable[str], constraint: str) -> str | None:
    """The highest candidate in the range, as it was written; the first of equals. Other names are skipped.

    A version counts as a range here, as in a chart's dependencies: `1.2` is `1.2.x`.
    """
    versions = _in_range(candidates, constraint)
    return max(versions, key=versions.__getitem__, default=None)


def fitting(candidates: Iterable[str], constraint: str) -> list[str]:
    """Those in the range, highest first."""
    versions = _in_range(candidates, constraint)
    return sorted(versions, key=versions.__getitem__, reverse=True)


def _in_range(candidates: Iterable[str], constraint: str) -> dict[str, _Version]:
    alternatives = _parse_range(constraint) or ()
    return {
        text: version
        for text in candidates
        if (version := _parse_version(text)) and any(_satisfies(version, terms) for terms in alternatives)
    }


def between(candidates: Iterable[str], lowest: str, limit: str) -> list[str]:
    """The versions from `lowest`, unless that is no version, up to but without `limit`."""
    low, high = _parse_version(lowest), _parse_version(limit)
    versions = ((_parse_version(text), text) for text in candidates)
    return [text for version, text in versions if version and high and (low or version) <= version < high]


def _parse_version(text: str) -> _Version | None:
    found = _VERSION.fullmatch(text) if len(text) <= _LONGEST else None
    return _make_version([int(part or 0) for part in found.group(1, 2, 3)], found[4]) if found else None


def _make_version(numbers: list[int], prerelease: str | None) -> _Version | None:
    names = prerelease.split(".") if prerelease else []
    if max(numbers) > _LARGEST_NUMBER or any(name.isdigit() and name != str(int(name)) for name in names):
        return None
    ranks = tuple((False, int(name), "") if name.isdigit() else (True, 0, name) for name in names)
    return _Version(tuple(numbers), not names, ranks)


@lru_cache(maxsize=1024)
def _parse_range(text: str) -> _Alternatives | None:
    if len(text) > _LONGEST:
        return None
    alternatives = tuple(_parse_terms(_HYPHEN_RANGE.sub(r">=\1 <=\2", part.strip())) for part in text.split("||"))
    return alternatives if all(alternatives) else None


def _parse_terms(text: str) -> tuple[_Term, ...]:
    """Empty if the text is malformed."""
    terms = []
    position = 0
    while position < len(text):
        if not (found := _TERM.match(text, position)):
            return ()
        parts = [*found.group(2, 3, 4), None]
        given = next(index for index, part in enumerate(parts) if not (part and part.isdigit()))
        version = _make_version([int(part) for part in found.group(2, 3, 4)[:given]] + [0] * (3 - given), found[5])
        if version is None:
            return ()
        terms.append(_Term(found[1], version, given))
        position = found.end()
    return tuple(terms)


def _satisfies(version: _Version, terms: tuple[_Term, ...]) -> bool:
    if not version.is_release and all(term.version.is_release for term in terms):
        return False
    return all(_OPERATORS[term.operator](version, term) for term in terms)


def _equal(version: _Version, term: _Term) -> bool:
    return version == term.version if term.given == 3 else _tilde(version, term)


def _unequal(version: _Version, term: _Term) -> bool:
    if term.given in (0, 3):
        return version != term.version
    same_prerelease = term.given == 1 or version.prerelease == term.version.prerelease
    return not (term.shares(version, term.given) and same_prerelease)


def _above(version: _Version, term: _Term) -> bool:
    return version > term.version and not (term.given in (1, 2) and term.shares(version, term.given))


def _at_least(version: _Version, term: _Term) -> bool:
    return version >= term.version


def _at_most(version: _Version, term: _Term) -> bool:
    if term.given == 3:
        return version <= term.version
    parts = term.given or 2
    return version.numbers[:parts] <= term.version.numbers[:parts]


def _tilde(version: _Version, term: _Term) -> bool:
    anything = term.given == 3 and not any(term.version.numbers)
    return version >= term.version and (anything or term.shares(version, min(term.given, 2)))


def _caret(version: _Version, term: _Term) -> bool:
    """Up to the next change in the first part that is not zero."""
    first = next((index + 1 for index, number in enumerate(term.version.numbers) if number), term.given or 3)
    return version >= term.version and term.shares(version, first)


_OPERATORS: dict[str, Callable[[_Version, _Term], bool]] = {
    "": _equal,
    "=": _equal,
    "!=": _unequal,
    ">": _above,
    "<": lambda version, term: version < term.version,
    ">=": _at_least,
    "=>": _at_least,
    "<=": _at_most,
    "=<": _at_most,
    "~": _tilde,
    "~>": _tilde,
    "^": _caret,
}
