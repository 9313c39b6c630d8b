"""Missing topics, where a service starts, and moving it."""

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.job import Seen
from tests.support.machine import eventually


def unready_because(running, text):
    eventually(
        lambda: (answer := running.get("/readyz"))[0] == 503 and text in answer[1], f"readiness to say {text}"
    )


def test_a_missing_source_is_waited_for_and_the_sink_takes_after_it(kafka):
    kafka.service([])
    kafka.create("@inn")
    running = kafka.start()
    unready_because(running, kafka.name("waiting for topic @in, which does not exist; did you mean '@inn'?"))
    assert running.get("/healthz")[0] == 200
    kafka.create("@in", 4, retention_ms=10**12)
    running.ready()
    sink = kafka.describe("@out")
    assert (sink.partitions, sink.config["retention.ms"]) == (4, str(10**12))
    assert kafka.name("created topic @out with 4 partitions") in running.log


def test_topics_are_not_created_when_that_is_switched_off(kafka):
    kafka.service([])
    kafka.create("@in")
    running = kafka.start(TAMIS_CREATE_TOPICS="false")
    unready_because(running, kafka.name("waiting for topic @out, as TAMIS_CREATE_TOPICS is false"))
    assert (kafka.describe("@out"), running.stop()) == (None, 0)


def test_a_compacted_source_and_a_new_key_need_a_word_on_tombstones(job):
    rekey = [{"operator": "map", "key": "$.id"}]
    job.service(rekey)
    job.create("@in", cleanup_policy="compact", retention_ms=1000)
    assert "`tombstones: forward`, `drop` or `process`" in job.drain(code=2).stderr
    job.service(rekey, tombstones="drop")
    job.drain()
    assert job.describe("@out").config["retention.ms"] == "-1"


def test_offsets_are_shown_and_reset(job):
    job.service([])
    job.create("@in", 2)
    job.produce("@in", [Seen(n, timestamp=1_700_000_000_000 + 1000 * n, partition=0) for n in range(5)])

    def shown():
        return [line.split()[2:] for line in job.tamis("offsets", "show").stdout.splitlines()[1:]]

    assert shown()[0] == ["0", "-", "0", "5", "5"]
    running = job.start()
    job.wait_for("@out", 5)
    assert "running" in job.tamis("offsets", "reset", "--to", "beginning", code=1).stderr
    assert running.stop() == 0
    assert "has offsets 0 to 0, not 3" in job.tamis("offsets", "reset", "--to", "3", code=2).stderr
    job.tamis("offsets", "reset", "--to", "3", "--partition", "0")
    assert shown()[0] == ["0", "3", "0", "5", "2"]
    job.tamis("offsets", "reset", "--to", "2023-11-14T22:13:24Z")
    job.drain()
    assert job.values("@out") == [0, 1, 2, 3, 4, 4]


def test_a_service_whose_offsets_fell_to_retention_waits_for_a_reset(kafka):
    kafka.service([])
    kafka.produce("@in", [1])
    kafka.drain()
    kafka.produce("@in", [2, 3, 4])
    admin = AdminClient({"bootstrap.servers": kafka.brokers})
    for deleted in admin.delete_records([TopicPartition(kafka.name("@in"), 0, 3)]).values():
        deleted.result()
    running = kafka.start()
    unready_because(running, "tamis offsets reset")
    assert (running.stop(), kafka.values("@out")) == (0, [1])
    assert "out of range" in kafka.tamis("offsets", "show").stdout
    kafka.tamis("offsets", "reset", "--to", "beginning")
    kafka.drain()
    assert kafka.values("@out") == [1, 4]
