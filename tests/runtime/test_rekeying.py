"""A function that changes keys where its own code does not show it."""

import pytest

import tamis
from tests.support.job import Seen
from tests.support.offline import Offline

COUNT = {"operator": "aggregate", "name": "count", "group_by": {"user": "key"}, "values": {"n": "count()"}}
BY_USER = {"operator": "map", "name": "by-user", "uses": "by_user"}
HIDDEN = {
    "helper": "from operators.keys import keyed\ndef by_user(order: dict): return keyed(order)",
    "max": "def by_user(order: tamis.Record): return order.replace(key=max(order.value.values()))",
}


@pytest.fixture(params=HIDDEN.values(), ids=HIDDEN)
def orders(local, request):
    local.write(
        "operators/keys.py", "import tamis\ndef keyed(order): return tamis.Record(order, key=order['user'])"
    )
    local.operators(request.param)
    return [Seen({"user": "Żaneta"}, b"%d" % n) for n in range(8)]


def test_before_state_by_partition_it_stops_uncommitted_and_the_advice_works(local, orders):
    local.service([BY_USER, COUNT])
    local.create("@in", 4)
    local.produce("@in", orders)
    error = local.drain(code=1).stderr
    assert "`rekeys: true` on step by-user" in error and "--reset-state count" in error
    assert local.values("@out") == []
    local.service([BY_USER | {"rekeys": True}, COUNT])
    local.drain("--reset-state", "count")
    assert [total["n"] for total in local.values("@out")] == [1, 2, 3, 4, 5, 6, 7, 8]


def test_on_a_compacted_source_it_stops_uncommitted_and_the_advice_works(local, orders):
    local.service([BY_USER])
    local.create("@in", cleanup_policy="compact")
    local.produce("@in", [*orders, Seen(None, b"7")])
    assert "`rekeys: true`" in local.drain(code=1).stderr
    assert local.values("@out") == []
    local.service([BY_USER | {"rekeys": True}], tombstones="drop")
    local.drain()
    assert len(local.values("@out")) == 8


@pytest.mark.parametrize("announced", [True, False])
def test_no_tombstone_passes_it_after_a_restart(local, orders, announced):
    local.service([BY_USER | {"rekeys": announced}])
    for records in (orders, [Seen(None, b"7")]):
        local.produce("@in", records)
        local.drain()
    assert [record.key for record in local.consume("@out")] == ["Żaneta".encode()] * 8


def by_largest(order: tamis.Record):
    return order.replace(key=max(order.value)) if order.value else order


@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_tombstones_pass_until_the_first_changed_key_whatever_the_batch_size(batch_size):
    records = [Seen([], b"1"), Seen(None, b"1"), Seen(["ann"], b"2"), Seen(None, b"2"), Seen([], b"3")]
    with Offline([{"operator": "map", "uses": by_largest}]) as service:
        outcomes = [service.send(records[start : start + batch_size]) for start in range(0, 5, batch_size)]
    published = [(record.key, record.value) for outcome in outcomes for record in outcome.out]
    assert published == [(b"1", b"[]"), (b"1", None), (b"ann", b'["ann"]'), (b"3", b"[]")]


def unwrap(order: tamis.Record):
    return {"id": order.key}


def add_header(order: tamis.Record):
    return order.replace(headers=[("id", order.key)])


def envelope(order: tamis.Record):
    return order.replace(value={"key": order.key, "value": order.value})


def sort_lines(order: tamis.Record):
    return order.replace(value=sorted(order.value["lines"], key=abs))


def slug(order: dict):
    return {"key": order["name"].replace(" ", "-"), "lines": order["lines"]}


@pytest.mark.parametrize("function", [unwrap, add_header, envelope, sort_lines, slug])
def test_a_map_that_keeps_the_key_lets_tombstones_pass_and_state_stay_by_partition(function):
    step = {"operator": "map", "uses": function}
    with Offline([step]) as service:
        outcome = service.send([Seen({"name": "a b", "lines": [1]}, b"7"), Seen(None, b"7")])
    assert [(record.key, record.value is None) for record in outcome.out] == [(b"7", False), (b"7", True)]
    with Offline([step, COUNT]) as service:
        assert service.topology.steps["count"].partitioned
