"""Reads partitions from their leaders, a bounded number of bytes ahead."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Coroutine, Iterator, Mapping
from typing import Any, NamedTuple

from tamis.errors import RunError, Unavailable
from tamis.kafka import decoding, wire
from tamis.kafka.admin import LATEST, list_offsets
from tamis.kafka.batches import Expander
from tamis.kafka.cluster import Cluster, stop
from tamis.kafka.connection import Address
from tamis.kafka.refusals import Code, Missing, check
from tamis.records import TopicPartition
from tamis.topics.contract import Chunk

POLL_BYTES = 2 << 20
AHEAD_BYTES = 4 << 20
"""No fetch starts while this much waits to be polled, and those under way ask for as much again."""
_PARTITION_BYTES = 1 << 20
_PIECE_BYTES = 512
_WAIT_MS = 400
_WAIT_MS_WITH_PAUSED = 50  # a resumed partition has to wait for the fetch that is under way
_FETCH_SECONDS = 15.0
_BACKOFF_SECONDS = 0.1
_ENDS_SECONDS = 1.0
_FRESH_SECONDS = 1.5


class _Piece(NamedTuple):
    tp: TopicPartition
    chunks: Iterator[Chunk]
    size: int


class Fetcher:
    """One task per leader fetches into one queue, and `poll` decodes from its head.

    `positions` move only as `poll` returns records. `trouble` says why a partition cannot be fetched for now.
    `out_of_range` holds those whose next offset the broker does not have.
    """

    def __init__(
        self, cluster: Cluster, starts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int]
    ) -> None:
        self.positions = dict(starts)
        self.ends = dict(ends)
        self.trouble: dict[TopicPartition, str] = {}
        self.out_of_range: dict[TopicPartition, int] = {}
        self._cluster = cluster
        self._next = dict(starts)  # in the order of their turns
        self._asked = dict.fromkeys(ends, time.monotonic())  # when the question was put that gave each end
        self._paused: set[TopicPartition] = set()
        self._leader: dict[TopicPartition, Address | None] = {}
        self._leader_count = 1
        self._queue: deque[_Piece] = deque()
        self._queued_bytes = 0
        self._expander = Expander()
        self._failure: Exception | None = None
        self._woken = False
        self._news = asyncio.Event()
        self._demand = asyncio.Event()
        self._misrouted = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        self._spawn(self._route())

    async def poll(self, timeout: float) -> list[Chunk]:
        """Returns early and empty after `wake`."""
        self._woken = False
        await asyncio.sleep(0)  # a loop around `poll` must not starve the fetches and heartbeats
        timer = asyncio.get_running_loop().call_later(timeout, self.wake)
        try:
            while not (chunks := self._take()) and not self._woken:
                self._news.clear()
                await self._news.wait()
        finally:
            timer.cancel()
        return chunks

    def stale_partitions(self) -> set[TopicPartition]:
        oldest = time.monotonic() - _FRESH_SECONDS
        return {tp for tp, asked in self._asked.items() if asked < oldest}

    def wake(self) -> None:
        self._woken = True
        self._news.set()

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self.wake()

    def pause(self, tp: TopicPartition) -> None:
        self._paused.add(tp)

    def resume(self, tp: TopicPartition) -> None:
        self._paused.discard(tp)
        self._demand.set()

    async def close(self) -> None:
        self._queue.clear()
        await stop(*self._tasks)

    def _take(self) -> list[Chunk]:
        taken: list[Chunk] = []
        size = 0
        while self._queue and size < POLL_BYTES and not self._failure:
            if not (chunk := self._decode_next()):
                continue
            self.positions[chunk.tp] = chunk.next_offset
            size += chunk.size
            taken.append(chunk)
        if self._failure and not taken:
            raise self._failure
        return taken

    def _decode_next(self) -> Chunk | None:
        piece = self._queue[0]
        if piece.tp in self._paused:
            self.rewind(piece.tp, self.positions[piece.tp])
            return None
        try:
            if chunk := next(piece.chunks, None):
                return chunk
        except RunError as error:
            self.fail(error)
        self._queued_bytes -= self._queue.popleft().size
        self._demand.set()
        return None

    def rewind(self, tp: TopicPartition, offset: int) -> None:
        """The partition gives up its room in the queue, and is fetched again."""
        self._queue = deque(piece for piece in self._queue if piece.tp != tp)
        self._queued_bytes = sum(piece.size for piece in self._queue)
        self._next[tp] = self.positions[tp] = offset
        self._demand.set()

    def _spawn(self, job: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(job)
        task.add_done_callback(self._ended)
        self._tasks.append(task)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.fail(error)

    async def _route(self) -> None:
        """Keeps `_leader` true, and two tasks running for each leader."""
        served: set[Address] = set()
        while True:
            self._misrouted.clear()
            try:
                routes = await self._cluster.route(self.ends)
            except Missing:
                raise
            except Unavailable as error:
                self._report(list(self.ends), str(error))
            else:
                self._leader = {tp: address for address, partitions in routes.items() for tp in partitions}
                self._leader_count = max(1, len(routes))
                self._demand.set()
                for tp in routes.get(None, ()):
                    self._report([tp], f"partition {tp} has no leader")
                for address in filter(None, routes.keys() - served):
                    served.add(address)
                    self._spawn(self._follow(address))
                    self._spawn(self._watch_ends(address))
            await asyncio.sleep(2 * _BACKOFF_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2):
                    await self._misrouted.wait()

    def _report(self, partitions: list[TopicPartition], reason: str) -> None:
        self.trouble.update(dict.fromkeys(partitions, reason))
        self._cluster.forget_routes()
        self._misrouted.set()

    def _wanted(self, leader: Address) -> dict[TopicPartition, int]:
        if self._queued_bytes >= AHEAD_BYTES:
            return {}
        return {
            tp: offset
            for tp, offset in self._next.items()
            if self._leader[tp] == leader and tp not in self._paused and tp not in self.out_of_range
        }

    async def _follow(self, leader: Address) -> None:
        while True:
            while not (offsets := self._wanted(leader)):
                self._demand.clear()
                await self._demand.wait()
            if not await self._fetch(leader, offsets):
                await asyncio.sleep(_BACKOFF_SECONDS)

    async def _fetch(self, leader: Address, offsets: dict[TopicPartition, int]) -> bool:
        """Whether all went well. Trouble that may pass is noted; any other is raised."""
        wait_ms = _WAIT_MS_WITH_PAUSED if self._paused else _WAIT_MS
        total = AHEAD_BYTES // self._leader_count
        each = max(_PARTITION_BYTES // 4, min(_PARTITION_BYTES, 4 * total // len(offsets)))
        asked = time.monotonic()
        try:
            code, parts = await self._cluster.ask(
                leader, wire.FETCH, offsets, wait_ms, total, each, timeout=_FETCH_SECONDS
            )
            check(code, f"fetch from {leader}")
        except Unavailable as error:
            self._report(list(offsets), str(error))
            return False
        for part in parts:
            if part.error:
                self._refused(part, offsets[part.tp])
            else:
                self._heard(part.tp, part.stable_end, asked)
                self._accept(part, offsets[part.tp], framing=48 * len(parts))
        return not any(part.error for part in parts)

    def _refused(self, part: wire.Fetched, offset: int) -> None:
        if part.error == Code.OFFSET_OUT_OF_RANGE:
            self.out_of_range[part.tp] = offset
            self.wake()
        elif part.error == Code.UNKNOWN_TOPIC_OR_PARTITION:
            # Made again, the topic would have other records at these offsets, so reading must not go on.
            raise Missing(part.tp.topic)
        else:
            try:
                check(part.error, f"read {part.tp}", topic=part.tp.topic)
            except Unavailable as error:
                self._report([part.tp], str(error))

    def _heard(self, tp: TopicPartition, end: int, asked: float) -> None:
        self.trouble.pop(tp, None)
        self.ends[tp], self._asked[tp] = max(end, self.ends[tp]), asked

    def _accept(self, part: wire.Fetched, offset: int, framing: int) -> None:
        tp = part.tp
        if not part.records or self._next[tp] != offset:  # it was rewound, or another leader answered
            return
        try:
            data, after = decoding.whole_batches(tp, offset, part.records)
            chunks = decoding.chunks(tp, offset, data, part.aborted, self._expander)
        except RunError as error:
            after, chunks = offset + 1, _raising(error)
        if after > offset:
            del self._next[tp]
            self._next[tp] = after
            self._queue.append(_Piece(tp, chunks, len(part.records) + _PIECE_BYTES + framing))
            self._queued_bytes += self._queue[-1].size
            self._news.set()

    async def _watch_ends(self, leader: Address) -> None:
        """Fetches bring the ends along. This asks for those of the partitions that are not being fetched."""
        while True:
            await asyncio.sleep(_ENDS_SECONDS)
            fetched = self._wanted(leader)
            if partitions := [tp for tp, its in self._leader.items() if its == leader and tp not in fetched]:
                asked = time.monotonic()
                try:
                    ends = await list_offsets(self._cluster, leader, partitions, LATEST)
                except Unavailable as error:
                    self._report(partitions, str(error))
                    continue
                for tp, end in ends.items():
                    self._heard(tp, end, asked)


def _raising(error: RunError) -> Iterator[Chunk]:
    """Takes its turn in the queue, so that the records fetched before it are polled first."""
    yield from ()
    raise error
