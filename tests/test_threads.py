"""The bridges between threads and event loops give the caller every error, and never leave it waiting."""

import asyncio
import sys
from contextlib import closing

import pytest

from tamis.threads import JobThread, LoopThread

pytestmark = pytest.mark.timeout(10)


async def test_a_stop_iteration_from_a_job_reaches_the_task_that_awaits_it():
    with closing(JobThread("test")) as thread, pytest.raises(RuntimeError, match="StopIteration") as raised:
        await thread.run(lambda: next(iter(())))
    assert isinstance(raised.value.__cause__, StopIteration)


def test_an_exit_in_a_task_reaches_the_caller_and_leaves_the_loop_running():
    async def exit_in_a_task():
        await asyncio.create_task(thread.run(lambda: sys.exit(7)))

    with closing(LoopThread("test")) as loop, closing(JobThread("test")) as thread:
        with pytest.raises(SystemExit, match="7"):
            loop.call(exit_in_a_task())
        assert loop.call(asyncio.sleep(0, "alive")) == "alive"
