"""Lossless conversion of numbers to SQL column types."""

import re
from decimal import Decimal
from typing import Any

from tamis.errors import RecordError
from tamis.formats.values.keys import NUMBER, exact, kind_of

_AS_JSON_WRITES_IT = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,4})?")


def as_number(value: Any) -> Decimal:
    """Convert a number, or text that is one with nothing lost (unlike `007`), to a Decimal."""
    if isinstance(value, str) and _AS_JSON_WRITES_IT.fullmatch(value):
        return Decimal(value)
    if kind_of(value) == NUMBER:
        return exact(value)
    raise RecordError(f"it holds numbers, and the value is {kind_of(value)}; use `coerce`")


def as_int64(number: Decimal) -> int | None:
    return int(number) if -(2**63) <= number < 2**63 and number == number.to_integral_value() else None


def as_double(number: Decimal) -> float | None:
    """Convert to a float. None if it would not round-trip."""
    return float(number) if Decimal(repr(float(number))) == number else None


def rounded(declared: str) -> RecordError:
    return RecordError(f"its type, {declared}, cannot hold the value exactly")
