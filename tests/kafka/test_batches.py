"""Record batches, with no broker."""

import struct

import cramjam
import pytest
from aiokafka.partitioner import murmur2
from hypothesis import given
from hypothesis import strategies as st

from tamis.errors import RunError
from tamis.kafka import batches, decoding, encoding, library, unread
from tamis.kafka.batches import CODECS, CONTROL, CRC_END, HEADER, TRANSACTIONAL, Decompressor
from tamis.records import TopicPartition
from tamis.topics.rules import partitions_of
from tests.support.topics import TIME, fields, numbers, output

TP = TopicPartition("t", 0)
PRODUCER = encoding.ProducerFields(False, 7, 0, 0)
blobs = st.none() | st.binary(max_size=200)
any_names = st.binary(max_size=4).map(lambda name: name.decode(errors="surrogateescape"))


def records(names, earliest):
    times = st.integers(earliest, 2) | st.integers(0, 2**62)
    return st.lists(st.tuples(times, blobs, blobs, st.lists(st.tuples(names, blobs), max_size=3)), min_size=1)


def batch(base, values, *, producer=7, attributes=0, key=None, name="h", codec=0):
    count = len(values)
    columns = encoding.RecordColumns([TIME] * count, [key] * count, values, [[(name, None)]] * count)
    data, _ = encoding.python_batch(columns, 2**30)
    struct.pack_into(">q", data, 0, base)
    struct.pack_into(">h", data, CRC_END, attributes)
    return sealed(encoding._compressed(data, codec) if codec else data, producer)


def sealed(data, producer=7):
    transactional = bool(data[CRC_END + 1] & TRANSACTIONAL)
    encoding.finalize_batch(data, PRODUCER._replace(producer_id=producer, transactional=transactional))
    return data


def marker(base, producer, *, commit):
    key = struct.pack(">hh", 0, commit)
    return batch(base, [b""], producer=producer, attributes=TRANSACTIONAL | CONTROL, key=key)


def decode(*parts, offset=0, aborted=()):
    data, _ = decoding.complete_batches(TP, offset, memoryview(b"".join(parts)))
    return decoding.chunks(TP, offset, data, list(aborted), Decompressor())


def seen(chunks):
    return [message.value for chunk in chunks for message in chunk.messages]


def test_the_codecs_are_the_compiled_ones():
    assert "_crecords" in library.DefaultRecordBatch.__module__
    assert "_crecords" in library.DefaultRecordBatchBuilder.__module__


@given(st.binary(max_size=40), st.integers(1, 500))
def test_partitions_are_those_of_a_plain_murmur2(key, count):
    due = (murmur2(key) & 0x7FFFFFFF) % count
    assert partitions_of(output("t", [b""], keys=[key]), count) == [due]
    assert partitions_of(output("t", [b""] * 2, keys=[key, None]), count) == [due, 0]


@given(records(st.text(max_size=4), 0), st.integers(1, 2000))
def test_the_compiled_and_plain_codecs_agree(rows, limit):
    columns = encoding.RecordColumns(*zip(*rows))
    data, taken = encoding.compiled_batch(columns, limit)
    assert (data, taken) == encoding.python_batch(columns, limit)
    compiled = [(*fields(record), record.offset) for record in library.DefaultRecordBatch(data)]
    assert compiled == list(unread.python_records(data))


@given(records(any_names, -1), st.integers(1, 2000), st.sampled_from(sorted(CODECS.values())))
def test_any_records_survive_batching(rows, limit, codec):
    found = []
    for data in encoding.batches(encoding.RecordColumns(*zip(*rows)), codec, limit):
        count = encoding.finalize_batch(data, PRODUCER._replace(sequence=len(found)))
        assert HEADER.unpack_from(data)[-4:] == (*PRODUCER[1:3], len(found), count)
        assert len(data) <= limit or count == 1
        found += (fields(message) for chunk in decode(data) for message in chunk.messages)
    assert found == [(key, value, headers, timestamp) for timestamp, key, value, headers in rows]


