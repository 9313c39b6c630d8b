"""What the engine may ask of a file or a database.

Every call blocks. Calls may come from any thread, one at a time. A call that raised `Unavailable` can be
made again, with the same arguments. `RunError` and `ConfigError` say that waiting will not help.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

BATCH_ROWS = 5000
BATCH_BYTES = 1 << 20


class Fault(NamedTuple):
    """A row that could not become a record. The reason may quote it, so it is never logged."""

    number: int
    original: bytes
    reason: str


@dataclass(slots=True)
class Rows:
    """A stretch of a source, as parallel lists.

    Numbers count from 1 and rise through a source: the line on which a row starts, or the position of an
    array's element or a query's row.
    """

    payloads: list[bytes] = field(default_factory=list)
    numbers: Sequence[int] = ()
    faults: list[Fault] = field(default_factory=list)
    bytes_read: int = 0
    """Of the whole source so far, to set against `Reader.size`."""

    @property
    def last(self) -> int:
        """The number after which to resume once these rows are dealt with."""
        return max(self.numbers[-1] if self.numbers else 0, self.faults[-1].number if self.faults else 0)


class Reader(Protocol):
    @property
    def name(self) -> str:
        """For messages. It holds no secret."""

    @property
    def is_text(self) -> bool:
        """Whether payloads are UTF-8 text. If not they are JSON, which the caller has yet to check."""

    @property
    def size(self) -> int | None:
        """In bytes, where that is known."""

    def fingerprint(self, size: int | None = None) -> str | None:
        """Equal in two runs only if the rows and their numbers are. None: this source cannot be resumed.

        With `size` it is the fingerprint that the source had at that size, if lines were only added since.
        It reads the whole file, so ask only when the place is to be stored.
        """

    def batches(self, *, after: int = 0, rows: int = BATCH_ROWS, size: int = BATCH_BYTES) -> Iterator[Rows]:
        """The rows numbered above `after`, in batches of at most `rows` rows and about `size` bytes.

        No batch is empty, and none waits for more of a slow standard input. Call it once; a query may be
        asked again if `Unavailable` came before its first batch.
        """

    def notes(self) -> list[str]:
        """What the user should hear at the end, such as the count of title lines that were skipped."""

    def close(self) -> None: ...


class Writer(Protocol):
    """A sink, opened in one of two ways.

    Whole or nothing, for a file run: a file appears at `finish`, and not at all if the process ends first.
    Appending, when fed from a topic: what `flush` has returned for survives a crash.
    A table takes each `write` as one transaction either way.
    """

    @property
    def name(self) -> str:
        """For messages. It holds no secret."""

    @property
    def is_text(self) -> bool:
        """Whether payloads are to be UTF-8 text. If not they must be valid JSON."""

    def write(self, keys: Sequence[bytes | None], payloads: Sequence[bytes | None]) -> dict[int, str]:
        """Write in order. Gives the reason for each row that was refused alone, by index.

        A payload of None is a tombstone: a table with `key` deletes that key's row, and other sinks count
        it in their notes. A reason may quote the row, so it is never logged.
        """

    def flush(self) -> None:
        """Make everything written so far durable."""

    def finish(self) -> None:
        """Flush, publish and close."""

    def abort(self) -> None:
        """Close without publishing. It never raises, and does nothing after `finish`."""

    def notes(self) -> list[str]:
        """What the user should hear at the end, such as the count of escaped formulas."""


class Lookup(Protocol):
    """The right side of a join."""

    def columns(self) -> Sequence[str] | None:
        """Every column that a row can have, or None if that is not known."""

    def respell(self, columns: Sequence[str], keys: Sequence[tuple[Any, ...]]) -> Sequence[tuple[Any, ...]]:
        """The keys as the rows would have them, where a column's type has several spellings of one value."""

    def fetch(self, columns: Sequence[str], keys: Sequence[tuple[Any, ...]]) -> list[dict[str, Any]]:
        """The rows whose `columns` equal one of `keys`, as JSON values. The caller must not change them.

        The rows of one key come in the same order whatever else was asked for. Null matches nothing.
        Raises RecordError if a key is of another kind than its column, such as text against numbers:
        ask for fewer keys to learn which. So too past `MAX_MATCHES` rows. Raises
        ConfigError for a column that does not exist.
        """

    def close(self) -> None: ...
