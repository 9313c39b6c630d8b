import pytest

import tamis
from tests.support.job import Seen
from tests.support.offline import through

MIXED = [Seen({"amount": 1}, b"a"), Seen(None, b"u7"), Seen({"amount": 0}, b"b"), Seen({"amount": 2}, b"u7")]


def positive(value: dict) -> bool:
    return value["amount"] > 0


def keys_and_deletes(outcome):
    return [(each.key, each.value is None) for each in outcome.out]


@pytest.mark.parametrize("more", [[], [{"operator": "flat-map", "uses": lambda value: [value]}]])
def test_a_tombstone_goes_past_the_steps_and_keeps_its_place(more):
    outcome = through([{"operator": "filter", "uses": positive}, *more], MIXED)
    assert keys_and_deletes(outcome) == [(b"a", False), (b"u7", True), (b"u7", False)]
    assert not outcome.letters


def test_drop_counts_them():
    outcome = through([], MIXED, tombstones="drop")
    assert (len(outcome.out), outcome.result.counters["tombstones", "dropped"]) == (3, 1)


def test_process_gives_the_steps_none():
    def describe(value: dict | None) -> dict:
        return {"deleted": value is None}

    outcome = through([{"operator": "map", "uses": describe}], MIXED[:2], tombstones="process")
    assert outcome.values == [{"deleted": False}, {"deleted": True}]
    kept = through([{"operator": "filter", "uses": lambda value: value is None}], MIXED, tombstones="process")
    assert keys_and_deletes(kept) == [(b"u7", True)]


@pytest.mark.parametrize("operator", ["map", "flat-map"])
def test_a_function_can_ask_for_a_delete(operator):
    def purge(value: dict):
        result = value if value["amount"] else tamis.TOMBSTONE
        return [result] if operator == "flat-map" else result

    outcome = through(
        [{"operator": operator, "uses": purge}, {"operator": "filter", "uses": positive}], MIXED
    )
    assert keys_and_deletes(outcome) == [(b"a", False), (b"u7", True), (b"b", True), (b"u7", False)]


def rekey(record: tamis.Record):
    return record.replace(key=record.value["amount"])


def rekey_unseen(record: tamis.Record):
    return getattr(record, "repl" + "ace")(key=record.value["amount"])


def add_header(record: tamis.Record):
    return record.replace(headers={"seen": "yes"})


@pytest.mark.parametrize(
    ("function", "policy", "passes"),
    [(rekey, None, False), (rekey_unseen, None, False), (rekey, "forward", True), (add_header, None, True)],
)
def test_a_tombstone_does_not_pass_a_step_that_changes_keys(function, policy, passes):
    outcome = through([{"operator": "map", "uses": function}], MIXED, tombstones=policy)
    assert ((b"u7", True) in keys_and_deletes(outcome)) == passes
    assert outcome.result.counters["tombstones", "dropped"] == (not passes)
