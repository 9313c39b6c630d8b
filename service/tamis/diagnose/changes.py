"""The differences between two records, and how records are shown."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal, InvalidOperation
from itertools import zip_longest
from typing import Any, NamedTuple

from tamis.admin.consume import printable
from tamis.formats.converters import KEY
from tamis.formats.json import ExactFloat
from tamis.records import TOMBSTONE, Headers, Record
from tamis.secrets import scrub

ABSENT: Any = object()
MAX_SHOWN = 400
"""The most characters shown of one value."""
MAX_CHANGES = 12
"""The most lines shown for one record."""


class Change(NamedTuple):
    """One difference between two values, at a path."""

    path: str
    old: Any
    new: Any

    def __str__(self) -> str:
        if self.old is ABSENT:
            return f"+ {self.path}: {shown(self.new)}"
        if self.new is ABSENT:
            return f"- {self.path}: {shown(self.old)}"
        return f"~ {self.path}: {shown(self.old)} -> {shown(self.new)}"


def differences(old: Any, new: Any, path: str = "$") -> Iterator[Change]:
    """Yield the differences between two values.

    As in JSON, the order of fields means nothing, 1 is 1.0, and true is not 1.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            step = f".{name}" if name.isidentifier() else f"[{_written(name)}]"
            yield from differences(old.get(name, ABSENT), new.get(name, ABSENT), path + step)
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in enumerate(zip_longest(old, new, fillvalue=ABSENT)):
            yield from differences(*pair, f"{path}[{index}]")
    elif isinstance(old, bool) != isinstance(new, bool) or _exact(old) != _exact(new):
        yield Change(path, old, new)


def _exact(value: Any) -> Any:
    try:
        return Decimal(_written(value)) if isinstance(value, float) else value
    except InvalidOperation:  # an exponent of 19 digits or more
        return value.text


def record_changes(old: Record[Any], new: Record[Any]) -> list[Change]:
    return [
        *differences(old.value, new.value),
        *differences(old.key, new.key, "key"),
        *differences(header_texts(old.headers), header_texts(new.headers), "headers"),
        *differences(old.timestamp, new.timestamp, "timestamp"),
    ]


def header_texts(headers: Headers) -> dict[str, Any]:
    """Decode headers into a dict. A repeated name has a list."""
    found: dict[str, list[Any]] = {}
    for name, value in headers:
        found.setdefault(name, []).append(None if value is None else KEY.decode(value))
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def first_lines(lines: Sequence[object]) -> list[str]:
    rest = [f"and {len(lines) - MAX_CHANGES:,} more"] if len(lines) > MAX_CHANGES else []
    return [*map(str, lines[:MAX_CHANGES]), *rest]


def shown(value: Any) -> str:
    """Format a value for display. Secrets are masked before truncation, which could leave half of one."""
    if value is TOMBSTONE:
        return "a tombstone"
    text = scrub(_written(value))
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}..."


def shown_record(record: Record[Any]) -> str:
    key = "" if record.key is None else f" with key {shown(record.key)}"
    return shown(record.value) + key


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(name)}: {_written(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, ExactFloat):
        return value.text
    if isinstance(value, str):
        return json.dumps(scrub(value), ensure_ascii=False)
    return json.dumps(value) if isinstance(value, int | float | None) else repr(value)


def sanitized(line: str) -> str:
    """Make a line safe for a terminal or a CI log: no secret, line break or control character."""
    return printable(scrub(line)).encode(errors="backslashreplace").decode()
