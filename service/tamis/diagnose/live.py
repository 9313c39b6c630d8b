"""Reads real records. It writes nothing, creates no topic and joins no group."""

from collections import deque
from contextlib import aclosing, closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tamis.admin.consume import last_records
from tamis.dataflow.lookups import FunctionLookup, Lookup, TopicLookup
from tamis.dataflow.model import (
    FileSourceSettings,
    Service,
    SqlSourceSettings,
    TopicSinkSettings,
    TopicSourceSettings,
)
from tamis.dataflow.project import Project
from tamis.errors import RunError, suggestion
from tamis.records import Message, PlainMessage, TopicPartition
from tamis.runtime.resources import Resources
from tamis.runtime.topics.blocking import BlockingBroker
from tamis.runtime.topics.manager import TopicManager
from tamis.settings import Settings
from tamis.steps.calling.operator import FunctionOperator
from tamis.steps.join import Join
from tamis.topics.contract import Span
from tamis.topics.embedded.store import FILE_NAME


class Input(NamedTuple):
    tp: TopicPartition
    message: Message
    fault: str = ""
    """Why a file's row could not be read."""


class Live:
    """The real topics, for a thread that blocks."""

    def __init__(self, settings: Settings) -> None:
        if not settings.brokers and settings.embedded and not (settings.data_folder / FILE_NAME).exists():
            raise RunError(
                f"there are no topics in {settings.data_folder} yet. For Kafka's, set TAMIS_BROKERS"
            )
        self._background = BlockingBroker(settings)
        self._topics = self._background.topics

    def close(self) -> None:
        self._background.close()

    def resources(self, project: Project, service: str) -> Resources:
        """It knows the limits of the sinks that exist."""

        async def topic_manager() -> TopicManager:
            settings = project.settings.model_copy(update={"create_topics": False})
            made = TopicManager(replace(project, settings=settings), self._topics)
            for sink in project.flow.services[service].sinks:
                if isinstance(sink, TopicSinkSettings) and (name := project.flow.topics[sink.id].name):
                    await made.find(name)
            return made

        return Resources(project, self._background.call(topic_manager()))

    def names(self) -> set[str]:
        return self._background.call(self._topics.names())

    def latest(self, topics: set[str], count: int) -> list[Input]:
        """The newest records of these topics together, oldest first."""
        spans: dict[TopicPartition, Span] = {}
        for name in sorted(topics):
            spans |= self._background.call(self._topics.spans(name))
        return [Input(*each) for each in self._background.call(last_records(self._topics, spans, count))]

    def at(self, tp: TopicPartition, offset: int) -> Message:
        if tp.topic not in (names := self.names()):
            raise RunError(f"there is no topic {tp.topic}{suggestion(tp.topic, names)}")
        return self._background.call(self._at(tp, offset))

    async def _at(self, tp: TopicPartition, offset: int) -> Message:
        spans = await self._topics.spans(tp.topic)
        if tp not in spans:
            raise RunError(f"topic {tp.topic} has no partition {tp.partition}; its last is {len(spans) - 1}")
        start, end = spans[tp]
        if not start <= offset < end:
            has = f"its offsets go from {start} to {end - 1}" if start < end else "it is empty"
            raise RunError(f"{tp} has no offset {offset}; {has}")
        async with aclosing(self._topics.read({tp: offset}, {tp: offset + 1})) as chunks:
            async for chunk in chunks:
                if chunk.messages and chunk.messages[0].offset == offset:
                    return chunk.messages[0]
        raise RunError(
            f"{tp}:{offset} is no record: it was compacted away or aborted, or it marks a transaction's end"
        )


def reads(project: Project, service: Service, topic: str) -> bool:
    declared = (
        project.flow.topics[each.id] for each in service.sources if isinstance(each, TopicSourceSettings)
    )
    return any(each.matches(topic) and (each.name or project.is_foreign(topic)) for each in declared)


def has_topic_lookup(project: Project, service: Service) -> bool:
    return any(isinstance(each, TopicLookup) for each in _lookups(project, service))


def functions_in(project: Project, service: Service) -> list[str]:
    """The user's functions that the service would call."""
    steps = [step.function for step in service.steps() if isinstance(step, FunctionOperator)]
    lookups = [each.uses for each in _lookups(project, service) if isinstance(each, FunctionLookup)]
    return list(dict.fromkeys(each.name for each in (*steps, *lookups) if each))


def _lookups(project: Project, service: Service) -> list[Lookup]:
    return [project.flow.lookups[step.lookup] for step in service.steps() if isinstance(step, Join)]


def last_rows(
    source: FileSourceSettings | SqlSourceSettings, home: Path, tp: TopicPartition, count: int, now: int
) -> list[Input]:
    found: deque[tuple[int, bytes, str]] = deque(maxlen=count)
    with closing(source.open(home)) as reader:
        for rows in reader.batches():
            good = zip(rows.numbers[-count:], rows.payloads[-count:], [""] * len(rows.payloads))
            found += sorted([*good, *rows.faults])
    return [Input(tp, PlainMessage(None, row, [], now, number), fault) for number, row, fault in found]
