"""Maps Avro logical types, bytes and floats to JSON values and back. Mapping back never rounds."""

import base64
import math
import re
import struct
import uuid
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any, NamedTuple

from tamis.formats.avro.schema import AvroSchema, Misfit
from tamis.formats.json import ExactFloat, kind_of, number

MAX_DIGITS = 1000
"""The maximum number of digits in a decimal."""
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_SINGLE = struct.Struct("<f")
_TIME_OF_DAY = r"(\d\d:\d\d)(:\d\d)?(?:\.(\d+))?"
_TIME = re.compile(_TIME_OF_DAY, re.ASCII)
_TIMESTAMP = re.compile(rf"(\d{{4}}-\d\d-\d\d)[T ]{_TIME_OF_DAY}(Z|[+-]\d\d(?::?\d\d)?)?", re.ASCII)
_PLACES = {"millis": 3, "micros": 6, "nanos": 9}
_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "null": (type(None),),
    "boolean": (bool,),
    "int": (int,),
    "long": (int,),
    "string": (str,),
    "enum": (str,),
    "array": (list,),
    "map": (dict,),
    "record": (dict,),
}


class JsonMapping(NamedTuple):
    """The conversions between an Avro type's base value and the JSON value that steps see."""

    to_json: Callable[[Any], Any]
    from_json: Callable[[Any], Any]
    """Converts a JSON value to the base value. Raises Misfit."""
    json_types: tuple[type, ...] = (str,)
    """The types that `to_json` returns, except for non-finite floats and out-of-range times."""


def json_mapping_of(schema: AvroSchema) -> JsonMapping | None:
    """Return the schema's JSON mapping, or None if its values need no conversion.

    As the Avro specification requires, an unknown or invalid logical type is treated as its base type.
    """
    declared, base = schema.declared, schema.type
    logical = str(declared.get("logicalType"))
    family, _, unit = logical.rpartition("-")
    if (logical, base) == ("date", "int"):
        return _temporal_mapping(logical, _date_to_json, _date_from_json)
    if (logical, base) in (("time-millis", "int"), ("time-micros", "long")):
        return _temporal_mapping(
            logical, partial(_time_to_json, _PLACES[unit]), partial(_time_from_json, _PLACES[unit])
        )
    if family in ("timestamp", "local-timestamp") and unit in _PLACES and base == "long":
        options = _PLACES[unit], family == "timestamp"
        return _temporal_mapping(
            logical, partial(_timestamp_to_json, *options), partial(_timestamp_from_json, *options)
        )
    if base in ("float", "double"):
        single = base == "float"
        return JsonMapping(
            _single_to_json if single else _double_to_json, partial(_float_from_json, single), (float,)
        )
    if base not in ("bytes", "fixed"):
        return None
    precision, scale = declared.get("precision"), declared.get("scale", 0)
    if logical == "decimal" and type(precision) is type(scale) is int and 0 <= scale <= (precision or -1):
        from_json = partial(
            _decimal_from_json, min(int(declared["precision"]), MAX_DIGITS), scale, schema.size
        )
        return JsonMapping(
            partial(_decimal_to_json, scale), from_json, (float, ExactFloat) if scale else (int,)
        )
    if logical == "uuid" and schema.size == 16:
        return JsonMapping(lambda data: str(uuid.UUID(bytes=data)), _uuid_from_json)
    return JsonMapping(lambda data: base64.b64encode(data).decode(), _bytes_from_json)


def branch_by_json_type(union: AvroSchema) -> dict[type, int] | None:
    """Map each JSON type to the index of its union branch.

    Returns None if two branches share a JSON type. Values of such a union are written as `{branch name:
    value}`.
    """
    json_types = [
        mapping.json_types if (mapping := json_mapping_of(branch)) else _JSON_TYPES.get(branch.type, ())
        for branch in union.children
    ]
    pairs = [(kind, index) for index, branch_types in enumerate(json_types) for kind in branch_types]
    return dict(pairs) if len(dict(pairs)) == len(pairs) else None


def type_mismatch(what: str, value: Any) -> Misfit:
    return Misfit(f"should be {what}, but is {kind_of(value)}")


def _bytes_from_json(value: Any) -> bytes:
    if type(value) is bytes:
        return value
    try:
        return base64.b64decode(value if type(value) is str else "?", validate=True)
    except ValueError:
        raise type_mismatch("bytes or their Base64", value) from None


def _uuid_from_json(value: Any) -> bytes:
    try:
        return uuid.UUID(value if type(value) is str else "").bytes
    except ValueError:
        raise type_mismatch("a UUID", value) from None


