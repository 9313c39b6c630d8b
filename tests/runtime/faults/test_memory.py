"""Memory is bounded in bytes."""

import re
from pathlib import Path

import pytest
from confluent_kafka import Producer

from tests.chaos.processes import function_hosts
from tests.runtime.faults.support import numbered
from tests.support.machine import eventually

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")
BOUND = 200 << 20
SLOW = """
    import time

    @tamis.filter
    def step(value: bytes) -> bool:
        time.sleep(0.0002)
        return False
"""


def peak(worker):
    """Of the worker and its function host together."""
    (host,) = function_hosts(worker.process.pid)
    statuses = [Path(f"/proc/{pid}/status").read_text() for pid in (worker.process.pid, host)]
    return sum(int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) << 10 for status in statuses)


@pytest.mark.parametrize(("compression", "megabytes"), [("none", 400), ("zstd", 1000)])
def test_lag_stays_with_the_broker(kafka, compression, megabytes):
    """Compressed, a fetch of one megabyte holds a thousand times as much."""
    kafka.operators(SLOW)
    kafka.service([{"operator": "filter", "uses": "step"}])
    kafka.create("@in", 24, segment_bytes=1 << 30)
    settings = {"compression.type": compression, "linger.ms": 100, "queue.buffering.max.kbytes": 1 << 21}
    producer, count = (
        Producer({"bootstrap.servers": kafka.brokers, "log_level": 0, **settings}),
        4 * megabytes,
    )
    for n in range(count):
        producer.produce(kafka.name("@in"), b"x" * 250_000, partition=n % 24)
        if n % 400 == 399:
            assert producer.flush(120) == 0
    worker = kafka.start()
    eventually(lambda: worker.status()["in"] == count, "all records", seconds=180)
    assert peak(worker) < BOUND
    worker.stop()
    kafka.on_topics(lambda topics: topics.delete(kafka.name("@in")))


def test_on_a_slow_link_output_neither_piles_up_nor_outlasts_its_transaction(kafka, link):
    """A little input makes 300 MB."""
    kafka.operators("""
        import pathlib, time

        @tamis.flat_map
        def step(record: bytes) -> list[bytes]:
            pathlib.Path("called").touch()
            while not pathlib.Path("go").exists():
                time.sleep(0.05)
            return [bytes([n]) * 50_000 for n in range(10)]
    """)
    kafka.service([{"operator": "flat-map", "uses": "step"}])
    kafka.produce("@in", numbered(range(600)))
    worker = kafka.start(TAMIS_BROKERS=link.brokers, TAMIS_KAFKA_COMPRESSION="zstd")
    eventually((kafka.folder / "called").exists, "the first call")
    with link.delayed(0.2):
        kafka.write("go", "")
        eventually(lambda: worker.status()["commits"] >= 2, "slow commits")
    eventually(lambda: worker.status()["out"] == 6000, "all output", seconds=180)
    assert peak(worker) < BOUND
