"""Fields that a step's settings name: `price`, `unit price`, or a path such as `offer.price`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from tamis.errors import RecordError
from tamis.expression import ExpressionError, parse_path
from tamis.formats.json import kind_of
from tamis.steps.base import Step


class NamedField:
    """A field given by name or path.

    The literal name is tried first, since a CSV's column may well be called `No. of items`.
    """

    def __init__(self, name: str) -> None:
        self.name, self.seen = name, False
        self._path: Sequence[str | int] = [name]
        with suppress(ExpressionError):
            self._path = parse_path(name)

    def find(self, value: Any) -> tuple[Any, Any] | None:
        """The object or array that holds the field, and its name or index there. None if it is missing."""
        if value is None:
            return None
        if type(value) is dict and self.name in value:
            self.seen = True
            return value, self.name
        if type(value) is not dict and isinstance(self._path[0], str):
            raise RecordError(f"{self.name}: the record is {kind_of(value)}, which has no fields")
        for step in self._path:
            if not _holds(value, step):
                return None
            holder, value = value, value[step]
        self.seen = True
        return holder, step

    def get(self, value: Any) -> Any:
        found = self.find(value)
        return found and found[0][found[1]]


def _holds(value: Any, step: str | int) -> bool:
    """Whether a value has this field or index.

    A field in another letter case is an error: treated as missing, it would go unnoticed.
    """
    if isinstance(step, int):
        return type(value) is list and -len(value) <= step < len(value)
    if type(value) is not dict:
        return False
    if step in value:
        return True
    wanted = step.casefold()
    for name in value:
        if name.strip().casefold() == wanted:
            raise RecordError(f"the record has no field {step!r}, but one that is spelt {name!r}")
    return False


class FieldStep(Step):
    """A step that works on named fields."""

    def __init__(self, names: Iterable[str]) -> None:
        self.fields = list(map(NamedField, names))

    def observations(self) -> list[str]:
        return [f"had {field.name}" for field in self.fields if field.seen]

    def remarks(self, counts: Mapping[str, int]) -> list[str]:
        """Report the fields that no record had, which may be misspelt."""
        if counts.get("in", 0) <= counts.get("failed", 0):
            return []
        return [
            f"no record had the field {field.name!r}"
            for field in self.fields
            if f"had {field.name}" not in counts
        ]
