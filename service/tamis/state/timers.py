"""Timers: the keys of a task's state, ordered by the event time at which each is due.

Every value in state starts with its key's due time, so timers are restored from the changelog with the values.
"""

import heapq
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice

FOREVER = 2**62
_TIME = struct.Struct(">Q")
TIMER_SIZE = _TIME.size
"""The bytes at the start of every value that `encode_timer` wrote."""


def encode_timer(time: int) -> bytes:
    """A due time as unsigned big-endian bytes, which sort as the times do."""
    return _TIME.pack(time + FOREVER if -FOREVER < time < FOREVER else 2 * FOREVER * (time > 0))


def decode_timer(value: bytes) -> int:
    time: int = _TIME.unpack_from(value)[0]
    return time - FOREVER


class TimerStore:
    """One task's timers. Each step has its own queue, as steps may read different times from a record."""

    def __init__(self) -> None:
        self._keys: defaultdict[str, dict[bytes, set[bytes]]] = defaultdict(dict)
        """By step and due time."""
        self._heaps: defaultdict[str, list[bytes]] = defaultdict(list)
        """By step: the times in `_keys`, and some that have no key any more."""

    def update(self, step: str, changes: Mapping[bytes, bytes | None], old: Iterable[bytes | None]) -> None:
        """Move each changed key's timer from where its `old` value had it to where its new one has."""
        by_time, heap = self._keys[step], self._heaps[step]
        for (key, value), previous in zip(changes.items(), old):
            if previous is not None:
                time = previous[:TIMER_SIZE]
                if value is not None and value.startswith(time):
                    continue
                (keys := by_time[time]).remove(key)
                if not keys:
                    del by_time[time]
            if value is None:
                continue
            if (time := value[:TIMER_SIZE]) in by_time:
                by_time[time].add(key)
            else:
                by_time[time] = {key}
                heapq.heappush(heap, time)
        if len(heap) > 2 * len(by_time) + 1000:
            heap[:] = sorted(by_time)

    def expired(self, step: str, until: int, limit: float) -> list[bytes]:
        """About `limit` of the keys that are due by then, the earliest first. They stay due until changed."""
        by_time, heap, last = self._keys[step], self._heaps[step], encode_timer(until)
        found: list[bytes] = []
        popped: dict[bytes, None] = {}
        while heap and heap[0] <= last and len(found) < limit:
            if (time := heapq.heappop(heap)) in by_time and time not in popped:
                popped[time], keys = None, by_time[time]
                found += sorted(keys if len(keys) <= limit else islice(keys, int(limit)))
        for time in popped:
            heapq.heappush(heap, time)
        return found

    def latest(self, step: str, until: int) -> int | None:
        """The time of the last timer that is due by then."""
        last = encode_timer(until)
        time = max((time for time in self._keys[step] if time <= last), default=None)
        return None if time is None else decode_timer(time)
