"""Numbers"""

import math
import operator
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

from tamis.expression import nondeterminism
from tamis.expression.functions.declaration import function
from tamis.expression.numerals import DECIMAL, parse_finite_float, parse_integer
from tamis.expression.values import (
    EvaluationError,
    check_bounds,
    is_number,
    leaves,
    overflow_error,
    require_integer,
    require_number,
    require_text,
)
from tamis.formats.json import ExactFloat

_COMPARATORS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
_MAX_PLACES = 100
_HALF_UP = Context(prec=310 + _MAX_PLACES, rounding=ROUND_HALF_UP)  # enough digits for any float


def _require_numeric_text(text: Any) -> str:
    if is_number(text):
        raise EvaluationError(
            "text", text, fix="it is a number already; where it may be either, add to_str(...)"
        )
    return require_text(text)


def _require_finite(value: Any) -> int | float:
    number = require_number(value)
    if not abs(number) < 1e308:
        raise overflow_error()
    return number


def _radix(value: Any) -> int:
    if not 2 <= (radix := require_integer(value)) <= 36:
        raise EvaluationError("a radix from 2 to 36", radix, fix="leave it out for decimal digits")
    return radix


def _places(value: Any) -> int:
    if abs(places := require_integer(value)) > _MAX_PLACES:
        raise EvaluationError(
            f"at most {_MAX_PLACES} places", places, fix="the second argument counts decimals"
        )
    return places


def _comparator(name: Any) -> Callable[[Any, Any], Any]:
    if not isinstance(name, str) or name not in _COMPARATORS:
        raise EvaluationError('"lt", "lte", "gt" or "gte"', name, fix="test equality with in")
    return _COMPARATORS[name]


@function(
    "parse_int(text[, radix])", {'parse_int("-42")': -42, 'parse_int("1f", 16)': 31}, prepare={1: _radix}
)
def parse_int(text: Any, radix: int = 10) -> int | None:
    """The whole number that the text spells, with no spaces, separators or fraction."""
    return None if text is None else parse_integer(_require_numeric_text(text), radix)


@function("parse_float(text)", {'parse_float("1.5e3")': 1500.0})
def parse_float(text: Any) -> float | None:
    """The finite number that the whole text spells."""
    return None if text is None else parse_finite_float(_require_numeric_text(text))


@function("floor(number)", {"floor(-2.5)": -3})
def floor(number: Any) -> int | float | None:
    """Rounded down to a whole number."""
    return None if number is None else check_bounds(math.floor(_require_finite(number)))


@function("ceil(number)", {"ceil(2.01)": 3})
def ceil(number: Any) -> int | float | None:
    """Rounded up to a whole number."""
    return None if number is None else check_bounds(math.ceil(_require_finite(number)))


@function(
    "round(number[, places])", {"round(2.675, 2)": 2.68, "round(-2.5)": -3}, prepare={1: _places}, effort=4
)
def rounded(number: Any, places: int = 0) -> int | float | None:
    """Rounded by its decimal digits, with halves away from zero. With no places, a whole number."""
    if number is None:
        return None
    number = _require_finite(number)
    digits = Decimal(number.text if isinstance(number, ExactFloat) and number else repr(number))
    result = _HALF_UP.quantize(digits, Decimal(1).scaleb(-places))
    return check_bounds(int(result) if places <= 0 or isinstance(number, int) else float(result) + 0.0)


@function(
    "num_compare_any(value, order, number)",
    {'num_compare_any([12, "9.5"], "lt", 10)': True},
    prepare={1: _comparator},
    boolean=True,
    effort=4,
)
def num_compare_any(value: Any, compare: Callable[[Any, Any], Any], bound: Any) -> bool:
    """Whether a scalar, or any in an array, is `lt`, `lte`, `gt` or `gte` the number. Numeric text counts."""
    bound = require_number(bound)
    return any(
        is_number(number) and compare(number, bound) for number in map(_parse_if_numeric, leaves(value))
    )


def _parse_if_numeric(value: Any) -> Any:
    if not (isinstance(value, str) and DECIMAL.fullmatch(digits := value.strip())):
        return value
    return int(digits) if len(digits) <= 20 and digits.lstrip("+-").isdigit() else float(digits)


@function("random_long()", {"random_long() != random_long()": True})
def random_long() -> int:
    """A random 64-bit whole number. A record that is processed again gets another."""
    return nondeterminism.random_long()
