"""Fetched records that wait for their turn, by partition."""

import bisect
import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from tamis.batch.signals import PausePartition
from tamis.records import Message, Siftable, TopicPartition
from tamis.topics.contract import Chunk, record_size

BATCH_BYTES = 2 << 20
_RECENT_POLLS = 3
_OBJECT_BYTES = 150  # what a record costs beside its contents


class Cut(NamedTuple):
    """The first records of one partition's queue."""

    tp: TopicPartition
    messages: Sequence[Message]
    next_offset: int


@dataclass
class _Queue:
    chunks: deque[Chunk] = field(default_factory=deque)
    taken: int = 0
    """Of the first chunk."""
    size: int = 0
    wait: PausePartition | None = None
    until: float = 0.0

    @property
    def is_held(self) -> bool:
        """Whether its next record is the one to wait for."""
        if self.wait is None or not self.chunks or not self.chunks[0].messages:
            return False
        return self.chunks[0].messages[self.taken].offset >= self.wait.offset

    @property
    def has_its_probe(self) -> bool:
        """Whether it waits, and holds all the records that the next try wants."""
        if self.wait is None:
            return False
        return sum(len(chunk.messages) for chunk in self.chunks) - self.taken >= self.wait.probe

    def shed(self, wait: PausePartition) -> int | None:
        """Keep nothing past the probe. Gives the offset from which records were dropped, if any were."""
        messages = [each for chunk in self.chunks for each in chunk.messages][self.taken :]
        count = bisect.bisect_left(messages, wait.offset, key=attrgetter("offset")) + wait.probe
        if count >= len(messages):
            return None
        kept = messages[:count]
        size = sum(record_size(each.key, each.value, each.headers) for each in kept)
        chunk = Chunk(wait.tp, kept, kept[-1].offset + 1, size)
        self.chunks, self.taken, self.size = deque([chunk]), 0, _weight(chunk)
        return chunk.next_offset

    def cut(self, records: int, size: float, before: float) -> tuple[list[Cut], int, float]:
        """Gives the cuts, and how many records and bytes are still to be had. Only `records` splits a chunk,
        whose size is bounded, and whose later part costs more to read than its share."""
        cuts, start = [], self.taken
        for chunk in self.chunks:
            if records <= 0 or size <= 0:
                break
            each = chunk.size / max(len(chunk.messages), 1) + 1
            messages = chunk.messages[start : start + records]
            if before < math.inf and messages and messages[-1].offset >= before:
                messages, records = list(takewhile(lambda message: message.offset < before, messages)), 0
            if start + len(messages) == len(chunk.messages):
                cuts.append(Cut(chunk.tp, messages, chunk.next_offset))
            elif messages:
                cuts.append(Cut(chunk.tp, messages, messages[-1].offset + 1))
            if start + len(messages) < len(chunk.messages):
                return cuts, records - len(messages) if records else 0, size - each * len(messages)
            records, size, start = records - len(messages), size - each * len(messages), 0
        return cuts, records, size


def _weight(chunk: Chunk) -> int:
    return chunk.size + _OBJECT_BYTES * len(chunk.messages)


class PartitionQueues:
    """A batch is looked at first and removed only once it has been processed, so a failed try loses nothing."""

    def __init__(self) -> None:
        self._queues: dict[TopicPartition, _Queue] = {}
        """Only those that hold something, the one served longest ago first."""
        self._recent: deque[list[Chunk]] = deque()
        self.size = 0

    def add(self, chunks: Iterable[Chunk]) -> None:
        """What one poll gave. Chunks that outstay a few polls must not keep those polls' buffers alive."""
        if chunks := list(chunks):
            self._recent.append(chunks)
        for old in self._recent.popleft() if len(self._recent) > _RECENT_POLLS else ():
            if isinstance(old.messages, Siftable):
                old.messages.detach()
        for chunk in chunks:
            queue = self._queues.setdefault(chunk.tp, _Queue())
            queue.chunks.append(chunk)
            queue.size += _weight(chunk)
            self.size += _weight(chunk)

    @property
    def has_batch(self) -> bool:
        """Whether `next_batch` would give something."""
        return any(not queue.is_held or time.monotonic() >= queue.until for queue in self._queues.values())

    def ready_size(self) -> int:
        return sum(queue.size for queue in self._queues.values() if not queue.is_held)

    def crowded(self, size: int) -> set[TopicPartition]:
        """The partitions for which nothing more should be fetched."""
        return {tp for tp, queue in self._queues.items() if queue.has_its_probe or queue.size > size}

    def make_room(self, size: int) -> dict[TopicPartition, int]:
        """Waiting partitions that take more than `size` together would leave the others none, so they drop
        what they can. Gives the offsets from which they must be fetched again."""
        waiting = [(queue, queue.wait) for queue in self._queues.values() if queue.wait]
        if sum(queue.size for queue, _ in waiting) <= size:
            return {}
        again = {wait.tp: queue.shed(wait) for queue, wait in waiting}
        self.size = sum(queue.size for queue in self._queues.values())
        return {tp: offset for tp, offset in again.items() if offset is not None}

    def waits(self) -> dict[TopicPartition, PausePartition]:
        return {tp: queue.wait for tp, queue in self._queues.items() if queue.wait}

    def hold(self, wait: PausePartition) -> None:
        """The partition goes last in turn, so that its tries cannot crowd out the others."""
        queue = self._queues[wait.tp] = self._queues.pop(wait.tp)
        queue.wait, queue.until = wait, time.monotonic() + wait.seconds

    def next_batch(self, records: int, size: float = BATCH_BYTES) -> tuple[list[Cut], bool]:
        """Records of one topic, and whether they are a probe: a waiting partition's try, which goes alone."""
        cuts: list[Cut] = []
        for tp, queue in self._queues.items():
            if queue.wait and queue.is_held:
                if not cuts and time.monotonic() >= queue.until:
                    return queue.cut(queue.wait.probe, math.inf, math.inf)[0], True
            elif not cuts or tp.topic == cuts[0].tp.topic:
                more, records, size = queue.cut(records, size, queue.wait.offset if queue.wait else math.inf)
                cuts += more
                if records <= 0 or size <= 0:
                    break
        return cuts, False

    def remove(self, cuts: Iterable[Cut]) -> None:
        for tp, messages, next_offset in cuts:
            queue = self._queues.pop(tp)
            queue.taken += len(messages)
            if queue.taken == len(queue.chunks[0].messages):
                weight = _weight(chunk := queue.chunks.popleft())
                chunk.messages = ()  # it may still be among the recent ones
                queue.taken, queue.size, self.size = 0, queue.size - weight, self.size - weight
            if queue.wait and messages and next_offset > queue.wait.offset:
                queue.wait = None
            if queue.chunks:
                self._queues[tp] = queue
