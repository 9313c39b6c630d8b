"""A group on embedded topics: one member, which owns every partition."""

import asyncio
from collections.abc import Mapping, Sequence, Set
from sqlite3 import Connection
from typing import TextIO

from tamis.records import Output, Place
from tamis.topics.contract import Chunk, LeaseLost, Span, Subscription
from tamis.topics.embedded import log
from tamis.topics.embedded.reader import Reader
from tamis.topics.embedded.store import Store
from tamis.topics.rules import first_offset


class EmbeddedLease:
    def __init__(self, store: Store, group: str, reader: Reader) -> None:
        self.positions: Mapping[Place, int] = dict(reader.positions)
        self.blocked: Mapping[Place, str] = {
            place: f"group {group} is at offset {offset} of {place}, past its end; "
            "choose where to go on with `tamis offsets reset`"
            for place, offset in self.positions.items()
            if offset > reader.ends[place]
        }
        self.revoked = asyncio.Event()
        self._store = store
        self._group = group
        self._reader = reader
        self._released = False
        for place in self.blocked:
            del reader.positions[place]

    async def poll(self, timeout: float) -> list[Chunk]:
        self._check_held()
        return await self._reader.poll(timeout)

    def pause(self, place: Place) -> None:
        self._reader.paused.add(place)

    def resume(self, place: Place) -> None:
        self._reader.paused.discard(place)

    def rewind(self, place: Place, offset: int) -> None:
        self._reader.positions[place] = offset

    def ends(self) -> Mapping[Place, int]:
        return self._reader.ends

    def unheard(self) -> Set[Place]:
        return set()  # every poll reads the ends

    async def pack(self, output: Output) -> Output:
        return output

    async def commit(self, outputs: Sequence[Output], positions: Mapping[Place, int]) -> None:
        self._check_held()
        await self._store.write(self._commit, outputs, dict(positions))

    def _commit(self, db: Connection, outputs: Sequence[Output], positions: Mapping[Place, int]) -> None:
        self._reader.check(db)
        log.append(db, outputs)
        log.store_offsets(db, self._group, positions)

    async def release(self) -> None:
        self._released = True

    def _check_held(self) -> None:
        if self._released:
            raise LeaseLost(f"the partitions of group {self._group} were given up")


class EmbeddedMember:
    def __init__(self, store: Store, subscription: Subscription, lock: TextIO) -> None:
        self._store = store
        self._subscription = subscription
        self._lock = lock
        self._lease: EmbeddedLease | None = None

    async def lease(self) -> EmbeddedLease:
        if self._lease:
            await self._lease.release()
        partitions, starts = await self._store.write(self._take_over)
        reader = Reader(self._store, partitions, starts)
        self._lease = EmbeddedLease(self._store, self._subscription.group, reader)
        return self._lease

    def _take_over(self, db: Connection) -> tuple[dict[Place, log.Partition], dict[Place, int]]:
        """A new group's starting points are stored at once, so that a restart skips nothing."""
        group, sources = self._subscription.group, self._subscription.sources
        partitions = log.partitions(db, *sources)
        committed = log.offsets(db, group)
        starts = {
            place: committed.get(place, first_offset(sources[place.topic], Span(0, end)))
            for place, (_, end) in partitions.items()
        }
        log.store_offsets(db, group, starts)
        return partitions, starts

    async def leave(self) -> None:
        if self._lock.closed:
            return
        if self._lease:
            await self._lease.release()
        await self._store.settle()
        self._lock.close()
