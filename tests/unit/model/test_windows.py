from datetime import datetime

import pytest

from reconciler.model.errors import InvalidSpecError
from reconciler.model.project import Project


def at(text):
    """In UTC. A bare time is on Monday, 5 January 2026."""
    return datetime.fromisoformat(f"{text}Z" if "T" in text else f"2026-01-05T{text}Z").timestamp()


def window(kind, schedule="0 9 * * *", duration="2h", **settings):
    return {"kind": kind, "schedule": schedule, "duration": duration, "applications": ["*"], **settings}


def block(windows, now, *, manual=False, started=None):
    project = Project.parse({"metadata": {"name": "team"}, "spec": {"syncWindows": windows}})
    times = {"now": at(now) if isinstance(now, str) else now, "started_at": started and at(started)}
    return project.window_block("shop", "retail", "https://prod.example", "prod", manual=manual, **times)


def test_a_deny_window_blocks_from_its_start_to_its_end():
    times = ("08:59:59.9", "09:00:00", "10:59:59.9", "11:00:00")
    assert [bool(block([window("deny")], now)) for now in times] == [False, True, True, False]
    assert block([window("deny", description="stocktaking")], "10:00") == (
        "Blocked by a sync window: a deny window is open: '0 9 * * *' for 2h, UTC (stocktaking)",
        at("11:00"),
    )


def test_one_allow_window_must_be_open_and_a_deny_window_wins():
    windows = [window("allow"), window("allow", "0 14 * * *"), window("deny", "30 14 * * *", "10m")]
    assert block(windows, "10:00") is None
    assert block(windows, "12:00").recheck_at == at("14:00")
    assert block(windows, "14:35").recheck_at == at("14:40")


@pytest.mark.parametrize(("kind", "now"), [("deny", "10:00"), ("allow", "12:00")])
def test_a_manual_sync_passes_only_if_every_blocking_window_lets_it(kind, now):
    lenient = window(kind, manualSync=True)
    assert block([lenient, window("deny", "0 20 * * *")], now, manual=True) is None
    assert block([lenient], now)
    assert block([lenient, window(kind)], now, manual=True)


@pytest.mark.parametrize(
    ("kind", "in_time", "too_late", "now"), [("deny", "08:50", "09:10", "10:00"), ("allow", "10:50", "11:10", "12:00")]
)
def test_a_sync_that_began_in_time_overruns_only_if_every_blocking_window_lets_it(kind, in_time, too_late, now):
    lenient = window(kind, syncOverrun=True)
    assert block([lenient], now, started=in_time) is None
    assert block([lenient], now, started=too_late)
    assert block([lenient], now)
    assert block([lenient, window(kind)], now, started=in_time)


@pytest.mark.parametrize(
    ("scope", "covered"),
    [
        ({"applications": []}, False),
        ({"applications": [], "andOperator": True}, False),
        ({"applications": ["blog"], "namespaces": ["ret*"]}, True),
        ({"applications": ["blog"], "clusters": ["prod"]}, True),
        ({"applications": ["blog"], "namespaces": ["ret*"], "andOperator": True}, False),
        ({"applications": ["shop"], "clusters": ["https://prod.*"], "andOperator": True}, True),
    ],
)
def test_a_window_covers_the_apps_that_it_names(scope, covered):
    assert bool(block([window("deny", **scope)], "10:00")) == covered


@pytest.mark.parametrize(
    ("schedule", "opens"),
    [
        ("0 0 ? * WED-fri", "2026-01-07T00:00"),
        ("0 0 20 * 6", "2026-01-10T00:00"),
        ("0 0 */10 * 4", "2026-01-08T00:00"),  # a step restricts the day, so either day will do
        ("0 0 * * 6/1", "2026-01-10T00:00"),
        ("10/20 12 * * *", "12:10"),
        ("0 0 29 feb *", "2028-02-29T00:00"),
    ],
)
def test_schedules_are_read_as_argo_cd_reads_them(schedule, opens):
    assert block([window("allow", schedule, "1m")], "12:00").recheck_at == at(opens)


@pytest.mark.parametrize(
    ("kind", "schedule", "duration", "now", "free"),
    [
        ("deny", "0 22 * * *", "8h", "2026-03-28T22:00", "2026-03-29T04:00"),  # the short night
        ("deny", "0 22 * * *", "8h", "2026-10-24T22:00", "2026-10-25T05:00"),  # the long night
        ("allow", "30 2 * * *", "1h", "2026-03-29T00:00", "2026-03-29T01:00"),  # 02:30 is skipped
        ("allow", "30 2 * * *", "10m", "2026-10-25T00:45", "2026-10-25T01:30"),  # 02:30 comes twice
    ],
)
def test_following_the_rechecks_ends_a_block_on_time_when_the_clocks_change(kind, schedule, duration, now, free):
    moment = at(now)
    while blocked := block([window(kind, schedule, duration, timeZone="Europe/Berlin")], moment):
        assert blocked.recheck_at > moment
        moment = blocked.recheck_at
    assert moment == at(free)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("kind", "Deny"),
        *(("schedule", each) for each in ("@daily", "0 0 0 * * *", "0 24 * * *", "0 0 L * *", "0 0 31 2 *")),
        *(("duration", each) for each in ("", "90", "-1h", "an hour")),
        ("timeZone", "Europe/Atlantis"),
    ],
)
def test_a_malformed_window_is_named_with_its_value(field, value):
    with pytest.raises(InvalidSpecError) as caught:
        block([window("deny") | {field: value}], "10:00")
    assert "spec.syncWindows[0]" in str(caught.value) and repr(value) in str(caught.value)
