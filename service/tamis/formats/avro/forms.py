"""How steps see the values that JSON has no type for, and the way back, which never rounds."""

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

from tamis.formats.avro.schema import Misfit, Schema
from tamis.formats.json import ExactFloat, kind_of, number

MAX_DIGITS = 1000
"""Of a decimal."""
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
_SINGLE = struct.Struct("<f")
_CLOCK = r"(\d\d:\d\d)(:\d\d)?(?:\.(\d+))?"
_TIME = re.compile(_CLOCK, re.ASCII)
_MOMENT = re.compile(rf"(\d{{4}}-\d\d-\d\d)[T ]{_CLOCK}(Z|[+-]\d\d(?::?\d\d)?)?", re.ASCII)
_PLACES = {"millis": 3, "micros": 6, "nanos": 9}
_KINDS: dict[str, tuple[type, ...]] = {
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


class Form(NamedTuple):
    show: Callable[[Any], Any]
    store: Callable[[Any], Any]
    """Raises Misfit."""
    kinds: tuple[type, ...] = (str,)
    """What `show` gives, but for NaN and for times beyond the calendar."""


def form_of(schema: Schema) -> Form | None:
    """As Avro's specification asks, a logical type that is unknown or ill-formed counts as its base type."""
    declared, base = schema.declared, schema.type
    logical = str(declared.get("logicalType"))
    family, _, unit = logical.rpartition("-")
    if (logical, base) == ("date", "int"):
        return _calendar(logical, _show_date, _store_date)
    if (logical, base) in (("time-millis", "int"), ("time-micros", "long")):
        return _calendar(logical, partial(_show_time, _PLACES[unit]), partial(_store_time, _PLACES[unit]))
    if family in ("timestamp", "local-timestamp") and unit in _PLACES and base == "long":
        how = _PLACES[unit], family == "timestamp"
        return _calendar(logical, partial(_show_moment, *how), partial(_store_moment, *how))
    if base in ("float", "double"):
        single = base == "float"
        return Form(_show_single if single else _show_double, partial(_store_float, single), (float,))
    if base not in ("bytes", "fixed"):
        return None
    precision, scale = declared.get("precision"), declared.get("scale", 0)
    if logical == "decimal" and type(precision) is type(scale) is int and 0 <= scale <= (precision or -1):
        store = partial(_store_decimal, min(int(declared["precision"]), MAX_DIGITS), scale, schema.size)
        return Form(partial(_show_decimal, scale), store, (float, ExactFloat) if scale else (int,))
    if logical == "uuid" and schema.size == 16:
        return Form(lambda data: str(uuid.UUID(bytes=data)), _store_uuid)
    return Form(lambda data: base64.b64encode(data).decode(), _store_bytes)


def branch_by_kind(union: Schema) -> dict[type, int] | None:
    """None if two branches look alike in JSON. Each value then comes as `{branch's name: value}`."""
    kinds = [form.kinds if (form := form_of(each)) else _KINDS.get(each.type, ()) for each in union.parts]
    pairs = [(kind, index) for index, own in enumerate(kinds) for kind in own]
    return dict(pairs) if len(dict(pairs)) == len(pairs) else None


def wanted(what: str, value: Any) -> Misfit:
    return Misfit(f"should be {what}, but is {kind_of(value)}")


def _store_bytes(value: Any) -> bytes:
    if type(value) is bytes:
        return value
    try:
        return base64.b64decode(value if type(value) is str else "?", validate=True)
    except ValueError:
        raise wanted("bytes or their Base64", value) from None


def _store_uuid(value: Any) -> bytes:
    try:
        return uuid.UUID(value if type(value) is str else "").bytes
    except ValueError:
        raise wanted("a UUID", value) from None


def _show_double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _as_single(value: float) -> float:
    try:
        return float(_SINGLE.unpack(_SINGLE.pack(value))[0])
    except OverflowError:
        return math.inf


def _show_single(value: float) -> float | str:
    """The shortest number that reads as the same 4 bytes: 0.1, not 0.10000000149011612."""
    for digits in (6, 7, 8, 9) if math.isfinite(value) else ():
        if _as_single(short := float(f"{value:.{digits}g}")) == value:
            return short
    return _show_double(value)


def _store_float(single: bool, value: Any) -> float:
    kind = type(value)
    if kind is str and value in _NON_FINITE:
        return _NON_FINITE[value]
    if kind not in (float, int, ExactFloat):
        raise wanted("a number", value)
    near = float(value) if abs(value) < 2**1023 or kind is not int else math.inf
    if kind is ExactFloat:  # 17 digits, as C prints a double, name it as well as the shortest text does
        exact = math.isfinite(near) and _decimal(value) in (Decimal(near), Decimal(f"{near:.17g}"))
    else:
        exact = math.isfinite(near) and near == value
    if exact and (not single or (narrow := _as_single(near)) == near or _show_single(narrow) == near):
        return near
    raise Misfit(f"would be rounded by its type, {'float' if single else 'double'}; use round()")


def _decimal(value: Any) -> Decimal:
    """Text counts too, as that is how pydantic writes a Decimal."""
    try:
        if type(value) in (int, float, str, ExactFloat):
            text = value.text if type(value) is ExactFloat else repr(value) if type(value) is float else value
            if (found := Decimal(text)).is_finite():
                return found
    except InvalidOperation:
        pass
    raise wanted("a decimal number", value)


def _show_decimal(scale: int, data: bytes) -> int | float:
    if len(data) > MAX_DIGITS // 2 or scale > MAX_DIGITS:
        raise Misfit(f"is a decimal of more than {MAX_DIGITS:,} digits")
    whole = int.from_bytes(data, signed=True)
    digits = str(abs(whole)).zfill(scale + 1)
    return number(f"{'-' * (whole < 0)}{digits[:-scale]}.{digits[-scale:]}") if scale else whole


def _store_decimal(precision: int, scale: int, size: int, value: Any) -> bytes:
    sign, figures, exponent = _decimal(value).as_tuple()
    digits = "".join(map(str, figures)).rstrip("0")
    zeros = int(exponent) + len(figures) - len(digits) + scale if digits else 0
    if zeros < 0:
        raise Misfit(f"would be rounded by its type, a decimal with {scale} places; use round()")
    if len(digits) + zeros <= precision:
        whole: int = (-1) ** sign * int(digits or 0) * 10**zeros
        needed = (whole + (whole < 0)).bit_length() // 8 + 1
        if needed <= (size or needed):
            return whole.to_bytes(size or needed, signed=True)
    raise Misfit(f"is too large for its type, decimal({precision}, {scale})")


def _calendar(name: str, show: Callable[[int], str], store: Callable[[str], int]) -> Form:
    """A number that the calendar cannot show, such as the largest long for "never", stays a number.

    Other numbers are taken only as milliseconds since 1970, which is what tamis's own times are.
    """

    def shown(count: int) -> str | int:
        try:
            return show(count)
        except (OverflowError, ValueError):
            return count

    def stored(value: Any) -> int:
        if type(value) is int and (name == "timestamp-millis" or shown(value) == value):
            return value
        try:
            return store(value if type(value) is str else "")
        except (OverflowError, ValueError):
            raise wanted(f"a {name} such as {show(0)}", value) from None

    return Form(shown, stored)


def _show_date(days: int) -> str:
    return date.fromordinal(_EPOCH.toordinal() + days).isoformat()


def _store_date(text: str) -> int:
    return date.fromisoformat(text).toordinal() - _EPOCH.toordinal()


def _show_time(places: int, count: int) -> str:
    if not 0 <= count < 86_400 * 10**places:
        raise OverflowError
    return _show_moment(places, False, count).partition("T")[2]


def _store_time(places: int, text: str) -> int:
    if not _TIME.fullmatch(text):
        raise ValueError
    return _store_moment(places, False, f"1970-01-01T{text}")


def _show_moment(places: int, zoned: bool, count: int) -> str:
    """Always with all its places, so that the texts sort as the times do."""
    seconds, fraction = divmod(count, 10**places)
    return f"{(_EPOCH + seconds * _SECOND).isoformat()}.{fraction:0{places}}{'Z' * zoned}"


def _store_moment(places: int, zoned: bool, text: str) -> int:
    if not (parts := _MOMENT.fullmatch(text)):
        raise ValueError
    day, minute, second, fraction, offset = parts.groups("")
    if fraction and not second:
        raise ValueError
    if zoned != bool(offset):
        raise Misfit(
            "needs a time zone, such as Z" if zoned else "has a time zone, which its type cannot hold"
        )
    if fraction[places:].strip("0"):
        raise Misfit(f"would be rounded by its type, which holds {places} places of a second")
    moment = datetime.fromisoformat(f"{day}T{minute}{second}{offset}")
    since = moment.replace(tzinfo=None) - _EPOCH - (moment.utcoffset() or timedelta())
    return int(since // _SECOND * 10**places + int(fraction[:places].ljust(places, "0")))
