"""`--workers N`."""

import os
import re
import signal
from contextlib import suppress

import pytest

from tests.chaos.processes import function_hosts, processes
from tests.runtime.faults.support import finished, leases, numbered, once_in_order, published
from tests.support.machine import eventually


def started(parent):
    return list(map(int, re.findall(r"started worker (\d+)", parent.log)))


def children(parent):
    return {pid for pid, its in processes().items() if its == parent.process.pid}


def descendants(parent):
    return {pid for child in children(parent) for pid in (child, *function_hosts(child))}


@pytest.fixture
def parent(kafka):
    """Of two workers, which have each committed some of 1,000 records."""
    kafka.operators("""
        import os

        @tamis.map
        def step(record: dict) -> dict:
            return record | {"pid": os.getppid()}
    """)
    kafka.service([{"operator": "map", "uses": "step"}])
    kafka.create("@in", 4)
    parent = kafka.start("--workers", "2")
    eventually(lambda: parent.log.count("reads 2 partitions") >= 2, "both workers")
    kafka.produce("@in", numbered(range(1000), 4))
    assert {each.json["pid"] for each in kafka.wait_for("@out", 1000)} == set(started(parent))
    yield parent
    for pid in children(parent):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def test_a_killed_worker_is_replaced_and_its_counts_stay_in_the_sum(kafka, parent):
    eventually(lambda: parent.metric("tamis_records_in_total") == 1000, "the sum of both")
    before = leases(parent)
    os.kill(started(parent)[0], signal.SIGKILL)
    eventually(lambda: len(started(parent)) == 3 and leases(parent) >= before + 2, "a new worker")
    assert parent.get("/healthz")[0] == 200
    kafka.produce("@in", numbered(range(1000, 2000), 4))
    assert finished(kafka, 2000, 4) == once_in_order(2000, 4)
    eventually(lambda: parent.metric("tamis_records_out_total") == 2000, "the sum of all three")
    assert parent.metric("tamis_worker_restarts_total") == 1


def test_a_stop_under_load_commits_and_leaves_the_group(kafka, parent):
    family = descendants(parent)
    kafka.produce("@in", numbered(range(1000, 50_000), 4))
    assert parent.stop() == 0
    assert not kafka.on_topics(lambda topics: topics.is_running(kafka.name("@.main")))
    eventually(lambda: not family & processes().keys(), "the last child to end")
    kafka.drain("--workers", "2")
    assert published(kafka) == once_in_order(50_000, 4)


def test_workers_do_not_outlive_a_killed_parent(kafka, parent):
    family = descendants(parent)
    assert family >= set(started(parent))
    parent.stop(signal.SIGKILL)
    eventually(lambda: not family & processes().keys(), "the children to end")
    assert "Traceback" not in parent.log
