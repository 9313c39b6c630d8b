"""The scripted faults of the in-memory broker."""

import asyncio

import pytest

from tamis.errors import Unavailable
from tamis.records import TopicPartition
from tamis.topics.contract import PartitionsLost
from tests.support.memory_broker import MemoryBroker
from tests.support.topics import join, numbers, output, take, values

TP = TopicPartition("in", 0)
OUTPUTS = [output("out", [b"x"])]


@pytest.fixture
async def broker():
    broker = MemoryBroker()
    for topic in ("in", "out"):
        await broker.create(topic, 1, {})
    await broker.write([output("in", numbers(5))])
    return broker


@pytest.fixture
async def member(broker):
    return await join(broker, "group", "in")


async def waiting_poll(session):
    """A task whose poll has found nothing to return."""
    await take(session, 5)
    polling = asyncio.create_task(session.poll(600))
    for _ in range(3):
        await asyncio.sleep(0)
    assert not polling.done()
    return polling


async def test_a_failed_commit_applies_nothing_and_ends_its_session(broker, member):
    broker.fail_commit(times=2)
    for _ in range(2):
        session = await member.session()
        with pytest.raises(Unavailable, match="commit failed"):
            await session.commit(OUTPUTS, {TP: 5})
        with pytest.raises(Unavailable):
            await session.poll(0)
    assert (broker.commits, await values(broker, "out")) == ([], [])
    await (await member.session()).commit(OUTPUTS, {TP: 5})
    assert (broker.commits, broker.sessions_opened) == ([(OUTPUTS, {TP: 5})], 3)


async def test_a_commit_whose_response_is_lost_is_applied(broker, member):
    broker.lose_commit_response()
    with pytest.raises(Unavailable):
        await (await member.session()).commit(OUTPUTS, {TP: 5})
    assert ((await member.session()).positions, await values(broker, "out")) == ({TP: 5}, [b"x"])


@pytest.mark.parametrize("fenced", [False, True])
async def test_a_held_commit_is_applied_on_release_unless_it_was_fenced(broker, member, fenced):
    hold = broker.hold_commit()
    committing = asyncio.create_task((await member.session()).commit(OUTPUTS, {TP: 5}))
    await hold.reached.wait()
    assert broker.commits == []
    (broker.fence if fenced else broker.revoke)()
    hold.release()
    await asyncio.wait([committing])
    assert isinstance(committing.exception(), PartitionsLost) == fenced
    assert await broker.offsets("group") == {TP: 0 if fenced else 5}


@pytest.mark.parametrize(("fault", "error"), [("fail_poll", Unavailable), ("fence", PartitionsLost)])
async def test_a_fault_ends_a_waiting_poll_and_spares_the_next_session(broker, member, fault, error):
    polling = await waiting_poll(await member.session())
    getattr(broker, fault)()
    with pytest.raises(error):
        await polling
    await take(await member.session(), 5)
    assert broker.records_delivered == 10


async def test_a_revoke_ends_a_waiting_poll(broker, member):
    session = await member.session()
    polling = await waiting_poll(session)
    broker.revoke()
    assert (await polling, session.revoked.is_set()) == ([], True)


async def test_blocked_stale_and_paused_partitions_deliver_nothing(broker, member):
    session = await member.session()
    broker.block(TP, "no leader")
    assert (session.blocked, await session.poll(0)) == ({TP: "no leader"}, [])
    broker.restore(TP)
    broker.make_stale(TP)
    await broker.write([output("in", numbers(5, 6))])
    assert (session.stale_partitions(), session.ends(), await session.poll(0)) == ({TP}, {TP: 5}, [])
    broker.restore(TP)
    session.pause(TP)
    assert (broker.paused, session.ends(), await session.poll(0)) == ({TP}, {TP: 6}, [])
    session.resume(TP)
    assert (await take(session, 6))[0] == numbers(6)


async def test_polls_are_capped(broker, member):
    broker.max_poll_records = 2
    session = await member.session()
    assert [chunk.next_offset for _ in range(4) for chunk in await session.poll(0)] == [2, 4, 5]


async def test_an_idle_poll_waits_under_the_given_timeout():
    waits = []
    broker = MemoryBroker(timeout=lambda seconds: waits.append(seconds) or asyncio.timeout(0))
    await broker.create("in", 1, {})
    session = await (await join(broker, "group", "in")).session()
    assert (await session.poll(600), waits) == ([], [600])
