"""When two join keys are equal: 1 and 1.0 are; 1, "1" and true are not."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from itertools import repeat
from operator import itemgetter
from typing import Any

from tamis.errors import ConfigError, RecordError, suggestion
from tamis.formats.json import ExactFloat

TEXT, NUMBER, BOOLEAN, NESTED = "text", "a number", "a boolean", "an array or an object"
Key = tuple[Any, ...]
MAX_MATCHES = 100_000
"""Rows in one answer of a lookup, and so for one key."""


class WrongKind(RecordError):
    """It holds for every key whose values are of the same kinds."""


class TooManyMatches(RecordError):
    def __init__(self) -> None:
        super().__init__(f"the key matches more than the limit of {MAX_MATCHES:,} rows")


def kind_of(value: Any) -> str:
    """Of a JSON value other than null."""
    if isinstance(value, str):
        return TEXT
    if isinstance(value, bool):
        return BOOLEAN
    return NUMBER if isinstance(value, int | float) else NESTED


def exact(number: float) -> Decimal:
    """The number as JSON writes it, which for a float is not its binary value."""
    try:
        return Decimal(number.text if isinstance(number, ExactFloat) else str(number))
    except InvalidOperation:
        raise RecordError("a number's exponent is out of range") from None


def identity(key: Iterable[Any]) -> Hashable | None:
    """Equal for equal keys. None for a key that matches nothing: it has a null, an array or an object."""
    parts: list[Hashable] = []
    for value in key:
        if type(value) is str or type(value) is int:
            parts.append(value)
        elif isinstance(value, bool):
            parts.append((value,))
        elif isinstance(value, float):
            parts.append(exact(value))
        else:
            return None
    return parts[0] if len(parts) == 1 else tuple(parts)


def is_plain(values: Iterable[Any]) -> bool:
    """Whether all are text or integers, each of which is its own identity."""
    return set(map(type, values)) <= {str, int}


def identities(columns: Sequence[Sequence[Any]]) -> Sequence[Hashable | None]:
    """`identity` of each key, from a list of values for each of its columns."""
    if not all(map(is_plain, columns)):
        return list(map(identity, zip(*columns)))
    return columns[0] if len(columns) == 1 else list(zip(*columns))


def by_column(keys: Sequence[Key]) -> list[list[Any]]:
    """What `zip(*keys)` gives, without an iterator for each key."""
    return [list(map(itemgetter(position), keys)) for position in range(len(keys[0]) if keys else 0)]


def kinds_in(keys: Sequence[Key], position: int) -> list[str]:
    values = list(map(itemgetter(position), keys))
    one_of_each_type = dict(zip(map(type, values), values))
    return sorted({kind_of(value) for value in one_of_each_type.values() if value is not None})


def check_kind(column: str, asked: str, held: Collection[str]) -> None:
    """`held` is empty for a column without values, which any key may be asked of."""
    if asked == NESTED:
        raise WrongKind(f"the key for the lookup's column {column!r} is {NESTED}")
    if held and asked not in held:
        raise WrongKind(
            f"the key is {asked}, and the lookup's column {column!r} holds {' or '.join(sorted(held))}; "
            "give them one type, with `coerce` or `schema`"
        )


def check_columns(lookup: str, asked: Sequence[str], known: Collection[str]) -> None:
    for column in asked:
        if column not in known:
            raise ConfigError(f"{lookup} has no column {column!r}{suggestion(column, known)}")


def by_identity(
    rows: Sequence[dict[str, Any]], columns: Sequence[str]
) -> dict[Hashable, Sequence[dict[str, Any]]]:
    """The rows of each key, in their order."""
    keys = identities([list(map(dict.get, rows, repeat(column))) for column in columns])
    groups: dict[Hashable, Sequence[dict[str, Any]]] = dict(zip(keys, zip(rows)))
    if len(groups) < len(rows):
        lists: dict[Hashable, list[dict[str, Any]]] = {key: [] for key in groups}
        for key, row in zip(keys, rows):
            lists[key].append(row)
        groups.update(lists)
    groups.pop(None, None)
    return groups
