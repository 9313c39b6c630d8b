"""Sends a file run's output to topics."""

import time
import uuid
from contextlib import AsyncExitStack

import msgspec

from tamis.dataflow.model import Service, TopicSink
from tamis.dataflow.project import Project
from tamis.engine.background import Background
from tamis.engine.catalog import Catalog
from tamis.engine.files.marks import Mark
from tamis.engine.files.patience import patiently
from tamis.engine.progress import ensure_progress, progress_record, read_progress, sole_lease
from tamis.engine.work import Transaction
from tamis.engine.worker import provision
from tamis.errors import RunError, Unavailable
from tamis.topics.contract import Lease, Start, Subscription

_GROUP_BYTES, _GROUP_SECONDS = 4 << 20, 1.0


class Feed:
    """Its calls block. Each commit holds the output and the mark that accounts for it."""

    def __init__(self, project: Project, service: Service) -> None:
        self._project, self._service = project, service
        sinks = [project.flow.topics[each.id] for each in service.sinks if isinstance(each, TopicSink)]
        self._key = "files into " + ", ".join(sorted(str(each.name or each.pattern) for each in sinks))
        self._has_sinks = bool(sinks)
        self._background = Background(project.settings)
        self._topics = self._background.topics
        self._held = AsyncExitStack()
        self._lease: Lease | None = None
        self._pending, self._since = Transaction(), time.monotonic()
        self.catalog = self._background.call(self._new_catalog())
        self.stored: Mark | None = None
        """The last mark that was committed. Dead letters alone get none, so that such a run can be repeated."""

    def begin(self) -> None:
        patiently(lambda: self._background.call(provision(self.catalog, self._service)))
        if self._has_sinks:
            self.stored = patiently(lambda: self._background.call(self._take_lease()))

    def add(self, done: Transaction, mark: Mark) -> None:
        self._pending.absorb(done)
        if self._pending.size >= _GROUP_BYTES or time.monotonic() - self._since > _GROUP_SECONDS:
            self.commit(mark)

    def commit(self, mark: Mark) -> None:
        if self._has_sinks:
            mark.commit = uuid.uuid4().hex
            patiently(lambda: self._background.call(self._commit(mark)))
            self.stored = msgspec.structs.replace(mark)
        elif self._pending.outputs:
            patiently(lambda: self._background.call(self._topics.write(self._pending.outputs)))
        self._pending, self._since = Transaction(), time.monotonic()

    def close(self) -> None:
        self._background.close(after=self._held.aclose)

    async def _new_catalog(self) -> Catalog:
        return Catalog(self._project, self._topics)

    async def _take_lease(self) -> Mark | None:
        group, topic = str(self._service.group), await ensure_progress(self.catalog, self._service)
        if self._project.settings.brokers and await self._topics.is_running(group):
            raise Unavailable(f"group {group} is running (a killed run counts until its session ends)")
        lease = await self._held.enter_async_context(
            sole_lease(self._topics, Subscription(group, {topic: Start()}))
        )
        try:
            entry = (await read_progress(self._topics, self._service)).get(self._key)
        except Unavailable:
            await self._held.aclose()
            raise
        self._lease = lease
        return None if entry is None else msgspec.convert(entry, Mark)

    async def _commit(self, mark: Mark) -> None:
        """After a failure the stored mark tells whether the commit took place."""
        if self._lease is None:
            found = await self._take_lease()
            if found and found.commit == mark.commit:
                return
            if (found and found.commit) != (self.stored and self.stored.commit):
                raise RunError(f"another run of group {self._service.group} has taken over")
        assert self._lease
        record = progress_record(self._service, self._key, msgspec.to_builtins(mark))
        try:
            await self._lease.commit([*self._pending.outputs, record], {})
        except Unavailable:
            self._lease = None
            await self._held.aclose()
            raise
