"""A step's keys and values, in memory. Their truth is a compacted changelog.

Changelog format 1. Partition 0 starts with the record `HEADER_KEY`, a JSON object that holds the format
version and what the state was made for. `NOTES_KEY` holds a JSON object of clocks. Any other key is the
step's own; its value is the time at which it falls due (see `DUE_SIZE`), then the step's bytes.
"""

import heapq
from collections.abc import Iterable, Mapping
from itertools import islice

import msgspec

from tamis.errors import RunError

FORMAT_VERSION = 1
HEADER_KEY, NOTES_KEY = b"\0header", b"\0notes"
DUE_SIZE = 8
"""Due times are big-endian and unsigned, so that they compare as bytes."""
_ENTRY_OVERHEAD = 200  # two bytes objects, a slot in a dict and one in a set


class Table:
    """One partition of a store. Changes since `settle` can be undone."""

    def __init__(self) -> None:
        self.data: dict[bytes, bytes] = {}
        self.notes: dict[str, int] = {}
        self.size = 0
        self._due: dict[bytes, set[bytes]] = {}
        self._times: list[bytes] = []  # a heap of the times in `_due`, and of some that were there once
        self._undo: dict[bytes, bytes | None] = {}
        self._changes: dict[bytes, bytes | None] = {}
        self._settled_notes: dict[str, int] = {}

    def update(self, changes: Mapping[bytes, bytes | None]) -> None:
        """None deletes."""
        self._changes.update(changes)
        self._write(changes.items(), self._undo)

    def _write(self, changes: Iterable[tuple[bytes, bytes | None]], undo: dict[bytes, bytes | None]) -> None:
        data, due, size = self.data, self._due, self.size
        for key, value in changes:
            undo.setdefault(key, old := data.get(key))
            if old is not None:
                time = old[:DUE_SIZE]
                if value is not None and value.startswith(time):
                    data[key] = value
                    size += len(value) - len(old)
                    continue
                (keys := due[time]).remove(key)
                if not keys:
                    del due[time]
                del data[key]
                size -= len(key) + len(old) + _ENTRY_OVERHEAD
            if value is not None:
                data[key] = value
                size += len(key) + len(value) + _ENTRY_OVERHEAD
                if (time := value[:DUE_SIZE]) in due:
                    due[time].add(key)
                else:
                    due[time] = {key}
                    heapq.heappush(self._times, time)
        self.size = size
        if len(self._times) > 2 * len(due) + 1000:
            self._times = sorted(due)

    def due(self, until: bytes, limit: float) -> list[bytes]:
        """The keys that are due by then, the earliest first. They stay due until they are changed."""
        found: list[bytes] = []
        live: dict[bytes, None] = {}
        while self._times and self._times[0] <= until and len(found) < limit:
            if (time := heapq.heappop(self._times)) in self._due and time not in live:
                live[time], keys = None, self._due[time]
                found += sorted(keys if len(keys) <= limit else islice(keys, int(limit)))
        for time in live:
            heapq.heappush(self._times, time)
        return found

    def last_due(self, until: bytes) -> bytes | None:
        return max((time for time in self._due if time <= until), default=None)

    def undo(self) -> None:
        self._write(self._undo.items(), {})
        self._undo, self._changes, self.notes = {}, {}, dict(self._settled_notes)

    def settle(self) -> dict[bytes, bytes | None]:
        """Keep the changes, and give the changelog's entries for them."""
        changes, self._changes = self._changes, {}
        if self.notes != self._settled_notes:
            changes[NOTES_KEY] = msgspec.json.encode(self.notes)
        self._undo, self._settled_notes = {}, dict(self.notes)
        return changes

    def restore(self, entries: dict[bytes, bytes | None]) -> None:
        """Apply a stretch of the changelog."""
        entries.pop(HEADER_KEY, None)
        if notes := entries.pop(NOTES_KEY, None):
            self.notes = msgspec.json.decode(notes)
            self._settled_notes = dict(self.notes)
        self._write(entries.items(), {})


class Store:
    """A table for each input partition, or one for all of them."""

    def __init__(self, step: str, *, per_partition: bool, budget_mb: int) -> None:
        self.step, self.per_partition, self.budget_mb = step, per_partition, budget_mb
        self.tables: dict[int, Table] = {}

    def table(self, partition: int) -> Table:
        number = partition if self.per_partition else 0
        if number not in self.tables:
            self.tables[number] = Table()
        return self.tables[number]

    @property
    def keys(self) -> int:
        return sum(len(table.data) for table in list(self.tables.values()))

    @property
    def size(self) -> int:
        return sum(table.size for table in list(self.tables.values()))

    def check_budget(self) -> None:
        if self.size > self.budget_mb << 20:
            raise RunError(
                f"step {self.step} holds {self.keys:,} keys, which take more than its {self.budget_mb} MiB. "
                "Raise TAMIS_STATE_MEMORY_MB, or let keys expire sooner. Nothing was evicted"
            )
