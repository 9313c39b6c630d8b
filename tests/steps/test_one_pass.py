"""The one pass over a run of functions, and sifting records while they are read, give what the steps give one
after another."""

import dataclasses
import datetime
import gc
import json
import threading
import weakref

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tamis
from tamis.batch.signals import BatchContext, Cancelled, PausePartition
from tamis.kafka import unread
from tamis.steps.calling import one_pass
from tests.support.job import Seen
from tests.support.offline import Offline


class Event(msgspec.Struct):
    n: int
    x: float = 0.0
    tag: str = ""


@dataclasses.dataclass
class Plain:
    n: int


def odd(value: dict) -> bool:
    return value["n"] % 2 == 1


def truthy(value):
    return 6 // value["n"] > 1 and [value]


def asks(value: dict) -> bool:
    return "x" in value and value.get("x", 0) != 2 and value.get("n") != 3


def extend(value: dict) -> dict:
    value["half"] = value["n"] / 2
    return value


def edit(value: dict) -> dict:
    return {**value, "n": value["n"] + 1, "copy": value.get("x")}


def spoil(value: dict):
    return {0: None, 1: {"n": float("nan")}, 2: {"n": 2, "on": datetime.date(2026, 1, 1)}}.get(
        value["n"], value
    )


def unusual(value: dict):
    return {3: tamis.TOMBSTONE, 4: "text"}.get(value["n"], value)


def same(value: dict) -> dict:
    return value


def typed_small(event: Event) -> bool:
    return event.n < 4


def typed_tag(event: Event) -> Event:
    event.tag, event.x = "seen", event.x if event.n else float("inf")
    return event


def typed_add(event: Event) -> Event:
    event.tag = "seen"
    return event


def typed_other(event: Event):
    return {"n": event.n} if event.n % 2 else Plain(event.n)


def plain_next(value: Plain) -> Plain:
    return Plain(value.n + 1)


STEPS = [
    *(
        {"operator": "filter", "uses": each, "negate": negate}
        for each in (odd, truthy, asks, typed_small)
        for negate in (False, True)
    ),
    *(
        {"operator": "map", "uses": each}
        for each in (same, extend, edit, spoil, unusual, typed_tag, typed_add, typed_other, plain_next)
    ),
    {"operator": "filter-map", "uses": spoil},
    *(
        {"operator": "filter", "negate": negate, **how}
        for how in ({"expression": "$.n != 5"}, {"expression": "6 / $.n > $.x"}, {"field": "x"})
        for negate in (False, True)
    ),
]
ODD_RECORDS = [
    None,
    b"",
    b"[1]",
    b"null",
    b'{"n":',
    b'{"n":"1"}',
    b'{"n":1,"s":"\xff"}',
    b'{"n":1,"s":"\xc3\xa9"}',
    b"{}",
]
ODD_RECORDS += [
    b'{"n":1,"x":12345678901234567.89}',
    b'{"n":3,"x":1e999}',
    b'{"n":1,"x":1e-999}',
    b'{"n":1,"far":1e999,"exact":0.10000000000000000001}',
    b'{"n":2,"\\u006e":1,"x":1}',
    b'{"n":1,"x":1.0,"more":null}',
    b'{"n":5,"x":0.5}\n',
    b'{"n":5,"x":0.5,"tag":"seen"} ',
    b'{ "n": 1, "x": 1.50 }',
]
ODD_RECORDS += [b'{"n":1,"d":' + b"[" * 250 + b"]" * 250 + b"}", b'{"n":1,"big":' + b"9" * 4400 + b"}"]
USUAL = st.builds(
    lambda n, x: json.dumps({"n": n, "x": x}, separators=(",", ":")).encode(),
    st.integers(0, 5),
    st.sampled_from([0.5, 2, None]),
)


@pytest.fixture(autouse=True)
def any_batch(monkeypatch):
    monkeypatch.setattr(one_pass, "SMALLEST_BATCH", 1)
    monkeypatch.setattr(unread, "_PIECE_BYTES", 1)
    monkeypatch.setattr(unread, "_FEWEST", 2)


def outcome_of(steps, batches, *, fused, **options):
    with Offline(steps, **options) as service:
        for stage in service.executor.stages.values():
            stage.step.sifts &= fused
        passes = [each for found in service.executor.passes.values() for each in found.values()]
        for each in passes:
            each.sample_at, each.stood_down = float("inf"), not fused
        found = [service.send([Seen(value, b"k") for value in records], unread=fused) for records in batches]
    letters = [[(one.origin, one.step, one.error, one.message) for one in each.letters] for each in found]
    counts = [
        {key: count for key, count in each.result.counters.items() if count and key[1] != "ns"}
        for each in found
    ]
    return [each.out for each in found], letters, counts


