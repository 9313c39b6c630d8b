"""Sends a file run's output to topics."""

import time
import uuid
from contextlib import AsyncExitStack

import msgspec

from tamis.dataflow.model import Service, TopicSinkSettings
from tamis.dataflow.project import Project
from tamis.errors import RunError, Unavailable
from tamis.runtime.checkpoint import Checkpoint
from tamis.runtime.files.marks import Mark
from tamis.runtime.files.patience import patiently
from tamis.runtime.service_runner import provision
from tamis.runtime.topics.blocking import BlockingBroker
from tamis.runtime.topics.manager import TopicManager
from tamis.runtime.topics.progress import ensure_progress, exclusive_session, progress_record, read_progress
from tamis.topics.contract import GroupSession, Start, Subscription

_GROUP_BYTES, _GROUP_SECONDS = 4 << 20, 1.0


class Feed:
    """Its calls block. Each commit holds the output and the mark that accounts for it."""

    def __init__(self, project: Project, service: Service) -> None:
        self._project, self._service = project, service
        sinks = [
            project.flow.topics[each.id] for each in service.sinks if isinstance(each, TopicSinkSettings)
        ]
        self._key = "files into " + ", ".join(sorted(str(each.name or each.pattern) for each in sinks))
        self._has_sinks = bool(sinks)
        self._background = BlockingBroker(project.settings)
        self._topics = self._background.topics
        self._held = AsyncExitStack()
        self._session: GroupSession | None = None
        self._pending, self._since = Checkpoint(), time.monotonic()
        self.topic_manager = self._background.call(self._new_catalog())
        self.stored: Mark | None = None
        """The last mark that was committed. Dead letters alone get none, so that such a run can be repeated."""

    def begin(self) -> None:
        patiently(lambda: self._background.call(provision(self.topic_manager, self._service)))
        if self._has_sinks:
            self.stored = patiently(lambda: self._background.call(self._run_session()))

    def add(self, done: Checkpoint, mark: Mark) -> None:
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
        self._pending, self._since = Checkpoint(), time.monotonic()

    def close(self) -> None:
        self._background.close(after=self._held.aclose)

    async def _new_catalog(self) -> TopicManager:
        return TopicManager(self._project, self._topics)

    async def _run_session(self) -> Mark | None:
        group, topic = str(self._service.group), await ensure_progress(self.topic_manager, self._service)
        if self._project.settings.brokers and await self._topics.is_running(group):
            raise Unavailable(f"group {group} is running (a killed run counts until its session ends)")
        session = await self._held.enter_async_context(
            exclusive_session(self._topics, Subscription(group, {topic: Start()}))
        )
        try:
            entry = (await read_progress(self._topics, self._service)).get(self._key)
        except Unavailable:
            await self._held.aclose()
            raise
        self._session = session
        return None if entry is None else msgspec.convert(entry, Mark)

    async def _commit(self, mark: Mark) -> None:
        """After a failure the stored mark tells whether the commit took place."""
        if self._session is None:
            found = await self._run_session()
            if found and found.commit == mark.commit:
                return
            if (found and found.commit) != (self.stored and self.stored.commit):
                raise RunError(f"another run of group {self._service.group} has taken over")
        assert self._session
        record = progress_record(self._service, self._key, msgspec.to_builtins(mark))
        try:
            await self._session.commit([*self._pending.outputs, record], {})
        except Unavailable:
            self._session = None
            await self._held.aclose()
            raise
