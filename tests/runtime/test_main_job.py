"""Topic in, functions, topic out: the real `tamis run`, on both kinds of topics."""

import json
import re
import textwrap

from tests.support.job import Seen
from tests.support.machine import eventually, shared

PASS_ALL = """
    @tamis.filter
    def anything(value) -> bool:
        return True
"""
ANYTHING = [{"operator": "filter", "uses": "anything"}]


def test_the_fluvio_example_works_with_its_function_in_python(job):
    page = shared("sources/fluvio-sdf-filter.txt").read_text()
    flow = page[page.index("# dataflow.yaml") : page.index("To run example")]
    (job.folder / "dataflow.yaml").write_text(flow)
    assert "def filter_questions(input: str) -> bool:" in job.tamis("check", code=2).stderr
    python = 'def filter_questions(input: str) -> bool:\n    return "?" in input\n'
    flow = re.sub(r"(?s) +fn filter_questions.*?\}\n", textwrap.indent(python, " " * 10), flow)
    # The tests share a broker, so the topics and the group get names of their own.
    job.write("dataflow.yaml", re.sub(r"\b(sentences|questions|examples)\b", r"@\1", flow))
    running = job.start()
    for sentence in ("Hello world", "Are you there?"):
        job.tamis("produce", "@sentences", input=sentence + "\n")
    job.wait_for("@questions", 1)
    assert job.tamis("consume", "@questions", "-Bd").stdout == "Are you there?\n"
    assert running.stop() == 0
    job.tamis("clean", "--force", "--yes")
    assert job.describe("@examples.filter-example.filter-service.dead-letters") is None
    assert (job.describe("@questions") is None) == (not job.brokers)


def test_real_earthquakes_come_out_byte_for_byte_and_the_counters_add_up(kafka):
    lines = shared("data/earthquakes.jsonl").read_bytes().splitlines()
    kafka.operators("""
        @tamis.filter
        def strong(quake: dict) -> bool:
            return quake["mag"] >= 4.5
    """)
    kafka.create("@quakes", 3)
    kafka.produce("@quakes", [Seen(line, json.loads(line)["id"].encode()) for line in lines])
    running = kafka.start(TAMIS_CHAIN="strong", TAMIS_INPUT_TOPIC="@quakes", TAMIS_OUTPUT_TOPIC="@strong")
    eventually(lambda: running.metric("tamis_records_in_total") == 1707, "all records to be counted")
    out = [each.value for each in kafka.wait_for("@strong", 85)]
    assert sorted(out) == sorted(line for line in lines if json.loads(line)["mag"] >= 4.5)
    assert len(out) == running.metric("tamis_records_out_total", service="chain") == 85
    assert running.metric("tamis_records_dropped_total", step="strong") == 1707 - 85
    assert running.metric("tamis_dead_letters_total") == 0
    status = running.ready().status()
    assert (status["group"], status["lag"]) == (kafka.name("tamis.@quakes.@strong"), 0)
    assert status["steps"][0].items() >= {"name": "strong", "in": 1707, "out": 85, "dropped": 1622}.items()
    assert running.get("/healthz")[0] == 200


def test_undecodable_records_are_dead_lettered_alone_and_all_else_is_untouched(job):
    job.operators(PASS_ALL)
    job.service(ANYTHING)
    headers = [("sig", b"\x80\x81"), ("note", None), ("e", b""), ("sig", b"again")]
    bad = [b'{"a":', b"\xff\xfe", b"", b"[" * 100_000]
    good = [Seen(b'{ "a" : 1.50 }', b"k", headers, 1234), Seen(None, b"u7"), Seen(b"null", b""), Seen(b"4")]
    job.produce(
        "@in", [each for pair in zip(good, (Seen(value, b"b", headers) for value in bad)) for each in pair]
    )
    log = job.drain().stderr
    assert job.consume("@out") == [each._replace(partition=0) for each in good]
    letters = job.consume("@.main.dead-letters")
    assert [(each.value, each.key, each.headers[:4]) for each in letters] == [
        (value, b"b", headers) for value in bad
    ]
    assert [each.header("tamis.offset") for each in letters] == ["1", "3", "5", "7"]
    assert "nested more than 200 levels" in letters[3].header("tamis.error")
    assert "8 in, 4 out, 0 dropped, 4 dead letters" in log


def test_null_empty_and_the_word_null_stay_apart_on_raw_topics(job):
    job.operators("""
        @tamis.map
        def purge(value: bytes):
            return tamis.TOMBSTONE if value == b"purge" else value
    """)
    job.service([{"operator": "map", "uses": "purge"}])
    job.produce("@in", [Seen(value, b"k") for value in (None, b"", b"null", b"purge")])
    job.drain()
    assert [(each.key, each.value) for each in job.consume("@out")] == [
        (b"k", each) for each in (None, b"", b"null", None)
    ]


