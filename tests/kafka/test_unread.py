"""Records that are made only when asked for are the same records."""

from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.errors import Unreadable
from tamis.kafka import decoding, encoding, unread
from tamis.kafka.batches import HEADER, Decompressor
from tamis.records import PlainMessage, TopicPartition
from tamis.runtime.partition_queues import PartitionQueues
from tests.support.topics import TIME, fetched, fields, numbers, record_batches

PLACE = TopicPartition("in", 0)
COUNT, FIRST_LENGTH = HEADER.size - 1, HEADER.size
blobs = st.none() | st.binary(max_size=20)
names = st.sampled_from(["h", "h", "h", "\udcff"])
rows = st.tuples(blobs, blobs, st.lists(st.tuples(names, blobs), max_size=1), st.integers(-1, 2))
ends = st.none() | st.integers(-30, 30)
slices = st.builds(slice, ends, ends, st.sampled_from([None, None, None, 2, -1]))


def plain(messages):
    return [PlainMessage(*fields(record), record.offset) for record in messages]


@given(st.lists(rows, min_size=1, max_size=40), st.integers(1, 400), slices, slices)
def test_any_part_of_them_read_in_any_way(given_rows, limit, first, second):
    written = [PlainMessage(*row, offset) for offset, row in enumerate(given_rows)]
    (chunk,) = fetched(PLACE, record_batches(written, limit))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unread, "_PIECE_BYTES", 1)
        for lazy, due in (chunk.messages, written), (chunk.messages[first][second], written[first][second]):
            assert (len(lazy), plain(lazy)) == (len(due), due)
            assert plain(lazy[index] for index in range(-len(due), len(due))) == due * 2
            if isinstance(lazy, unread.LazyRecords):
                assert plain(lazy.sifted(list)) == [record for record in due if record.value]


def test_those_that_stay_in_the_inbox_let_go_of_the_answer_that_they_came_in():
    inbox, answers = PartitionQueues(), []
    for offset in range(10):
        answers += record_batches([PlainMessage(None, b"x", [], TIME, offset)], 1000)
        inbox.add(decoding.chunks(PLACE, offset, memoryview(answers[-1]), [], Decompressor()))
    for answer in answers[:-3]:
        answer.clear()  # it cannot be resized while any view of it lives
    assert [record.offset for cut in inbox.next_batch(10)[0] for record in cut.messages] == list(range(10))


def test_a_whole_chunk_stays_unread_when_it_is_cut():
    written = [PlainMessage(None, b"x", [], TIME, offset) for offset in range(3)]
    inbox = PartitionQueues()
    inbox.add(fetched(PLACE, record_batches(written, 1)))
    assert [type(cut.messages) for cut in inbox.next_batch(3)[0]] == [unread.LazyRecords]


def test_a_large_batch_taken_a_few_at_a_time_is_not_read_again_for_each(monkeypatch):
    written = [PlainMessage(None, value, [], TIME, offset) for offset, value in enumerate(numbers(500))]
    (chunk,) = fetched(PLACE, record_batches(written, 2**20))
    monkeypatch.setattr(unread, "DefaultRecordBatch", opened := Mock(wraps=unread.DefaultRecordBatch))
    assert [
        record for start in range(0, 500, 10) for record in plain(chunk.messages[start : start + 10])
    ] == written
    assert opened.call_count == 3  # for each of the first two slices, and once for all the rest


def malformed(at, change):
    """Batches of ten records, each with a right checksum. The fourth does not hold what it says."""
    written = [PlainMessage(None, value, [], TIME, offset) for offset, value in enumerate(numbers(10, 60))]
    batches = [record_batches(written[start : start + 10], 1000)[0] for start in range(0, 50, 10)]
    batches[3][at] += change
    encoding.finalize_batch(batches[3], encoding.NO_PRODUCER)
    return batches


@pytest.mark.parametrize(("at", "change"), [(COUNT, 1), (COUNT, -1), (FIRST_LENGTH, 2)])
@pytest.mark.parametrize("count", [4, 5])
def test_a_malformed_batch_is_an_error_only_for_who_reads_it(at, change, count):
    (chunk,) = fetched(PLACE, malformed(at, change)[:count])
    assert [record.value for record in chunk.messages[:30]] == numbers(10, 40)
    with pytest.raises(Unreadable, match="batch at in:0:30"):
        list(chunk.messages)
