"""Kafka topics and committed offsets as JSON Lines, and back, with every record at its old offset.

In `topics.jsonl`, an object is a topic, and the arrays below it are its records: partition, offset, timestamp,
key, value and headers. Bytes are text where they are UTF-8, else `{"base64": ...}`.
"""

import base64
import json
from collections import defaultdict
from functools import partial

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource, NewTopic, OffsetSpec

from tests.support.machine import eventually

TOPICS, OFFSETS = "topics.jsonl", "offsets.jsonl"


def save(brokers, prefix, folder):
    """Write the topics and groups whose names start with the prefix."""
    admin, lines = AdminClient(_settings(brokers)), []
    for topic, metadata in sorted(admin.list_topics(timeout=30).topics.items()):
        if topic.startswith(prefix):
            ends, records = _read(brokers, topic, len(metadata.partitions))
            lines += [{"topic": topic, "config": _config(admin, topic), "end_offsets": ends}, *records]
    _write_lines(folder / TOPICS, lines)
    groups = sorted(group.group_id for group in admin.list_consumer_groups().result().valid)
    _write_lines(folder / OFFSETS, [_committed(admin, group) for group in groups if group.startswith(prefix)])


def restore_topics(brokers, prefix, folder):
    """Topics with the prefix are deleted first, as a broker may outlive one run of the tests."""
    admin, topics, records = AdminClient(_settings(brokers)), [], defaultdict(list)
    for line in _read_lines(folder / TOPICS):
        if isinstance(line, dict):
            topics.append(line)
        else:
            records[topics[-1]["topic"], line[0]].append(line[1:])
    ends = {
        (topic["topic"], partition): end
        for topic in topics
        for partition, end in enumerate(topic["end_offsets"])
    }
    if leftovers := [name for name in admin.list_topics(timeout=30).topics if name.startswith(prefix)]:
        _results(admin.delete_topics(leftovers))
    wanted = [NewTopic(topic["topic"], len(topic["end_offsets"]), config=topic["config"]) for topic in topics]
    _results(admin.create_topics(wanted))
    _await_end_offsets(admin, dict.fromkeys(ends, 0))
    _write(brokers, prefix, admin, records, ends)


def restore_offsets(brokers, folder):
    admin = AdminClient(_settings(brokers))
    for line in _read_lines(folder / OFFSETS):
        if line["offsets"]:
            eventually(
                partial(_commit, admin, **line), f"the coordinator of {line['group']} to take its offsets"
            )


def _commit(admin, group, offsets):
    """False while a new broker's coordinator is still loading."""
    request = ConsumerGroupTopicPartitions(group, [TopicPartition(*offset) for offset in offsets])
    [answer] = _results(admin.alter_consumer_group_offsets([request]))
    return not any(partition.error for partition in answer.topic_partitions)


def _write(brokers, prefix, admin, records, ends):
    """A gap in the offsets is a transaction marker, so each stretch before a gap goes in a transaction.

    A partition's last stretch has no marker if it reaches the end offset.
    """
    transactions, unmarked, marked_ends = defaultdict(list), [], dict.fromkeys(ends, 0)
    for partition, partition_records in records.items():
        offsets = {offset for offset, *_ in partition_records}
        markers = [offset for offset in range(ends[partition]) if offset not in offsets]
        marked_ends[partition] = markers[-1] + 1 if markers else 0
        for record in partition_records:
            turn = sum(marker < record[0] for marker in markers)
            (transactions[turn] if turn < len(markers) else unmarked).append((*partition, *record))
    if transactions:
        producer = Producer(_settings(brokers) | {"transactional.id": f"{prefix}restore"})
        producer.init_transactions(60)
        producer.list_topics(timeout=30)
        for turn in sorted(transactions):
            producer.begin_transaction()
            _produce(producer, transactions[turn])
            producer.commit_transaction(60)
        _await_end_offsets(admin, marked_ends)
    _produce(Producer(_settings(brokers) | {"enable.idempotence": True}), unmarked)
    _await_end_offsets(admin, ends)


def _produce(producer, records):
    delivered = []

    def on_delivery(error, message):
        delivered.append(error or (message.topic(), message.partition(), message.offset()))

    for topic, partition, _, timestamp, key, value, headers in records:
        headers = [(name, _bytes(header)) for name, header in headers]
        producer.produce(
            topic, _bytes(value), _bytes(key), partition, on_delivery, timestamp=timestamp, headers=headers
        )
    producer.flush(60)
    assert set(delivered) == {record[:3] for record in records}, delivered


def _await_end_offsets(admin, ends):
    """Topics appear, and markers are written, after the broker has answered.

    The client remembers that a topic was unknown, so each try starts with fresh metadata.
    """

    def reached():
        admin.list_topics(timeout=30)
        request = {TopicPartition(*partition): OffsetSpec.latest() for partition in ends}
        answers = admin.list_offsets(request, isolation_level=IsolationLevel.READ_COMMITTED)
        try:
            return ends == {(at.topic, at.partition): end.result().offset for at, end in answers.items()}
        except KafkaException:
            return False

    eventually(reached, f"the end offsets {ends}")


def _read(brokers, topic, partitions):
    """The end offset of each partition, and the committed records."""
    reading = {"group.id": "dump", "enable.partition.eof": True, "enable.auto.commit": False}
    consumer = Consumer(_settings(brokers) | reading | {"fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
    ends, records = {}, []
    while len(ends) < partitions:
        message = consumer.poll(60)
        assert message is not None, f"no end of topic {topic}"
        if message.error():
            assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
            ends[message.partition()] = message.offset()
        else:
            position = [message.partition(), message.offset(), message.timestamp()[1]]
            headers = [[name, _shown(header)] for name, header in message.headers() or []]
            records.append([*position, _shown(message.key()), _shown(message.value()), headers])
    consumer.close()
    return [ends[partition] for partition in range(partitions)], sorted(records)


def _config(admin, topic):
    """What is set on the topic itself."""
    [entries] = _results(admin.describe_configs([ConfigResource("topic", topic)]))
    return {
        name: entry.value
        for name, entry in sorted(entries.items())
        if ConfigSource(entry.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG
    }


def _committed(admin, group):
    [answer] = _results(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
    offsets = [[at.topic, at.partition, at.offset, at.metadata or ""] for at in answer.topic_partitions]
    return {"group": group, "offsets": sorted(offsets)}


def _settings(brokers):
    return {"bootstrap.servers": brokers, "log_level": 0, "retry.backoff.ms": 10}


def _results(futures):
    return [future.result() for future in futures.values()]


def _shown(data):
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def _bytes(shown):
    if isinstance(shown, dict):
        return base64.b64decode(shown["base64"])
    return None if shown is None else shown.encode()


def _write_lines(path, lines):
    text = "".join(json.dumps(line, ensure_ascii=False, separators=(",", ":")) + "\n" for line in lines)
    path.write_text(text, encoding="utf-8")


def _read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
