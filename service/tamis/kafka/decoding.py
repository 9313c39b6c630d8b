"""Decodes the record batches of a fetch response into chunks of committed records."""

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
    Decompressor,
    checksum,
)
from tamis.kafka.library import DefaultRecordBatch
from tamis.kafka.unread import DECODE_ERRORS, BatchBytes, LazyRecords, fix_timestamps, unreadable
from tamis.records import TopicPartition
from tamis.topics.contract import Chunk

RECORD_BYTES = 64
"""The overhead counted per record, so that a limit in bytes also limits the number of tiny records."""
_CHUNK_BYTES = 256 << 10
_MAX_LAZY_BATCH_BYTES = 2 << 20
"""A larger batch, or one that starts before the fetch offset, is decoded eagerly into several chunks."""
_ABORT = b"\0\0"
_LENGTH_AND_MAGIC = struct.Struct(">8xi4xb")
_HEADER_FIELDS = struct.Struct(">qi5xIhi16xq6xi")


def complete_batches(tp: TopicPartition, offset: int, data: memoryview) -> tuple[memoryview, int]:
    """Return the complete batches in `data` and the offset after them. A fetch may truncate its last batch."""
    at, last, total = 0, None, len(data)
    while at + _LENGTH_AND_MAGIC.size <= total:
        length, magic = _LENGTH_AND_MAGIC.unpack_from(data, at)
        if magic != MAGIC or length < HEADER.size - LENGTH_END:
            if at:
                break  # return the valid batches first
            raise unreadable(tp, offset, "it is corrupt, or in a format from before Kafka 0.11")
        if at + LENGTH_END + length > total:
            break
        last, at = at, at + LENGTH_END + length
    if last is None:
        return data[:0], offset
    base, _, _, _, last_delta, _, _ = _HEADER_FIELDS.unpack_from(data, last)
    return data[:at], max(offset, base + last_delta + 1)


def chunks(
    tp: TopicPartition,
    offset: int,
    data: memoryview,
    aborted: list[tuple[int, int]],
    decompressor: Decompressor,
) -> Iterator[Chunk]:
    """Yield the committed records from `offset` on, in chunks of bounded size. `data` holds complete batches.

    All records before an unreadable batch are yielded before the error is raised.
    """
    aborts = _AbortedTransactions(aborted) if aborted else None
    builder, at = _ChunkBuilder(tp), 0
    while at < len(data):
        base, length, crc, attributes, last_delta, producer, count = _HEADER_FIELDS.unpack_from(data, at)
        raw: BatchBytes = data[at : (at := at + LENGTH_END + length)]
        try:
            if checksum(raw[CRC_END:]) != crc:
                raise ValueError("its checksum is wrong")
            is_aborted = (
                aborts and attributes & TRANSACTIONAL and aborts.is_aborted(producer, base + last_delta, raw)
            )
            if count > 0 and not (is_aborted or attributes & CONTROL):
                if attributes & CODEC_BITS:
                    raw = decompressor.decompress(memoryview(raw), attributes)
                size = len(raw) + RECORD_BYTES * count
                if size <= _MAX_LAZY_BATCH_BYTES and base >= offset:
                    builder.add(raw, count, size)
                else:
                    if builder.size:
                        yield builder.take(offset)
                    records = LazyRecords(tp, [raw], [0, count], range(count))
                    for piece in records.pieces(max(1, count * _CHUNK_BYTES // size)):
                        if piece := [record for record in piece if record.offset >= offset]:
                            offset = piece[-1].offset + 1
                            yield Chunk(tp, fix_timestamps(piece), offset, size * len(piece) // count)
        except DECODE_ERRORS as error:
            yield builder.take(offset)
            raise unreadable(tp, offset, str(error)) from None
        offset = max(offset, base + last_delta + 1)
        if builder.size >= _CHUNK_BYTES or at == len(data):
            yield builder.take(offset)


class _ChunkBuilder:
    """Collects the record batches of the next chunk."""

    def __init__(self, tp: TopicPartition) -> None:
        self._tp = tp
        self._batches: list[BatchBytes] = []
        self._starts = [0]
        self.size = 0

    def add(self, batch: BatchBytes, count: int, size: int) -> None:
        self._batches.append(batch)
        self._starts.append(self._starts[-1] + count)
        self.size += size

    def take(self, next_offset: int) -> Chunk:
        span = range(self._starts[-1])
        messages = LazyRecords(self._tp, self._batches, self._starts, span) if span else []
        chunk = Chunk(self._tp, messages, next_offset, self.size)
        self._batches, self._starts, self.size = [], [0], 0
        return chunk


class _AbortedTransactions:
    """Filters out aborted transactions, as read_committed requires.

    A producer's batches are skipped from the first offset of an aborted transaction to its abort marker.
    """

    def __init__(self, aborted: list[tuple[int, int]]) -> None:
        self._pending = sorted(aborted, key=lambda transaction: transaction[1], reverse=True)
        self._producers: set[int] = set()

    def is_aborted(self, producer: int, last_offset: int, raw: BatchBytes) -> bool:
        while self._pending and self._pending[-1][1] <= last_offset:
            self._producers.add(self._pending.pop()[0])
        if producer not in self._producers:
            return False
        batch = DefaultRecordBatch(raw)
        # Compaction can leave a control batch without its marker.
        if batch.is_control_batch and any(marker.key[2:4] == _ABORT for marker in batch):
            self._producers.remove(producer)
        return True
