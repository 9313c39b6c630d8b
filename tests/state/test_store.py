"""`StateStore` with its timers, against plain dictionaries."""

import math

from hypothesis import given, settings
from hypothesis import strategies as st

from tamis.records import TopicPartition
from tamis.state.key_value import MemoryStore
from tamis.state.store import HEADER_KEY, StateStore
from tamis.state.timers import FOREVER, TimerStore, decode_timer, encode_timer
from tamis.state.watermarks import WatermarkTracker
from tamis.testing.clock import ManualClock

TP = TopicPartition("in", 0)
KEYS = [b"a", b"b", b"c", b"dd"]
times = st.integers(-2, 2) | st.just(FOREVER)
entries = st.builds(lambda time, payload: encode_timer(time) + payload, times, st.binary(max_size=2))
actions = st.one_of(
    st.dictionaries(st.sampled_from(KEYS), st.none() | entries),  # put
    st.integers(-2, 2),  # a record's time
    st.sampled_from(["commit", "rollback", "restore"]),
)


def new_store(changelog=()):
    store = StateStore("step", MemoryStore(), TimerStore(), WatermarkTracker(ManualClock(0)))
    for changes in changelog:
        store.restore(dict(changes))
    return store


def assert_holds(store, expected, stream_time):
    assert store.get_many(KEYS) == list(map(store.get, KEYS)) == list(map(expected.get, KEYS))
    assert (len(store), store.stream_time(TP)) == (len(expected), stream_time)
    assert store.size == sum(len(key) + len(value) + 200 for key, value in expected.items())
    for until in range(-3, 3):
        due = sorted((time, key) for key, value in expected.items() if (time := decode_timer(value)) <= until)
        assert store.expired(until, math.inf) == [key for _, key in due]
        assert store.latest_timer(until) == (due[-1][0] if due else None)


@settings(max_examples=150)
@given(st.lists(actions, min_size=8, max_size=25))
def test_it_holds_what_a_dict_would_through_commits_rollbacks_and_restores(actions):
    store, changelog = new_store(), [{HEADER_KEY: b"{}"}]
    committed = expected, stream_time = {}, None
    for action in actions:
        match action:
            case dict():
                store.put_many(action)
                expected = {key: value for key, value in (expected | action).items() if value}
            case int():
                stream_time = action if stream_time is None else max(action, stream_time)
                assert store.advance(TP, [action]) == [stream_time]
            case "commit":
                changelog.append(store.commit())
                committed = expected, stream_time
            case "rollback":
                store.rollback()
                expected, stream_time = committed
            case "restore":
                store = new_store(changelog)
                expected, stream_time = committed
        assert_holds(store, expected, stream_time)
    compacted = {key: value for changes in changelog for key, value in changes.items()}
    assert_holds(new_store([compacted]), *committed)


def test_a_commit_gives_each_changed_key_once_and_nothing_if_none_changed():
    store, value = new_store(), encode_timer(1)
    store.put_many({b"a": encode_timer(0), b"b": value})
    store.put_many({b"a": value, b"b": None})
    assert store.commit() == {b"a": value, b"b": None}
    store.advance(TP, [5])
    assert store.commit() == {b"\0notes": b'{"in:0":5}'}
    store.advance(TP, [4])
    assert store.commit() == {}
