"""Any value"""

from collections.abc import Callable
from typing import Any

from tamis.expression import access, values
from tamis.expression.functions.declaration import function
from tamis.expression.values import as_text, check_text_length, to_json_value, type_mismatch, type_name


@function("size_of(value)", {'size_of("café")': 4, "size_of([1, 2])": 2}, effort=0)
def size_of(value: Any) -> int | None:
    """The characters of a text, items of an array or fields of an object."""
    if value is None:
        return None
    if isinstance(value, (list, str, dict)) or isinstance(value := to_json_value(value), (list, str, dict)):
        return len(value)
    raise type_mismatch("text, an array or an object", value)


@function("count(value)", {"count([1, 2, 3])": 3}, effort=0)
def count(value: Any) -> int | None:
    """Symfony's name for `size_of`."""
    return size_of(value)


@function("exists(path)", {"exists({a: null}.a)": True, "exists({a: 1}.a.b)": False}, boolean=True, effort=0)
def exists(container: Any, *keys: Any) -> bool:
    """Whether the field or item is there, even if it holds null."""
    return access.has_path(container, *keys)


@function("coalesce(value, ...)", {"coalesce(null, 0, 1)": 0}, lazy=True)
def coalesce(*candidates: Callable[[], Any]) -> Any:
    """The first value that is not null. Those after it are not evaluated."""
    for candidate in candidates:
        if (value := candidate()) is not None:
            return value
    return None


@function("truthy(value)", {'truthy("0")': False, 'truthy("false")': True}, boolean=True, effort=0)
def truthy(value: Any) -> bool:
    """False for null, false, 0, `""`, `"0"` and an empty array or object, as in PHP."""
    return values.truthy(value)


@function("to_str(value)", {"to_str(2.5)": "2.5", "to_str([1, true])": "[1,true]"}, may_expand=True)
def to_str(value: Any) -> str | None:
    """Text as it is, and anything else as compact JSON."""
    if value is None:
        return None
    text = as_text(value)
    check_text_length(len(text))
    return text


def _comparable(candidates: tuple[Any, ...]) -> list[Any]:
    if len(candidates) == 1 and isinstance(only := to_json_value(candidates[0]), list):
        candidates = tuple(only)
    present = [to_json_value(candidate) for candidate in candidates if candidate is not None]
    examples = {type_name(candidate): candidate for candidate in present}
    if len(examples) > 1 or examples.keys() - {"a number", "text"}:
        raise type_mismatch("only numbers or only texts", *examples.values())
    return present


@function("min(value, ...)", {"min(3, 1, null)": 1})
def smallest(*candidates: Any) -> Any:
    """The least of some numbers or texts, or of one array of them. Nulls are skipped."""
    return min(_comparable(candidates), default=None)


@function("max(value, ...)", {"max([3, 7])": 7})
def largest(*candidates: Any) -> Any:
    """The greatest, as `min` gives the least."""
    return max(_comparable(candidates), default=None)
