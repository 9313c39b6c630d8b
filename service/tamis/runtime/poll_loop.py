"""One service's work during one lease: restore, then poll, run and commit until the lease ends."""

import asyncio
import functools
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from tamis.batch.signals import BatchContext, PausePartition, SplitBatch
from tamis.errors import RunError, Unavailable, Unreadable
from tamis.records import TopicPartition
from tamis.runtime.batch_sizer import BatchSizer
from tamis.runtime.checkpoint import Checkpoint
from tamis.runtime.committer import Committer
from tamis.runtime.partition_queues import BATCH_BYTES, Cut, PartitionQueues
from tamis.runtime.processor import Processor
from tamis.runtime.source_batch import SourceBatch
from tamis.runtime.status import Report, ServiceMetrics, StateSize
from tamis.runtime.topics import changelog
from tamis.steps.stateful.memory import InputProgress
from tamis.threads import JobThread
from tamis.topics.contract import Broker, GroupSession

log = logging.getLogger(__name__)
T = TypeVar("T")

BATCH_DEADLINE, COMMIT_DEADLINE = 3.0, 5.0
"""Seconds that the running batch, and then the last commit, get when the shift must end."""
STALL_SECONDS = 60.0
_POLL_SECONDS = 0.25
_INBOX_BYTES, _PARTITION_BYTES = 24 << 20, 6 << 20


async def first_of(*waits: Awaitable[Any]) -> None:
    tasks = [asyncio.ensure_future(each) for each in waits]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()


