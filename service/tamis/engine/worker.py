"""Keeps one service running: finds its topics, joins its group, and takes one lease after another."""

import asyncio
import copy
import logging
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from tamis.dataflow.defaults import is_path
from tamis.dataflow.model import Service, TopicSink
from tamis.engine import changelog
from tamis.engine.catalog import Catalog
from tamis.engine.processor import Processor
from tamis.engine.shift import Shift, first_of
from tamis.engine.status import Ledger, Report
from tamis.engine.toolbox import Toolbox
from tamis.errors import ConfigError, RunError, Unavailable
from tamis.threads import JobThread
from tamis.topics.contract import LeaseLost, Member, Start, Subscription

log = logging.getLogger(__name__)
T = TypeVar("T")
_PATTERN_SECONDS = 5.0


class _Stopped(Exception):
    pass


async def provision(catalog: Catalog, service: Service) -> dict[str, Start]:
    """Make sure of every topic that a service needs, and read their settings afresh. Gives its sources."""
    sources = await catalog.sources(service)
    compacted = [name for name in sources if catalog.known[name].compacted]
    stops = [f"step {each.name}" for each in service.steps() if each.stops_tombstones]
    stops += [
        f"the route to {each.id}" for each in service.sinks if isinstance(each, TopicSink) and each.route
    ]
    if compacted and stops and service.tombstones is None:
        raise ConfigError(
            f"topic {compacted[0]} is compacted, so its tombstones are deletes, and they cannot simply pass "
            f"{stops[0]}. Say on the service what they should do: `tombstones: forward`, `drop` or `process`"
        )
    await catalog.sinks(service)
    if not is_path(str(service.dead_letters)):
        await catalog.dead_letters(str(service.dead_letters), list(sources))
    if not service.is_finite:
        await changelog.prepare(catalog, service)
    return sources


class Worker:
    def __init__(self, name: str, toolbox: Toolbox, stop: asyncio.Event, *, until_idle: bool) -> None:
        assert toolbox.catalog
        self.name, self.toolbox, self.catalog, self.stop = name, toolbox, toolbox.catalog, stop
        self.service, self.until_idle = toolbox.project.flow.services[name], until_idle
        self.ledger = Ledger(name, str(self.service.dead_letters))
        self.processor: Processor | None = None
        self._thread = JobThread(f"tamis-{name}")
        self._member: tuple[Subscription, Member] | None = None
        self._shift: Shift | None = None
        self._fault: str | None = None
        self._unconfirmed = False

    def report(self) -> Report:
        report = copy.deepcopy(self.ledger.counters)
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
                    await self._take_lease()
                    pause = 0.05
                except _Stopped:
                    break
                except Unavailable as outage:
                    if str(outage) != self._fault:
                        log.warning("service %s: %s", self.name, outage)
                    self._fault = None if isinstance(outage, LeaseLost) else str(outage)
                    await first_of(self.stop.wait(), asyncio.sleep(pause))
                    pause = min(2 * pause, 1.0)
            if self._unconfirmed and self._fault:
                raise RunError(
                    f"service {self.name} stopped with unconfirmed work, which will be redone: {self._fault}"
                )
        finally:
            await self._close()

    async def _take_lease(self) -> None:
        sources = await self._unless_stopped(provision(self.catalog, self.service))
        if self.processor is None:
            building = self._thread.submit(
                lambda: Processor(self.name, self.toolbox, gives_up=self.until_idle)
            )
            self.processor = await self._unless_stopped(_result(building))
        stores = self.processor.plan.stores.values()
        sole_owner = not all(store.per_partition for store in stores)
        subscription = Subscription(str(self.service.group), sources, sole_owner, atomic=bool(stores))
        if self._member and self._member[0] != subscription:
            await self._leave()
        if self._member is None:
            self._member = subscription, await self._unless_stopped(self.catalog.topics.join(subscription))
        lease = await self._unless_stopped(self._member[1].lease())
        count = len(lease.positions)
        log.info(
            "service %s reads %d partition%s of %s", self.name, count, "s" * (count != 1), ", ".join(sources)
        )
        setback, self._fault = self._fault if self._unconfirmed else None, None
        self._shift = shift = Shift(
            lease,
            self.catalog.topics,
            self.processor,
            self._thread,
            self.ledger,
            draining=self.until_idle,
            setback=setback,
        )
        try:
            await shift.work(lambda: first_of(self.stop.wait(), self._other_sources(sources)))
        finally:
            await lease.release()
            self._shift, self._unconfirmed = None, not shift.outbox.is_empty

    async def _other_sources(self, sources: dict[str, Start]) -> None:
        """Returns when a pattern matches other topics than before."""
        topics = self.toolbox.project.flow.topics
        if not any(each.type == "topic" and topics[each.id].pattern for each in self.service.sources):
            await asyncio.Event().wait()
        while True:
            await asyncio.sleep(_PATTERN_SECONDS)
            with suppress(Unavailable):  # the lease reports an outage, and outlasts it
                if await self.catalog.sources(self.service) != sources:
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
