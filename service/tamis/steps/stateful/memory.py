"""State as a step sees it."""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from tamis.errors import RecordError
from tamis.formats import json
from tamis.records import Message, TopicPartition
from tamis.steps.base import Step

MAX_ENTRY_BYTES = 3 << 20
"""A key and its state make one record of the changelog."""
MAX_KEY_BYTES = 64 << 10
FOREVER = 2**62
RELEASE_LIMIT = 20_000
"""About how many keys one call of `release` deals with, so that a transaction stays small."""

_TIME = struct.Struct(">Q")
DUE = _TIME.size
"""Every value starts with so many bytes from `due_bytes`."""


def due_bytes(time: int) -> bytes:
    return _TIME.pack(time + FOREVER if -FOREVER < time < FOREVER else 2 * FOREVER * (time > 0))


def due_time(value: bytes) -> int:
    time: int = _TIME.unpack_from(value)[0]
    return time - FOREVER


class Table(Protocol):
    """See `tamis.state.store.Table`. The engine undoes the changes of a batch that does not count."""

    data: dict[bytes, bytes]
    notes: dict[str, int]

    def update(self, changes: Mapping[bytes, bytes | None]) -> None: ...
    def due(self, until: bytes, limit: float) -> list[bytes]: ...
    def last_due(self, until: bytes) -> bytes | None: ...


class Memory(Protocol):
    per_partition: bool

    def table(self, partition: int) -> Table: ...


class OutputWatermark(NamedTuple):
    """A step holds each record for up to `holds_ms`, and has let go of all that was due by `time`."""

    time: int
    holds_ms: int
    quiet_ms: int | None
    """Set once its input is idle and it holds nothing."""


@dataclass(frozen=True)
class InputProgress:
    """Where the input stands after a batch."""

    partitions: Collection[TopicPartition]
    """The partitions that this worker owns."""
    lagging: Collection[TopicPartition] = ()
    """Those with records still to come, or that cannot be read just now."""
    draining: bool = False
    """`--until-idle` is about to end: an empty partition is not waited for."""
    final: bool = False
    """The input has ended for good."""
    upstream: OutputWatermark | None = None
    """For a step whose records come out of an earlier step's state: how far that one has come."""


class StatefulStep(Step):
    clock_ms: int | None = None
    """How far its time has come, for `/status`."""
    behind = False
    """The last `release` left some keys that are due."""
    promise = OutputWatermark(-FOREVER, 0, None)

    def begin(self) -> None:
        """The state has been loaded afresh."""

    def release(self, moment: InputProgress) -> list[tuple[TopicPartition, Message]]:
        """Let go of what has fallen due. Gives the records that come of it, their values encoded by `KEPT`."""
        raise NotImplementedError


def check_entry(size: int) -> None:
    if size > MAX_ENTRY_BYTES:
        raise RecordError(
            f"the state of its key would take {size:,} bytes, and one key may hold {MAX_ENTRY_BYTES:,}"
        )


def runs(partitions: Sequence[TopicPartition]) -> Iterator[tuple[TopicPartition, slice]]:
    """The stretches of a batch that come from one partition."""
    start = 0
    for tp, same in groupby(partitions):
        stop = start + len(list(same))
        yield tp, slice(start, stop)
        start = stop


def state_key(value: Any) -> bytes:
    """Equal only for values of one type and worth: 1 and 1.0 are one key; 1, "1" and true are three."""
    key = json.encode([_canonical(value)])[1:-1]  # a level deeper, as it will be in an aggregate's result
    if len(key) > MAX_KEY_BYTES:
        raise RecordError(f"the key has {len(key):,} bytes, and state takes keys of up to {MAX_KEY_BYTES:,}")
    return key


def quick_state_keys(values: Sequence[Any]) -> list[bytes] | None:
    """What `state_key` gives for each, if they are all of the usual kinds."""
    if not set(map(type, values)) <= {str, int, bool, type(None)}:
        return None
    try:
        keys = json.encode_scalars(values)
    except ValueError:
        return None
    return keys if max(map(len, keys), default=0) <= MAX_KEY_BYTES else None


def _canonical(value: Any) -> Any:
    if isinstance(value, float):
        exact = exact_number(value)
        if exact == exact.to_integral_value():
            return int(exact)
        return Decimal(f"{exact:f}".rstrip("0"))
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if isinstance(value, bytes):
        return {"\0bytes": value.hex()}
    return list(map(_canonical, value)) if isinstance(value, list) else value


def exact_number(value: float) -> Decimal:
    """The number as it was written. Raises RecordError for one too long to compute with exactly."""
    text = value.text if isinstance(value, json.ExactFloat) else repr(value)
    _, _, exponent = text.lower().partition("e")
    if len(text) > 400 or abs(int(exponent or 0)) > 400 or not Decimal(text).is_finite():
        raise RecordError("a number has more than 400 digits")
    return Decimal(text)
