"""Dates as text, in the pattern letters of Java's SimpleDateFormat, with English names."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Any

from tamis.expression.limits import MAX_DATE_FORMAT
from tamis.expression.values import Fault

_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_NUMBERS = {"M": "month", "d": "day", "H": "hour", "m": "minute", "s": "second"}
_TOKEN = re.compile(r"''|'(?:[^']|'')*+'|([A-Za-z])\1*|[^A-Za-z']+|'")
_OFFSET = r"(?:GMT|UTC)?[+-][0-9]{2}(?::?[0-5][0-9])?|Z|GMT|UTC"
_LETTER_FIXES = {"Y": "yyyy is the year", "D": "dd is the day", "T": "write 'T' in quotes"}


@dataclass(frozen=True)
class _Field:
    """One run of a pattern letter: how it is found in text, read and written."""

    name: str
    regex: str
    read: Callable[[str], Any]
    write: Callable[[datetime], str]


class DateFormat:
    """Raises ValueError for a bad pattern."""

    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self._parts = _parts(pattern)
        self._fields = [part for part in self._parts if isinstance(part, _Field)]
        pieces = (re.escape(part) if isinstance(part, str) else f"((?>{part.regex}))" for part in self._parts)
        self._match = re.compile("".join(pieces) + r"(?:\Z|[T ])", re.ASCII).match

    def format(self, moment: datetime) -> str:
        return "".join([part if isinstance(part, str) else part.write(moment) for part in self._parts])

    def parse(self, text: str, zone: tzinfo = UTC) -> datetime:
        """The time in `text`, in `zone` unless it has its own. Raises RecordError.

        What follows the pattern is ignored if it starts with T or a space, so a date reads from a timestamp.
        """
        if not (match := self._match(text)):
            example = self.format(datetime(2024, 12, 31, 23, 59, 58, tzinfo=UTC))
            raise Fault(f"a date in the format {self.pattern}", text, fix=f"that format reads {example}")
        try:
            found = {field.name: field.read(part) for field, part in zip(self._fields, match.groups())}
            moment = _moment(found, zone)
        except ValueError as error:
            raise Fault(f"a real date in the format {self.pattern}", text, fix=str(error)) from None
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            wanted = f"a time that the clocks of {zone} show exactly once"
            raise Fault(wanted, text, fix="give the text an offset, and read it with XXX")
        return moment


def _moment(found: dict[str, Any], zone: tzinfo) -> datetime:
    get = found.get
    hour = get("hour", get("clock_hour", 0) + 12 * get("half", 0))
    date = get("year", 1970), get("month", 1), get("day", 1)
    moment = datetime(*date, hour, get("minute", 0), get("second", 0), get("fraction", 0), get("zone", zone))
    if "half" in found and found["half"] != hour // 12:
        raise ValueError("the hour and AM or PM disagree; hh is the hour from 1 to 12")
    if found.keys() >= {"weekday", "year", "month", "day"} and found["weekday"] != moment.isoweekday():
        raise ValueError(f"that day is a {_WEEKDAYS[moment.weekday()]}")
    return moment


def _parts(pattern: str) -> list[str | _Field]:
    if not 0 < len(pattern) <= MAX_DATE_FORMAT:
        raise ValueError(f"a date format has 1 to {MAX_DATE_FORMAT} characters, such as yyyy-MM-dd")
    if re.search("%[YmdHs]", pattern):
        raise ValueError("a date format has Java's letters, not % codes: write yyyy-MM-dd HH:mm:ss")
    tokens = [match[0] for match in _TOKEN.finditer(pattern)]
    if "'" in tokens:
        raise ValueError("a quote in the date format is not closed; write '' for the quote itself")
    return [_part(token, _is_digits(after)) for token, after in zip(tokens, [*tokens[1:], " "])]


def _is_digits(token: str) -> bool:
    return token[0] in "ydHhmsS" or token in ("M", "MM")


def _part(token: str, digits_follow: bool) -> str | _Field:
    letter, width = token[0], len(token)
    if letter == "'":
        return token[1:-1].replace("''", "'") or "'"
    if not (letter.isascii() and letter.isalpha()):
        return token
    if _is_digits(token):
        return _digits(letter, width, digits_follow)
    if letter == "M":
        return _named("month", _MONTHS, width, lambda moment: moment.month)
    if letter == "E":
        return _named("weekday", _WEEKDAYS, width, datetime.isoweekday)
    if letter == "a":
        halves = ("AM", "PM")
        return _Field("half", "(?i:[AP]M)", lambda s: halves.index(s.upper()), lambda t: halves[t.hour // 12])
    if letter in "ZX":
        return _Field("zone", _OFFSET, _read_offset, lambda moment: _write_offset(moment, token))
    fix = _LETTER_FIXES.get(letter, "the letters are y M d H h m s S a E Z X, and other text goes in quotes")
    raise ValueError(f"a date format has no letter {letter}: {fix}")


def _digits(letter: str, width: int, digits_follow: bool) -> _Field:
    """Only its width can end a number that another follows at once, as in yyyyMMdd."""
    exact = f"[0-9]{{{width}}}"
    if letter == "y" and width == 2:
        regex = exact if digits_follow else "[0-9]{4}|[0-9]{2}"
        return _Field("year", regex, _read_short_year, lambda moment: f"{moment.year % 100:02}")
    if letter == "y":
        return _Field("year", f"[0-9]{{{max(width, 4)}}}", int, lambda moment: f"{moment.year:0{width}}")
    if letter == "S":
        return _Field(
            "fraction",
            exact if digits_follow else "[0-9]+",
            lambda digits: int(digits[:6].ljust(6, "0")),
            lambda moment: f"{moment.microsecond:06}"[:width].ljust(width, "0"),
        )
    regex = exact if digits_follow else f"[0-9]{{1,{max(width, 2)}}}"
    if letter == "h":
        return _Field("clock_hour", regex, _read_clock_hour, lambda t: f"{t.hour % 12 or 12:0{width}}")
    name = _NUMBERS[letter]
    return _Field(name, regex, int, lambda moment: f"{getattr(moment, name):0{width}}")


def _named(name: str, names: tuple[str, ...], width: int, number: Callable[[datetime], int]) -> _Field:
    short = [each[:3].lower() for each in names]
    return _Field(
        name,
        f"(?i:{'|'.join([*names, *short])})",
        lambda text: short.index(text[:3].lower()) + 1,
        lambda moment: names[number(moment) - 1][: 3 if width < 4 else None],
    )


def _read_short_year(digits: str) -> int:
    """The century is fixed, as in POSIX, so that a replay years later gives the same dates."""
    year = int(digits)
    return year if len(digits) > 2 else year + (1900 if year >= 69 else 2000)


def _read_clock_hour(digits: str) -> int:
    if not 1 <= int(digits) <= 12:
        raise ValueError("hh is the hour from 1 to 12, and HH the hour from 0 to 23")
    return int(digits) % 12


def _read_offset(text: str) -> tzinfo:
    if not (signed := text.lstrip("GMTUCZ").replace(":", "")):
        return UTC
    offset = timedelta(hours=int(signed[1:3]), minutes=int(signed[3:] or 0))
    if offset > timedelta(hours=18):
        raise ValueError("an offset is at most 18 hours")
    return timezone(-offset if signed[0] == "-" else offset)


def _write_offset(moment: datetime, token: str) -> str:
    offset = moment.strftime("%z")[:5] or "+0000"
    if token[0] == "Z":
        return offset
    if offset == "+0000":
        return "Z"
    return {"X": offset[:3], "XX": offset}.get(token, f"{offset[:3]}:{offset[3:]}")
