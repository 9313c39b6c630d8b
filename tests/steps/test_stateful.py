"""Dedupe, aggregates and `tamis.State`, with no topics."""

import threading

import pytest

import tamis
from tamis.batch.signals import PausePartition
from tamis.errors import RunError
from tamis.records import TopicPartition
from tamis.state.watermarks import InputProgress
from tests.support.job import Seen
from tests.support.offline import Offline, Outcome, through

BOTH = [TopicPartition("in", 0), TopicPartition("in", 1)]


def dedupe(**settings):
    return {"operator": "dedupe", "name": "once", "key": "$.id", "within": "1h"} | settings


def count(**window):
    window = {"tumbling": "5s", "time": "$.t", "grace": "0s"} | window
    return {"operator": "aggregate", "name": "count", "values": {"n": "count()"}, "window": window}


def with_state(function, operator="map", **state):
    return {
        "operator": operator,
        "name": "mine",
        "uses": function,
        "state": {"key": "key"} | state,
        "retry": {"backoff": 0},
    }


def test_keys_keep_their_types_apart_and_null_keys_pass():
    distinct = [1, "1", True, 9007199254740993, 9007199254740992, 2.1, 2.9, [1], {"a": 1, "b": 2}]
    same = [1.0, "1", 9007199254740993, {"b": 2, "a": 1.0}]
    records = [{"id": each} for each in (*distinct, *same, None)] + [
        {},
        b'{"id": 2.10}',
        b'{"id": 2.1000000000000000001}',
    ]
    outcome = through([dedupe()], records)
    assert [repr(each.get("id")) for each in outcome.values] == [*map(repr, distinct), "None", "None", "2.1"]
    assert outcome.result.counters["once", "dropped"] == len(same) + 1


@pytest.mark.parametrize(("keep", "kept"), [("latest", "b"), ("first", "a")])
def test_order_by_compares_instants_and_the_record_keeps_its_bytes(keep, kept):
    rows = {"a": b'{"id": 1,  "at": "2024-03-05T10:00+02:00"}', "b": b'{"id": 1,  "at": "2024-03-05T09:00Z"}'}
    for order in ("ab", "ba"):
        records = [Seen(rows[each], b"k", [("h", None)], 7) for each in order]
        outcome = through([dedupe(keep=keep, order_by="$.at")], records, bounded=True)
        assert outcome.out == [Seen(rows[kept], b"k", [("h", None)], 7)]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"v": 1}, "the time `$.t` is missing"),
        ({"v": 1, "t": "yesterday"}, "the time `$.t` is 'yesterday', which is not an ISO 8601 time"),
        ({"v": 1, "t": True}, "the time `$.t` is a boolean"),
        ({"v": 1, "t": "2999-01-01"}, "more than an hour ahead of the wall clock"),
        ({"v": 1, "t": 10**30}, "not a time in epoch milliseconds"),
        (
            {"v": "12", "t": 9000},
            "`sum($.v)` needs a number of up to 400 digits, but got text; `coerce` it first",
        ),
        (b'{"v": 1e999999, "t": 9000}', "more than 400 digits"),
    ],
)
def test_a_record_that_cannot_be_aggregated_fails_alone_and_moves_no_clock(record, message):
    with Offline([count() | {"values": {"total": "sum($.v)"}}]) as service:
        outcome = service.send([{"v": 0.1, "t": 1}, record, {"v": 0.2, "t": "1970-01-01T01:00:02+01:00"}])
        assert service.finish().raw == [b'{"total":0.3,"window_start":0,"window_end":5000}']
    assert [message in each for each in outcome.errors] == [True]


def test_a_window_waits_for_the_slowest_partition_and_one_with_lag_is_never_idle():
    with Offline([count()]) as service:
        service.send([{"t": 1000}, {"t": 60_000}])
        service.clock.advance(60)
        assert service.send([], progress=InputProgress(BOTH, lagging=BOTH[1:])).out == []
        closed = service.send(
            [{"t": 2000}, {"t": 5000}], partition=1, progress=InputProgress(BOTH, lagging=BOTH[1:])
        )
        assert closed.values == [{"n": 2, "window_start": 0, "window_end": 5000}]


