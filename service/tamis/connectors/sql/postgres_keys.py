"""A batch's join keys as one PostgreSQL array for each column."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from tamis.connectors.sql.numbers import as_double, as_int64
from tamis.connectors.sql.postgres_values import INTEGERS, fit_for, is_single
from tamis.errors import RecordError
from tamis.formats import json
from tamis.formats.values.keys import exact

_array = fit_for("text[]")
_DAY = r"\d{4}-\d\d-\d\d"
_TIMESTAMP = _DAY + r"T\d\d:\d\d:\d\d(?:\.\d{0,5}[1-9])?"
_WITH_OFFSET = re.compile(
    rf"(?P<second>{_DAY}T\d\d:\d\d:\d\d)(?P<fraction>\.\d+)?(?P<offset>Z|[+-]\d\d:\d\d)"
)
# A join compares text. Another spelling of one of these values would match nothing, in silence.
_SPELLINGS = {
    "uuid": (r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", "123e4567-e89b-42d3-a456-426614174000"),
    "date": (_DAY, "2024-03-05"),
    "timestamp without time zone": (_TIMESTAMP, "2024-03-05T10:00:00"),
    "timestamp with time zone": (_TIMESTAMP + r"\+00:00", "2024-03-05T10:00:00+00:00"),
}


def time_normalizer(declared: str) -> Callable[[Any], Any] | None:
    """Return a function that rewrites a timestamp key in UTC, for timestamp columns.

    The session's zone is UTC. A column without a zone is taken to be in UTC, as it is when written.
    """
    endings = {"timestamp with time zone": "+00:00", "timestamp without time zone": ""}
    return partial(_in_utc, endings[declared]) if declared in endings else None


def _in_utc(ending: str, value: Any) -> Any:
    """Rewrite a time with an offset in UTC. Any other value is left for `key_array` to check."""
    if not (isinstance(value, str) and (parts := _WITH_OFFSET.fullmatch(value))):
        return value
    try:
        time = datetime.fromisoformat(parts["second"] + parts["offset"]).astimezone(UTC)
    except (ValueError, OverflowError):
        return value
    return time.isoformat()[:19] + (parts["fraction"] or "").rstrip("0").rstrip(".") + ending


def key_array(column: str, declared: str, values: Sequence[Any]) -> str:
    """Build the array literal of one column's keys.

    The values are of the column's kind. One that no row of this type can have becomes NULL.
    """
    if declared in _SPELLINGS:
        pattern, example = _SPELLINGS[declared]
        if not all(map(re.compile(pattern).fullmatch, values)):
            raise RecordError(f"a key for the lookup's column {column!r} must be written like {example}")
    if _json_fits(declared, values) and b"\\" not in (text := json.encode(values)):
        return "{" + text[1:-1].decode() + "}"
    return str(_array([_bind(value, declared) for value in values]))


def _json_fits(declared: str, values: Sequence[Any]) -> bool:
    """Whether an array of these, if it has no escapes, is written alike in JSON and in PostgreSQL."""
    types = set(map(type, values))
    if types == {int}:
        return declared in (*INTEGERS, "numeric") and min(values) >= -(2**63) and max(values) < 2**63
    return types == {str}


def _bind(value: Any, declared: str) -> Any:
    if isinstance(value, str):
        return None if "\0" in value else value
    if isinstance(value, bool) or declared == "numeric":
        return value
    if declared in INTEGERS:
        return as_int64(exact(value))
    if declared == "real":
        return value if is_single(exact(value)) else None
    return as_double(exact(value))
