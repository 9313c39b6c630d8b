"""What happens to a record that fails, and the morning after."""

import json

import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.job import Seen
from tests.support.machine import eventually

FAILS_ON_THREE = """
    import os

    @tamis.map
    def check(order: dict) -> dict:
        order["checked"] = True
        if order["id"] == 3 and "MENDED" not in os.environ:
            raise ValueError(f"card 4111-{order['id']} refused by {os.environ.get('API_TOKEN')}")
        return order
"""
CHECK = {"operator": "map", "uses": "check"}
ORDERS = [Seen(b'{"id": %d}' % n, b"k") for n in range(1, 7)]


def ids(job, topic="@out"):
    return [each["id"] for each in job.values(topic)]


def committed(job):
    return list(job.on_topics(lambda topics: topics.offsets(job.name("@.main"))).values())


def test_a_dead_letter_is_listed_and_replayed_once(job):
    job.operators(FAILS_ON_THREE)
    job.service([CHECK])
    job.produce("@in", ORDERS)
    log = job.drain(API_TOKEN="hunter2-token").stderr
    (letter,) = job.consume("@.main.dead-letters")
    assert (ids(job), letter.value, letter.key) == ([1, 2, 4, 5, 6], b'{"id": 3}', b"k")
    assert {
        name: letter.header(f"tamis.{name}") for name in ("version", "step", "error", "topic", "offset")
    } == {
        "version": "1",
        "step": "check",
        "error": "ValueError: card 4111-3 refused by ***",
        "topic": job.name("@in"),
        "offset": "2",
    }
    assert job.name("check failed on ValueError at mine.py:9: @in:0:2") in log
    assert "4111" not in log
    assert job.describe("@.main.dead-letters").config["retention.ms"] == "-1"
    assert "1  check: ValueError: card 4111-3" in job.tamis("dead-letters", "list").stdout
    assert "0 records published, 1 failed again" in job.tamis("dead-letters", "replay").stdout
    running = job.start().ready()
    assert "1 record published, 0 failed again" in job.tamis("dead-letters", "replay", MENDED="1").stdout
    assert "replayed 0 dead letters" in job.tamis("dead-letters", "replay", MENDED="1").stdout
    assert "main: 0 dead letters" in job.tamis("dead-letters", "list").stdout
    assert (ids(job), len(job.consume("@in")), running.stop()) == ([1, 2, 4, 5, 6, 3], 6, 0)


def test_a_replay_enters_at_the_fork_so_that_nothing_is_published_or_deduped_twice(job):
    job.operators(FAILS_ON_THREE)
    once = {"operator": "dedupe", "name": "once", "key": "$.id", "within": "1h"}
    count = {"operator": "aggregate", "name": "count", "values": {"n": "count()"}}
    sinks = [{"type": "topic", "id": "@all"}, {"type": "topic", "id": "@out", "transforms": [CHECK, count]}]
    job.service([once], topics={"@all": {}}, sinks=sinks)
    job.produce("@in", ORDERS * 2)
    running = job.start()
    job.wait_for("@out", 5)
    assert "is running" in job.tamis("dead-letters", "replay", code=1, MENDED="1").stderr
    assert running.stop() == 0
    job.tamis("dead-letters", "replay", MENDED="1")
    job.produce("@in", [Seen({"id": 3}), Seen({"id": 7})])
    job.drain()
    assert ids(job, "@all") == [1, 2, 3, 4, 5, 6, 7]
    assert job.values("@out") == [{"n": n} for n in range(1, 8)]


def test_a_letter_whose_entry_is_gone_stays_a_letter(local):
    local.operators(FAILS_ON_THREE)
    split = {"operator": "flat-map", "name": "split", "expression": "$"}
    local.service([split, CHECK])
    local.produce("@in", [[{"id": 3}]])
    local.drain()
    local.service([split | {"name": "renamed"}, CHECK])
    assert "1 more stay dead letters" in local.tamis("dead-letters", "replay", MENDED="1").stdout
    local.service([split, CHECK])
    local.tamis("dead-letters", "replay", MENDED="1")
    assert ids(local) == [3]


def test_a_record_is_not_committed_if_its_dead_letter_cannot_be_written(kafka):
    kafka.operators(FAILS_ON_THREE)
    kafka.service([CHECK])
    kafka.create("@.main.dead-letters")
    kafka.produce("@in", ORDERS[:2])
    running = kafka.start()
    kafka.wait_for("@out", 2)
    admin = AdminClient({"bootstrap.servers": kafka.brokers})
    tiny = ConfigEntry("max.message.bytes", "100", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", kafka.name("@.main.dead-letters"), incremental_configs=[tiny])
    admin.incremental_alter_configs([topic])[topic].result()
    eventually(
        lambda: kafka.describe("@.main.dead-letters").config["max.message.bytes"] == "100", "the new limit"
    )
    kafka.produce("@in", ORDERS[2:])
    assert running.process.wait(60) == 1
    assert kafka.name("@.main.dead-letters") in running.log.splitlines()[-1]
    assert (ids(kafka), committed(kafka)) == ([1, 2], [2])


def test_on_error_stop_commits_all_before_the_record_and_a_step_overrides_its_service(job):
    job.operators(FAILS_ON_THREE)
    job.service([CHECK], on_error="stop")
    job.produce("@in", ORDERS)
    assert job.name("stopped at @in:0:2: check failed on ValueError") in job.drain(code=1).stderr
    assert (ids(job), committed(job)) == ([1, 2], [2])
    job.service([CHECK | {"on_error": "skip"}], on_error="stop")
    assert "4 in, 3 out, 1 dropped, 0 dead letters" in job.drain().stderr
    assert (ids(job), job.consume("@.main.dead-letters")) == ([1, 2, 4, 5, 6], [])


def test_dead_letters_can_go_to_a_file(local):
    local.operators(FAILS_ON_THREE)
    local.service([CHECK], dead_letters="failed/orders.jsonl")
    local.produce("@in", [*ORDERS, b"\xff"])
    local.drain()
    first, second = map(json.loads, (local.folder / "failed/orders.jsonl").read_text().splitlines())
    assert (
        first.items()
        >= {"version": 1, "step": "check", "offset": 2, "key": "k", "value": '{"id": 3}'}.items()
    )
    assert second["value"] == {"base64": "/w=="}
    assert "main: 2 dead letters" in local.tamis("dead-letters", "list").stdout


@pytest.mark.parametrize(
    ("config", "record", "reason"),
    [
        ({"cleanup_policy": "compact"}, Seen(2), "no key"),
        (
            {"message_timestamp_after_max_ms": 3_600_000},
            Seen(2, b"k", timestamp=4 * 10**12),
            "further from now",
        ),
    ],
)
def test_a_record_that_its_sink_would_refuse_goes_alone(kafka, config, record, reason):
    kafka.service([])
    kafka.create("@in", message_timestamp_after_max_ms=2**62)
    kafka.create("@out", **config)
    kafka.produce("@in", [Seen(1, b"a"), record, Seen(3, b"b")])
    kafka.drain()
    assert kafka.values("@out") == [1, 3]
    assert reason in kafka.consume("@.main.dead-letters")[0].header("tamis.error")
