"""Objects"""

from typing import Any

from tamis.expression.functions.declaration import function
from tamis.expression.values import deep_equal, require_object, require_text, to_json_value


@function("dict_merge(object, ...)", {"dict_merge({a: 1}, {a: 2, b: 3})": {"a": 2, "b": 3}})
def dict_merge(*objects: Any) -> dict[str, Any]:
    """The top-level fields of all of them. The last repeat wins, and nulls are skipped."""
    merged: dict[str, Any] = {}
    for fields in objects:
        if fields is not None:
            merged |= require_object(fields)
    return merged


@function("dict_set(object, key, value, ...)", {'dict_set({a: 1}, "b", 2)': {"a": 1, "b": 2}}, repeat_size=2)
def dict_set(fields: Any, *pairs: Any) -> dict[str, Any] | None:
    """A copy with top-level fields set. A null key is skipped."""
    if fields is None:
        return None
    changes = {require_text(key): value for key, value in zip(pairs[::2], pairs[1::2]) if key is not None}
    return require_object(fields) | changes


@function("dict_remove(object, key, ...)", {'dict_remove({a: 1, b: 2}, "a")': {"b": 2}})
def dict_remove(fields: Any, *keys: Any) -> dict[str, Any] | None:
    """A copy without those top-level fields. A null key is skipped."""
    if fields is None:
        return None
    unwanted = {require_text(key) for key in keys if key is not None}
    return {key: value for key, value in require_object(fields).items() if key not in unwanted}


@function(
    "dict_remove_values(object, value, ...)",
    {"dict_remove_values({a: null, b: [1, null]}, null)": {"b": [1]}},
    effort=10,
)
def dict_remove_values(fields: Any, *unwanted: Any) -> Any:
    """A copy without those values, at any depth. An array or object that becomes empty stays."""
    return None if fields is None else _without(require_object(fields), unwanted)


def _without(value: Any, unwanted: tuple[Any, ...]) -> Any:
    def is_kept(item: Any) -> bool:
        return not any(deep_equal(item, unwanted_value) for unwanted_value in unwanted)

    if isinstance(value := to_json_value(value), dict):
        return {key: _without(item, unwanted) for key, item in value.items() if is_kept(item)}
    if isinstance(value, list):
        return [_without(item, unwanted) for item in value if is_kept(item)]
    return value