@settings(max_examples=800)
@given(
    st.lists(st.sampled_from(STEPS), min_size=1, max_size=4),
    st.lists(st.lists(USUAL | USUAL | st.sampled_from(ODD_RECORDS), max_size=6), min_size=1, max_size=2),
    st.sampled_from([None, "drop", "forward", "process"]),
    st.integers(1, 2),
)
def test_it_gives_the_same_records_dead_letters_and_counts(steps, batches, tombstones, sinks):
    options = {"tombstones": tombstones, "sinks": [{"type": "topic", "id": "out"}] * sinks}
    quick, plain = (outcome_of(steps, batches, fused=each, **options) for each in (True, False))
    assert quick == plain


@pytest.mark.parametrize("first", STEPS, ids=range(len(STEPS)))
@pytest.mark.parametrize("then", [[], [{"operator": "map", "uses": extend}]])
def test_each_odd_record_among_usual_ones(first, then):
    usual = [b'{"n":%d,"x":0.5}' % n for n in (1, 2, 5)]
    for record in ODD_RECORDS:
        batches = [[*usual, record, *usual]]
        quick, plain = (outcome_of([first, *then], batches, fused=each) for each in (True, False))
        assert quick == plain, record


@pytest.mark.parametrize("step", [{"uses": odd}, {"expression": "$.n % 2 == 1"}])
def test_what_the_first_filter_drops_is_not_kept_in_the_batch(step):
    with Offline([{"operator": "filter", **step}]) as service:
        service.send([{"n": 0}])
        (delivery,) = service.send([{"n": n} for n in range(6)], unread=True).result.sink_batches
    assert [each.offset for each in delivery.input.messages] == [2, 4, 6]


def test_a_record_goes_through_all_the_steps_before_the_next():
    calls = []
    steps = [
        {
            "operator": "filter",
            "name": name,
            "uses": lambda value, name=name: not calls.append((name, value["n"])),
        }
        for name in "ab"
    ]
    outcome_of(steps, [[{"n": 1}, {"n": 2}]], fused=True)
    assert calls == [("a", 1), ("b", 1), ("a", 2), ("b", 2)]


def test_a_cancelled_batch_leaves_nothing_behind_for_the_next():
    batch_context, release = BatchContext(), threading.Event()

    def slow(value: dict) -> dict:
        if value["n"] == 1:
            batch_context.cancelled.set()
            release.wait()
        return value

    with Offline([{"operator": "map", "uses": slow}]) as service:
        service.send([{"n": 0}])
        with pytest.raises(Cancelled):
            service.send([{"n": 1}, {"n": 2}], batch_context=batch_context)
        threading.Timer(0.2, release.set).start()
        assert service.send([{"n": 3}]).values == [{"n": 3}]
        assert not service.executor.passes["source:in"][0].stood_down


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("how", ["chained", "grouped"])
def test_a_failed_batch_is_freed_without_the_collector(fused, how):
    alive = []

    def fail(value: dict) -> dict:
        alive.append(weakref.ref(marker := Plain(0)))
        try:
            return value["missing"], marker
        except KeyError as error:
            if how == "chained":
                raise ValueError from error
            errors = [error]
        raise ExceptionGroup("several", errors)

    gc.disable()
    try:
        outcome_of([{"operator": "map", "uses": fail}], [[{"n": 1}], [{"n": 2}]], fused=fused)
        assert [each() for each in alive] == [None, None]
    finally:
        gc.enable()


def test_timeouts_retries_and_waits_still_work():
    failures, never = [ConnectionError(), ConnectionError()], threading.Event()

    def remote(value: dict) -> dict:
        if value["n"] == 1 and failures:
            raise failures.pop()
        if value["n"] == 2:
            never.wait()
        if value["n"] == 3:
            raise tamis.Retry
        return value

    def run(*numbers):
        step = {"operator": "map", "uses": remote, "timeout": "500ms", "retry": {"attempts": 2, "backoff": 0}}
        (out,), (letters,), _ = outcome_of([step], [[{"n": n} for n in numbers]], fused=True)
        return [each.json["n"] for each in out], [each[2] for each in letters]

    assert run(0, 1, 4) == ([0, 1, 4], [])
    assert run(0, 2, 4) == ([0, 4], ["TimeoutError: no answer within 0.5s"])
    never.set()
    with pytest.raises(PausePartition):
        run(0, 3)


@pytest.mark.parametrize("fused", [True, False])
def test_a_map_does_not_edit_an_object_that_an_earlier_map_shares_between_records(fused):
    cached = {"tier": "gold"}

    def attach(order: dict) -> dict:
        return order | {"customer": cached}

    def add_phone(order: dict) -> dict:
        if order["n"] % 10 == 0:
            order["customer"]["phone"] = order["n"]
        return order

    steps = [{"operator": "map", "uses": function} for function in (attach, add_phone)]
    (out,), _, _ = outcome_of(steps, [[{"n": n} for n in range(300)]], fused=fused)
    assert [record.json["customer"].get("phone") for record in out] == [
        None if n % 10 else n for n in range(300)
    ]
