from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from tamis.errors import RecordError
from tamis.expression.dates import DateFormat

PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("pattern", "text", "iso"),
    [
        ("yyyy-MM-dd", "2021-6-5", "2021-06-05T00:00:00+00:00"),
        ("yyyy-MM-dd", "2021-06-15 10:20", "2021-06-15T00:00:00+00:00"),
        ("yyyyMMddHHmmssSSS", "20210615102030123", "2021-06-15T10:20:30.123000+00:00"),
        ("d MMM yy", "5 SEPTEMBER 68", "2068-09-05T00:00:00+00:00"),
        ("d MMMM yy", "5 sep 69", "1969-09-05T00:00:00+00:00"),
        ("EEE, d/M/yy h:mm a", "Thursday, 29/2/2024 12:05 am", "2024-02-29T00:05:00+00:00"),
        ("ss.SSS", "01.5", "1970-01-01T00:00:01.500000+00:00"),
        ("ss.S", "01.123456789", "1970-01-01T00:00:01.123456+00:00"),
        ("HH:mmZ", "10:00-0330", "1970-01-01T10:00:00-03:30"),
        ("HH 'o''clock' X", "10 o'clock +02", "1970-01-01T10:00:00+02:00"),
    ],
)
def test_reads(pattern, text, iso):
    assert DateFormat(pattern).parse(text).isoformat() == iso


@pytest.mark.parametrize(
    ("pattern", "text", "words"),
    [
        ("yyyy-MM-dd", "2021-13-45", "month must be"),
        ("yyyy-MM-dd", "2021-02-29", "a real date"),
        ("yyyy-MM-dd", "2021-02-011", "reads 2024-12-31"),
        ("yyyy-MM-dd", "2021-02-01x", "reads 2024-12-31"),
        ("dd/MM/yyyy", "15/06/21", "reads 31/12/2024"),
        ("hh:mm", "13:00", "HH"),
        ("HH:mm a", "01:00 PM", "disagree"),
        ("E yyyy-MM-dd", "Mon 2024-02-29", "Thursday"),
        ("HHX", "10+25", "18 hours"),
    ],
)
def test_refuses_text(pattern, text, words):
    with pytest.raises(RecordError, match=words):
        DateFormat(pattern).parse(text)


@pytest.mark.parametrize("pattern", ["", "YYYY", "yyyy-MM-ddTHH", "yyyy 'open", "%Y-%m-%d", "z", "d" * 201])
def test_refuses_pattern(pattern):
    with pytest.raises(ValueError, match="date format"):
        DateFormat(pattern)


def test_the_zone_applies_unless_the_text_has_one():
    assert DateFormat("yyyy-MM-dd").parse("2024-07-01", PARIS) == datetime(2024, 6, 30, 22, tzinfo=UTC)
    assert DateFormat("yyyy-MM-ddX").parse("2024-07-01Z", PARIS) == datetime(2024, 7, 1, tzinfo=UTC)


@pytest.mark.parametrize("text", ["2024-03-31 02:30", "2024-10-27 02:30"])
def test_a_skipped_or_repeated_local_time_is_not_guessed(text):
    with pytest.raises(RecordError, match="exactly once"):
        DateFormat("yyyy-MM-dd HH:mm").parse(text, PARIS)


def test_writes():
    moment = datetime(2024, 2, 9, 0, 5, 6, 120000, timezone(timedelta(hours=5, minutes=30)))
    written = DateFormat("y yy M MM MMM MMMM d E EEEE H h a m ss SSS Z X XX XXX ''").format(moment)
    assert written == "2024 24 2 02 Feb February 9 Fri Friday 0 12 AM 5 06 120 +0530 +05 +0530 +05:30 '"
