"""The planner: segments, the partitioning of state, names and error policies."""

import pytest

import tamis
from tamis.topology.planner import plan
from tests.support.offline import project_of

KEEP = {"operator": "filter", "name": "keep", "expression": "$.n > 0"}
ONCE = {"operator": "dedupe", "name": "once", "key": "key", "within": "1h"}
COUNT = {"operator": "aggregate", "name": "count", "values": {"n": "count()"}}
WINDOW = COUNT | {"name": "window", "window": {"tumbling": "1m"}}
TOPICS = {"other": {}, "many": {"pattern": "i.*|routed-.*"}, "routed": {"pattern": "routed-.*"}}


def twice(value) -> list:
    return [value, value]


def rekey(record: tamis.Record) -> tamis.Record:
    return record.replace(key="new")


def topic(id, *transforms, **settings):
    return {"type": "topic", "id": id, "transforms": list(transforms), **settings}


def planned(*transforms, **service):
    return plan(project_of(list(transforms), topics=TOPICS, **service), "main")


def segments(topology):
    """By entry: the steps, and then the sink or the branches."""
    return {
        entry: (list(segment.steps), segment.sink or list(segment.branches))
        for entry, segment in topology.segments.items()
    }


def test_a_straight_service_is_one_segment():
    assert segments(planned(KEEP)) == {"source:in": (["keep"], "sink:out")}


@pytest.mark.parametrize("fork", [ONCE, {"operator": "flat-map", "uses": twice}])
def test_a_step_that_keeps_state_or_multiplies_ends_its_segment(fork):
    assert segments(planned(KEEP, fork | {"name": "fork"}, KEEP | {"name": "later"})) == {
        "source:in": (["keep", "fork"], ["after:fork"]),
        "after:fork": (["later"], "sink:out"),
    }


def test_sources_share_what_follows_a_fork_and_every_sink_has_a_branch():
    sinks = [topic("out"), topic("out", KEEP | {"name": "own"}), topic("routed", route='"routed-a"')]
    assert segments(planned(ONCE, sources=[topic("in", KEEP), topic("other")], sinks=sinks)) == {
        "source:in": (["keep", "once"], ["after:once"]),
        "source:other": (["once"], ["after:once"]),
        "after:once": ([], ["sink:out", "sink:out#2", "sink:routed"]),
        "sink:out": ([], "sink:out"),
        "sink:out#2": (["own"], "sink:out#2"),
        "sink:routed": ([], ["route:routed"]),
        "route:routed": ([], "sink:routed"),
    }


@pytest.mark.parametrize(
    ("steps", "service", "partitioned"),
    [
        ([KEEP, ONCE], {}, True),
        ([ONCE, {"operator": "map", "uses": rekey, "rekeys": True}], {}, True),
        ([{"operator": "map", "uses": rekey, "rekeys": True}, ONCE], {}, False),
        ([ONCE | {"key": "$.id"}], {}, False),
        ([ONCE], {"sources": [topic("in"), topic("other")]}, False),
        ([ONCE], {"sources": [topic("many")]}, False),
        ([ONCE], {"sources": [{"type": "file", "path": "in.jsonl"}]}, False),
    ],
)
def test_state_is_split_only_by_the_key_that_chose_the_partition_of_one_topic(steps, service, partitioned):
    topology = planned(*steps, **service)
    assert (topology.steps["once"].partitioned, topology.needs_sole_owner) == (partitioned, not partitioned)


def test_only_the_steps_on_the_way_to_split_state_must_keep_the_keys():
    sinks = [topic("other", {"operator": "map", "uses": rekey, "rekeys": True}), topic("out", ONCE)]
    steps = planned(KEEP, sinks=sinks).steps
    assert {name: step.keys_needed_by for name, step in steps.items()} == {
        "keep": "once",
        "rekey": None,
        "once": None,
    }


def test_an_aggregate_follows_the_last_step_that_holds_its_records():
    steps = planned(ONCE, WINDOW, WINDOW | {"name": "second"}, KEEP, WINDOW | {"name": "third"}).steps
    assert [step.follows for step in steps.values()] == [None, None, "window", None, "second"]


def test_a_step_has_its_own_error_policy_or_its_services():
    assert planned(KEEP | {"on_error": "stop"}, ONCE, on_error="skip").on_error == {
        "source:in": "skip",
        "keep": "stop",
        "once": "skip",
        "sink:out": "skip",
    }


def test_a_source_that_names_a_topic_comes_before_a_pattern():
    topology = planned(sources=[topic("many"), topic("in")])
    assert [topology.source_of(name).name for name in ("in", "inner")] == ["source:in", "source:many"]
    assert topology.source_of("unknown") is None
