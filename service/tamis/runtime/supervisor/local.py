"""The services of one process."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from tamis.runtime.resources import Resources
from tamis.runtime.sampler import Sample, Sampler
from tamis.runtime.service_runner import ServiceRunner
from tamis.runtime.status import Report
from tamis.runtime.topics.manager import TopicManager
from tamis.runtime.tuning import tune_interpreter


class Supervisor(Protocol):
    """Workers, in this process or in others."""

    restarts: int

    def reports(self) -> dict[str, Report]:
        """By service, summed over the workers."""

    def dead(self) -> str | None:
        """Why the workers' loops are not turning, if they are not."""

    def sample(self, *, watched: bool) -> list[Sample]:
        """Start, go on with or stop sampling. Gives what has been taken since the last call."""

    async def serve(self) -> None:
        """Until the stop event is set. The first error stops them all, and is raised."""


class LocalSupervisor:
    restarts = 0

    def __init__(
        self, topic_manager: TopicManager, services: Sequence[str], stop: asyncio.Event, *, until_idle: bool
    ) -> None:
        for name in services:
            topic_manager.project.serdes.require_registry(topic_manager.project.flow.services[name])
        self._resources, self._stop = Resources(topic_manager.project, topic_manager), stop
        self.workers = [
            ServiceRunner(name, self._resources, stop, until_idle=until_idle) for name in services
        ]
        self._tasks: list[asyncio.Task[None]] = []

    def reports(self) -> dict[str, Report]:
        return {worker.name: worker.report() for worker in self.workers}

    def dead(self) -> str | None:
        ended = [
            worker.name for worker, task in zip(self.workers, self._tasks) if task.done() and task.exception()
        ]
        return f"the worker of service {ended[0]} has failed" if ended else None

    def sample(self, *, watched: bool) -> list[Sample]:
        taken = []
        for processor in filter(None, (worker.processor for worker in self.workers)):
            if not watched:
                processor.observer = None
            elif isinstance(processor.observer, Sampler):
                taken += processor.observer.drain()
            else:
                processor.observer = Sampler(processor.plan)
        return taken

    async def serve(self) -> None:
        tune_interpreter()
        self._tasks = [asyncio.create_task(worker.serve()) for worker in self.workers]
        try:
            await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._stop.set()
            await asyncio.wait(self._tasks)
            await asyncio.to_thread(self._resources.close)
        for error in [task.exception() for task in self._tasks]:
            if error:
                raise error
