"""Encodes outputs as record batches."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tamis import codec
from tamis.errors import RunError
from tamis.kafka.batches import COMPRESS, CRC_END, HEADER, LENGTH_END, TRANSACTIONAL, checksum
from tamis.output import Output
from tamis.records import TopicPartition
from tamis.topics.contract import RECORD_OVERHEAD, TopicInfo

_BATCH_BYTES = 1 << 20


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


def batches(
    outputs: Sequence[Output], topic: TopicInfo, compression: int
) -> dict[TopicPartition, list[bytearray]]:
    """Encode one topic's outputs as batches that it accepts, in order. They still need `finalize_batch`."""
    encoded = [output.encoded() for output in outputs]
    records, values = codec.concatenate([part for part, _ in encoded]), encoded[0][1]
    partitions = outputs[0].partitions(topic.partitions)
    if len(outputs) > 1:
        values = [value for part, own in encoded for value in (part.values() if own is None else own)]
        partitions = [number for output in outputs for number in output.partitions(topic.partitions)]
    found = records.batches(values, partitions, min(topic.max_record_bytes + RECORD_OVERHEAD, _BATCH_BYTES))
    if max(found, default=0) >= topic.partitions:
        raise RunError(f"partition {topic.name}:{max(found)} does not exist")
    return {
        TopicPartition(topic.name, number): [_compressed(batch, compression) for batch in own]
        if compression
        else own
        for number, own in found.items()
    }


def next_sequence(sequence: int, records: int) -> int:
    """Return the sequence number after `records` more records. It wraps to 0, and is never negative."""
    return (sequence + records) & 0x7FFFFFFF


def _compressed(batch: bytearray, compression: int) -> bytearray:
    compressed = batch[: HEADER.size]
    compressed += memoryview(COMPRESS[compression](memoryview(batch)[HEADER.size :]))
    if len(compressed) >= len(batch):
        return batch
    compressed[CRC_END + 1] |= compression
    return compressed
