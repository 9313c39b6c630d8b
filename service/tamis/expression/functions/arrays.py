"""Arrays"""

from collections.abc import Callable
from typing import Any

from tamis.expression import operators
from tamis.expression.functions.declaration import Loop, function
from tamis.expression.values import (
    EvaluationError,
    require_array,
    require_integer,
    require_text,
    to_json_value,
)

ItemFunction = Callable[[Any], Any]


def _items(value: Any) -> list[Any]:
    """Return the items to loop over. An object counts as an array of one item, as in FEEL."""
    return [value] if isinstance(value := to_json_value(value), dict) else require_array(value)


@function("array([value, ...])", {'array(1, "b")': [1, "b"]}, effort=0)
def array(*values: Any) -> list[Any]:
    """The same as `[value, ...]`."""
    return list(values)


@function(
    "range([start, ]end[, step])", {"range(3)": [0, 1, 2], "range(9, 0, -4)": [9, 5, 1]}, may_expand=True
)
def numbers(*bounds: Any) -> list[int]:
    """Whole numbers from `start` (0) up to `end`, which is left out."""
    given = list(map(require_integer, bounds))
    start, end, step = [0, *given, 1] if len(given) == 1 else [*given, 1][:3]
    if step == 0:
        raise EvaluationError("a step other than 0", fix="leave it out to count by 1")
    return list(operators.bounded_range(start, end, step))


@function("in(value, array)", {"in(2, [1, 2])": True}, boolean=True, effort=2)
def is_in(value: Any, items: Any) -> bool:
    """The same as `value in array`."""
    return operators.is_in(value, items)


@function("arr_flatten(array)", {"arr_flatten([[1, 2], 3, [[4]]])": [1, 2, 3, [4]]}, may_expand=True)
def arr_flatten(items: Any) -> list[Any] | None:
    """With one level of inner arrays opened."""
    if items is None:
        return None
    parts = map(to_json_value, require_array(items))
    return [item for part in parts for item in (part if isinstance(part, list) else [part])]


@function("arr_foreach(array, name, result)", {"arr_foreach([1, 2], n, n * 10)": [10, 20]}, loop=Loop.VALUES)
def arr_foreach(items: Any, result: ItemFunction) -> list[Any] | None:
    """The result for each item, which it calls `name`."""
    return None if items is None else [result(item) for item in _items(items)]


@function("arr_filter(array, name, condition)", {"arr_filter([1, 5], n, n > 2)": [5]}, loop=Loop.CONDITION)
def arr_filter(items: Any, condition: ItemFunction) -> list[Any]:
    """The items for which the condition is true. Null gives `[]`."""
    return [] if items is None else [item for item in _items(items) if condition(item)]


@function("arr_find(array, name, condition)", {"arr_find([1, 5, 7], n, n > 2)": 5}, loop=Loop.CONDITION)
def arr_find(items: Any, condition: ItemFunction) -> Any:
    """The first item for which the condition is true, or null."""
    return None if items is None else next(filter(condition, _items(items)), None)


@function(
    "arr_to_dict(array, name, key, value)",
    {'arr_to_dict(["ab"], s, s, size_of(s))': {"ab": 2}},
    loop=Loop.VALUES,
)
def arr_to_dict(items: Any, key: ItemFunction, value: ItemFunction) -> dict[str, Any] | None:
    """An object with one field for each item. Keys are text, and the last repeat wins."""
    return None if items is None else {require_text(key(item)): value(item) for item in _items(items)}
