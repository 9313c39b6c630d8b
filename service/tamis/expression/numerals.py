"""Strict parsers for numbers in text.

Python's `int` and `float` are too lenient: they also accept spaces, underscores, non-ASCII digits and "nan".
"""

import math
import re

from tamis.expression.limits import MAX_INTEGER, MIN_INTEGER
from tamis.expression.values import EvaluationError

DECIMAL = re.compile(r"[+-]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


def parse_integer(text: str, radix: int = 10) -> int:
    digits = text[1:] if text.startswith(("+", "-")) else text
    if not (digits and digits.isascii()) or digits.lower().strip(_DIGITS[:radix]):
        fix = "use parse_float(...) for a fraction, and str_replace(...) to remove spaces or separators"
        raise EvaluationError("the digits of a whole number", text, fix=fix)
    significant = digits.lstrip("0")[:65] or "0"  # 65 digits overflow in any radix
    number = int(significant, radix) * (-1 if text[0] == "-" else 1)
    if not MIN_INTEGER <= number <= MAX_INTEGER:
        raise EvaluationError(
            "a whole number that fits in 64 bits", text, fix="keep it as text, or use parse_float"
        )
    return number


def parse_finite_float(text: str) -> float:
    if DECIMAL.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    fix = "remove spaces, units and separators with str_replace(...), or use a coerce step"
    raise EvaluationError("the digits of a finite number", text, fix=fix)
