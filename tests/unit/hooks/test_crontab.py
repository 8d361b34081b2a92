import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from addon_operator.hooks.config.crontab import Crontab

WEDNESDAY = "2025-01-15T10:20:30Z"


def due(text, start=WEDNESDAY, count=1):
    crontab, now, times = Crontab(text), datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        now = crontab.next_after(now)
        times.append(f"{datetime.fromtimestamp(now, UTC):%Y-%m-%d %H:%M:%S}")
    return times


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("* * * * *", "2025-01-15 10:21:00"),
        ("* * * * * *", "2025-01-15 10:20:31"),
        ("30 20 10 * * *", "2025-01-16 10:20:30"),
        ("? ? ? ? ?", "2025-01-15 10:21:00"),
        ("5/20 * * * *", "2025-01-15 10:25:00"),
        ("0 1-9/4,23 * * *", "2025-01-15 23:00:00"),
        ("0 0 * Mar-apr sUN", "2025-03-02 00:00:00"),
        ("0 0 20 * fri", "2025-01-17 00:00:00"),  # either
        ("0 0 */10 * fri", "2025-01-31 00:00:00"),  # both
        ("0 0 * * 5/2", "2025-01-17 00:00:00"),
        ("0 0 29 2 *", "2028-02-29 00:00:00"),
        ("@yearly", "2026-01-01 00:00:00"),
        ("@annually", "2026-01-01 00:00:00"),
        ("@monthly", "2025-02-01 00:00:00"),
        ("@weekly", "2025-01-19 00:00:00"),
        ("@daily", "2025-01-16 00:00:00"),
        ("@midnight", "2025-01-16 00:00:00"),
        ("@hourly", "2025-01-15 11:00:00"),
        ("@every 1m30s", "2025-01-15 10:22:00"),
        ("@every 2500ms", "2025-01-15 10:20:32"),
        ("@every 10ms", "2025-01-15 10:20:31"),
    ],
)
def test_forms(text, first):
    assert due(f"TZ=UTC {text}") == [first]


def test_open_weekday_range_ends_on_saturday():
    assert due("TZ=UTC 0 0 * * 5/2", count=2) == ["2025-01-17 00:00:00", "2025-01-24 00:00:00"]


def test_a_day_that_never_comes():
    assert Crontab("0 0 30 2 *").next_after(0) is None


def test_time_zone_prefix_and_local_time(monkeypatch):
    assert due("TZ=Asia/Tokyo @daily") == ["2025-01-15 15:00:00"]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        local = due("@daily")
    time.tzset()
    assert local == ["2025-01-16 05:00:00"]


def test_clock_changes_skip_and_repeat_a_time():
    text = "TZ=Europe/Paris 30 2 * * *"
    assert due(text, "2025-03-29T12:00:00Z") == ["2025-03-31 00:30:00"]
    assert due(text, "2025-10-25T12:00:00Z", 3) == ["2025-10-26 00:30:00", "2025-10-26 01:30:00", "2025-10-27 01:30:00"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "found 0"),
        ("* * * *", "found 4"),
        ("* * * * * * *", "found 7"),
        ("60 * * * *", "minute must be 0 to 59"),
        ("0 0 0 * *", "day must be 1 to 31"),
        ("0 0 * * 7", "weekday must be 0 to 6"),
        ("0 0 L * *", "day must be"),
        ("0 0 * * 1#2", "weekday must be"),
        ("0 22-2 * * *", "backward"),
        ("*/0 * * * *", "step"),
        (", * * * *", "lists nothing"),
        ("٣ * * * *", "minute must be"),
        ("CRON_TZ=UTC @daily", "write the time zone as TZ="),
        ("TZ=Mars/Olympus @daily", "unknown time zone"),
        ("TZ=../x @daily", "unknown time zone"),
        ("TZ=Europe @daily", "unknown time zone"),
        ("@reboot", "none of"),
        ("@every", "one duration"),
        ("@every 5", "not a duration"),
        (f"@every {'9' * 400}h", "too long"),
    ],
)
def test_invalid(text, cause):
    with pytest.raises(ValueError, match=cause):
        Crontab(text)


@st.composite
def field(draw, first, last):
    """A field's text, and the values that it stands for."""
    items, values = [], set()
    for _ in range(draw(st.integers(1, 2))):
        low = draw(st.integers(first, last))
        high, step = draw(st.integers(low, last)), draw(st.integers(1, 9))
        text, span = draw(
            st.sampled_from(
                [
                    ("*", range(first, last + 1)),
                    ("?", range(first, last + 1)),
                    (f"*/{step}", range(first, last + 1, step)),
                    (f"{low}", [low]),
                    (f"{low}/{step}", range(low, last + 1, step)),
                    (f"{low}-{high}", range(low, high + 1)),
                    (f"{low}-{high}/{step}", range(low, high + 1, step)),
                ]
            )
        )
        items.append(text)
        values.update(span)
    return ",".join(items), values


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    fields=st.tuples(field(0, 59), field(0, 59), field(0, 23), field(1, 31), field(1, 12), field(0, 6)),
    zone=st.sampled_from(["UTC", "Europe/Paris", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    # Around the days on which those zones change their clocks.
    day=st.sampled_from(["2025-03-08", "2025-03-29", "2025-04-05", "2025-10-04", "2025-10-25", "2025-11-01"]),
    later=st.floats(0, 2 * 86400),
)
def test_next_time_is_the_first_that_a_plain_search_finds(fields, zone, day, later):
    texts, (seconds, minutes, hours, days, months, weekdays) = zip(*fields, strict=True)
    combine = all if texts[3][0] in "*?" or texts[5][0] in "*?" else any
    start = datetime.fromisoformat(f"{day}T00:00:00Z")
    now, end = start.timestamp() + later, start + timedelta(days=400)

    def matches():
        # Every offset and every clock change of these zones falls on a quarter of an hour.
        for quarter in range(int(start.timestamp()), int(end.timestamp()), 900):
            wall = datetime.fromtimestamp(quarter, ZoneInfo(zone))
            on_day = combine((wall.day in days, wall.isoweekday() % 7 in weekdays))
            if on_day and wall.month in months and wall.hour in hours:
                for minute in sorted(minutes & set(range(wall.minute, wall.minute + 15))):
                    yield from (quarter + (minute - wall.minute) * 60 + second for second in sorted(seconds))

    found = Crontab(f"TZ={zone} {' '.join(texts)}").next_after(now)
    expected = next((moment for moment in matches() if moment > now), None)
    assert found == expected or (expected is None and found >= end.timestamp())
