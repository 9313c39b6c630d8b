"""JSON values as text for PostgreSQL's types.

The server parses the text by the column's type, and refuses most of what does not fit. What it would
round, cut or guess without a word is refused here.
"""

import re
import struct
from decimal import Decimal
from functools import partial
from typing import Any

from tamis.connectors.sql.database import Fit
from tamis.connectors.sql.numbers import as_double, as_int64, as_number, rounded
from tamis.errors import RecordError
from tamis.formats import json
from tamis.formats.values.keys import BOOLEAN, NUMBER, TEXT

INTEGERS = ("smallint", "integer", "bigint")
_OTHER_NUMBERS = ("numeric", "real", "double precision")
_MODIFIERS = re.compile(r"\((.*)\)")
_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)?[T ]?"
    r"(?P<clock>\d\d:\d\d(?::\d\d(?:\.(?P<fraction>\d+))?)?)? ?(?P<offset>Z|[+-]\d\d(?::?\d\d)?)?"
)


def kind_held(declared: str) -> str:
    """The kind of JSON value that this type is read as."""
    if declared in INTEGERS or declared in _OTHER_NUMBERS:
        return NUMBER
    return BOOLEAN if declared == "boolean" else TEXT


def fit_for(declared: str) -> Fit:
    """Return the converter for a column's type.

    `declared` is as `format_type` gives it, such as `numeric(10,2)`.
    """
    if declared.endswith("[]"):
        return partial(_array, fit_for(declared[:-2]))
    name = _MODIFIERS.sub("", declared)
    modifiers = [int(digits) for digits in re.findall(r"-?\d+", "".join(_MODIFIERS.findall(declared)))]
    if name in ("json", "jsonb"):
        return lambda value: json.encode(value).decode()
    if name in INTEGERS:
        return partial(_integer, declared)
    if name in _OTHER_NUMBERS or name == "money":
        return partial(_number, declared, 2 if name == "money" else modifiers[1] if modifiers else None)
    if name in ("character varying", "character") and modifiers:
        return partial(_short_text, declared, modifiers[0])
    if name == "date" or name.startswith(("time with", "timestamp with")):
        return partial(_time, declared, modifiers[0] if modifiers else 6)
    return _text


def _text(value: Any) -> str:
    if not isinstance(value, str):
        return json.encode(value).decode()
    if "\0" in value:
        raise RecordError("PostgreSQL cannot hold the NUL character")
    return value


def _short_text(declared: str, length: int, value: Any) -> str:
    if len(text := _text(value)) > length:
        raise RecordError(f"the value is too long for its type, {declared}")
    return text


def _integer(declared: str, value: Any) -> str:
    if (whole := value if type(value) is int else as_int64(as_number(value))) is None:
        raise rounded(declared)
    return str(whole)


def _number(declared: str, scale: int | None, value: Any) -> str:
    number = as_number(value)
    if declared == "double precision":
        fits = as_double(number) is not None
    elif declared == "real":
        fits = is_single(number)
    else:
        fits = scale is None or not number or _decimal_places(number) <= scale
    if not fits:
        raise rounded(declared)
    return format(number, "f") if declared == "money" and abs(number.adjusted()) < 20 else str(number)


def _decimal_places(number: Decimal) -> int:
    """Count the digits after the point, without trailing zeros. Negative for 1200."""
    return len("".join(map(str, number.as_tuple().digits)).rstrip("0")) - number.adjusted() - 1


def is_single(number: Decimal) -> bool:
    """Whether a `real` gives it back: that is the shortest text which reads as the same 4 bytes."""
    try:
        packed = struct.pack("<f", float(number))
        texts = (f"{struct.unpack('<f', packed)[0]:.{digits}g}" for digits in range(1, 10))
        return Decimal(next(text for text in texts if struct.pack("<f", float(text)) == packed)) == number
    except OverflowError:
        return False


def _time(declared: str, places: int, value: Any) -> str:
    parts = _TIME.fullmatch(value) if isinstance(value, str) else None
    if parts is None:
        raise RecordError(f"its type, {declared}, takes ISO 8601 text; use `coerce`")
    loses_day = parts["day"] and declared.startswith(("time ", "time("))
    loses_time = declared == "date" and (parts["clock"] or "").strip("0:.")
    loses_offset = "with time zone" not in declared and (parts["offset"] or "").strip("Z+-0:")
    if loses_day or loses_time or loses_offset or len((parts["fraction"] or "").rstrip("0")) > places:
        raise rounded(declared)
    return parts[0]


def _array(fit: Fit, value: Any) -> str:
    if not isinstance(value, list):
        raise RecordError("it holds arrays, and the value is not one")
    return "{" + ",".join(_element(fit, element) for element in value) + "}"


def _element(fit: Fit, value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return _array(fit, value)
    return '"' + str(fit(value)).replace("\\", "\\\\").replace('"', '\\"') + '"'
