"""Follows some partitions of the embedded log."""

import time
from collections.abc import Mapping
from sqlite3 import Connection

from tamis.errors import Unavailable
from tamis.records import Place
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
        partitions: Mapping[Place, log.Partition],
        starts: Mapping[Place, int],
        stops: Mapping[Place, int] | None = None,
    ) -> None:
        self.positions = dict(starts)
        self.paused: set[Place] = set()
        self.ends = {place: partition.end for place, partition in partitions.items()}
        self._store = store
        self._ids = {place: partition.id for place, partition in partitions.items()}
        self._stops = stops or {}
        self._doze = _SHORTEST_DOZE

    async def poll(self, timeout: float) -> list[Chunk]:
        deadline = time.monotonic() + timeout
        while not (chunks := await self._read()) and (left := deadline - time.monotonic()) > 0:
            await self._store.doze(min(left, self._doze))
            self._doze = min(2 * self._doze, _LONGEST_DOZE)
        return chunks

    async def _read(self) -> list[Chunk]:
        wanted = {place: offset for place, offset in self.positions.items() if place not in self.paused}
        self.ends, chunks = await self._store.read(self._select, wanted)
        chunks = [chunk for chunk in chunks if chunk.place not in self.paused]
        for chunk in chunks:
            del self.positions[chunk.place]  # it goes last, so that every partition has its turn
            self.positions[chunk.place] = chunk.next_offset
            self._doze = _SHORTEST_DOZE
        return chunks

    def _select(self, db: Connection, wanted: Mapping[Place, int]) -> tuple[dict[Place, int], list[Chunk]]:
        ends = {place: partition.end for place, partition in self.check(db).items()}
        ranges = [
            (place, self._ids[place], start, end)
            for place, start in wanted.items()
            if start < (end := min(ends[place], self._stops.get(place, ends[place])))
        ]
        return ends, log.read(db, ranges)

    def check(self, db: Connection) -> dict[Place, log.Partition]:
        """The partitions as they are now, provided that they are still the same ones."""
        now = log.partitions(db, *(place.topic for place in self._ids))
        for place, part in self._ids.items():
            if place not in now or now[place].id != part:
                raise Unavailable(f"topic {place.topic} was deleted and made again")
        return {place: now[place] for place in self._ids}
