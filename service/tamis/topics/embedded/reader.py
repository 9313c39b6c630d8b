"""Follows some partitions of the embedded log."""

import time
from collections.abc import Mapping
from sqlite3 import Connection

from tamis.errors import Unavailable
from tamis.records import TopicPartition
from tamis.topics.contract import Chunk
from tamis.topics.embedded import log
from tamis.topics.embedded.store import Store

_SHORTEST_DOZE = 0.002
_LONGEST_DOZE = 0.1


class Reader:
    """Reads nothing ahead, and moves its positions only as it returns, so `poll` is safe to cancel."""

    def __init__(
        self,
        store: Store,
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
        self._doze = _SHORTEST_DOZE

    async def poll(self, timeout: float) -> list[Chunk]:
        deadline = time.monotonic() + timeout
        while not (chunks := await self._read()) and (left := deadline - time.monotonic()) > 0:
            await self._store.doze(min(left, self._doze))
            self._doze = min(2 * self._doze, _LONGEST_DOZE)
        return chunks

    async def _read(self) -> list[Chunk]:
        wanted = {tp: offset for tp, offset in self.positions.items() if tp not in self.paused}
        self.ends, chunks = await self._store.read(self._select, wanted)
        chunks = [chunk for chunk in chunks if chunk.tp not in self.paused]
        for chunk in chunks:
            del self.positions[chunk.tp]  # it goes last, so that every partition has its turn
            self.positions[chunk.tp] = chunk.next_offset
            self._doze = _SHORTEST_DOZE
        return chunks

    def _select(
        self, db: Connection, wanted: Mapping[TopicPartition, int]
    ) -> tuple[dict[TopicPartition, int], list[Chunk]]:
        ends = {tp: partition.end for tp, partition in self.check(db).items()}
        ranges = [
            (tp, self._ids[tp], start, end)
            for tp, start in wanted.items()
            if start < (end := min(ends[tp], self._stops.get(tp, ends[tp])))
        ]
        return ends, log.read(db, ranges)

    def check(self, db: Connection) -> dict[TopicPartition, log.Partition]:
        """The partitions as they are now, provided that they are still the same ones."""
        now = log.partitions(db, *(tp.topic for tp in self._ids))
        for tp, part in self._ids.items():
            if tp not in now or now[tp].id != part:
                raise Unavailable(f"topic {tp.topic} was deleted and made again")
        return {tp: now[tp] for tp in self._ids}
