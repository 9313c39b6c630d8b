"""Rows as a reader gives them, and cutting them into batches."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

BATCH_ROWS = 5000
BATCH_BYTES = 1 << 20


class Fault(NamedTuple):
    """A row that could not become a record. The reason may quote it, so it is never logged."""

    number: int
    original: bytes
    reason: str


@dataclass(slots=True)
class Rows:
    """Consecutive rows of a source, as parallel lists.

    Numbers count from 1 and rise through a source: the line on which a row starts, or the position of an
    array's element or a query's row.
    """

    payloads: list[bytes] = field(default_factory=list)
    numbers: Sequence[int] = ()
    faults: list[Fault] = field(default_factory=list)
    bytes_read: int = 0
    """Of the whole source so far, to set against `Reader.size`."""


def cut(found: Rows, *, after: int, rows: int, size: int) -> Iterator[Rows]:
    """The rows numbered above `after`, in order. Faults count towards `rows`."""
    start = bisect_right(found.numbers, after)
    faults = found.faults[bisect_right(found.faults, after, key=attrgetter("number")) :]
    first_fault = 0
    while start < len(found.payloads) or first_fault < len(faults):
        payloads = found.payloads[start : start + rows]
        if sum(map(len, payloads)) > size:
            del payloads[max(1, bisect_right(list(accumulate(map(len, payloads))), size)) :]
        numbers = found.numbers[start : start + len(payloads)]
        some_faults = faults[first_fault : first_fault + rows]
        if some_faults:
            last = sorted([*numbers, *(fault.number for fault in some_faults)])[:rows][-1]
            if start + len(payloads) < len(found.payloads):
                last = min(last, found.numbers[start + len(payloads)] - 1)
            count = bisect_right(numbers, last)
            payloads, numbers = payloads[:count], numbers[:count]
            some_faults = [fault for fault in some_faults if fault.number <= last]
        yield Rows(payloads, numbers, some_faults, found.bytes_read)
        start += len(payloads)
        first_fault += len(some_faults)
