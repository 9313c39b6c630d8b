"""Commits that are refused, cut short or answered with errors, on a real broker."""

import asyncio

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tamis.errors import RunError, Unavailable
from tamis.records import Place
from tamis.topics.contract import LeaseLost
from tamis.topics.kafka import fetcher, wire
from tamis.topics.kafka.delivery import ExactlyOnce
from tamis.topics.kafka.refusals import Code, Interrupted
from tests.support.topics import contents, join, numbers, output, soon, take, tamper, values


@pytest.fixture
async def member(kafka, names):
    source, sink, group = names
    await kafka.create(source, 1, {})
    await kafka.create(sink, 1, {"max.message.bytes": "2000"})
    await kafka.write([output(source, numbers(10))])
    return await join(kafka, group, source)


def answering(answer):
    async def replacement(send):
        return answer

    return replacement


async def lose_answer(send):
    await send()
    raise Interrupted("the answer was lost")


async def test_a_refused_batch_fails_the_commit_and_its_neighbours_are_aborted(kafka, member, names):
    source, sink, group = names
    lease = await member.lease()
    with pytest.raises(RunError, match=f"{sink}:0: MESSAGE_TOO_LARGE"):
        await lease.commit([output(sink, [b"aborted", b"x" * 5000])], {Place(source, 0): 10})
    with pytest.raises(RunError):
        await lease.commit([], {Place(source, 0): 10})
    await lease.release()
    assert await kafka.offsets(group) == {Place(source, 0): 0}
    await (await member.lease()).commit([output(sink, [b"next"])], {})
    [message] = (await contents(kafka, sink))[0]
    assert (message.value, message.offset) == (b"next", 2)  # after the aborted record and its marker


@pytest.mark.parametrize("code", [Code.NOT_COORDINATOR, Code.COORDINATOR_LOAD_IN_PROGRESS])
async def test_a_coordinator_error_does_not_read_as_no_offset(kafka, member, names, monkeypatch, code):
    source, _, group = names
    await kafka.move(group, {Place(source, 0): 5})
    used = tamper(monkeypatch, wire.OFFSET_FETCH, answering((0, [], code)), times=2)
    assert (await member.lease()).positions == {Place(source, 0): 5}
    assert len(used) == 2


async def test_a_corrupt_partition_costs_its_neighbour_no_records(kafka, names, monkeypatch):
    source, _, group = names
    await kafka.create(source, 2, {})
    await kafka.write([output(source, [b"good", b"bad"], lanes=[0, 1])])

    async def corrupt(send):
        code, parts = await send()
        return code, [
            part._replace(records=memoryview(bytes(part.records).replace(b"bad", b"BAD"))) for part in parts
        ]

    tamper(monkeypatch, wire.FETCH, corrupt, times=99)
    lease = await (await join(kafka, group, source)).lease()
    assert (await take(lease, 1))[0] == [b"good"]
    with pytest.raises(RunError, match=f"{source}:1:0: its checksum is wrong"):
        await take(lease, 1)


async def test_lost_answers_and_moved_leaders_neither_repeat_nor_reorder(kafka, member, names, monkeypatch):
    source, sink, _ = names
    lease = await member.lease()
    moved = answering(([(sink, [(0, Code.NOT_LEADER_OR_FOLLOWER)])], 0))
    used = tamper(monkeypatch, wire.PRODUCE, lose_answer, 3), tamper(monkeypatch, wire.PRODUCE, moved, 2)
    await lease.commit([output(sink, numbers(1000))], {Place(source, 0): 10})
    tamper(monkeypatch, wire.PRODUCE, lose_answer, 2)
    await kafka.write([output(sink, numbers(1000, 2000))])
    assert list(map(len, used)) == [3, 2]
    assert await values(kafka, sink) == numbers(2000)


@pytest.mark.parametrize(("api", "committed"), [(wire.TXN_OFFSET_COMMIT, 0), (wire.END_TXN, 10)])
async def test_the_next_lease_settles_an_unknown_outcome(kafka, member, names, monkeypatch, api, committed):
    source, sink, _ = names
    lease = await member.lease()
    tamper(monkeypatch, api, lose_answer)
    with pytest.raises(Unavailable):
        await lease.commit([output(sink, numbers(10))], {Place(source, 0): 10})
    await lease.release()
    assert (await member.lease()).positions == {Place(source, 0): committed}
    assert await values(kafka, sink) == numbers(committed)


