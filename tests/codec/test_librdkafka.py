"""The codec against librdkafka, through a real broker."""

import random
import time

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tamis.kafka import decoding
from tamis.kafka.batches import CODEC_BITS, CODECS, CONTROL, CRC_END, HEADER, LENGTH_END, Decompressor
from tamis.records import PlainMessage
from tests.support.topics import TIME, contents, output

KEEP = {"retention.ms": "-1"}


def sample(count):
    """confluent-kafka can neither send nor give a header name that is not UTF-8."""
    rng = random.Random(count)

    def blob():
        return rng.choice([None, b"", rng.randbytes(rng.randrange(20)), b"x" * rng.randrange(3000)])

    def headers():
        return [(rng.choice(["", "h", "é"]), blob()) for _ in range(rng.randrange(3))]

    return [PlainMessage(blob(), blob(), headers(), TIME + rng.randint(-9999, 9999), n) for n in range(count)]


def producer_for(brokers, **settings):
    return Producer({"bootstrap.servers": brokers, "log_level": 0, "linger.ms": 200} | settings)


def produce(producer, topic, messages, partition=0):
    producer.list_topics(topic, timeout=30)
    for key, value, headers, timestamp, _ in messages:
        producer.produce(topic, value, key, partition, timestamp=timestamp, headers=headers)
    assert producer.flush(60) == 0


@pytest.fixture
def raw(monkeypatch):
    """The batches that were fetched, as the broker sent them, by base offset."""
    found, real = {}, decoding.complete_batches

    def complete_batches(*arguments):
        data, _ = result = real(*arguments)
        while data:
            base, length, *_ = HEADER.unpack_from(data)
            found[base], data = bytes(data[: LENGTH_END + length]), data[LENGTH_END + length :]
        return result

    monkeypatch.setattr(decoding, "complete_batches", complete_batches)
    return found


@pytest.mark.parametrize(("compression", "count"), [("none", 1), *((name, 300) for name in CODECS)])
async def test_it_reads_and_rewrites_librdkafkas_bytes(
    codec, kafka, brokers, unique, raw, compression, count
):
    messages = sample(count)
    await kafka.create(unique, 1, KEEP)
    produce(producer_for(brokers, **{"compression.type": compression}), unique, messages)
    assert await contents(kafka, unique) == {0: messages}
    assert CODECS[compression] in {batch[CRC_END + 1] & CODEC_BITS for batch in raw.values()}
    for base, batch in raw.items():
        due = bytes(Decompressor().decompress(memoryview(batch)))
        fetched, _ = codec.BatchReader(due, 0, verifies=False).read(2**30)
        for records in fetched, codec.from_columns(*zip(*messages[base : base + len(fetched)])):
            (written,) = records.batches(None, [0] * len(records), 2**30)[0]
            assert written[CRC_END:] == due[CRC_END:]


@pytest.mark.parametrize("compression", CODECS)
async def test_librdkafka_reads_its_bytes(codec, connect, brokers, unique, compression):
    messages = sample(300)
    messages[1] = messages[1]._replace(timestamp=-1)
    keys, values, headers, timestamps, _ = zip(*messages)
    broker = await connect(brokers=brokers, kafka_compression=compression)
    await broker.create(unique, 1, KEEP)
    await broker.write(
        [output(unique, values, keys=keys, headers=headers, timestamps=timestamps, partition=0)]
    )
    consumer = Consumer({"bootstrap.servers": brokers, "group.id": unique, "check.crcs": True, "log_level": 0,
                         "enable.auto.commit": False, "fetch.wait.max.ms": 10})  # fmt: skip
    consumer.assign([TopicPartition(unique, 0, OFFSET_BEGINNING)])
    found = [
        (record.key(), record.value(), record.headers() or [], record.timestamp()[1], record.offset())
        for record in consumer.consume(len(messages), 60)
    ]
    consumer.close()
    assert found == messages


async def test_it_reads_the_brokers_own_timestamps_and_markers(codec, kafka, brokers, unique, raw):
    await kafka.create(unique, 1, KEEP | {"message.timestamp.type": "LogAppendTime"})
    producer, messages = producer_for(brokers, **{"transactional.id": unique}), sample(5)
    producer.init_transactions(60)
    start = int(time.time() * 1000)
    for end in producer.abort_transaction, producer.commit_transaction:
        producer.begin_transaction()
        produce(producer, unique, messages)
        end(60)
    found = (await contents(kafka, unique))[0]
    assert [(*message[:3], message.offset - 6) for message in found] == [
        (*due[:3], due.offset) for due in messages
    ]
    assert all(start <= message.timestamp <= time.time() * 1000 for message in found)
    assert raw[5][CRC_END + 1] & CONTROL


async def test_keys_go_to_the_same_partitions(codec, kafka, brokers, unique):
    await kafka.create(unique, 7, KEEP)
    keyed = [message for message in sample(100) if message.key is not None]
    produce(producer_for(brokers, partitioner="murmur2"), unique, keyed, partition=-1)
    found = await contents(kafka, unique)
    assert sum(map(len, found.values())) == len(keyed)
    for partition, messages in found.items():
        assert set(codec.from_columns(*zip(*messages)).partitions(7, [])) == {partition}
