"""A worker in the test's own event loop: a `ServiceRunner` on a `MemoryBroker` and a `ManualClock`."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager
from unittest.mock import patch

from tamis.records import TopicPartition
from tamis.runtime.poll_loop import POLL_SECONDS
from tamis.runtime.resources import Resources
from tamis.runtime.service_runner import ServiceRunner
from tamis.runtime.topics.manager import TopicManager
from tamis.testing.clock import ManualClock
from tamis.threads import JobThread, cancel_all, first_of
from tests.support.memory_broker import MemoryBroker
from tests.support.offline import NOW, project_of
from tests.support.topics import contents, output, values

FIRST, SECOND = TopicPartition("in", 0), TopicPartition("in", 1)
_QUIET_TURNS = 60
"""More turns of the event loop than lie between one job on a thread and the next."""


class Simulation:
    """Manual time for tasks that hand jobs to threads. Use `simulation` to get one."""

    def __init__(self, clock):
        self.clock, self.jobs = clock, set()
        self._loop = asyncio.get_running_loop()
        self._is_blocked, self._unblocked = asyncio.Event(), threading.Event()

    async def settle(self):
        """Return once nothing more can happen until the clock moves, or until `unblock`."""
        turns = 0
        while turns < _QUIET_TURNS:
            if self.jobs and not self._is_blocked.is_set():
                await first_of(asyncio.wait(set(self.jobs)), self._is_blocked.wait())
                turns = 0
            await asyncio.sleep(0)
            turns += 1

    async def advance(self, seconds):
        """Move the clock in one jump, and let all happen that is due."""
        await self.settle()
        self.clock.advance(seconds)
        await self.settle()

    def block(self):
        """For a step's function: wait there until `unblock`."""
        if not self._unblocked.is_set():
            self._loop.call_soon_threadsafe(self._is_blocked.set)
            self._unblocked.wait()

    def unblock(self):
        self._is_blocked.clear()
        self._unblocked.set()


@asynccontextmanager
async def simulation(clock):
    time, run = Simulation(clock), JobThread.run

    async def tracked(thread, function):
        time.jobs.add(done := asyncio.get_running_loop().create_future())
        try:
            return await run(thread, function)
        finally:
            time.jobs.remove(done)
            done.set_result(None)

    with patch.object(JobThread, "run", tracked):
        try:
            yield time
        finally:
            time.unblock()


class Worker:
    """The service of `project_of`. Its topic `in` has the partitions FIRST and SECOND."""

    def __init__(self, time):
        self.time, self.broker = time, MemoryBroker(time.clock.timeout)
        self.stop = asyncio.Event()
        self.task = self.resources = self.runner = None

    def launch(self, transforms=(), **declared):
        """Start it as `task`, which has not run yet on return."""
        project = project_of(list(transforms), **declared)
        self.resources = Resources(project, TopicManager(project, self.broker), self.time.clock)
        self.runner = ServiceRunner("main", self.resources, self.stop, until_idle=False)
        self.task = asyncio.create_task(self.runner.run())

    async def start(self, transforms=(), **declared):
        self.launch(transforms, **declared)
        await self.time.settle()

    async def produce(self, records, tp=FIRST, *, at=NOW, keys=None):
        """Write values as JSON, and let the worker do what it can with them."""
        payloads = [json.dumps(record).encode() for record in records]
        await self.broker.write(
            [output(tp.topic, payloads, keys=keys, timestamps=[at] * len(payloads), partition=tp.partition)]
        )
        await self.time.settle()

    async def catch_up(self):
        """Let time pass until all input is committed."""
        for _ in range(40):
            await self.time.advance(POLL_SECONDS)
            if not (self.report.busy or any(self.report.lag.values())):
                return
        raise AssertionError(f"it does not catch up: {self.report}")

    async def end(self):
        """Stop it, and raise what it raises."""
        self.stop.set()
        await self.time.advance(POLL_SECONDS)
        await self.task

    @property
    def report(self):
        return self.runner.report()

    async def published(self):
        """The values in the topic `out`, partition by partition."""
        return list(map(json.loads, await values(self.broker, "out")))

    async def dead_letters(self):
        return (await contents(self.broker, "test.main.dead-letters")).get(0, [])

    async def offsets(self):
        """The committed offsets of FIRST and SECOND."""
        committed = await self.broker.offsets("test.main")
        return committed[FIRST], committed[SECOND]


@asynccontextmanager
async def memory_worker():
    async with simulation(ManualClock(NOW)) as time:
        worker = Worker(time)
        await worker.broker.create("in", 2, {})
        try:
            yield worker
        finally:
            time.unblock()
            if worker.task:
                await cancel_all(worker.task)
                worker.resources.close()
