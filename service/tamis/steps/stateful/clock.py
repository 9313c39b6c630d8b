"""Event time. Each partition has a clock of its own, the newest time that it has shown.

What happens to a record depends on its own partition's clock alone, so that neither the number of workers
nor the order in which partitions are read can change it. The step's clock, the slowest partition's, only
decides when results are let go.
"""

import math
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from tamis.batch.batch import Batch
from tamis.durations import now_ms
from tamis.errors import RecordError
from tamis.expression import Expression
from tamis.formats.json import kind_of
from tamis.records import TopicPartition
from tamis.steps.stateful.memory import FOREVER, InputProgress, Memory, Table

MAX_AHEAD_MS = 3_600_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST, _LATEST = -62_135_596_800_000, 253_402_300_800_000  # the years 1 and 10000


def instant(value: Any, label: str) -> int | float:
    """Epoch milliseconds, from a number or ISO 8601 text. Text without an offset is in UTC."""
    if isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf:
        return value
    if not isinstance(value, str):
        found = "missing" if value is None else kind_of(value)
        raise RecordError(f"{label} is {found}; it should be epoch milliseconds or ISO 8601 text")
    try:
        moment = datetime.fromisoformat(value.strip())
    except ValueError:
        raise RecordError(f"{label} is {value[:80]!r}, which is not an ISO 8601 time") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(milliseconds=1)


class Times:
    """Reads each record's time: from an expression, else from its timestamp."""

    def __init__(self, expression: Expression | None, *, finite: bool) -> None:
        self.label = f"the time `{expression.text.strip()}`" if expression else "the record's timestamp"
        self.expression, self.finite = expression, finite

    def given(self, batch: Batch, column: Sequence[Any] | None) -> Sequence[Any]:
        return [each.timestamp for each in batch.messages] if column is None else column

    def all_usable(self, times: Sequence[Any]) -> bool:
        """Whether `read` would give each of them back as it is."""
        earliest = _EARLIEST if self.expression else 0
        return set(map(type, times)) == {int} and earliest <= min(times) and max(times) <= self._latest()

    def read(self, given: Any) -> int:
        time = math.floor(instant(None if given == -1 and not self.expression else given, self.label))
        if not _EARLIEST <= time <= _LATEST:
            raise RecordError(f"{self.label} is {time}, which is not a time in epoch milliseconds")
        if time > self._latest():
            raise RecordError(f"{self.label} is {shown(time)}, more than an hour ahead of the wall clock")
        return time

    def _latest(self) -> int:
        return _LATEST if self.finite else now_ms() + MAX_AHEAD_MS


def shown(time: int) -> str:
    clamped = min(max(time, _EARLIEST), _LATEST - 1)
    return (
        (_EPOCH + timedelta(milliseconds=clamped)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )


class Watermark(NamedTuple):
    """One table's time. `quiet_ms` is how long all partitions have been silent, once they are all idle."""

    tp: TopicPartition
    table: Table
    time: int
    quiet_ms: int | None


class Clock:
    def __init__(self, memory: Memory, idle: float) -> None:
        self.memory, self.idle = memory, idle
        self.begin()

    def begin(self) -> None:
        self._started = time.monotonic()
        self._heard: dict[TopicPartition, float] = {}

    def advance(self, tp: TopicPartition, times: Sequence[int]) -> list[int]:
        """The partition's clock at each of its records, that record included."""
        notes = self.memory.table(tp.partition).notes
        clock = notes.get(str(tp), -FOREVER)
        clocks = [(clock := each) if each > clock else clock for each in times]
        notes[str(tp)], self._heard[tp] = clock, time.monotonic()
        return clocks

    def readings(self, moment: InputProgress) -> Iterator[Watermark]:
        now = time.monotonic()
        own = {tp: self.memory.table(tp.partition).notes.get(str(tp)) for tp in moment.partitions}
        quiet = {tp: now - self._heard.get(tp, self._started) for tp in own}
        active = [
            -FOREVER if clock is None else clock
            for tp, clock in own.items()
            if tp in moment.lagging or (quiet[tp] < self.idle and not (moment.draining and clock is None))
        ]
        newest = max((clock for clock in own.values() if clock is not None), default=-FOREVER)
        clock = FOREVER if moment.final else min(active, default=newest)
        quiet_ms = None if active or moment.final else int(min(quiet.values(), default=0) * 1000)
        if upstream := None if moment.final else moment.upstream:
            # The two steps may read different times, so the promise counts only as far as ours has come.
            clock, quiet_ms = min(upstream.time, newest) - upstream.holds_ms, upstream.quiet_ms
        for tp in sorted(own)[: None if self.memory.per_partition else 1]:
            mine = own[tp] if self.memory.per_partition and not upstream else None
            yield Watermark(
                tp,
                self.memory.table(tp.partition),
                max(clock, -FOREVER if mine is None else mine),
                quiet_ms,
            )