class PollLoop:
    def __init__(
        self,
        session: GroupSession,
        topics: Broker,
        processor: Processor,
        thread: JobThread,
        metrics: ServiceMetrics,
        *,
        draining: bool,
        last_commit_error: str | None,
    ) -> None:
        """`setback` is why the last shift could not commit. It stands until this one has, so that a service
        whose every commit fails does not look ready between its tries."""
        self.session, self.topics, self.processor, self.thread = session, topics, processor, thread
        self.plan, self.metrics, self.draining = processor.plan, metrics, draining
        self.inbox, self.pacer, self.outbox = (
            PartitionQueues(),
            BatchSizer(),
            Committer(session, self._committed),
        )
        self.processed, self.committed = dict(session.positions), dict(session.positions)
        self.restoring: dict[str, tuple[int, int]] | None = {}
        self._setback = last_commit_error
        self._batch_context = BatchContext()
        self._paused: set[TopicPartition] = set()
        self._ending = False
        self._settled = not self.plan.stores
        self._polled = self._moved = time.monotonic()

    async def work(self, until: Callable[[], Awaitable[Any]]) -> None:
        """Returns with all finished work committed, when the lease is revoked or `until` comes.

        Raises Unavailable if the lease died, and uncommitted work with it.
        """
        committing = asyncio.create_task(self.outbox.serve())
        processing = asyncio.create_task(self._process())
        try:
            await first_of(
                asyncio.shield(committing), asyncio.shield(processing), until(), self.session.revoked.wait()
            )
            self._ending = True
            if not committing.done() and self.restoring is None:
                await asyncio.wait(
                    [committing, processing], timeout=BATCH_DEADLINE, return_when=asyncio.FIRST_COMPLETED
                )
            failure = processing.exception() if processing.done() else None
            processing.cancel()
            self._batch_context.cancelled.set()
            if not isinstance(failure, Unavailable):
                await first_of(
                    asyncio.shield(committing), self.outbox.flush(), asyncio.sleep(COMMIT_DEADLINE)
                )
            if failure or (committing.done() and (failure := committing.exception())):
                raise failure
            if not self.outbox.is_empty:
                raise Unavailable(f"the last commit was not confirmed within {COMMIT_DEADLINE:g}s")
        finally:
            self._batch_context.cancelled.set()
            for task in (committing, processing):
                task.cancel()
            await asyncio.gather(committing, processing, return_exceptions=True)

    async def _on_thread(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.thread.submit(function))

    async def _process(self) -> None:
        await self._on_thread(lambda: None)  # the last shift's batch may still be touching the state
        await changelog.restore(self.topics, self.plan, self.processed, self._restored)
        self.restoring, self._moved = None, time.monotonic()
        while not self._ending:
            await self._fill()
            if not self.inbox.size and self.outbox.is_empty and not self._lagging(self.committed):
                self._moved = time.monotonic()
            try:
                cuts, is_probe = self.inbox.next_batch(self.pacer.records)
                if cuts or self.plan.stores:
                    await self._batch(cuts, is_probe)
            except Unreadable:
                if self.pacer.records == 1:
                    raise
                self.pacer.start_over()  # so that all before it is committed

    def _restored(self, step: str, done: int, total: int) -> None:
        assert self.restoring is not None
        self.restoring[step] = done, total

    async def _fill(self) -> None:
        """Fetch when the inbox runs low, and once a second anyway, so that a slow function's backlog in one
        partition does not keep the others' records from being seen."""
        for tp, offset in self.inbox.make_room(_INBOX_BYTES // 2).items():
            self.session.rewind(tp, offset)
        crowded = self.inbox.crowded(_PARTITION_BYTES)
        for tp in crowded ^ self._paused:
            (self.session.pause if tp in crowded else self.session.resume)(tp)
        self._paused = crowded
        ready = self.inbox.ready_size()
        idle = not self.inbox.has_batch and not self._is_behind()
        if self.inbox.size < _INBOX_BYTES and (
            ready < 2 * BATCH_BYTES or time.monotonic() > self._polled + 1
        ):
            self.inbox.add(await self.session.poll(_POLL_SECONDS if idle else 0))
            self._polled = time.monotonic()
        elif idle:
            await asyncio.sleep(_POLL_SECONDS)

    def _is_behind(self) -> bool:
        return any(step.behind for step in self.plan.stateful().values())

    def _lagging(self, positions: dict[TopicPartition, int]) -> set[TopicPartition]:
        ends = self.session.ends()
        return {tp for tp, at in positions.items() if ends.get(tp, at + 1) > at} | set(self.session.blocked)

    async def _batch(self, cuts: list[Cut], is_probe: bool) -> None:
        count = sum(len(cut.messages) for cut in cuts)
        positions = {cut.tp: cut.next_offset for cut in cuts}
        lagging = self._lagging(self.processed | positions)
        # Silence that is only this worker's must not pass for an idle partition, and close windows early.
        moment = InputProgress(set(self.processed), lagging | self.session.stale_partitions(), self.draining)
        self._batch_context = batch_context = BatchContext(divisible=count > 1 and not is_probe)
        started = time.monotonic()
        try:
            done = (
                await self._on_thread(functools.partial(self._run, cuts, moment, batch_context))
                if count or self.plan.stores
                else Checkpoint()
            )
        except SplitBatch:
            self.pacer.start_over()
            return
        except PausePartition as wait:
            if wait.tp not in self.inbox.waits():
                log.warning(
                    "service %s waits at %s:%d: %s", self.plan.name, wait.tp, wait.offset, wait.reason
                )
            self.inbox.hold(wait)
            if not is_probe:
                self.pacer.start_over()
            return
        if not is_probe:
            self.pacer.observe(
                count, time.monotonic() - started, batch_context.excused, self.outbox.weigh(done.size)
            )
        self.inbox.remove(cuts)
        self.processed |= positions
        done.positions = positions
        self._settled = not self.plan.stores or not (moment.lagging or self._is_behind())
        await self.outbox.add(done, more_coming=self.inbox.ready_size() > 0 or self._has_backlog(lagging))

    def _has_backlog(self, lagging: set[TopicPartition]) -> bool:
        """More than the few records that arrive while one batch runs."""
        ends = self.session.ends()
        return (
            sum(ends.get(tp, 0) - self.processed.get(tp, 0) for tp in lagging if tp not in self._paused)
            > 1000
        )

    def _run(self, cuts: list[Cut], moment: InputProgress, batch_context: BatchContext) -> Checkpoint:
        if not cuts:
            return self.processor.process(None, None, moment, batch_context)
        if (inlet := self.plan.inlet_for(cuts[0].tp.topic)) is None:
            raise RunError(
                f"group {self.plan.service.group} gave this worker {cuts[0].tp}, which it does not read"
            )
        intake = SourceBatch(inlet, [(cut.tp, cut.messages) for cut in cuts])
        return self.processor.process(inlet.name, intake, moment, batch_context)

    def _committed(self, transaction: Checkpoint, seconds: float) -> None:
        self.committed |= transaction.positions
        self._moved, self._setback = time.monotonic(), None
        self.metrics.committed(transaction, seconds)

    def describe(self, report: Report) -> None:
        """Add what is true just now."""
        ends, now = self.session.ends(), time.monotonic()
        report.lag = {tp: max(0, ends.get(tp, at) - at) for tp, at in self.committed.items()}
        report.faults += [f"{tp}: {reason}" for tp, reason in self.session.blocked.items()]
        report.faults += [
            f"{tp} waits at offset {each.offset}: {each.reason}" for tp, each in self.inbox.waits().items()
        ]
        last_commit_error = self._setback if any(report.lag.values()) else None
        report.faults += filter(None, [self.processor.waiting, last_commit_error])
        report.busy = not (self._settled and self.outbox.is_empty)
        for name, step in self.plan.stateful().items():
            report.state[name] = StateSize(
                self.plan.stores[name].keys, self.plan.stores[name].size, step.clock_ms
            )
        if self.restoring is not None:
            report.restoring, report.starting = dict(self.restoring), "restoring state"
        elif any(report.lag.values()) and (still := now - self._moved) > STALL_SECONDS and not report.faults:
            tp = max(report.lag, key=report.lag.__getitem__)
            report.faults.append(f"{tp} has a lag of {report.lag[tp]:,} and no progress for {still:.0f}s")
