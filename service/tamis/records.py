"""Records as topics hold them, and as users' functions see them."""

import abc
import dataclasses
import enum
import marshal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, Generic, NamedTuple, Protocol, TypeVar

Headers = list[tuple[str, bytes | None]]
V = TypeVar("V")


class TopicPartition(NamedTuple):
    """One partition of a topic."""

    topic: str
    partition: int

    def __str__(self) -> str:
        return f"{self.topic}:{self.partition}"


class Message(Protocol):
    """A record on the wire. The Kafka client's own records fit, so that they need no copy."""

    @property
    def key(self) -> bytes | None: ...
    @property
    def value(self) -> bytes | None: ...
    @property
    def headers(self) -> Headers: ...
    @property
    def timestamp(self) -> int: ...
    @property
    def offset(self) -> int: ...


class PlainMessage(NamedTuple):
    """A `Message` that tamis made itself."""

    key: bytes | None
    value: bytes | None
    headers: Headers
    timestamp: int
    offset: int


Sieve = Callable[[Sequence[Any]], Sequence[Any]]
"""Given the values of some records, as bytes or None, it says of each whether the record is still needed."""


class Siftable(Sequence[Message]):
    """Records that are not objects yet."""

    @abc.abstractmethod
    def sifted(self, sieve: Sieve | None) -> list[Message]:
        """Those that the sieve keeps. It is asked about a few at a time, and the others are let go at once."""

    @abc.abstractmethod
    def detach(self) -> None:
        """Copy their bytes out of the buffer that they came in, which they keep alive until then."""


@dataclass(slots=True)
class Output:
    """Records for one topic, as parallel lists, in the order in which they must arrive.

    A keyed record goes to the partition that Java's murmur2 picks. A keyless one goes to its lane (the
    number of its input partition) modulo the partition count, which keeps one input partition in order.
    `partition` overrides both.
    """

    topic: str
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers]
    timestamps: Sequence[int]
    lanes: Sequence[int]
    partition: int | None = None
    _header_sizes: list[int] | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def of_entries(
        cls, tp: TopicPartition, entries: Mapping[bytes, bytes | None], timestamp: int
    ) -> "Output":
        """Keys and values for one partition of a compacted topic."""
        count = len(entries)
        return cls(
            tp.topic,
            [*entries],
            [*entries.values()],
            [[]] * count,
            [timestamp] * count,
            [0] * count,
            tp.partition,
        )

    def header_sizes(self) -> list[int]:
        """For each record that has headers, no less than they take on the wire."""
        if self._header_sizes is None:  # marshalling them is the quickest way to add up their lengths
            self._header_sizes = [
                len(marshal.dumps(each, 2)) + 5 * len(each) for each in filter(None, self.headers)
            ]
        return self._header_sizes

    def weight(self) -> int:
        """About how much memory it holds."""
        size = sum(map(len, filter(None, self.values))) + sum(map(len, filter(None, self.keys)))
        return size + sum(self.header_sizes()) + RECORD_WEIGHT * len(self.keys)


RECORD_WEIGHT = 100


class Tombstone(enum.Enum):
    TOMBSTONE = "tamis.TOMBSTONE"

    def __repr__(self) -> str:
        return self.value


TOMBSTONE: Final = Tombstone.TOMBSTONE
"""Return this from a map to publish a delete: a null value under the record's key."""


@dataclass(frozen=True, slots=True)
class Record(Generic[V]):
    """A value with its metadata. `Record[Order]` says what the value should be.

    The key is text (bytes if it is not UTF-8, a JSON value under `schema.key.converter: json`).
    Header values are bytes or None. The timestamp is in epoch milliseconds.
    """

    value: V
    key: Any = None
    headers: Headers = field(default_factory=list)
    timestamp: int = 0
    topic: str = ""
    partition: int = 0
    offset: int = 0

    def replace(self, **changes: Any) -> "Record[Any]":
        """A copy with another `value`, `key`, `headers` or `timestamp`."""
        if fixed := changes.keys() - {"value", "key", "headers", "timestamp"}:
            raise TypeError(f"replace() takes value, key, headers and timestamp, not {min(fixed)}")
        return dataclasses.replace(self, **changes)