def test_after_a_silence_only_the_open_windows_have_closed():
    with Offline([count()]) as service:
        service.send([{"t": 1000}])
        service.clock.advance(60)
        assert [each["n"] for each in service.send([], progress=InputProgress(BOTH)).values] == [1]
        outcome = service.send([{"t": 2000}, {"t": 6000}])
        assert [
            each.startswith("late: the time `$.t` is 1970-01-01T00:00:02.000Z") for each in outcome.errors
        ] == [True]
        assert service.finish().values == [{"n": 1, "window_start": 5000, "window_end": 10_000}]


def test_a_step_after_many_windows_sees_them_all_before_its_input_ends():
    each = count() | {"group_by": {"id": "$.id"}}
    total = {"operator": "aggregate", "name": "all", "values": {"n": "sum($.n)"}}
    records = [{"id": n, "t": n} for n in range(25_000)]
    assert through([each, total], records, bounded=True).values == [{"n": 25_000}]


def test_no_rows_count_as_zero():
    step = {"operator": "aggregate", "name": "all", "values": {"n": "count()", "sum": "sum($)"}}
    assert through([step], [], bounded=True).values == [{"n": 0, "sum": None}]


def test_a_result_is_keyed_by_its_group():
    step = {"operator": "aggregate", "name": "all", "values": {"n": "count()"}}
    keys = [
        through([step | {"group_by": by}], [{"a": "x"}]).out[0].key
        for by in ({}, {"a": "$.a"}, {"a": "$.a", "b": "1"})
    ]
    assert keys == [b"all", b"x", b'{"a":"x","b":1}']


def test_expired_keys_leave_memory():
    with Offline([dedupe(within="10s", time="$.t")]) as service:
        service.send([{"id": n, "t": 100 * n} for n in range(100)], progress=InputProgress(BOTH[:1]))
        assert service.keys("once") == 100
        # They go at each sixteenth of `within`. The last of those was at 14,375, when 44 had expired.
        assert len(service.send([{"id": 0, "t": 14_999}], progress=InputProgress(BOTH[:1])).out) == 1
        assert service.keys("once") == 100 - 44 + 1


def test_state_past_its_budget_stops_the_service_and_nothing_is_evicted(monkeypatch):
    monkeypatch.setenv("TAMIS_STATE_MEMORY_MB", "1")
    with Offline([dedupe()]) as service:
        service.send([{"id": "first"}])
        with pytest.raises(RunError, match=r"step once holds 10,001 keys.*TAMIS_STATE_MEMORY_MB"):
            service.send([{"id": n} for n in range(10_000)])
        assert service.keys("once") == 1


def test_a_batch_that_has_to_wait_leaves_the_state_as_it_was():
    waits = [tamis.Retry()]

    def remote(value: dict) -> bool:
        if waits:
            raise waits.pop()
        return True

    with Offline([dedupe(), {"operator": "filter", "uses": remote}]) as service:
        with pytest.raises(PausePartition):
            service.send([{"id": 1}])
        assert service.send([{"id": 1}]).values == [{"id": 1}]


def rose(watermark: int, state: tamis.State) -> bool:
    before = state.get(0)
    state.set(watermark)
    return watermark > before


def test_a_function_has_state_for_each_key():
    records = [
        Seen(value, key) for key, value in ((b"a", 5), (b"b", 1), (b"a", 3), (b"b", 2), (b"a", 4), (None, 9))
    ]
    outcome = through([with_state(rose, "filter")], records)
    assert (outcome.values, outcome.errors) == ([5, 1, 2, 4], ["the state's key `key` is null"])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_record_that_fails_or_is_retried_leaves_the_state_as_it_was(is_async):
    flaky = {"retry": 2, "never": 9}

    def collect(word, state):
        state.set([*state.get([]), word])
        if flaky.get(word):
            flaky[word] -= 1
            raise ConnectionError
        if word == "clear":
            state.delete()
        return {"raise": lambda: 1 / 0, "none": lambda: None, "nan": lambda: float("nan")}.get(
            word, lambda: state.get([])
        )()

    async def collect_async(word, state):
        return collect(word, state)

    words = ["a", "raise", "none", "nan", "retry", "never", "b", "clear", "c"]
    outcome = through(
        [with_state(collect_async if is_async else collect)], [Seen(each, b"k") for each in words]
    )
    assert outcome.values == [["a"], ["a", "retry"], ["a", "retry", "b"], [], ["c"]]
    assert (len(outcome.letters), flaky["never"]) == (4, 6)


