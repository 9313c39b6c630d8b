"""A topic's id in the dataflow wins over another topic of that name."""

import json

import pytest

from tamis import Flow


@pytest.fixture
def aliased(job):
    """The id `@in` stands for `@real`, and the broker has another topic `@in`."""
    job.service([], topics={"@in": {"name": "@real"}, "@all": {"pattern": "@x.*"}})
    for topic, value in (("@in", "theirs"), ("@all", "theirs"), ("@real", "ours")):
        job.produce(topic, [value])
    return job


def test_in_every_command(aliased):
    aliased.tamis("produce", "@in", input='"new"')
    assert aliased.tamis("consume", "@in", "-Bd").stdout == '"ours"\n"new"\n'
    assert "ours" in aliased.tamis("explain", "--at", "@in:0:0").stdout
    assert aliased.name("@real") in aliased.tamis("offsets", "reset", "--to", "end", "--topic", "@in").stdout
    assert "name one of them" in aliased.tamis("produce", "@all", input="1", code=2).stderr
    aliased.tamis("clean", "--force", "--yes", "--topic", "@in")
    assert aliased.describe("@real") is None
    assert aliased.values("@in") == aliased.values("@all") == ["theirs"]


def test_in_a_test_case(local):
    sinks = [{"type": "topic", "id": "a"}, {"type": "topic", "id": "b"}]
    local.service([], topics={"a": {"name": "b"}, "b": {"name": "c"}}, sinks=sinks)
    case = {"name": "both", "given": [1], "expect": {"a": [1], "b": [1]}}
    local.write("dataflow.test.yaml", json.dumps({"cases": [case]}))
    assert "1 passed" in local.tamis("test").stdout


def test_in_apply():
    flow = Flow().topic("a", name="b").topic("b", name="c").sink("a").sink("b")
    assert flow.apply([1], sink="b") == [1]
