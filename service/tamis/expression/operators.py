"""What each operator does, for any values. Compiled code calls these where it has no shortcut."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tamis.expression.limits import MAX_ITEMS
from tamis.expression.regex import Regex
from tamis.expression.values import (
    READ_NUMBER,
    Fault,
    as_text,
    check_text_length,
    in_bounds,
    is_number,
    mismatch,
    out_of_bounds,
    plain,
    same,
    type_name,
    want_array,
    want_number,
    want_text,
    want_whole,
)

Binary = Callable[[Any, Any], Any]


def condition(value: Any) -> bool:
    """Null counts as false."""
    if (value := plain(value)) is None or isinstance(value, bool):
        return value is True
    raise Fault("true or false", value, fix="compare it with something, or use truthy(...)")


def equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    left, right = plain(left), plain(right)
    if type_name(left) != type_name(right):
        raise _unlike("two values of one type", left, right)
    return same(left, right)


def _unlike(wanted: str, left: Any, right: Any) -> Fault:
    fix = "use === where the types may differ"
    types = {type_name(left), type_name(right)}
    if types == {"text", "a number"}:
        fix = f"{READ_NUMBER}, or === where the types may differ"
    elif types == {"text", "a boolean"}:
        fix = f'compare text with text, as in == "true", or {fix}'
    return Fault(wanted, left, right, fix=fix)


def is_in(value: Any, items: Any) -> bool:
    if items is None:
        return False
    value, items = plain(value), list(map(plain, want_array(items)))
    wanted = type_name(value)
    alike = [item for item in items if type_name(item) == wanted]
    if alike or value is None:
        return any(same(value, item) for item in alike) if isinstance(value, list | dict) else value in alike
    for item in items:
        if item is not None:
            raise _unlike("a value of the same type as the array's items", value, item)
    return False


def is_in_range(value: Any, numbers: range) -> bool:
    """What `is_in` gives for the numbers as an array, without building it."""
    if is_number(value := plain(value)) and (isinstance(value, int) or value.is_integer()):
        return int(value) in numbers
    return is_in(value, [numbers[0]])


def through(first: Any, last: Any) -> range:
    first, last = want_whole(first), want_whole(last)
    return short_range(first, last + 1, 1) if first <= last else short_range(first, last - 1, -1)


def short_range(start: int, stop: int, step: int) -> range:
    numbers = range(start, stop, step)
    if numbers[MAX_ITEMS:]:
        raise Fault(f"a range of at most {MAX_ITEMS:,} numbers", fix="test bounds with >= and <=")
    if numbers:
        in_bounds(numbers[0])
        in_bounds(numbers[-1])
    return numbers


def _ordering(compare: Binary) -> Binary:
    def ordered(left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        left, right = plain(left), plain(right)
        if (is_number(left) and is_number(right)) or (isinstance(left, str) and isinstance(right, str)):
            return compare(left, right)
        raise mismatch("two numbers or two texts", left, right)

    return ordered


def _text_test(test: Callable[[str, str], bool]) -> Binary:
    def tested(text: Any, part: Any) -> bool:
        if text is None or part is None:
            return False
        if isinstance(text, list):
            raise Fault("text", text, fix="test an array with value in array")
        return test(want_text(text), want_text(part))

    return tested


def matches(text: Any, pattern: Regex) -> bool:
    return text is not None and pattern.found_in(want_text(text))


def _arithmetic(compute: Binary, want: Callable[[Any], Any] = want_number) -> Binary:
    def computed(left: Any, right: Any) -> Any:
        if left is None or right is None:
            return None
        try:
            return in_bounds(compute(want(left), want(right)))
        except ZeroDivisionError:
            raise Fault("a divisor other than 0", fix="test it first, as in b != 0 ? a / b : null") from None
        except (OverflowError, ValueError):
            raise out_of_bounds() from None

    return computed


_sum = _arithmetic(operator.add)


def _add(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return None
    left, right = plain(left), plain(right)
    if isinstance(left, str) and isinstance(right, str):
        check_text_length(len(left) + len(right))
        return left + right
    if is_number(left) and is_number(right):
        return _sum(left, right)
    fault = mismatch("two numbers or two texts", left, right)
    if fault.fix == READ_NUMBER:
        fault.fix += ", or ~ to join as text"
    raise fault


def _divide(left: Any, right: Any) -> Any:
    exact = isinstance(left, int) and isinstance(right, int) and left % right == 0
    return left // right if exact else left / right


def _remainder(left: Any, right: Any) -> Any:
    """It has the sign of the left side, as in Java and PHP."""
    remainder = abs(left) % abs(right)
    return -remainder if left < 0 else remainder


def _power(base: Any, exponent: Any) -> Any:
    if not (isinstance(base, int) and isinstance(exponent, int) and exponent >= 0):
        if base < 0 and exponent % 1:
            raise Fault("a whole power of a negative number", exponent, fix="test the sign first")
        return math.pow(base, exponent)
    if (abs(base).bit_length() - 1) * exponent > 64:
        raise OverflowError
    return base**exponent


def _places(count: int) -> int:
    if count < 0:
        raise Fault("a shift of 0 or more places", count, fix="shift the other way")
    return count


def _join(left: Any, right: Any) -> str:
    texts = []
    for side in (plain(left), plain(right)):
        if isinstance(side, list | dict):
            raise Fault("text, a number or a boolean", side, fix="use to_str(...) to write it as JSON")
        texts.append("" if side is None else as_text(side))
    check_text_length(len(texts[0]) + len(texts[1]))
    return texts[0] + texts[1]


BINARY: dict[str, Binary] = {
    "==": equal,
    "!=": lambda left, right: not equal(left, right),
    "===": same,
    "!==": lambda left, right: not same(left, right),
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
    "&": _arithmetic(operator.and_, want_whole),
    "|": _arithmetic(operator.or_, want_whole),
    "^": _arithmetic(operator.xor, want_whole),
    "<<": _arithmetic(lambda number, count: number << min(_places(count), 65), want_whole),
    ">>": _arithmetic(lambda number, count: number >> _places(count), want_whole),
    "~": _join,
    "..": lambda first, last: list(through(first, last)),
}
PREFIX: dict[str, Callable[[Any], Any]] = {
    "-": lambda value: None if value is None else in_bounds(-want_number(value)),
    "+": lambda value: None if value is None else in_bounds(want_number(value)),
    "~": lambda value: None if value is None else in_bounds(~want_whole(value)),
}
