"""Turns the bytes of a fetch into the committed records that they hold."""

import struct
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from tamis.errors import RunError
from tamis.records import Headers, Message, Place, PlainMessage
from tamis.topics.contract import Chunk
from tamis.topics.kafka.batches import (
    APPEND_TIME,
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
from tamis.topics.kafka.library import CorruptRecordException, DefaultRecordBatch, decode_varint

RECORD_BYTES = 64
"""What a record weighs beyond its bytes, so that a bound in bytes also bounds tiny records."""
_CHUNK_BYTES = 256 << 10
_ABORT = b"\0\0"
_SIZE = struct.Struct(">8xi4xb")
_OUTLINE = struct.Struct(">qi5xIhi16xq6xi")
_FAULTS = (ValueError, IndexError, CorruptRecordException)
_timestamp = attrgetter("timestamp")


def whole_batches(place: Place, offset: int, data: memoryview) -> tuple[memoryview, int]:
    """The batches that came whole, and the offset after them. A fetch may end in the middle of one."""
    at, last, total = 0, None, len(data)
    while at + _SIZE.size <= total:
        length, magic = _SIZE.unpack_from(data, at)
        if magic != MAGIC or length < HEADER.size - LENGTH_END:
            if at:
                break  # the good ones go first
            raise _unreadable(place, offset, "it is corrupt, or in a format from before Kafka 0.11")
        if at + LENGTH_END + length > total:
            break
        last, at = at, at + LENGTH_END + length
    if last is None:
        return data[:0], offset
    base, _, _, _, last_delta, _, _ = _OUTLINE.unpack_from(data, last)
    return data[:at], max(offset, base + last_delta + 1)


def chunks(
    place: Place, offset: int, data: memoryview, aborted: list[tuple[int, int]], expander: Expander
) -> Iterator[Chunk]:
    """The records from `offset` on, decoded a little at a time. `data` holds whole batches.

    Everything before an unreadable batch is given before the error is raised.
    """
    aborts = _Aborts(aborted) if aborted else None
    messages: list[Message] = []
    at = size = 0
    while at < len(data):
        base, length, crc, attributes, last_delta, producer, count = _OUTLINE.unpack_from(data, at)
        raw: memoryview | bytes = data[at : (at := at + LENGTH_END + length)]
        try:
            if checksum(raw[CRC_END:]) != crc:
                raise ValueError("its checksum is wrong")
            batch = DefaultRecordBatch(raw)
            hidden = aborts and attributes & TRANSACTIONAL and aborts.hide(producer, base + last_delta, batch)
            if not (hidden or attributes & CONTROL):
                if attributes & CODEC_BITS:
                    batch = DefaultRecordBatch(raw := expander.expand(memoryview(raw), attributes))
                weight = len(raw) + RECORD_BYTES * count
                if weight <= 2 * _CHUNK_BYTES and base >= offset:
                    messages += _all_records(batch, raw)
                    size += weight
                else:
                    for part in _slices(raw, max(1, count * _CHUNK_BYTES // weight), offset):
                        offset = part[-1].offset + 1
                        yield _chunk(place, messages + part, offset, size + weight * len(part) // count)
                        messages, size = [], 0
        except _FAULTS as error:
            yield _chunk(place, messages, offset, size)
            raise _unreadable(place, offset, str(error)) from None
        offset = max(offset, base + last_delta + 1)
        if size >= _CHUNK_BYTES or at == len(data):
            yield _chunk(place, messages, offset, size)
            messages, size = [], 0


def _chunk(place: Place, messages: list[Message], next_offset: int, size: int) -> Chunk:
    if not all(map(_timestamp, messages)):  # the compiled record gives None for -1
        messages = [
            PlainMessage(each.key, each.value, each.headers, -1, each.offset)
            if each.timestamp is None
            else each
            for each in messages
        ]
    return Chunk(place, messages, next_offset, size)


def _all_records(batch: DefaultRecordBatch, raw: memoryview | bytes) -> list[Message]:
    try:
        return list(batch)
    except UnicodeDecodeError:
        return list(plain_records(raw))


def _slices(raw: memoryview | bytes, count: int, offset: int) -> Iterator[list[Message]]:
    """One batch's records from `offset` on, `count` at a time."""
    records: Iterator[Message] = iter(DefaultRecordBatch(raw).__next__, None)
    while True:
        try:
            part = list(islice(records, count))
        except UnicodeDecodeError:
            records = plain_records(raw)
            continue
        if not part:
            return
        if part[0].offset < offset:
            part = [each for each in part if each.offset >= offset]
        if part:
            offset = part[-1].offset + 1
            yield part


def plain_records(batch: memoryview | bytes) -> Iterator[Message]:
    """What the compiled decoder gives for an uncompressed batch, but header names need not be UTF-8."""
    base, *_, attributes, _, first_time, latest_time, _, _, _, count = HEADER.unpack_from(batch)
    data, at = bytearray(batch), HEADER.size

    def number() -> int:
        nonlocal at
        if at >= len(data):
            raise ValueError("a record is cut short")
        value, at = decode_varint(data, at)
        return int(value)

    def field() -> bytes | None:
        nonlocal at
        if (length := number()) < 0:
            return None
        return bytes(data[at : (at := at + length)])

    for _ in range(count):
        end = number() + at
        _, time_delta, offset_delta, key, value = number(), number(), number(), field(), field()
        headers: Headers = [
            ((field() or b"").decode(errors="surrogateescape"), field()) for _ in range(number())
        ]
        if at != end or end > len(data):
            raise ValueError("a record has the wrong length")
        timestamp = latest_time if attributes & APPEND_TIME else first_time + time_delta
        yield PlainMessage(key, value, headers, timestamp, base + offset_delta)


class _Aborts:
    """A producer's records are hidden from the first offset of an aborted transaction to its marker."""

    def __init__(self, aborted: list[tuple[int, int]]) -> None:
        self._ahead = sorted(aborted, key=lambda each: each[1], reverse=True)
        self._producers: set[int] = set()

    def hide(self, producer: int, last_offset: int, batch: DefaultRecordBatch) -> bool:
        while self._ahead and self._ahead[-1][1] <= last_offset:
            self._producers.add(self._ahead.pop()[0])
        if producer not in self._producers:
            return False
        # Compaction can leave a control batch without its marker.
        if batch.is_control_batch and any(marker.key[2:4] == _ABORT for marker in batch):
            self._producers.remove(producer)
        return True


def _unreadable(place: Place, offset: int, why: str) -> RunError:
    return RunError(
        f"cannot read the record batch at {place}:{offset}: {why}. "
        "To go on without it, move past it with `tamis offsets reset`"
    )
