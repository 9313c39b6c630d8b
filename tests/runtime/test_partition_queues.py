"""The records that wait in a worker, while partitions are held and room runs out."""

from hypothesis import given
from hypothesis import strategies as st

from tamis.batch.signals import PausePartition
from tamis.records import PlainMessage, TopicPartition
from tamis.runtime.partition_queues import PartitionQueues
from tamis.topics.contract import Chunk

A, B, C = PLACES = [TopicPartition("in", number) for number in range(3)]


def chunk(tp, start, stop):
    """Every third offset is a marker's."""
    messages = [PlainMessage(None, b"x" * 10, [], 0, offset) for offset in range(start, stop) if offset % 3]
    return Chunk(tp, messages, stop, 10 * len(messages))


def test_partitions_that_keep_trying_take_turns_with_the_others():
    inbox, served = PartitionQueues(), []
    inbox.add(chunk(tp, 1, 3) for tp in PLACES)
    for tp in A, B:
        inbox.hold(PausePartition(tp, 1, 0, "down"))
    for _ in range(4):
        cuts, is_probe = inbox.next_batch(1, 1000)
        if is_probe:
            inbox.hold(PausePartition(cuts[0].tp, 1, 0, "down"))
        else:
            inbox.remove(cuts)
        served.append(cuts[0].tp)
    assert served == [C, A, B, C]


def test_a_waiting_partition_is_fetched_until_its_probe_is_full():
    """Else one record that always fails could hide for ever that an outage is over."""
    inbox = PartitionQueues()
    inbox.add([chunk(A, 1, 2)])
    inbox.hold(PausePartition(A, 1, 0, "down", probe=3))
    assert inbox.crowded(10_000) == set()
    inbox.add([chunk(A, 2, 5)])
    assert inbox.crowded(10_000) == {A}


ACTIONS = st.tuples(
    st.sampled_from(["fetch", "run", "wait", "shed"]), st.sampled_from(PLACES), st.integers(1, 9)
)


@given(st.lists(ACTIONS, min_size=20, max_size=80))
def test_every_record_is_given_once_and_in_order(actions):
    inbox, fetched, done = PartitionQueues(), dict.fromkeys(PLACES, 0), {tp: [] for tp in PLACES}

    def run(cuts):
        inbox.remove(cuts)
        for tp, messages, next_offset in cuts:
            done[tp] += [each.offset for each in messages]
            assert done[tp] == [offset for offset in range(next_offset) if offset % 3]

    for action, tp, number in actions:
        cuts, _ = inbox.next_batch(number, 60)
        assert inbox.has_batch == bool(cuts)
        offered = [(cut.tp, each.offset) for cut in cuts for each in cut.messages]
        if action == "fetch":
            inbox.add([chunk(tp, fetched[tp], fetched[tp] + number)])
            fetched[tp] += number
        elif action == "wait" and offered:
            inbox.hold(PausePartition(*offered[-1], 0, "down", probe=1 + number % 3))
        elif action == "shed":
            fetched |= inbox.make_room(0)
        else:
            run(cuts)
    while cuts := inbox.next_batch(5, 60)[0]:
        run(cuts)
    assert done == {tp: [offset for offset in range(fetched[tp]) if offset % 3] for tp in PLACES}
    assert inbox.size == 0
