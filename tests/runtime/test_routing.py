"""Sources with a `pattern` and sinks with a `route`."""

import pytest

from tamis.errors import ConfigError
from tests.support.job import Seen
from tests.support.offline import Offline, through

ROUTED = {"to": {"pattern": "to-[a-z]+"}}


def routed(records, route, transforms=(), **service):
    sinks = [{"type": "topic", "id": "to", "route": route}]
    return through(list(transforms), records, topics=ROUTED, sinks=sinks, **service)


def test_a_pattern_follows_old_and_new_topics_but_not_its_own_and_a_route_creates_topics(job):
    topics = {"all": {"pattern": "@.*"}, "to": {"pattern": "@to-[a-z]+", "partitions": 2}}
    sinks = [{"type": "topic", "id": "to", "route": f'"{job.prefix}to-" ~ $.kind'}]
    steps = [{"operator": "map", "headers": {"from": "topic"}}]
    job.service(steps, topics, sources=[{"type": "topic", "id": "all"}], sinks=sinks)
    job.produce("@a", [{"kind": "x", "n": 1}, {"kind": "NO"}, {"kind": "y", "n": 2}, {"kind": "x", "n": 3}])
    job.produce(f"not-{job.prefix}a", [{"kind": "x"}])
    running = job.start()
    job.wait_for("@to-x", 2)
    job.produce("@b", [{"kind": "x", "n": 4}])
    job.wait_for("@to-x", 3)
    assert running.stop() == 0
    seen = [(each.json["n"], each.header("from")) for each in job.consume("@to-x")]
    assert seen == [(1, job.name("@a")), (3, job.name("@a")), (4, job.name("@b"))]
    assert job.values("@to-y") == [{"kind": "y", "n": 2}]
    assert job.describe("@to-y").partitions == 2
    (letter,) = job.consume("@.main.dead-letters")
    assert "no topic name that matches" in letter.header("tamis.error")


def test_a_route_reads_what_the_steps_made_and_keeps_untouched_bytes():
    assert routed([b'{"t":  "to-a"}'], "$.t").sink("to-a")[0].value == b'{"t":  "to-a"}'
    outcome = routed([{"t": "a"}], "$.t", [{"operator": "map", "set": {"t": '"to-" ~ $.t'}}])
    assert outcome.sink("to-a")[0].json == {"t": "to-a"}


def test_a_route_that_gives_no_matching_name_fails_its_record_alone():
    outcome = routed([{}, {"t": 1}, {"t": "to-a"}, {"t": "in"}, {"t": "to-a\n"}, 5], "$.t")
    assert [each.json for each in outcome.sink("to-a")] == [{"t": "to-a"}]
    assert [(each.step, each.message.offset) for each in outcome.letters] == [
        ("sink:to", n) for n in (0, 1, 3, 4, 5)
    ]


@pytest.mark.parametrize(("policy", "count"), [(None, 1), ("drop", 1), ("forward", 2), ("process", 2)])
def test_a_sources_tombstone_is_routed_only_if_the_service_says_so_and_a_steps_delete_always(policy, count):
    steps = [{"operator": "map", "expression": "$.after", "on_null": "delete"}]
    outcome = routed([Seen(None, b"a"), Seen({}, b"a")], '"to-" ~ key', steps, tombstones=policy)
    assert [each[:2] for each in outcome.sink("to-a")] == [(None, b"a")] * count


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ({"sinks": [{"type": "topic", "id": "to"}]}, "a `route` exactly when"),
        ({"sinks": [{"type": "topic", "id": "out", "route": "1"}]}, "a `route` exactly when"),
        ({"sinks": [{"type": "topic", "id": "any", "route": "1"}]}, "go round for ever"),
    ],
)
def test_mistakes_are_refused_at_load(service, message):
    with pytest.raises(ConfigError, match=message):
        Offline([], topics=ROUTED | {"any": {"pattern": ".*"}}, **service)