def test_a_call_that_timed_out_cannot_change_the_state():
    released = threading.Event()

    def add(n: int, state: tamis.State) -> int:
        state.set(state.get(0) + n)
        if n == 100:
            released.wait()
        return state.get()

    step = with_state(add) | {"timeout": "300ms", "retry": {"attempts": 1}}
    assert through([step], [Seen(n, b"k") for n in (1, 100, 2)]).values == [1, 3]
    released.set()


def test_state_is_forgotten_after_its_ttl():
    records = [Seen(value, b"a", timestamp=time) for value, time in ((5, 0), (4, 999), (3, 1999))]
    with Offline([with_state(rose, "filter", ttl="1s")]) as service:
        assert service.send(records).values == [5, 3]
        service.send([Seen(1, b"b", timestamp=2999)], progress=InputProgress(BOTH[:1]))
        assert service.keys("mine") == 1


def test_state_is_per_partition_only_while_the_key_is_the_sources():
    def rekey(record: tamis.Record):
        return record

    def per_partition(*steps):
        with Offline(list(steps)) as service:
            return service.topology.steps["once"].partitioned

    assert per_partition({"operator": "map", "set": {"a": "1"}}, dedupe(key="key"))
    assert not per_partition(dedupe())
    assert not per_partition({"operator": "map", "key": "$.id"}, dedupe(key="key"))
    assert not per_partition({"operator": "map", "uses": rekey}, dedupe(key="key"))


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize(
    "first",
    [
        dedupe(keep="latest", key="$.t", within="20s", time="$.t"),
        count(tumbling="1s") | {"name": "first", "group_by": {"t": "$.t"}},
        count(tumbling=None, session="500ms") | {"name": "first", "group_by": {"t": "$.t % 3000"}},
    ],
)
def test_a_window_after_a_step_that_holds_records_closes_in_time_and_finds_none_late(first, size):
    second = count(time="$.window_start ?? $.t", grace="1s")
    with Offline([first, second]) as service:
        outcome = Outcome()
        for start in range(0, 120, size):
            for partition in (0, 1):
                records = [{"t": 1000 * n} for n in range(start, start + size) if n % 2 == partition]
                outcome.add(
                    service.send(records, partition=partition, progress=InputProgress(BOTH, lagging=BOTH))
                )
        assert len(outcome.out) > 10
        assert [each["n"] for each in outcome.add(service.finish()).values] == [5] * 24
    assert outcome.errors == []


def test_a_record_with_no_key_needs_no_time():
    assert through([dedupe(time="$.t")], [{"other": 1}]).values == [{"other": 1}]


def test_a_held_record_keeps_the_type_of_its_key():
    steps = [{"operator": "map", "key": "$.id"}, dedupe(keep="latest")]
    outcome = through(
        steps, [{"id": "12"}], bounded=True, topics={"out": {"schema": {"key": {"converter": "json"}}}}
    )
    assert outcome.out[0].key == b'"12"'


def test_a_key_cannot_outgrow_its_changelog_record():
    records = [{"id": 1, "t": (9 - n) * 7_200_000, "text": "x" * 900_000} for n in range(5)]
    outcome = through([dedupe(keep="latest", time="$.t")], records)
    assert (outcome.result.counters["once", "held"], len(outcome.letters)) == (3, 2)
    assert "one key may hold" in outcome.errors[0]


def test_a_group_too_deep_for_its_result_fails_alone():
    step = {"operator": "aggregate", "name": "all", "group_by": {"g": "$"}, "values": {"n": "count()"}}
    assert through([step], [b"[" * 200 + b"]" * 200, 1]).values == [{"g": 1, "n": 1}]


@pytest.mark.parametrize(
    ("value", "named"), [({1: 2}, "a key that is an integer"), ([{"a": {1}}], "a set"), ((1, 2), None)]
)
def test_state_refuses_what_would_not_come_back(value, named):
    outcome = through([with_state(lambda _, state: not state.set(value), "filter")], [Seen(1, b"k")])
    assert outcome.errors == [
        f"state is JSON, and {named} would not come back as it is; convert it first"
    ] * bool(named)


def test_a_function_with_state_notices_an_outage_without_trying_the_whole_batch():
    calls = []

    def remote(value, state):
        calls.append(value)
        raise ConnectionError

    with pytest.raises(PausePartition):
        through([with_state(remote)], [Seen(n, b"k") for n in range(1000)])
    assert len(calls) == 300
