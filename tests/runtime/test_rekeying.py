"""A function that changes keys where its own code does not show it."""

import pytest

from tests.support.job import Seen

COUNT = {"operator": "aggregate", "name": "count", "group_by": {"user": "key"}, "values": {"n": "count()"}}
BY_USER = {"operator": "map", "name": "by-user", "uses": "by_user"}


@pytest.fixture
def orders(local):
    local.write(
        "operators/keys.py", "import tamis\ndef keyed(order): return tamis.Record(order, key=order['user'])"
    )
    local.operators("from operators.keys import keyed\ndef by_user(order: dict): return keyed(order)")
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


def test_once_announced_no_tombstone_passes_it_after_a_restart(local, orders):
    local.service([BY_USER | {"rekeys": True}])
    for records in (orders, [Seen(None, b"7")]):
        local.produce("@in", records)
        local.drain()
    assert [record.key for record in local.consume("@out")] == ["Żaneta".encode()] * 8
