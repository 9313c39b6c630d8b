"""Encodes outputs as record batches."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from operator import itemgetter
from typing import Any, NamedTuple

from tamis.errors import RunError
from tamis.kafka.batches import COMPRESS, CRC_END, HEADER, LENGTH_END, MAGIC, TRANSACTIONAL, checksum
from tamis.kafka.library import DefaultRecordBatchBuilder, encode_varint
from tamis.records import Headers, Output, TopicPartition
from tamis.topics.contract import TopicInfo
from tamis.topics.rules import partitions_of

_BATCH_BYTES = 1 << 20
_MIN_RECORD_BYTES = 7


class RecordColumns(NamedTuple):
    """Records as parallel sequences, in the argument order of the batch builder's `append`."""

    timestamps: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers]


class ProducerFields(NamedTuple):
    """The header fields that identify a batch's producer. `sequence` is that of the batch's first record."""

    transactional: bool
    producer_id: int
    epoch: int
    sequence: int


@dataclass(slots=True)
class EncodedOutput(Output):
    """An output whose records are held as encoded batches, not in its lists. They still need
    `finalize_batch`.
    """

    batches: dict[TopicPartition, list[bytearray]] = field(default_factory=dict)


NO_PRODUCER = ProducerFields(False, -1, -1, -1)


def finalize_batch(batch: bytearray, producer: ProducerFields) -> int:
    """Write the producer fields, the length and the CRC into a batch. Returns its record count."""
    *start, attributes, last, first_time, last_time, _, _, _, records = HEADER.unpack_from(batch)
    attributes = attributes & ~TRANSACTIONAL | TRANSACTIONAL * producer.transactional
    HEADER.pack_into(batch, 0, *start, attributes, last, first_time, last_time, *producer[1:], records)
    struct.pack_into(">i", batch, LENGTH_END - 4, len(batch) - LENGTH_END)
    struct.pack_into(">I", batch, CRC_END - 4, checksum(memoryview(batch)[CRC_END:]))
    return int(records)


def split(outputs: Sequence[Output], topic: TopicInfo) -> dict[TopicPartition, RecordColumns]:
    """Group the records of one topic's outputs by partition, keeping their order."""
    per_output = [
        RecordColumns(output.timestamps, output.keys, output.values, output.headers) for output in outputs
    ]
    columns = (
        per_output[0]
        if len(per_output) == 1
        else RecordColumns(*(list(chain(*parts)) for parts in zip(*per_output)))
    )
    rows: defaultdict[int, list[int]] = defaultdict(list)
    for row, partition in enumerate(chain(*(partitions_of(output, topic.partitions) for output in outputs))):
        rows[partition].append(row)
    if max(rows) >= topic.partitions:
        raise RunError(f"partition {topic.name}:{max(rows)} does not exist")
    return {
        TopicPartition(topic.name, partition): columns if len(rows) == 1 else _pick(columns, picked)
        for partition, picked in rows.items()
    }


def _pick(columns: RecordColumns, rows: list[int]) -> RecordColumns:
    pick: Any = itemgetter(*rows) if len(rows) > 1 else itemgetter(slice(rows[0], rows[0] + 1))
    return RecordColumns(*map(pick, columns))


def next_sequence(sequence: int, records: int) -> int:
    """Return the sequence number after `records` more records. It wraps to 0, and is never negative."""
    return (sequence + records) & 0x7FFFFFFF


def batches(columns: RecordColumns, codec: int, limit: int) -> Iterator[bytearray]:
    """Yield record batches of at most `limit` bytes, except for a single record that is larger.

    They still need `finalize_batch`.
    """
    limit = min(limit, _BATCH_BYTES)
    done, total, window = 0, len(columns.keys), max(1, limit // _MIN_RECORD_BYTES)
    while done < total:
        rest = RecordColumns(*map(itemgetter(slice(done, done + window)), columns)) if done else columns
        batch, taken = compiled_batch(rest, limit) or python_batch(rest, limit)
        yield _compressed(batch, codec) if codec else batch
        done, window = done + taken, 2 * taken + 64


def compiled_batch(columns: RecordColumns, limit: int) -> tuple[bytearray, int] | None:
    """Build a batch of as many leading records as fit, and return it with their count.

    Returns None for what aiokafka's compiled builder cannot write: a header name that is not UTF-8, or -1 as
    the first timestamp, which it treats as unset.
    """
    if columns.timestamps[0] == -1:
        return None
    builder = DefaultRecordBatchBuilder(MAGIC, 0, *NO_PRODUCER, limit)
    # `build` returns the builder's own buffer. Called after the appends, it would run a slow CRC over them.
    batch = builder.build()
    numbers = count()
    try:
        all(map(builder.append, numbers, *columns))  # `append` returns None once the batch is full
    except UnicodeEncodeError:
        return None
    return _write_header(batch, columns.timestamps[: next(numbers) - 1])


def python_batch(columns: RecordColumns, limit: int) -> tuple[bytearray, int]:
    """Do what `compiled_batch` does in pure Python, for any records."""
    batch, first, taken = bytearray(HEADER.size), columns.timestamps[0], 0
    for timestamp, key, value, headers in zip(*columns):
        record = _record(timestamp - first, taken, key, value, headers)
        if taken and len(batch) + len(record) >= limit:
            break
        batch += record
        taken += 1
    return _write_header(batch, columns.timestamps[:taken])


def _write_header(batch: bytearray, timestamps: Sequence[int]) -> tuple[bytearray, int]:
    taken, times = len(timestamps), (timestamps[0], max(timestamps))
    HEADER.pack_into(batch, 0, 0, 0, -1, MAGIC, 0, 0, taken - 1, *times, *NO_PRODUCER[1:], taken)
    return batch, taken


def _record(
    time_delta: int, number: int, key: bytes | None, value: bytes | None, headers: Headers
) -> bytearray:
    body = bytearray(1)

    def put(data: bytes | None) -> None:
        encode_varint(-1 if data is None else len(data), body.append)
        body.extend(data or b"")

    encode_varint(time_delta, body.append)
    encode_varint(number, body.append)
    put(key)
    put(value)
    encode_varint(len(headers), body.append)
    for name, content in headers:
        put(name.encode(errors="surrogateescape"))
        put(content)
    record = bytearray()
    encode_varint(len(body), record.append)
    return record + body


def _compressed(batch: bytearray, codec: int) -> bytearray:
    compressed = batch[: HEADER.size]
    compressed += memoryview(COMPRESS[codec](memoryview(batch)[HEADER.size :]))
    if len(compressed) >= len(batch):
        return batch
    compressed[CRC_END + 1] |= codec
    return compressed
