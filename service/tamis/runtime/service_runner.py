"""Keeps one service running: finds its topics, joins its group, and takes one lease after another."""

import asyncio
import copy
import logging
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from tamis.dataflow.defaults import is_path
from tamis.dataflow.model import Service, TopicSinkSettings
from tamis.errors import ConfigError, RunError, Unavailable
from tamis.runtime.poll_loop import PollLoop, first_of
from tamis.runtime.processor import Processor
from tamis.runtime.resources import Resources
from tamis.runtime.status import Report, ServiceMetrics
from tamis.runtime.topics import changelog
from tamis.runtime.topics.manager import TopicManager
from tamis.threads import JobThread
from tamis.topics.contract import GroupMember, PartitionsLost, Start, Subscription

log = logging.getLogger(__name__)
T = TypeVar("T")
_PATTERN_SECONDS = 5.0


class _Stopped(Exception):
    pass


async def provision(topic_manager: TopicManager, service: Service) -> dict[str, Start]:
    """Make sure of every topic that a service needs, and read their settings afresh. Gives its sources."""
    sources = await topic_manager.sources(service)
    compacted = [name for name in sources if topic_manager.known[name].compacted]
    stops = [f"step {each.name}" for each in service.steps() if each.stops_tombstones]
    stops += [
        f"the route to {each.id}"
        for each in service.sinks
        if isinstance(each, TopicSinkSettings) and each.route
    ]
    if compacted and stops and service.tombstones is None:
        raise ConfigError(
            f"topic {compacted[0]} is compacted, so its tombstones are deletes, and they cannot simply pass "
            f"{stops[0]}. Say on the service what they should do: `tombstones: forward`, `drop` or `process`"
        )
    await topic_manager.sinks(service)
    if not is_path(str(service.dead_letters)):
        await topic_manager.dead_letters(str(service.dead_letters), list(sources))
    if not service.is_finite:
        await changelog.prepare(topic_manager, service)
    return sources


class ServiceRunner:
    def __init__(self, name: str, resources: Resources, stop: asyncio.Event, *, until_idle: bool) -> None:
        assert resources.topic_manager
        self.name, self.resources, self.topic_manager, self.stop = (
            name,
            resources,
            resources.topic_manager,
            stop,
        )
        self.service, self.until_idle = resources.project.flow.services[name], until_idle
        self.metrics = ServiceMetrics(name, str(self.service.dead_letters))
        self.processor: Processor | None = None
        self._thread = JobThread(f"tamis-{name}")
        self._member: tuple[Subscription, GroupMember] | None = None
        self._shift: PollLoop | None = None
        self._fault: str | None = None
        self._unconfirmed = False

    def report(self) -> Report:
        report = copy.deepcopy(self.metrics.totals)
        if self._shift:
            self._shift.describe(report)
        else:
            report.starting, report.busy = f"joining group {self.service.group}", True
            report.faults += filter(None, [self._fault])
        return report

    async def serve(self) -> None:
        """Until `stop` is set. Raises RunError if finished work could not be committed by then."""
        pause = 0.05
        try:
            while not self.stop.is_set():
                try:
                    await self._run_session()
                    pause = 0.05
                except _Stopped:
                    break
                except Unavailable as outage:
                    if str(outage) != self._fault:
                        log.warning("service %s: %s", self.name, outage)
                    self._fault = None if isinstance(outage, PartitionsLost) else str(outage)
                    await first_of(self.stop.wait(), asyncio.sleep(pause))
                    pause = min(2 * pause, 1.0)
            if self._unconfirmed and self._fault:
                raise RunError(
                    f"service {self.name} stopped with unconfirmed work, which will be redone: {self._fault}"
                )
        finally:
            await self._close()

    async def _run_session(self) -> None:
        sources = await self._unless_stopped(provision(self.topic_manager, self.service))
        if self.processor is None:
            building = self._thread.submit(
                lambda: Processor(self.name, self.resources, gives_up=self.until_idle)
            )
            self.processor = await self._unless_stopped(_result(building))
        stores = self.processor.plan.stores.values()
        sole_owner = not all(store.per_partition for store in stores)
        subscription = Subscription(str(self.service.group), sources, sole_owner, atomic=bool(stores))
        if self._member and self._member[0] != subscription:
            await self._leave()
        if self._member is None:
            self._member = (
                subscription,
                await self._unless_stopped(self.topic_manager.topics.join(subscription)),
            )
        session = await self._unless_stopped(self._member[1].session())
        count = len(session.positions)
        log.info(
            "service %s reads %d partition%s of %s", self.name, count, "s" * (count != 1), ", ".join(sources)
        )
        last_commit_error, self._fault = self._fault if self._unconfirmed else None, None
        self._shift = shift = PollLoop(
            session,
            self.topic_manager.topics,
            self.processor,
            self._thread,
            self.metrics,
            draining=self.until_idle,
            last_commit_error=last_commit_error,
        )
        try:
            await shift.work(lambda: first_of(self.stop.wait(), self._other_sources(sources)))
        finally:
            await session.release()
            self._shift, self._unconfirmed = None, not shift.outbox.is_empty

    async def _other_sources(self, sources: dict[str, Start]) -> None:
        """Returns when a pattern matches other topics than before."""
        topics = self.resources.project.flow.topics
        if not any(each.type == "topic" and topics[each.id].pattern for each in self.service.sources):
            await asyncio.Event().wait()
        while True:
            await asyncio.sleep(_PATTERN_SECONDS)
            with suppress(Unavailable):  # the lease reports an outage, and outlasts it
                if await self.topic_manager.sources(self.service) != sources:
                    return

    async def _unless_stopped(self, call: Coroutine[Any, Any, T]) -> T:
        task, stopped = asyncio.create_task(call), asyncio.create_task(self.stop.wait())
        try:
            await asyncio.wait([task, stopped], return_when=asyncio.FIRST_COMPLETED)
            if task.done():
                return task.result()
            raise _Stopped
        finally:
            for each in (task, stopped):
                each.cancel()
            await asyncio.gather(task, stopped, return_exceptions=True)

    async def _leave(self) -> None:
        if self._member:
            member, self._member = self._member[1], None
            await member.leave()

    async def _close(self) -> None:
        await self._leave()
        if self.processor:  # all that counts has been flushed
            await first_of(_result(self._thread.submit(self.processor.abort)), asyncio.sleep(1))
        self._thread.close()


async def _result(future: Future[T]) -> T:
    return await asyncio.wrap_future(future)
