"""A broker that is down, and what the probes and the exit code say of it."""

import signal
import time

from tests.runtime.faults.support import (
    committed,
    finished,
    leases,
    numbered,
    once_in_order,
    patch_workers,
    published,
    reasons,
    trapped,
)
from tests.support.machine import eventually

GRACE_SECONDS = 30
"""What Kubernetes gives a pod that is told to stop."""


def test_an_idle_worker_is_unready_but_alive_while_the_broker_is_down(kafka, cluster):
    kafka.service(
        [],
        topics={"@many": {"pattern": "@in.*"}},
        sources=[{"type": "topic", "id": "@many"}],
    )
    kafka.create("@in")
    worker = kafka.start().ready()
    cluster.kill()
    eventually(lambda: "Kafka at 127.0.0.1" in reasons(worker), "a reason")
    assert worker.get("/healthz")[0] == 200
    cluster.start()
    cluster.wait_until_up()
    worker.ready()
    kafka.produce("@in", numbered(range(10)))
    assert finished(kafka, 10) == once_in_order(10)
    assert worker.stop() == 0 and "Traceback" not in worker.log


def with_pending_output(job, link):
    job.service([])
    job.create("@in")
    return trapped(job, link, "before-records", numbered(range(100)))


def stop_and_expect_failure(worker):
    worker.signal(signal.SIGTERM)
    worker.signal(signal.SIGCONT)
    assert worker.process.wait(GRACE_SECONDS) == 1
    assert "unconfirmed work, which will be redone" in worker.running.log
    assert "Traceback" not in worker.running.log


def test_a_stop_with_output_pending_and_no_broker_fails_and_commits_nothing(kafka, cluster, link):
    worker = with_pending_output(kafka, link)
    cluster.kill()
    stop_and_expect_failure(worker)
    cluster.start()
    cluster.wait_until_up()
    assert committed(kafka) == 0
    kafka.drain()
    assert published(kafka) == once_in_order(100)


def test_a_stop_does_not_hang_on_a_broker_that_never_answers(kafka, link):
    worker = with_pending_output(kafka, link)
    with link.stalled():
        stop_and_expect_failure(worker)
    assert committed(kafka) == 0


def test_a_worker_whose_commits_keep_failing_is_not_ready_between_its_tries(kafka):
    patch_workers(
        kafka,
        """
        import asyncio, pathlib
        from tamis.errors import Unavailable
        from tamis.kafka.session import KafkaSession

        commit = KafkaSession.commit

        async def refused_commit(lease, *work):
            if not pathlib.Path("go").exists():
                await asyncio.sleep(0.5)
                raise Unavailable("too few replicas")
            await commit(lease, *work)

        KafkaSession.commit = refused_commit
    """,
    )
    kafka.service([])
    kafka.produce("@in", numbered(range(10)))
    worker = kafka.start()
    eventually(lambda: "too few replicas" in reasons(worker), "the first failure")
    tries = leases(worker)

    def has_tried_again():
        assert "too few replicas" in reasons(worker)
        return leases(worker) >= tries + 2

    eventually(has_tried_again, "two more tries")
    kafka.write("go", "")
    assert finished(kafka, 10) == once_in_order(10)
    worker.ready()


def test_a_silent_link_is_not_taken_for_an_idle_topic(kafka, link):
    """The window would close early, and the records that were waiting would be late."""
    idle = 3
    window = {"tumbling": "1m", "idle": f"{idle}s"}
    kafka.service([{"operator": "aggregate", "name": "count", "values": {"n": "count()"}, "window": window}])
    kafka.create("@in")
    worker = trapped(kafka, link, "after-end", numbered([0]), TAMIS_KAFKA_SESSION_TIMEOUT_MS="60000")
    with link.stalled():
        kafka.produce("@in", numbered([1, 2]))
        worker.signal(signal.SIGCONT)
        time.sleep(idle + 1)
    assert [each.json["n"] for each in kafka.wait_for("@out", 1)] == [3]