def _double_to_json(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _as_single(value: float) -> float:
    try:
        return float(_SINGLE.unpack(_SINGLE.pack(value))[0])
    except OverflowError:
        return math.inf


def _single_to_json(value: float) -> float | str:
    """Return the shortest number that encodes to the same 4 bytes: 0.1, not 0.10000000149011612."""
    for digits in (6, 7, 8, 9) if math.isfinite(value) else ():
        if _as_single(short := float(f"{value:.{digits}g}")) == value:
            return short
    return _double_to_json(value)


def _float_from_json(single: bool, value: Any) -> float:
    kind = type(value)
    if kind is str and value in _NON_FINITE:
        return _NON_FINITE[value]
    if kind not in (float, int, ExactFloat):
        raise type_mismatch("a number", value)
    as_double = float(value) if abs(value) < 2**1023 or kind is not int else math.inf
    if kind is ExactFloat:  # 17 digits, as C prints them, identify a double as exactly as its shortest text
        exact = math.isfinite(as_double) and _decimal(value) in (
            Decimal(as_double),
            Decimal(f"{as_double:.17g}"),
        )
    else:
        exact = math.isfinite(as_double) and as_double == value
    if exact and (
        not single
        or (as_single := _as_single(as_double)) == as_double
        or _single_to_json(as_single) == as_double
    ):
        return as_double
    raise Misfit(f"would be rounded by its type, {'float' if single else 'double'}; use round()")


def _decimal(value: Any) -> Decimal:
    """Convert a number to a Decimal. Text is accepted too, because pydantic serializes a Decimal as text."""
    try:
        if type(value) in (int, float, str, ExactFloat):
            text = value.text if type(value) is ExactFloat else repr(value) if type(value) is float else value
            if (found := Decimal(text)).is_finite():
                return found
    except InvalidOperation:
        pass
    raise type_mismatch("a decimal number", value)


def _decimal_to_json(scale: int, data: bytes) -> int | float:
    if len(data) > MAX_DIGITS // 2 or scale > MAX_DIGITS:
        raise Misfit(f"is a decimal of more than {MAX_DIGITS:,} digits")
    unscaled = int.from_bytes(data, signed=True)
    digits = str(abs(unscaled)).zfill(scale + 1)
    return number(f"{'-' * (unscaled < 0)}{digits[:-scale]}.{digits[-scale:]}") if scale else unscaled


def _decimal_from_json(precision: int, scale: int, size: int, value: Any) -> bytes:
    sign, digit_tuple, exponent = _decimal(value).as_tuple()
    digits = "".join(map(str, digit_tuple)).rstrip("0")
    zeros = int(exponent) + len(digit_tuple) - len(digits) + scale if digits else 0
    if zeros < 0:
        raise Misfit(f"would be rounded by its type, a decimal with {scale} places; use round()")
    if len(digits) + zeros <= precision:
        unscaled: int = (-1) ** sign * int(digits or 0) * 10**zeros
        needed = (unscaled + (unscaled < 0)).bit_length() // 8 + 1
        if needed <= (size or needed):
            return unscaled.to_bytes(size or needed, signed=True)
    raise Misfit(f"is too large for its type, decimal({precision}, {scale})")


def _temporal_mapping(
    name: str, to_json: Callable[[int], str], from_json: Callable[[str], int]
) -> JsonMapping:
    """Build the mapping between a date or time type and ISO 8601 text.

    An out-of-range number, such as the largest long used for "never", stays a number. Other numbers are
    accepted only for `timestamp-millis`, because tamis's own timestamps are epoch milliseconds.
    """

    def to_json_or_number(count: int) -> str | int:
        try:
            return to_json(count)
        except (OverflowError, ValueError):
            return count

    def from_json_or_number(value: Any) -> int:
        if type(value) is int and (name == "timestamp-millis" or to_json_or_number(value) == value):
            return value
        try:
            return from_json(value if type(value) is str else "")
        except (OverflowError, ValueError):
            raise type_mismatch(f"a {name} such as {to_json(0)}", value) from None

    return JsonMapping(to_json_or_number, from_json_or_number)


def _date_to_json(days: int) -> str:
    return date.fromordinal(_EPOCH.toordinal() + days).isoformat()


def _date_from_json(text: str) -> int:
    return date.fromisoformat(text).toordinal() - _EPOCH.toordinal()


def _time_to_json(places: int, count: int) -> str:
    if not 0 <= count < 86_400 * 10**places:
        raise OverflowError
    return _timestamp_to_json(places, False, count).partition("T")[2]


def _time_from_json(places: int, text: str) -> int:
    if not _TIME.fullmatch(text):
        raise ValueError
    return _timestamp_from_json(places, False, f"1970-01-01T{text}")


def _timestamp_to_json(places: int, zoned: bool, count: int) -> str:
    """Format a timestamp with a fixed number of fractional digits, so that the text sorts by time."""
    seconds, fraction = divmod(count, 10**places)
    return f"{(_EPOCH + seconds * _SECOND).isoformat()}.{fraction:0{places}}{'Z' * zoned}"


def _timestamp_from_json(places: int, zoned: bool, text: str) -> int:
    if not (match := _TIMESTAMP.fullmatch(text)):
        raise ValueError
    day, minute, second, fraction, offset = match.groups("")
    if fraction and not second:
        raise ValueError
    if zoned != bool(offset):
        raise Misfit(
            "needs a time zone, such as Z" if zoned else "has a time zone, which its type cannot hold"
        )
    if fraction[places:].strip("0"):
        raise Misfit(f"would be rounded by its type, which holds {places} places of a second")
    dt = datetime.fromisoformat(f"{day}T{minute}{second}{offset}")
    since_epoch = dt.replace(tzinfo=None) - _EPOCH - (dt.utcoffset() or timedelta())
    return int(since_epoch // _SECOND * 10**places + int(fraction[:places].ljust(places, "0")))
