"""Numbers"""

import math
import operator
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from tamis.expression import sources
from tamis.expression.functions.declaration import function
from tamis.expression.numerals import DECIMAL, read_float, read_int
from tamis.expression.values import (
    Fault,
    in_bounds,
    is_number,
    leaves,
    out_of_bounds,
    want_number,
    want_text,
    want_whole,
)
from tamis.formats.json import ExactFloat

_ORDERS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_MAX_PLACES = 100
_HALF_UP = Context(prec=310 + _MAX_PLACES, rounding=ROUND_HALF_UP)  # holds any float to that many places


def _want_digits(text: Any) -> str:
    if is_number(text):
        raise Fault("text", text, fix="it is a number already; where it may be either, add to_str(...)")
    return want_text(text)


def _want_finite(value: Any) -> int | float:
    number = want_number(value)
    if not abs(number) < 1e308:
        raise out_of_bounds()
    return number


def _radix(value: Any) -> int:
    if not 2 <= (radix := want_whole(value)) <= 36:
        raise Fault("a radix from 2 to 36", radix, fix="leave it out for decimal digits")
    return radix


def _places(value: Any) -> int:
    if abs(places := want_whole(value)) > _MAX_PLACES:
        raise Fault(f"at most {_MAX_PLACES} places", places, fix="the second argument counts decimals")
    return places


def _order(name: Any) -> Callable[[Any, Any], Any]:
    if not isinstance(name, str) or name not in _ORDERS:
        raise Fault('"lt", "lte", "gt" or "gte"', name, fix="test equality with in")
    return _ORDERS[name]


@function(
    "parse_int(text[, radix])", {'parse_int("-42")': -42, 'parse_int("1f", 16)': 31}, prepare={1: _radix}
)
def parse_int(text: Any, radix: int = 10) -> int | None:
    """The whole number that the text spells, with no spaces, separators or fraction."""
    return None if text is None else read_int(_want_digits(text), radix)


@function("parse_float(text)", {'parse_float("1.5e3")': 1500.0})
def parse_float(text: Any) -> float | None:
    """The finite number that the whole text spells."""
    return None if text is None else read_float(_want_digits(text))


@function("floor(number)", {"floor(-2.5)": -3})
def floor(number: Any) -> int | float | None:
    """Rounded down to a whole number."""
    return None if number is None else in_bounds(math.floor(_want_finite(number)))


@function("ceil(number)", {"ceil(2.01)": 3})
def ceil(number: Any) -> int | float | None:
    """Rounded up to a whole number."""
    return None if number is None else in_bounds(math.ceil(_want_finite(number)))


@function(
    "round(number[, places])", {"round(2.675, 2)": 2.68, "round(-2.5)": -3}, prepare={1: _places}, effort=4
)
def rounded(number: Any, places: int = 0) -> int | float | None:
    """Rounded by its decimal digits, with halves away from zero. With no places, a whole number."""
    if number is None:
        return None
    number = _want_finite(number)
    digits = Decimal(number.text if isinstance(number, ExactFloat) and number else repr(number))
    result = _HALF_UP.quantize(digits, Decimal(1).scaleb(-places))
    return in_bounds(int(result) if places <= 0 or isinstance(number, int) else float(result) + 0.0)


@function(
    "num_compare_any(value, order, number)",
    {'num_compare_any([12, "9.5"], "lt", 10)': True},
    prepare={1: _order},
    boolean=True,
    effort=4,
)
def num_compare_any(value: Any, order: Callable[[Any, Any], Any], bound: Any) -> bool:
    """Whether a scalar, or any in an array, is `lt`, `lte`, `gt` or `gte` the number. Numeric text counts."""
    bound = want_number(bound)
    return any(is_number(number) and order(number, bound) for number in map(_numeric, leaves(value)))


def _numeric(value: Any) -> Any:
    if not (isinstance(value, str) and DECIMAL.fullmatch(digits := value.strip())):
        return value
    return int(digits) if len(digits) <= 20 and digits.lstrip("+-").isdigit() else float(digits)


@function("random_long()", {"random_long() != random_long()": True})
def random_long() -> int:
    """A random 64-bit whole number. A record that is processed again gets another."""
    return sources.random_long()
