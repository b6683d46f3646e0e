"""Sync windows: the times at which a project lets its apps sync."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim, CronSimError

from reconciler.model.globs import matches
from reconciler.model.times import parse_duration

_QUARTER_HOUR = 900
_LONGEST_SECONDS = 200 * 365 * 86400  # keeps the end of a window within the range of dates
_CRON_TERM = re.compile(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/(\d+))?", re.ASCII)


class _CronField(NamedTuple):
    low: int
    high: int
    names: tuple[str, ...] = ()

    def expand(self, field: str) -> str:
        """As `*` or as a plain list, the two forms that every cron dialect reads alike."""
        terms = field.split(",")
        values = {value for term in terms for value in self._values(term)}
        return "*" if {"*", "?", "*/1", "?/1"}.intersection(terms) else ",".join(map(str, sorted(values)))

    def _values(self, term: str) -> range:
        found = _CRON_TERM.fullmatch(term)
        if not found:
            raise ValueError(f"{term!r} is no value, range or step")
        first, last, step = found.groups()
        start = self._number(first) if first else self.low
        end = self._number(last) if last else self.high if step or not first else start
        if start > end or int(step or 1) == 0:
            raise ValueError(f"{term!r} is an empty range")
        return range(start, end + 1, int(step or 1))

    def _number(self, word: str) -> int:
        if word.lower() in self.names:
            return self.low + self.names.index(word.lower())
        if not (word.isdecimal() and self.low <= int(word) <= self.high):
            raise ValueError(f"{word!r} is not between {self.low} and {self.high}")
        return int(word)


_CRON_FIELDS = (
    _CronField(0, 59),
    _CronField(0, 23),
    _CronField(1, 31),
    _CronField(1, 12, ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")),
    _CronField(0, 6, ("sun", "mon", "tue", "wed", "thu", "fri", "sat")),
)


def _plain_schedule(schedule: str) -> str:
    """Argo CD's dialect in cronsim's. It has `?`, and `*/2` restricts a day field: the two days are then ORed."""
    fields = schedule.split()
    try:
        if len(fields) != len(_CRON_FIELDS):
            raise ValueError("it needs 5 fields")
        plain = " ".join(map(_CronField.expand, _CRON_FIELDS, fields))
        CronSim(plain, datetime.fromtimestamp(0, UTC))
    except (ValueError, CronSimError) as error:
        raise ValueError(f"bad schedule {schedule!r}: {error}") from None
    return plain


def _length(duration: str) -> timedelta:
    if duration.isdecimal() and int(duration):
        raise ValueError(f"the duration {duration!r} needs a unit, as in 90m or 1h30m")
    return timedelta(seconds=min(parse_duration(duration), _LONGEST_SECONDS))


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name in ("", "Local") else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown timeZone {name!r}") from None


class _Timing(NamedTuple):
    schedule: str
    length: timedelta
    zone: tzinfo


class SyncWindow(msgspec.Struct, frozen=True, rename="camel", dict=True):
    """Start and end are read off the wall clock of its time zone, so a night ends at the same hour all year."""

    kind: Literal["allow", "deny"]
    schedule: str
    duration: str
    time_zone: str = ""
    applications: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()
    and_operator: bool = False
    manual_sync: bool = False
    sync_overrun: bool = False
    description: str = ""

    def __post_init__(self) -> None:
        _ = self._timing  # refuses a malformed window while it is being read

    def __str__(self) -> str:
        note = f" ({self.description})" if self.description else ""
        return f"'{self.schedule}' for {self.duration}, {self.time_zone or 'UTC'}{note}"

    @cached_property
    def _timing(self) -> _Timing:
        return _Timing(_plain_schedule(self.schedule), _length(self.duration), _zone(self.time_zone))

    def covers(self, app_name: str, namespace: str, server: str, cluster_name: str) -> bool:
        tests = (
            (self.applications, [app_name]),
            (self.namespaces, [namespace]),
            (self.clusters, [value for value in (server, cluster_name) if value]),
        )
        results = [
            any(matches(pattern, value) for pattern in patterns for value in values)
            for patterns, values in tests
            if patterns
        ]
        return any(results) and (all(results) or not self.and_operator)

    def is_open(self, at: float) -> bool:
        return self._closing_time(self._wall_clock(at)) is not None

    def next_change(self, now: float) -> float:
        """No later than the next time that it opens or closes."""
        schedule, _, zone = self._timing
        wall = self._wall_clock(now)
        edge = self._closing_time(wall) or next(CronSim(schedule, wall), wall + timedelta(days=1))
        local_now = datetime.fromtimestamp(now, zone)
        due = edge.replace(tzinfo=local_now.tzinfo, fold=local_now.fold).timestamp()
        if due > now and datetime.fromtimestamp(due, zone).utcoffset() == local_now.utcoffset():
            return due
        # The clocks change first, which they do on a quarter hour, and they may jump past the edge.
        return min(now + (edge - wall).total_seconds(), (now // _QUARTER_HOUR + 1) * _QUARTER_HOUR)

    def _wall_clock(self, at: float) -> datetime:
        return datetime.fromtimestamp(at, self._timing.zone).replace(tzinfo=None)

    def _closing_time(self, wall: datetime) -> datetime | None:
        schedule, length, _ = self._timing
        opened = next(CronSim(schedule, wall.replace(microsecond=0) + timedelta(seconds=1), reverse=True), None)
        return opened + length if opened and wall < opened + length else None


class WindowBlock(NamedTuple):
    message: str
    recheck_at: float  # in epoch seconds; the block does not end before then


def block_by(
    windows: Sequence[SyncWindow], *, manual: bool, now: float, started_at: float | None
) -> WindowBlock | None:
    """`windows` are those that cover the app. `started_at` is the start of an operation that is under way."""
    blocking = _blocking(windows, manual, now)
    if not blocking:
        return None
    may_overrun = all(window.sync_overrun for window in blocking)
    if may_overrun and started_at is not None and not _blocking(windows, manual, started_at):
        return None
    reason = "a deny window is open" if blocking[0].kind == "deny" else "no allow window is open"
    message = f"Blocked by a sync window: {reason}: {'; '.join(map(str, blocking))}"
    return WindowBlock(message, min(window.next_change(now) for window in windows))


def _blocking(windows: Sequence[SyncWindow], manual: bool, at: float) -> list[SyncWindow]:
    blocking = [window for window in windows if window.kind == "deny" and window.is_open(at)]
    allows = [window for window in windows if window.kind == "allow"]
    if not blocking and not any(window.is_open(at) for window in allows):
        blocking = allows
    return [] if manual and all(window.manual_sync for window in blocking) else blocking
