"""Turns the bytes of a fetch into the committed records that they hold."""

import struct
from collections.abc import Iterator

from tamis.kafka.batches import (
    CODEC_BITS,
    CONTROL,
    CRC_END,
    HEADER,
    LENGTH_END,
    MAGIC,
    TRANSACTIONAL,
    Expander,
    checksum,
)
from tamis.kafka.library import DefaultRecordBatch
from tamis.kafka.unread import FAULTS, Raw, Unread, unreadable, with_times
from tamis.records import TopicPartition
from tamis.topics.contract import Chunk

RECORD_BYTES = 64
"""What a record weighs beyond its bytes, so that a bound in bytes also bounds tiny records."""
_CHUNK_BYTES = 256 << 10
_LARGEST_WHOLE = 2 << 20
"""A batch that weighs more, or that starts before the offset wanted, is read at once and given in pieces."""
_ABORT = b"\0\0"
_SIZE = struct.Struct(">8xi4xb")
_OUTLINE = struct.Struct(">qi5xIhi16xq6xi")


def whole_batches(tp: TopicPartition, offset: int, data: memoryview) -> tuple[memoryview, int]:
    """The batches that came whole, and the offset after them. A fetch may end in the middle of one."""
    at, last, total = 0, None, len(data)
    while at + _SIZE.size <= total:
        length, magic = _SIZE.unpack_from(data, at)
        if magic != MAGIC or length < HEADER.size - LENGTH_END:
            if at:
                break  # the good ones go first
            raise unreadable(tp, offset, "it is corrupt, or in a format from before Kafka 0.11")
        if at + LENGTH_END + length > total:
            break
        last, at = at, at + LENGTH_END + length
    if last is None:
        return data[:0], offset
    base, _, _, _, last_delta, _, _ = _OUTLINE.unpack_from(data, last)
    return data[:at], max(offset, base + last_delta + 1)


def chunks(
    tp: TopicPartition, offset: int, data: memoryview, aborted: list[tuple[int, int]], expander: Expander
) -> Iterator[Chunk]:
    """The records from `offset` on, a little at a time. `data` holds whole batches.

    Everything before an unreadable batch is given before the error is raised.
    """
    aborts = _Aborts(aborted) if aborted else None
    gathered, at = _Gathered(tp), 0
    while at < len(data):
        base, length, crc, attributes, last_delta, producer, count = _OUTLINE.unpack_from(data, at)
        raw: Raw = data[at : (at := at + LENGTH_END + length)]
        try:
            if checksum(raw[CRC_END:]) != crc:
                raise ValueError("its checksum is wrong")
            hidden = aborts and attributes & TRANSACTIONAL and aborts.hide(producer, base + last_delta, raw)
            if count > 0 and not (hidden or attributes & CONTROL):
                if attributes & CODEC_BITS:
                    raw = expander.expand(memoryview(raw), attributes)
                weight = len(raw) + RECORD_BYTES * count
                if weight <= _LARGEST_WHOLE and base >= offset:
                    gathered.add(raw, count, weight)
                else:
                    if gathered.size:
                        yield gathered.take(offset)
                    records = Unread(tp, [raw], [0, count], range(count))
                    for part in records.pieces(max(1, count * _CHUNK_BYTES // weight)):
                        if part := [each for each in part if each.offset >= offset]:
                            offset = part[-1].offset + 1
                            yield Chunk(tp, with_times(part), offset, weight * len(part) // count)
        except FAULTS as error:
            yield gathered.take(offset)
            raise unreadable(tp, offset, str(error)) from None
        offset = max(offset, base + last_delta + 1)
        if gathered.size >= _CHUNK_BYTES or at == len(data):
            yield gathered.take(offset)


class _Gathered:
    """The batches of the next chunk."""

    def __init__(self, tp: TopicPartition) -> None:
        self._tp = tp
        self._batches: list[Raw] = []
        self._starts = [0]
        self.size = 0

    def add(self, batch: Raw, count: int, weight: int) -> None:
        self._batches.append(batch)
        self._starts.append(self._starts[-1] + count)
        self.size += weight

    def take(self, next_offset: int) -> Chunk:
        span = range(self._starts[-1])
        messages = Unread(self._tp, self._batches, self._starts, span) if span else []
        chunk = Chunk(self._tp, messages, next_offset, self.size)
        self._batches, self._starts, self.size = [], [0], 0
        return chunk


class _Aborts:
    """A producer's records are hidden from the first offset of an aborted transaction to its marker."""

    def __init__(self, aborted: list[tuple[int, int]]) -> None:
        self._ahead = sorted(aborted, key=lambda each: each[1], reverse=True)
        self._producers: set[int] = set()

    def hide(self, producer: int, last_offset: int, raw: Raw) -> bool:
        while self._ahead and self._ahead[-1][1] <= last_offset:
            self._producers.add(self._ahead.pop()[0])
        if producer not in self._producers:
            return False
        batch = DefaultRecordBatch(raw)
        # Compaction can leave a control batch without its marker.
        if batch.is_control_batch and any(marker.key[2:4] == _ABORT for marker in batch):
            self._producers.remove(producer)
        return True
