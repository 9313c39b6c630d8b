"""What the runs that end have in common: a file run, `Flow.apply` and a replay of dead letters."""

import asyncio
import gc
import json
import threading
from collections import Counter
from contextlib import nullcontext

import pytest

import tamis
from tamis import Flow
from tamis.admin.replay import replay
from tamis.errors import RunError
from tamis.runtime.topics.manager import TopicManager
from tests.support.offline import project_of
from tests.support.worker import SECOND, memory_worker

ROWS = [{"n": n} for n in range(50)]
COUNT = {"operator": "aggregate", "name": "count", "values": {"n": "count()"}}


def hesitating(*numbers):
    """A filter that raises tamis.Retry twice for each of these, and keeps every record."""
    attempts = Counter()

    def hesitate(row: dict) -> bool:
        attempts[row["n"]] += 1
        if row["n"] in numbers and attempts[row["n"]] <= 2:
            raise tamis.Retry(after=0.001)
        return True

    return hesitate


async def passes(row: dict) -> bool:
    await asyncio.sleep(0)
    return True


@pytest.fixture(params=["a file run", "apply"])
def run(request, tmp_path, monkeypatch):
    """Gives what a flow of steps makes of ROWS."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tamis.launch.tune_interpreter", lambda: None)

    def through_files(flow):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
        flow.source(path="in.jsonl").sink(path="out.jsonl").run()
        return list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    return through_files if request.param == "a file run" else lambda flow: flow.apply(ROWS)


def test_a_pause_loses_and_repeats_nothing_and_leaves_state_as_it_was(run):
    assert run(Flow().dedupe(key="$.n").filter(hesitating(0, 17, 18, 49))) == ROWS


def test_what_state_gives_at_the_end_can_be_retried_too(run):
    assert run(Flow().aggregate({"n": "count()"}).filter(hesitating(50))) == [{"n": 50}]


async def test_it_runs_inside_a_running_event_loop(run):
    assert run(Flow().filter(passes).filter(hesitating(3))) == ROWS


@pytest.mark.parametrize("fails", [False, True])
def test_it_leaves_no_thread_and_no_task_behind(run, fails, caplog):
    before = set(threading.enumerate())
    flow = (
        Flow().filter(passes).filter(hesitating()).assert_("$.n < 20" if fails else "true", on_error="stop")
    )
    with pytest.raises((RunError, tamis.FailedRecords)) if fails else nullcontext():
        run(flow)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
    gc.collect(1)
    assert set(threading.enumerate()) <= before
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


@pytest.mark.parametrize("first", [[], [COUNT]], ids=["no state", "state"])
async def test_a_replay_waits_out_a_pause_and_sends_each_letter_once(first):
    async with memory_worker() as worker:
        await worker.start([*first, {"operator": "assert", "expression": "$.n % 2 == 0"}])
        await worker.produce(ROWS[1:11], SECOND)
        await worker.end()
        mended = project_of([*first, {"operator": "filter", "uses": hesitating(1, 7, 9)}])
        replays = [await replay(TopicManager(mended, worker.broker), "main") for _ in range(2)]
        assert [(done.letters, done.published, done.failed) for done in replays] == [(5, 5, 0), (0, 0, 0)]
        assert [row["n"] for row in await worker.published()] == [2, 4, 6, 8, 10, 1, 3, 5, 7, 9]


async def test_a_replay_that_a_worker_interrupts_keeps_its_progress():
    async with memory_worker() as worker:
        await worker.start([{"operator": "assert", "expression": "false"}])
        await worker.produce(ROWS)
        await worker.end()
        loop, interruptions = asyncio.get_running_loop(), [worker.broker.revoke]

        def interrupt(row: dict) -> bool:
            if interruptions:
                loop.call_soon_threadsafe(interruptions.pop())
            return True

        manager = TopicManager(project_of([{"operator": "filter", "uses": interrupt}]), worker.broker)
        with pytest.raises(RunError, match="a worker has joined the group"):
            await replay(manager, "main")
        assert 0 < len(await worker.published()) < len(ROWS)
        await replay(manager, "main")
        assert await worker.published() == ROWS
