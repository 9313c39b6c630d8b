"""Polling partitions of the embedded log."""

import time
from collections.abc import Mapping
from sqlite3 import Connection

from tamis.errors import Unavailable
from tamis.records import TopicPartition
from tamis.topics.contract import Chunk
from tamis.topics.embedded import log
from tamis.topics.embedded.store import SqliteStore

_MIN_BACKOFF_SECONDS = 0.002
_MAX_BACKOFF_SECONDS = 0.1


class LogReader:
    """Reads a set of partitions round-robin, with backoff while they are idle.

    It does not prefetch, and advances its positions only as it returns, so `poll` is safe to cancel.
    """

    def __init__(
        self,
        store: SqliteStore,
        partitions: Mapping[TopicPartition, log.Partition],
        starts: Mapping[TopicPartition, int],
        stops: Mapping[TopicPartition, int] | None = None,
    ) -> None:
        self.positions = dict(starts)
        self.paused: set[TopicPartition] = set()
        self.ends = {tp: partition.end for tp, partition in partitions.items()}
        self._store = store
        self._ids = {tp: partition.id for tp, partition in partitions.items()}
        self._stops = stops or {}
        self._backoff = _MIN_BACKOFF_SECONDS

    async def poll(self, timeout: float) -> list[Chunk]:
        deadline = time.monotonic() + timeout
        while not (chunks := await self._read()) and (left := deadline - time.monotonic()) > 0:
            await self._store.wait_for_write(min(left, self._backoff))
            self._backoff = min(2 * self._backoff, _MAX_BACKOFF_SECONDS)
        return chunks

    async def _read(self) -> list[Chunk]:
        wanted = {tp: offset for tp, offset in self.positions.items() if tp not in self.paused}
        self.ends, chunks = await self._store.read(self._select, wanted)
        chunks = [chunk for chunk in chunks if chunk.tp not in self.paused]
        for chunk in chunks:
            del self.positions[chunk.tp]  # move it to the end, for round-robin order
            self.positions[chunk.tp] = chunk.next_offset
            self._backoff = _MIN_BACKOFF_SECONDS
        return chunks

    def _select(
        self, db: Connection, wanted: Mapping[TopicPartition, int]
    ) -> tuple[dict[TopicPartition, int], list[Chunk]]:
        ends = {tp: partition.end for tp, partition in self.current_partitions(db).items()}
        ranges = [
            (tp, self._ids[tp], start, end)
            for tp, start in wanted.items()
            if start < (end := min(ends[tp], self._stops.get(tp, ends[tp])))
        ]
        return ends, log.read(db, ranges)

    def current_partitions(self, db: Connection) -> dict[TopicPartition, log.Partition]:
        """Return the partitions with their current ends. Raises Unavailable if a topic was recreated."""
        current = log.partitions(db, *(tp.topic for tp in self._ids))
        for tp, partition_id in self._ids.items():
            if tp not in current or current[tp].id != partition_id:
                raise Unavailable(f"topic {tp.topic} was deleted and made again")
        return {tp: current[tp] for tp in self._ids}
