"""Every aggregate and window, and dedupe, held to a plain computation over the whole input."""

import json
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from tamis.records import TopicPartition
from tamis.state.watermarks import InputProgress
from tamis.steps.stateful.keys import quick_state_keys, state_key
from tests.support.job import Seen
from tests.support.offline import Offline, Outcome

GRACE = 7
VALUES = {
    "n": "count()",
    "some": "count($.v)",
    "sum": "sum($.v)",
    "avg": "avg($.v)",
    "min": "min($.v)",
    "max": "max($.v)",
}
EVENTS = st.fixed_dictionaries(
    {
        "g": st.sampled_from([1, "1", True, None]),
        "v": st.sampled_from([None, 0, 3, -2, 0.1, 0.2, 1e22, 2**70]),
        "t": st.integers(-20, 60),
    }
)
PARTITIONS = st.lists(st.lists(EVENTS, max_size=12), min_size=1, max_size=3)
SIGHTINGS = st.fixed_dictionaries({"id": st.integers(0, 1), "t": st.integers(0, 30)})
WINDOWS = st.sampled_from([("tumbling", 10, 10), ("sliding", 10, 5), ("sliding", 10, 4), ("session", 6, 0)])


def feed(service, partitions, data):
    """Batches of any size, from the partitions in any order, with state letting go between them."""
    places = [TopicPartition("in", number) for number in range(len(partitions))]
    left, outcome = [list(each) for each in partitions], Outcome()
    service.offsets = dict.fromkeys(places, 0)
    while unread := [number for number, records in enumerate(left) if records]:
        number, size = data.draw(st.sampled_from(unread)), data.draw(st.integers(1, 6))
        batch, left[number] = left[number][:size], left[number][size:]
        progress = InputProgress(places, [place for place in places if left[place.partition]])
        outcome.add(service.send(batch, partition=number, progress=progress))
    return outcome.add(service.finish())


def totals(events):
    numbers = [Fraction(Decimal(repr(each["v"]))) for each in events if each["v"] is not None]
    mean = Fraction(Decimal(repr(float(sum(numbers) / len(numbers))))) if numbers else None
    extremes = {"sum": sum(numbers), "min": min(numbers), "max": max(numbers)} if numbers else {}
    return (
        {"n": len(events), "some": len(numbers), "avg": mean}
        | dict.fromkeys(["sum", "min", "max"])
        | extremes
    )


def results(outcome):
    found = [json.loads(each, parse_float=lambda text: Fraction(Decimal(text))) for each in outcome.raw]
    by_window = {
        (json.dumps(each.pop("g")), each.pop("window_start", 0), each.pop("window_end", 0)): each
        for each in found
    }
    assert len(by_window) == len(found)
    return by_window


def starts_of(time, length, slide):
    return [start for start in range(time - length + 1, time + 1) if start % slide == 0]


def on_time(partitions, kind, length, slide):
    for events in partitions:
        for index, event in enumerate(events):
            closed = max(each["t"] for each in events[: index + 1]) - GRACE
            if (
                event["t"] >= closed
                if kind == "session"
                else starts_of(event["t"], length, slide)[0] + length > closed
            ):
                yield event


def windows(events, kind, length, slide):
    found = defaultdict(list)
    if kind != "session":
        for event in events:
            for start in starts_of(event["t"], length, slide):
                found[json.dumps(event["g"]), start, start + length].append(event)
        return found
    sessions = defaultdict(list)
    for event in sorted(events, key=lambda each: each["t"]):
        own = sessions[json.dumps(event["g"])]
        if not own or event["t"] - own[-1][-1]["t"] >= length:
            own.append([])
        own[-1].append(event)
    return {
        (group, each[0]["t"], each[-1]["t"] + length): each for group, own in sessions.items() for each in own
    }


def aggregate(**settings):
    return {"operator": "aggregate", "name": "totals", "group_by": {"g": "$.g"}, "values": VALUES} | settings