def test_sequence_numbers_go_round_to_zero():
    assert [encoding.next_sequence(2**31 - 2, records) for records in (1, 2, 3)] == [2**31 - 1, 0, 1]


@given(records(st.text(max_size=4), 0))
def test_a_batch_stamped_afterwards_is_the_one_that_the_library_builds(rows):
    (late,) = encoding.batches(encoding.RecordColumns(*zip(*rows)), 0, 2**20)
    encoding.finalize_batch(late, PRODUCER)
    builder = library.DefaultRecordBatchBuilder(batches.MAGIC, 0, *PRODUCER, 2**20)
    for number, row in enumerate(rows):
        builder.append(number, *row)
    assert late == builder.build()


def test_a_fetch_may_begin_and_end_inside_a_batch():
    chunks = list(decode(batch(0, numbers(5)), batch(5, numbers(5, 9))[:-1], offset=3))
    assert (seen(chunks), chunks[-1].next_offset) == (numbers(3, 5), 5)


def test_aborted_records_and_markers_are_passed_over():
    def written(base, value, producer):
        return batch(base, [value], producer=producer, attributes=TRANSACTIONAL)

    parts = [written(0, b"no", 1), written(1, b"other", 2), written(2, b"no", 1), marker(3, 1, commit=False)]
    parts += [written(4, b"yes", 1), marker(5, 2, commit=True), marker(6, 1, commit=True)]
    chunks = list(decode(*parts, aborted=[(1, 0)]))
    assert (seen(chunks), chunks[-1].next_offset) == ([b"other", b"yes"], 7)


def test_a_control_batch_emptied_by_compaction_is_no_abort_and_no_obstacle():
    empty = marker(0, 1, commit=False)[: HEADER.size]
    struct.pack_into(">i", empty, HEADER.size - 4, 0)
    hidden = batch(1, [b"no"], producer=1, attributes=TRANSACTIONAL)
    parts = sealed(empty, 1), hidden, marker(2, 1, commit=False), batch(3, [b"yes"])
    assert seen(decode(*parts, aborted=[(1, 0)])) == [b"yes"]


def test_a_corrupt_batch_is_an_error_after_the_records_before_it():
    bad = batch(2, [b"secret"])
    bad[-5] ^= 1
    chunks = decode(batch(0, numbers(2)), bad, batch(3, [b"after"]))
    assert seen([next(chunks)]) == numbers(2)
    with pytest.raises(RunError, match="batch at t:0:2: its checksum is wrong"):
        next(chunks)


def test_the_format_from_before_batches_is_refused():
    old = batch(0, [b"x"])
    old[16] = 1
    with pytest.raises(RunError, match=r"before Kafka 0\.11"):
        decode(old)


@pytest.mark.parametrize("name", ["h", "\udcff"])
def test_a_highly_compressed_batch_comes_a_little_at_a_time(name):
    written = [number.ljust(5000) for number in numbers(2000)]
    chunks = list(decode(batch(0, written, codec=CODECS["zstd"], name=name), offset=100))
    assert seen(chunks) == written[100:]
    assert max(len(chunk.messages) for chunk in chunks) * 5000 < 300_000
    assert all(chunk.next_offset == chunk.messages[-1].offset + 1 for chunk in chunks if chunk.messages)


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_batch_that_expands_past_the_limit_is_refused(monkeypatch, codec):
    monkeypatch.setattr(batches, "MAX_DECOMPRESSED_BYTES", 1 << 20)
    with pytest.raises(RunError, match="over 1 MiB"):
        list(decode(batch(0, [bytes(2 << 20)], codec=CODECS[codec])))


def test_snappy_without_java_framing_is_read_too():
    data = batch(0, numbers(50), attributes=CODECS["snappy"])
    data[HEADER.size :] = bytes(cramjam.snappy.compress_raw(data[HEADER.size :]))
    assert seen(decode(sealed(data))) == numbers(50)