async def test_only_settled_spans_reach_past_an_open_transaction(kafka, member, names, monkeypatch):
    _, sink, _ = names
    lease = await member.lease()
    reached, go_on, end = asyncio.Event(), asyncio.Event(), ExactlyOnce.end

    async def held(delivery):
        reached.set()
        await go_on.wait()
        await end(delivery)

    monkeypatch.setattr(ExactlyOnce, "end", held)
    committing = asyncio.ensure_future(lease.commit([output(sink, [b"open"])], {}))
    await reached.wait()
    await kafka.write([output(sink, [b"behind it"])])
    assert (await kafka.spans(sink))[Place(sink, 0)].end == 0
    assert (await kafka.spans(sink, settled=True))[Place(sink, 0)].end == 2
    restoring = asyncio.ensure_future(values(kafka, sink))
    go_on.set()
    await committing
    assert await restoring == [b"open", b"behind it"]


@pytest.mark.parametrize("positions", [True, False])
@pytest.mark.parametrize("delivery", ["exactly-once", "at-least-once"])
async def test_a_zombies_commit_is_refused(
    connect, brokers, kafka, member, names, monkeypatch, delivery, positions
):
    source, sink, group = names
    zombie = await join(await connect(brokers=brokers, delivery=delivery), group, source)
    lease = await zombie.lease()
    await zombie._membership.leave()  # out of the group, as after a long freeze, and its lease does not know
    await (await member.lease()).commit([output(sink, [b"owner"])], {Place(source, 0): 3})
    with pytest.raises(LeaseLost, match="moved on without this worker"):
        await lease.commit([output(sink, [b"zombie"])], {Place(source, 0): 10} if positions else {})
    await lease.release()
    assert await kafka.offsets(group) == {Place(source, 0): 3}
    assert await values(kafka, sink) == [b"owner"] + [b"zombie"] * (delivery == "at-least-once")


async def test_at_least_once_stores_no_offset_for_refused_output(connect, brokers, kafka, member, names):
    source, sink, group = names
    lease = await (
        await join(await connect(brokers=brokers, delivery="at-least-once"), group, source)
    ).lease()
    await lease.commit([output(sink, [b"a"])], {Place(source, 0): 1})
    with pytest.raises(RunError):
        await lease.commit([output(sink, [b"x" * 5000])], {Place(source, 0): 2})
    assert (await kafka.offsets(group), await values(kafka, sink)) == ({Place(source, 0): 1}, [b"a"])


async def test_a_fetch_error_is_a_reason_and_passes(member, names, monkeypatch):
    place = Place(names[0], 0)
    lease = await member.lease()
    await take(lease, 10)
    refused = wire.Fetched(place, Code.KAFKA_STORAGE_ERROR, -1, [], memoryview(b""))
    tamper(monkeypatch, wire.FETCH, answering((0, [refused])), times=3)
    assert "KAFKA_STORAGE_ERROR" in (await soon(lambda: lease.blocked, "the reason"))[place]
    await soon(lambda: not lease.blocked, "recovery")


async def test_fetching_ahead_stops_at_its_bound(kafka, names, monkeypatch):
    monkeypatch.setattr(fetcher, "AHEAD_BYTES", 100_000)
    source, _, group = names
    await kafka.create(source, 20, {})
    await kafka.write([output(source, [bytes(1000)] * 1000, lanes=list(range(1000)))])
    lease = await (await join(kafka, group, source)).lease()
    await kafka.write([output(source, [b"more"], partition=19)])
    await soon(lambda: lease.ends()[Place(source, 19)] == 51, "the end, though nothing is polled")
    assert sum(chunk.size for chunk in await lease.poll(1)) < 250_000


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
async def test_each_codec_in_and_out_with_another_client(connect, brokers, names, monkeypatch, codec):
    source, sink, group = names
    topics = await connect(brokers=brokers, kafka_compression=codec)
    written = [number.ljust(200) for number in numbers(1000)]
    for topic in (source, sink):
        await topics.create(topic, 1, {})
    producer = Producer({"bootstrap.servers": brokers, "compression.type": codec, "enable.idempotence": True})
    for value in written:
        producer.produce(source, value)
    assert producer.flush(60) == 0
    lease = await (await join(topics, group, source)).lease()
    found, positions = await take(lease, len(written))
    sent = tamper(monkeypatch, wire.PRODUCE, lambda send: send())
    await lease.commit([output(sink, found)], positions)
    assert len(sent[0][-1][Place(sink, 0)]) < 200 * 1000 / 4
    consumer = Consumer(
        {"bootstrap.servers": brokers, "group.id": sink, "check.crcs": True, "fetch.wait.max.ms": 10}
    )
    consumer.assign([TopicPartition(sink, 0, 0)])
    copied = await asyncio.to_thread(consumer.consume, len(written), 60)
    consumer.close()
    assert [message.value() for message in copied] == written
