"""Reading into values, and reading a record's key and headers."""

from typing import Any

from tamis.expression.values import Fault, is_number, plain, utf8, want_text, want_whole
from tamis.records import Headers


def member(container: Any, key: Any) -> Any:
    """What is absent is null, and so is anything inside null."""
    if container is None or key is None:
        return None
    container, key = plain(container), plain(key)
    if isinstance(container, dict):
        return container.get(want_text(key))
    if not isinstance(container, list):
        wanted = "an array" if is_number(key) else "an object"
        raise Fault(f"{wanted} to read from", container, fix="test the path first with exists(...)")
    if isinstance(key, str):
        fix = "read one item by a number, as in [0], or each with arr_foreach(...)"
        raise Fault("an object to read a name from", container, fix=fix)
    index = want_whole(key)
    return container[index] if -len(container) <= index < len(container) else None


def has_path(container: Any, *keys: Any) -> bool:
    for key in map(plain, keys):
        container = plain(container)
        if isinstance(container, dict) and isinstance(key, str) and key in container:
            container = container[key]
        elif isinstance(container, list) and is_number(key) and -len(container) <= key < len(container):
            container = container[want_whole(key)]
        else:
            return False
    return True


def key_of(key: Any) -> Any:
    return utf8(key, "the key") if isinstance(key, bytes) else key


def header(headers: Headers, name: Any) -> str | None:
    raw = None if name is None else dict(headers).get(want_text(name))
    return None if raw is None else utf8(raw, f"the header {name!r}")


def all_headers(headers: Headers) -> dict[str, str | None]:
    last = dict(headers).items()
    return {name: None if raw is None else utf8(raw, f"the header {name!r}") for name, raw in last}


def header_names(headers: Headers) -> dict[str, None]:
    return dict.fromkeys(dict(headers))
