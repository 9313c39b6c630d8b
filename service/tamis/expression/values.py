"""The language's six types, and how a value of the wrong one is refused.

Python blurs what the language keeps apart (`True == 1`, `isinstance(True, int)`), so every test of type
goes through `type_name`.
"""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from tamis.errors import RecordError
from tamis.expression.limits import MAX_INTEGER, MAX_TEXT, MIN_INTEGER
from tamis.formats import json
from tamis.secrets import scrub

_TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    json.ExactFloat: "a number",
    str: "text",
    list: "an array",
    dict: "an object",
}
_SHOWN_CHARACTERS = 60
_SCRUBBED_CHARACTERS = 16_384
READ_NUMBER = "use parse_int(...) or parse_float(...) to read a number from text"


class Fault(RecordError):
    """A value that an operation cannot take. The compiled expression adds the place."""

    def __init__(self, wanted: str, *got: Any, fix: str = "") -> None:
        super().__init__(wanted)
        self.wanted, self.got, self.fix = wanted, got, fix

    def __str__(self) -> str:
        return self.message(quote=True)

    def message(self, *, quote: bool) -> str:
        """Without `quote`, it gives the values' types alone."""
        got = " and ".join(map(_described if quote else type_name, self.got))
        return f"wanted {self.wanted}" + (got and f", got {got}") + (self.fix and f"; {self.fix}")


def plain(value: Any) -> Any:
    """What a Python function left in a record (a tuple, Decimal or datetime) counts as its JSON form."""
    if value.__class__ in _TYPE_NAMES:
        return value
    if isinstance(value, bytes):
        return utf8(value, "the bytes")
    return json.decode(json.encode(value))


def utf8(raw: bytes, what: str) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        raise Fault(f"{what} to be UTF-8 text", raw, fix="read binary data in a Python function") from None


def type_name(value: Any) -> str:
    """For messages: null, a boolean, a number, text, an array or an object."""
    if name := _TYPE_NAMES.get(value.__class__):
        return name
    inherited = (name for builtin, name in _TYPE_NAMES.items() if isinstance(value, builtin))
    return next(inherited, "bytes" if isinstance(value, bytes) else f"a Python {type(value).__name__}")


def is_number(value: Any) -> bool:
    return _TYPE_NAMES.get(value.__class__) == "a number"


def truthy(value: Any) -> bool:
    """False for what PHP takes as false: null, false, 0, "", "0", and an empty array or object."""
    value = plain(value)
    return bool(value) and value != "0"


def same(left: Any, right: Any) -> bool:
    """Deep equality, in which values of different types are unequal."""
    left, right = plain(left), plain(right)
    if type_name(left) != type_name(right):
        return False
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(map(same, left.values(), map(right.get, left)))
    return bool(left == right)


def detached(value: Any) -> Any:
    """A deep copy, so that a later step may change it."""
    if isinstance(value, list):
        return list(map(detached, value))
    if isinstance(value, dict):
        return dict(zip(value, map(detached, value.values())))
    return value


def leaves(value: Any, *, into_objects: bool = False) -> Iterator[Any]:
    """The scalars in a value, at any depth of arrays, without nulls and in no set order."""
    pending: list[tuple[Iterable[Any], int]] = [([value], 0)]
    while pending:
        items, depth = pending.pop()
        if depth > sys.getrecursionlimit():  # an array that holds itself would never end
            raise RecursionError
        for item in map(plain, items):
            if isinstance(item, list):
                pending.append((item, depth + 1))
            elif isinstance(item, dict):
                pending.append((item.values() if into_objects else (), depth + 1))
            elif item is not None:
                yield item


def as_text(value: Any) -> str:
    """Text as it is, and anything else as compact JSON."""
    value = plain(value)
    return value if isinstance(value, str) else json.encode(value).decode()


def shown(value: Any) -> str:
    """The start of a value as JSON. It never walks more of the value than it shows."""
    text = ""
    for piece in _json_pieces(value):
        text += piece
        if len(text) > _SHOWN_CHARACTERS:
            return text[:_SHOWN_CHARACTERS] + "..."
    return text


def _json_pieces(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield "{"
        for index, (name, item) in enumerate(value.items()):
            yield f"{', ' if index else ''}{shown(name)}: "
            yield from _json_pieces(item)
        yield "}"
    elif isinstance(value, list):
        yield "["
        for index, item in enumerate(value):
            yield ", " if index else ""
            yield from _json_pieces(item)
        yield "]"
    else:
        try:
            # Secrets are masked before the text is cut, or the start of a long one would get out.
            start = (
                scrub(value[:_SCRUBBED_CHARACTERS])[:_SHOWN_CHARACTERS] if isinstance(value, str) else value
            )
            yield json.encode(start).decode()
        except RecordError:
            yield type_name(value)


def _described(value: Any) -> str:
    if value is None or value.__class__ not in _TYPE_NAMES:
        return type_name(value)
    return f"{type_name(value)} ({shown(value)})"


def mismatch(wanted: str, *got: Any) -> Fault:
    """The fault for values of the wrong type, with the conversion that most likely mends it."""
    types = set(map(type_name, got))
    if "text" in types and ("a number" in types or ("number" in wanted and len(types) == 1)):
        fix = READ_NUMBER
    elif "null" in types:
        fix = "give a default with ??"
    elif types & {"an array", "an object"}:
        fix = "pick a part of it with .name or [index], or measure it with size_of(...)"
    elif "text" in wanted:
        fix = "use to_str(...) to make text of it"
    else:
        fix = "check the field's name, or test its value first with case(...)"
    return Fault(wanted, *got, fix=fix)


def want_text(value: Any) -> str:
    if isinstance(value, str) or isinstance(value := plain(value), str):
        return value
    raise mismatch("text", value)


def want_number(value: Any) -> int | float:
    number: int | float = plain(value)
    if is_number(number):
        return number
    raise mismatch("a number", number)


def want_whole(value: Any) -> int:
    """2.0 is as whole as 2."""
    if value.__class__ is int:
        return value
    value = plain(value)
    if not is_number(value):
        raise mismatch("a whole number", value)
    if isinstance(value, float) and not value.is_integer():
        raise Fault("a whole number", value, fix="use floor(...), ceil(...) or round(...)")
    return int(value)


def want_array(value: Any) -> list[Any]:
    if isinstance(value := plain(value), list):
        return value
    fix = {"text": "split it with str_split(...), or search it with contains"}.get(type_name(value))
    raise Fault("an array", value, fix=fix or "write [...] around a single value")


def want_object(value: Any) -> dict[str, Any]:
    if isinstance(value := plain(value), dict):
        return value
    raise Fault("an object", value, fix="build one with {name: value}")


def in_bounds(result: int | float) -> int | float:
    """The result of arithmetic, unless it is beyond 64 bits, infinite or NaN."""
    if MIN_INTEGER <= result <= MAX_INTEGER or (isinstance(result, float) and math.isfinite(result)):
        return result
    raise out_of_bounds()


def out_of_bounds() -> Fault:
    return Fault(
        "a finite result that fits in 64 bits", fix="multiply by 1.0 first if an inexact result will do"
    )


def check_text_length(length: int) -> None:
    if length > MAX_TEXT:
        raise Fault(f"to build a text of at most {MAX_TEXT:,} characters", fix="cut it with substr(...)")
