"""The general implementation of each operator. Compiled code calls these when no fast path applies."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tamis.expression.limits import MAX_ITEMS
from tamis.expression.regex import Regex
from tamis.expression.values import (
    PARSE_NUMBER_HINT,
    EvaluationError,
    as_text,
    check_bounds,
    check_text_length,
    deep_equal,
    is_number,
    overflow_error,
    require_array,
    require_integer,
    require_number,
    require_text,
    to_json_value,
    type_mismatch,
    type_name,
)

Binary = Callable[[Any, Any], Any]


def condition(value: Any) -> bool:
    """Convert a boolean or null to a Python bool. Null is false, and any other type is an error."""
    if (value := to_json_value(value)) is None or isinstance(value, bool):
        return value is True
    raise EvaluationError("true or false", value, fix="compare it with something, or use truthy(...)")


def equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    left, right = to_json_value(left), to_json_value(right)
    if type_name(left) != type_name(right):
        raise _comparison_error("two values of one type", left, right)
    return deep_equal(left, right)


def _comparison_error(wanted: str, left: Any, right: Any) -> EvaluationError:
    fix = "use === where the types may differ"
    types = {type_name(left), type_name(right)}
    if types == {"text", "a number"}:
        fix = f"{PARSE_NUMBER_HINT}, or === where the types may differ"
    elif types == {"text", "a boolean"}:
        fix = f'compare text with text, as in == "true", or {fix}'
    return EvaluationError(wanted, left, right, fix=fix)


def is_in(value: Any, items: Any) -> bool:
    if items is None:
        return False
    value, items = to_json_value(value), list(map(to_json_value, require_array(items)))
    value_type = type_name(value)
    same_type = [item for item in items if type_name(item) == value_type]
    if same_type or value is None:
        return (
            any(deep_equal(value, item) for item in same_type)
            if isinstance(value, list | dict)
            else value in same_type
        )
    for item in items:
        if item is not None:
            raise _comparison_error("a value of the same type as the array's items", value, item)
    return False


def is_in_range(value: Any, numbers: range) -> bool:
    """Return what `is_in` would for the range as an array, without building the array."""
    if is_number(value := to_json_value(value)) and (isinstance(value, int) or value.is_integer()):
        return int(value) in numbers
    return is_in(value, [numbers[0]])


def inclusive_range(first: Any, last: Any) -> range:
    first, last = require_integer(first), require_integer(last)
    return bounded_range(first, last + 1, 1) if first <= last else bounded_range(first, last - 1, -1)


def bounded_range(start: int, stop: int, step: int) -> range:
    numbers = range(start, stop, step)
    if numbers[MAX_ITEMS:]:
        raise EvaluationError(f"a range of at most {MAX_ITEMS:,} numbers", fix="test bounds with >= and <=")
    if numbers:
        check_bounds(numbers[0])
        check_bounds(numbers[-1])
    return numbers


def _ordering(compare: Binary) -> Binary:
    def ordered(left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        left, right = to_json_value(left), to_json_value(right)
        if (is_number(left) and is_number(right)) or (isinstance(left, str) and isinstance(right, str)):
            return compare(left, right)
        raise type_mismatch("two numbers or two texts", left, right)

    return ordered


def _text_test(test: Callable[[str, str], bool]) -> Binary:
    def tested(text: Any, part: Any) -> bool:
        if text is None or part is None:
            return False
        if isinstance(text, list):
            raise EvaluationError("text", text, fix="test an array with value in array")
        return test(require_text(text), require_text(part))

    return tested


def matches(text: Any, pattern: Regex) -> bool:
    return text is not None and pattern.search(require_text(text))


def _arithmetic(compute: Binary, require: Callable[[Any], Any] = require_number) -> Binary:
    def computed(left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        try:
            return check_bounds(compute(require(left), require(right)))
        except ZeroDivisionError:
            raise EvaluationError(
                "a divisor other than 0", fix="test it first, as in b != 0 ? a / b : null"
            ) from None
        except (OverflowError, ValueError):
            raise overflow_error() from None

    return computed


_sum = _arithmetic(operator.add)


def _add(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return None
    left, right = to_json_value(left), to_json_value(right)
    if isinstance(left, str) and isinstance(right, str):
        check_text_length(len(left) + len(right))
        return left + right
    if is_number(left) and is_number(right):
        return _sum(left, right)
    error = type_mismatch("two numbers or two texts", left, right)
    if error.fix == PARSE_NUMBER_HINT:
        error.fix += ", or ~ to join as text"
    raise error


def _divide(left: Any, right: Any) -> Any:
    exact = isinstance(left, int) and isinstance(right, int) and left % right == 0
    return left // right if exact else left / right


def _remainder(left: Any, right: Any) -> Any:
    """Return the remainder with the sign of the left operand, as Java and PHP do."""
    remainder = abs(left) % abs(right)
    return -remainder if left < 0 else remainder


def _power(base: Any, exponent: Any) -> Any:
    if not (isinstance(base, int) and isinstance(exponent, int) and exponent >= 0):
        if base < 0 and exponent % 1:
            raise EvaluationError("a whole power of a negative number", exponent, fix="test the sign first")
        return math.pow(base, exponent)
    if (abs(base).bit_length() - 1) * exponent > 64:
        raise OverflowError
    return base**exponent


def _check_shift_count(count: int) -> int:
    if count < 0:
        raise EvaluationError("a shift of 0 or more places", count, fix="shift the other way")
    return count


def _concatenate(left: Any, right: Any) -> str:
    texts = []
    for side in (to_json_value(left), to_json_value(right)):
        if isinstance(side, list | dict):
            raise EvaluationError(
                "text, a number or a boolean", side, fix="use to_str(...) to write it as JSON"
            )
        texts.append("" if side is None else as_text(side))
    check_text_length(len(texts[0]) + len(texts[1]))
    return texts[0] + texts[1]


BINARY: dict[str, Binary] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "===": deep_equal,
    "!==": lambda left, right: not deep_equal(left, right),
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "in": is_in,
    "matches": matches,
    "contains": _text_test(operator.contains),
    "starts with": _text_test(str.startswith),
    "ends with": _text_test(str.endswith),
    "+": _add,
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(_divide),
    "%": _arithmetic(_remainder),
    "**": _arithmetic(_power),
    "&": _arithmetic(operator.and_, require_integer),
    "|": _arithmetic(operator.or_, require_integer),
    "^": _arithmetic(operator.xor, require_integer),
    "<<": _arithmetic(lambda number, count: number << min(_check_shift_count(count), 65), require_integer),
    ">>": _arithmetic(lambda number, count: number >> _check_shift_count(count), require_integer),
    "~": _concatenate,
    "..": lambda first, last: list(inclusive_range(first, last)),
}
PREFIX: dict[str, Callable[[Any], Any]] = {
    "-": lambda value: None if value is None else check_bounds(-require_number(value)),
    "+": lambda value: None if value is None else check_bounds(require_number(value)),
    "~": lambda value: None if value is None else check_bounds(~require_integer(value)),
}
