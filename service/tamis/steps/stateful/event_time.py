"""Reads a record's event time."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from tamis.batch.batch import Batch
from tamis.clock import Clock
from tamis.errors import RecordError
from tamis.expression import Expression
from tamis.formats.json import kind_of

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
        time = datetime.fromisoformat(value.strip())
    except ValueError:
        raise RecordError(f"{label} is {value[:80]!r}, which is not an ISO 8601 time") from None
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) / timedelta(milliseconds=1)


class TimeExtractor:
    """Reads each record's time: from an expression, else from its timestamp."""

    def __init__(self, expression: Expression | None, clock: Clock, *, bounded: bool) -> None:
        self.label = f"the time `{expression.text.strip()}`" if expression else "the record's timestamp"
        self.expression, self.clock, self.bounded = expression, clock, bounded

    def given(self, batch: Batch, column: Sequence[Any] | None) -> Sequence[Any]:
        return batch.field("timestamp") if column is None else column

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
        return _LATEST if self.bounded else self.clock.now_ms() + MAX_AHEAD_MS


def shown(time: int) -> str:
    clamped = min(max(time, _EARLIEST), _LATEST - 1)
    return (
        (_EPOCH + timedelta(milliseconds=clamped)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    )
