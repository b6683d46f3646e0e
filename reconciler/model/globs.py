"""The glob dialect of AppProjects, directory sources and ignoreDifferences.

`*` and `?` stop at the separator, if there is one; `**` never does. `[a-z]`, `[!a-z]`, nested `{a,b}` and `\\` work as
in a shell. Patterns come from users, so they run as an automaton, in time linear in the text, and not as a regex.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

_SPECIAL = re.compile(r"[*?\[{\\]")
_MAX_NESTING = 32
_MAX_REMEMBERED_STATES = 4096
_END = 0


class _Step(NamedTuple):
    accepts: Callable[[str], bool]
    repeats: bool = False


class _Choice(NamedTuple):
    branches: list[list["_Item"]]


_Item: TypeAlias = _Step | _Choice
_States: TypeAlias = frozenset[int]


def matches(pattern: str, text: str, *, separator: str = "") -> bool:
    """Whether the whole text fits the pattern. A malformed pattern matches nothing."""
    return (fits := _compile(pattern, separator)) is not None and fits(text)


def is_malformed(pattern: str) -> bool:
    return _compile(pattern, "") is None


@lru_cache(maxsize=2048)
def _compile(pattern: str, separator: str) -> Callable[[str], bool] | None:
    if not _SPECIAL.search(pattern):
        return pattern.__eq__
    if pattern == "*" and not separator:
        return lambda _: True
    try:
        return _Automaton(_Parser(pattern, separator).sequence(depth=0)).matches
    except ValueError:
        return None


class _Parser:
    def __init__(self, pattern: str, separator: str) -> None:
        self._rest = list(reversed(pattern))
        self._separator = separator

    def sequence(self, depth: int) -> list[_Item]:
        items = []
        while self._rest and not (depth and self._rest[-1] in ",}"):
            items.append(self._item(depth))
        return items

    def _item(self, depth: int) -> _Item:
        separator = self._separator
        if self._skip("*"):
            crosses = False
            while self._skip("*"):
                crosses = True
            return _Step(lambda char: crosses or char != separator, repeats=True)
        if self._skip("?"):
            return _Step(lambda char: char != separator)
        if self._skip("["):
            return self._character_class()
        if self._skip("{"):
            return self._choice(depth + 1)
        return _Step(self._literal().__eq__)

    def _character_class(self) -> _Step:
        negated = self._skip("!")
        spans = []
        while not self._skip("]"):
            low = self._literal()
            is_span = self._rest[-2:] != ["]", "-"] and self._skip("-")
            spans.append((low, self._literal() if is_span else low))
        if not spans:
            raise ValueError("empty character class")
        return _Step(lambda char: any(low <= char <= high for low, high in spans) != negated)

    def _choice(self, depth: int) -> _Choice:
        if depth > _MAX_NESTING:
            raise ValueError("braces nest too deeply")
        branches = [self.sequence(depth)]
        while self._skip(","):
            branches.append(self.sequence(depth))
        if not self._skip("}"):
            raise ValueError("unclosed brace")
        return _Choice(branches)

    def _literal(self) -> str:
        self._skip("\\")
        if not self._rest:
            raise ValueError("the pattern ends too early")
        return self._rest.pop()

    def _skip(self, char: str) -> bool:
        if found := self._rest[-1:] == [char]:
            self._rest.pop()
        return found


class _Automaton:
    """One state for each step and each fork of the pattern. A match follows all possible states at once."""

    def __init__(self, items: list[_Item]) -> None:
        self._steps: dict[int, Callable[[str], bool]] = {}  # any other state leads on without a character
        self._following: list[list[int]] = [[]]
        self._remembered: dict[tuple[_States, str], _States] = {}
        self._room = _MAX_REMEMBERED_STATES
        self._start = self._reachable([self._link(items, _END)])

    def matches(self, text: str) -> bool:
        states = self._start
        for char in text:
            states = self._remembered.get((states, char)) or self._advance(states, char)
            if not states:
                return False
        return _END in states

    def _link(self, items: list[_Item], following: int) -> int:
        """Adds states for `items`, last first, and returns the one in which a match of them begins."""
        for item in reversed(items):
            if isinstance(item, _Choice):
                following = self._add([self._link(branch, following) for branch in item.branches])
            elif item.repeats:
                following = self._add([following])
                self._following[following].append(self._add([following], item.accepts))
            else:
                following = self._add([following], item.accepts)
        return following

    def _add(self, following: list[int], accepts: Callable[[str], bool] | None = None) -> int:
        state = len(self._following)
        self._following.append(following)
        if accepts:
            self._steps[state] = accepts
        return state

    def _reachable(self, waiting: list[int]) -> _States:
        reached = set()
        while waiting:
            if (state := waiting.pop()) not in reached:
                reached.add(state)
                waiting += () if state in self._steps else self._following[state]
        return frozenset(reached)

    def _advance(self, states: _States, char: str) -> _States:
        taken = (state for state in states if state in self._steps and self._steps[state](char))
        reached = self._reachable([self._following[state][0] for state in taken])
        if (size := len(states) + len(reached)) <= self._room and (states, char) not in self._remembered:
            self._room -= size
            self._remembered[states, char] = reached
        return reached
