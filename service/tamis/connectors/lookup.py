"""The contract of a lookup."""

from collections.abc import Sequence
from typing import Any, Protocol


class Lookup(Protocol):
    """The right side of a join."""

    def columns(self) -> Sequence[str] | None:
        """Every column that a row can have, or None if that is not known."""

    def respell(self, columns: Sequence[str], keys: Sequence[tuple[Any, ...]]) -> Sequence[tuple[Any, ...]]:
        """Normalise the keys to the form that rows have, where a column's type has several spellings of a value."""

    def fetch(self, columns: Sequence[str], keys: Sequence[tuple[Any, ...]]) -> list[dict[str, Any]]:
        """The rows whose `columns` equal one of `keys`, as JSON values. The caller must not change them.

        The rows of one key come in the same order whatever else was asked for. Null matches nothing.
        Raises RecordError if a key is of another kind than its column, such as text against numbers:
        ask for fewer keys to learn which. So too past `MAX_MATCHES` rows. Raises
        ConfigError for a column that does not exist.
        """

    def close(self) -> None: ...