@settings(max_examples=200)
@given(PARTITIONS, WINDOWS, st.booleans(), st.data())
def test_windows(partitions, shape, bounded, data):
    kind, length, slide = shape
    size = {"duration": f"{length}ms", "slide": f"{slide}ms"} if kind == "sliding" else f"{length}ms"
    with Offline(
        [aggregate(window={kind: size, "time": "$.t", "grace": f"{GRACE}ms"})], bounded=bounded
    ) as service:
        outcome = feed(service, partitions, data)
        assert service.keys("totals") == service.executor.tasks.size("totals")[1] == 0
    everything = [event for events in partitions for event in events]
    counted = everything if bounded else list(on_time(partitions, *shape))
    assert results(outcome) == {window: totals(events) for window, events in windows(counted, *shape).items()}
    assert len(outcome.letters) == outcome.result.counters["totals", "late"] == len(everything) - len(counted)
    assert outcome.result.counters["totals", "held"] == len(counted)


@settings(max_examples=40)
@given(PARTITIONS, st.data())
def test_totals_at_the_end_of_a_file(partitions, data):
    groups = defaultdict(list)
    for event in (event for events in partitions for event in events):
        groups[json.dumps(event["g"]), 0, 0].append(event)
    with Offline([aggregate()], bounded=True) as service:
        assert results(feed(service, partitions, data)) == {
            group: totals(each) for group, each in groups.items()
        }


@settings(max_examples=40)
@given(st.lists(EVENTS, max_size=15), st.data())
def test_running_totals(events, data):
    with Offline([aggregate()]) as service:
        outcome = Outcome()
        for start in range(0, len(events), size := data.draw(st.integers(1, 6))):
            outcome.add(service.send(events[start : start + size]))
    found = [json.loads(each, parse_float=lambda text: Fraction(Decimal(text))) for each in outcome.raw]
    so_far = [
        [each for each in events[: index + 1] if repr(each["g"]) == repr(event["g"])]
        for index, event in enumerate(events)
    ]
    assert found == [{"g": each[-1]["g"]} | totals(each) for each in so_far]


@settings(max_examples=100)
@given(
    st.lists(st.lists(EVENTS, max_size=12), min_size=1, max_size=2),
    st.sampled_from(["first", "latest"]),
    st.sampled_from([1, 5, 10]),
    st.data(),
)
def test_dedupe_by_the_records_key(partitions, keep, grain, data):
    records = [
        [Seen([number, index, each["t"]], str(each["g"]).encode()) for index, each in enumerate(events)]
        for number, events in enumerate(partitions)
    ]
    expected = []
    for partition in records:
        periods, clock = [], -100
        for record in partition:
            time = record.value[2]
            clock = max(clock, time)
            same = [
                each
                for each in periods
                if each["key"] == record.key and abs(time - each["start"]) < 10 and clock < each["end"]
            ]
            if not same:
                periods.append({"key": record.key, "start": time, "end": clock + 10, "value": record.value})
            elif keep == "latest":
                min(same, key=lambda each: each["start"])["value"] = record.value
        expected += [each["value"] for each in periods]
    step = {
        "operator": "dedupe",
        "name": "once",
        "key": "key",
        "keep": keep,
        "within": "10ms",
        "time": "$[2]",
    }
    with Offline([step]) as service:
        assert service.topology.steps["once"].partitioned
        if keep == "first":  # how long a forgotten key lingers must change nothing
            service.executor.stages["once"].step.grain = grain
        assert sorted(feed(service, records, data).values) == sorted(expected)
        assert service.keys("once") == 0


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(0, 1), st.lists(SIGHTINGS, max_size=4)), max_size=12))
def test_dedupe_across_partitions_forgets_by_each_ones_own_clock(batches):
    places = [TopicPartition("in", 0), TopicPartition("in", 1)]
    periods, clocks = [], [-100, -100]
    step = {"operator": "dedupe", "name": "once", "key": "$.id", "within": "10ms", "time": "$.t"}
    with Offline([step]) as service:
        for number, events in batches:
            expected = []
            for event in events:
                key, time = event["id"], event["t"]
                clock = clocks[number] = max(clocks[number], time)
                if not any(
                    its == key and abs(time - start) < 10 and clock < end for its, start, end in periods
                ):
                    periods.append((key, time, clock + 10))
                    expected.append(event)
            assert (
                service.send(events, partition=number, progress=InputProgress(places, places)).values
                == expected
            )


@given(st.lists(st.none() | st.booleans() | st.integers() | st.text()))
def test_keys_made_for_a_list_at_once_equal_those_made_one_by_one(values):
    assert quick_state_keys(values) == [state_key(each) for each in values]
