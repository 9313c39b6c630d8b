"""Workers that are killed, and links that fail in the middle of a commit."""

import signal

from tests.chaos import audit
from tests.chaos.fleet import LAUNCHER, Worker
from tests.runtime.faults.support import (
    STEP,
    committed,
    finished,
    numbered,
    once_in_order,
    published,
    reasons,
    trapped,
)
from tests.support.machine import eventually

AT_LEAST_ONCE = {"TAMIS_DELIVERY": "at-least-once"}


def test_no_commit_passes_an_unfinished_record(job):
    job.operators("""
        import asyncio, pathlib
        started, done, blocked = set(), set(), []

        @tamis.map(concurrency=4)
        async def step(record: dict) -> dict:
            n, note = record["n"], pathlib.Path("blocked")
            started.add(n)
            await asyncio.sleep(0.01)
            if n >= 10 and n + 1 in started and not blocked and not note.exists():
                blocked.append(n)
                await asyncio.sleep(0.5)  # longer than a commit waits for more
                note.write_text(f"{n} {max(done)}")
                await asyncio.Event().wait()
            done.add(n)
            return record
    """)
    job.service(STEP)
    job.produce("@in", numbered(range(100)))
    worker, note = job.start(), job.folder / "blocked"
    blocked, furthest = map(int, eventually(lambda: note.exists() and note.read_text(), "a block").split())
    worker.stop(signal.SIGKILL)
    assert committed(job) <= blocked < furthest
    job.drain()
    assert published(job) == once_in_order(100)


def test_input_stays_uncommitted_while_the_link_is_silent(kafka, link):
    kafka.service([])
    kafka.produce("@in", numbered(range(2500)))
    kafka.command = LAUNCHER
    worker = Worker(kafka, link, {})
    finished(kafka, 2500)
    assert worker.trap(
        "before-records", "main", 60, lambda: kafka.produce("@in", numbered(range(2500, 5000)))
    )
    with link.stalled():
        worker.signal(signal.SIGCONT)
        eventually(lambda: "did not answer" in reasons(worker.running), "a request to time out")
        assert (committed(kafka), published(kafka)) == (2500, once_in_order(2500))
    assert finished(kafka, 5000) == once_in_order(5000)


def test_a_key_keeps_its_order_through_concurrent_calls_and_a_resent_batch(kafka, link):
    kafka.operators("""
        import asyncio

        @tamis.map(concurrency=16)
        async def step(record: dict) -> dict:
            await asyncio.sleep(0.03 if record["n"] % 2 else 0)
            return record
    """)
    kafka.service(STEP)
    kafka.create("@in")
    worker = trapped(kafka, link, "before-records", numbered(range(100)))
    with link.losing_answers():
        worker.signal(signal.SIGCONT)
        eventually(lambda: audit.ends(kafka, "@out")[0], "the broker to take the batch")
    assert finished(kafka, 100) == once_in_order(100)


def test_at_least_once_repeats_what_a_crash_left_uncommitted_and_loses_nothing(kafka, link):
    kafka.service([])
    kafka.create("@in")
    trapped(kafka, link, "after-records", numbered(range(100)), **AT_LEAST_ONCE).running.stop(signal.SIGKILL)
    before = published(kafka)[b"k0"]
    assert committed(kafka) == 0
    kafka.drain(**AT_LEAST_ONCE)
    assert published(kafka) == {b"k0": [*before, *range(100)]}


def test_state_commits_with_the_output_even_if_at_least_once_is_asked_for(kafka, link):
    """Else a key could be stored as seen while its record was never published, or be counted twice."""
    kafka.service([{"operator": "aggregate", "name": "so-far", "values": {"n": "count()"}}])
    kafka.create("@in")
    trapped(kafka, link, "after-records", numbered(range(100)), **AT_LEAST_ONCE).running.stop(signal.SIGKILL)
    kafka.drain(**AT_LEAST_ONCE)
    assert [each["n"] for each in kafka.values("@out")] == list(range(1, 101))
