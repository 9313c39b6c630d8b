"""Parses common date and time formats without a pattern, and formats them as ISO 8601."""

import re
from datetime import UTC, date, datetime, tzinfo
from typing import NamedTuple

from tamis.errors import RecordError

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
_TIME = (
    r"(?:(?:T|,? |,? at )(?P<hour>\d\d?):?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<offset>Z|UTC|GMT|[+-]\d\d(?::?[0-5]\d)?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_FORMATS = [
    re.compile(day + _TIME, re.IGNORECASE | re.ASCII)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        _WEEKDAY + r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[ -](?P<month>[a-z]+)\.?,?[ -](?P<year>\d{4})",
        _WEEKDAY + r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
        r"(?P<one>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})",
    )
]


class ParsedDateTime(NamedTuple):
    """A parsed datetime, with the original digits of its fractional second."""

    dt: datetime
    """The datetime, which is naive if the text had no offset."""
    fraction: str = ""
    """The digits of the fractional second, which may exceed a datetime's microsecond precision."""


def parse_datetime(text: str) -> ParsedDateTime:
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _FORMATS)), None)
    if found is None:
        raise RecordError("not a date like 2024-03-05; say how it is written with `format`")
    parts = found.groupdict("")
    month, day = _month_and_day(parts)
    offset = "Z" if parts["offset"].isalpha() else parts["offset"]
    time_text = f"{_hour(parts):02}:{parts['minute'] or '00'}:{parts['second'] or '00'}{offset}"
    try:
        dt = datetime.fromisoformat(f"{parts['year']}-{month:02}-{day:02}T{time_text}")
    except ValueError:
        raise RecordError("no such date or time") from None
    return ParsedDateTime(dt, parts["fraction"])


def _month_and_day(parts: dict[str, str]) -> tuple[int, int]:
    if "month" in parts:
        month = parts["month"].lower()
        return int(month) if month.isdigit() else _MONTHS.get(month, 0), int(parts["day"])
    low, high = sorted((int(parts["one"]), int(parts["other"])))
    if low != high and high <= 12:
        raise RecordError("ambiguous: the day or the month may be first; set `format`, such as dd/MM/yyyy")
    return low, high


def _hour(parts: dict[str, str]) -> int:
    hour = int(parts["hour"] or 0)
    if not parts["half"]:
        return hour
    if not 1 <= hour <= 12:
        raise RecordError("no such date or time")
    return hour % 12 + (12 if parts["half"].lower() == "pm" else 0)


def iso_date(parsed: ParsedDateTime, zone: tzinfo | None) -> str:
    """Format the date as ISO 8601, converting to `zone` first if it is set and the text had an offset."""
    try:
        dt = parsed.dt.astimezone(zone) if zone and parsed.dt.tzinfo else parsed.dt
    except OverflowError:
        raise RecordError("no such date or time") from None
    return date.isoformat(dt)


def iso_datetime(parsed: ParsedDateTime, zone: tzinfo | None) -> str:
    """Format as ISO 8601 with the text's own offset, or else that of `zone` (UTC by default)."""
    dt = parsed.dt if parsed.dt.tzinfo else parsed.dt.replace(tzinfo=zone or UTC)
    if dt.replace(fold=0).utcoffset() != dt.replace(fold=1).utcoffset():
        raise RecordError(f"ambiguous: clocks in {dt.tzinfo} skipped or repeated this time; give an offset")
    text = dt.isoformat(timespec="seconds")
    fraction = parsed.fraction or f"{dt.microsecond:06}".removesuffix("000")
    return (
        text[:19] + (f".{fraction}" if fraction.strip("0") else "") + (text[19:] if dt.utcoffset() else "Z")
    )
