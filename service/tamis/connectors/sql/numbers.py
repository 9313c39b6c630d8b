"""Numbers on their way into a column."""

import re
from decimal import Decimal
from typing import Any

from tamis.errors import RecordError
from tamis.formats.values.keys import NUMBER, exact, kind_of

_AS_JSON_WRITES_IT = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]{1,4})?")


def as_number(value: Any) -> Decimal:
    """A number, or text that is one and loses nothing by it (as `007` would)."""
    if isinstance(value, str) and _AS_JSON_WRITES_IT.fullmatch(value):
        return Decimal(value)
    if kind_of(value) == NUMBER:
        return exact(value)
    raise RecordError(f"it holds numbers, and the value is {kind_of(value)}; use `coerce`")


def as_int64(number: Decimal) -> int | None:
    return int(number) if -(2**63) <= number < 2**63 and number == number.to_integral_value() else None


def as_double(number: Decimal) -> float | None:
    """None if it would come back as another number."""
    return float(number) if Decimal(repr(float(number))) == number else None


def rounded(declared: str) -> RecordError:
    return RecordError(f"its type, {declared}, cannot hold the value exactly")