def test_keys_are_placed_by_murmur2_and_keyless_records_stay_in_order(job):
    job.operators("""
        @tamis.map
        def rekey(record: tamis.Record) -> tamis.Record:
            return record.replace(key="order-4") if record.value == "move" else record
    """)
    job.service([{"operator": "map", "uses": "rekey"}])
    job.create("@in", 12, retention_ms=-1)
    keyed = [Seen(n, f"order-{n}".encode(), partition=0) for n in (1, 2, 3)]
    job.produce(
        "@in", [*keyed, Seen("move", b"order-1", partition=0), *(Seen(n, partition=5) for n in range(50))]
    )
    job.drain()
    out = job.consume("@out")
    assert {each.key: each.partition for each in out if each.key} == {
        b"order-1": 10,
        b"order-2": 3,
        b"order-3": 3,
        b"order-4": 2,
    }
    assert [(each.partition, each.json) for each in out if not each.key] == [(5, n) for n in range(50)]


def test_large_records_pass_unescaped_and_oversize_ones_fail_once(job):
    job.operators("""
        @tamis.map
        def work(value: dict) -> dict:
            if value["do"] == "fail":
                raise ValueError(value["text"])
            return value | {"text": value["text"] * (4 if value["do"] == "inflate" else 1)}
    """)
    job.service([{"operator": "map", "uses": "work"}], dead_letters="@small")
    job.create("@small", max_message_bytes=1_000_000)

    def record(do, text):
        return json.dumps({"do": do, "text": text}, ensure_ascii=False, separators=(",", ":")).encode()

    records = [
        record("pass", "é" * 300_000),
        record("inflate", "x" * 500_000),
        record("fail", "y" * 1_048_000),
    ]
    job.produce("@in", [*records, record("pass", "last")])
    job.drain()
    assert [each.value for each in job.consume("@out")] == [records[0], record("pass", "last")]
    inflated, failed = job.consume("@small")
    assert inflated.value == records[1]
    assert "max.message.bytes" in inflated.header("tamis.error")
    assert (failed.value, failed.header("tamis.omitted"), failed.header("tamis.offset")) == (
        b"",
        "value",
        "2",
    )
    job.operators("@tamis.map\ndef work(value: dict) -> dict:\n    return value")
    assert "replayed 2 dead letters: 2 records published" in job.tamis("dead-letters", "replay").stdout
    assert [each.value for each in job.consume("@out")][2:] == records[1:]


def test_sigterm_commits_and_a_restart_repeats_nothing(job):
    job.operators("""
        import os, time

        @tamis.map
        def slowly(n: int) -> int:
            if n > 10_000 and "SLOW" in os.environ:
                time.sleep(0.02)
            return n
    """)
    job.service([{"operator": "map", "uses": "slowly"}])
    job.produce("@in", range(20_000))
    running = job.start(SLOW="yes")
    eventually(lambda: running.metric("tamis_records_out_total") >= 10_000, "half of the records")
    assert running.stop() == 0
    assert 10_000 <= len(job.consume("@out")) < 20_000
    assert not job.on_topics(lambda topics: topics.is_running(job.name("@.main")))
    job.drain()
    assert job.values("@out") == list(range(20_000))


def test_services_feed_each_other_through_sources_and_sinks_with_their_own_steps(job):
    job.write(
        "dataflow.yaml",
        """
        apiVersion: 0.5.0
        meta: {name: "@"}
        topics:
          web: {name: "${WEB}", partitions: 2}
          shop: {name: "${SHOP:-@shop}", consumer: {default_starting_offset: {position: Beginning, value: 1}}}
          all: {name: "@all"}
          big: {name: "@big", config: {cleanup.policy: delete, retention.ms: -1}}
          small: {name: "@small"}
        services:
          split:
            sources: [{type: topic, id: all}]
            sinks:
              - {type: topic, id: big, transforms: [{operator: filter, uses: is_big}]}
              - {type: topic, id: small, transforms: [{operator: filter, uses: is_big, negate: true}]}
          merge:
            group: "@merging"
            sources:
              - {type: topic, id: web}
              - type: topic
                id: shop
                transforms:
                  - operator: map
                    run: |
                      from decimal import Decimal

                      def from_cents(cents: int):
                          return Decimal(f"{cents}") / 100  # ${NOT_A_VARIABLE}
            sinks: [{type: topic, id: all}]
        """,
    )
    job.operators("@tamis.filter\ndef is_big(amount: float) -> bool:\n    return amount > 10")
    job.produce("@shop", [1, 250, 5000])
    job.tamis("produce", "web", input="3\n40\n", WEB="@web")
    job.drain("--service", "merge", WEB="@web")
    assert job.describe("@big") is None
    job.tamis("produce", "web", input="99\n", WEB="@web")
    job.drain(WEB="@web")
    assert (sorted(job.values("@big")), sorted(job.values("@small"))) == ([40, 50, 99], [2.5, 3])
    assert job.describe("@small").partitions == 2
    assert job.on_topics(lambda topics: topics.offsets(job.name("@merging")))
