"""Finds the topics that a dataflow needs, and creates the missing ones."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from tamis.dataflow.model import Service
from tamis.dataflow.project import Project
from tamis.dataflow.topics import Topic
from tamis.errors import Unavailable, suggestion
from tamis.topics.contract import Broker, Start, TopicInfo

log = logging.getLogger(__name__)
T = TypeVar("T")

_DEFAULT_MAX_BYTES = 1_048_588
_LETTER_HEADROOM = 64 << 10
FOREVER = {"retention.ms": "-1", "retention.bytes": "-1"}


class TopicManager:
    """The topics of one dataflow on one broker. It lives on the broker's event loop.

    A topic that must be waited for raises `Unavailable`.
    """

    def __init__(self, project: Project, broker: Broker) -> None:
        self.project, self.broker = project, broker
        self.known: dict[str, TopicInfo] = {}
        """The metadata of each topic, as last fetched."""
        self._loop = asyncio.get_running_loop()

    def blocking(self, call: Coroutine[Any, Any, T]) -> T:
        """Run one of its calls from another thread."""
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def admit_route(self, name: str, topic: Topic) -> bool:
        """Whether a topic that a route names exists, once it is created where that is allowed. It blocks."""
        if name in self.known:
            return True
        return bool(
            self.blocking(
                self.declared(name, topic) if self.project.settings.create_topics else self.find(name)
            )
        )

    async def find(self, name: str) -> TopicInfo | None:
        if info := await self.broker.describe(name):
            self.known[name] = info
        return info

    async def ensure(self, name: str, partitions: int, config: Mapping[str, str]) -> TopicInfo:
        if info := await self.find(name):
            return info
        if not self.project.settings.create_topics:
            wanted = "".join(f", {key}={value}" for key, value in config.items())
            raise Unavailable(
                f"waiting for topic {name}, as TAMIS_CREATE_TOPICS is false (partitions={partitions}{wanted})"
            )
        if await self.broker.create(name, partitions, config):
            log.info("created topic %s with %d partition%s", name, partitions, "s" * (partitions > 1))
        if info := await self.find(name):
            return info
        raise Unavailable(f"topic {name} was created, and is not there yet")

    async def sources(self, service: Service) -> dict[str, Start]:
        """The topics that a service reads now, and where it starts on each if it is new to it."""
        flow = self.project.flow
        found: dict[str, Start] = {}
        for source in service.topic_sources:
            topic = flow.topics[source.id]
            for name in await self._matching(topic) if topic.pattern else [await self.source(topic)]:
                found.setdefault(name, topic.consumer.start or flow.config.consumer.start or Start())
        if not found and not service.is_bounded:
            patterns = [flow.topics[source.id].pattern for source in service.topic_sources]
            raise Unavailable(f"waiting for a topic that matches {' or '.join(map(str, patterns))}")
        return found

    async def _matching(self, topic: Topic) -> list[str]:
        names = sorted(name for name in await self.broker.names() if topic.matches(name))
        return [
            name
            for name in filter(self.project.is_foreign, names)
            if name in self.known or await self.find(name)
        ]

    async def source(self, topic: Topic, within: tuple[str, ...] = ()) -> str:
        name = str(topic.name)
        if await self.find(name):
            return name
        if topic.partitions or self._writers(name) or not self.project.settings.brokers:
            await self.declared(name, topic, within)
            return name
        if any(name == service.dead_letters for service in self.project.flow.services.values()):
            raise Unavailable(f"waiting for topic {name}, which its own service creates")
        hint = suggestion(name, await self.broker.names())
        raise Unavailable(f"waiting for topic {name}, which does not exist{hint}")

    def _writers(self, name: str) -> list[Service]:
        flow = self.project.flow
        return [
            service
            for service in flow.services.values()
            if any(flow.topics[sink.id].matches(name) for sink in service.topic_sinks)
        ]

    async def declared(self, name: str, topic: Topic, within: tuple[str, ...] = ()) -> TopicInfo:
        """Find or create a topic of the dataflow.

        A new one inherits its partition count and limits from the sources of the service that writes it.
        """
        if info := await self.find(name):
            return info
        sources = []
        for source in (source for service in self._writers(name)[:1] for source in service.topic_sources):
            if name not in within:
                upstream = self.project.flow.topics[source.id]
                names = (
                    await self._matching(upstream)
                    if upstream.pattern
                    else [await self.source(upstream, (*within, name))]
                )
                sources += [self.known[upstream_name] for upstream_name in names]
        partitions = topic.partitions or max((info.partitions for info in sources), default=1)
        return await self.ensure(name, partitions, _inherited(sources) | topic.config)

    async def sinks(self, service: Service) -> None:
        for sink in service.topic_sinks:
            topic = self.project.flow.topics[sink.id]
            for name in [topic.name] if topic.name else list(filter(topic.matches, self.known)):
                await self.declared(name, topic)

    async def dead_letters(self, name: str, sources: Sequence[str]) -> TopicInfo:
        """Find or create a dead-letter topic.

        A new one has unlimited retention, and room for the largest record of a source with the failure's
        headers.
        """
        topic = next((topic for topic in self.project.flow.topics.values() if topic.name == name), Topic())
        largest = _max_bytes([self.known[source] for source in sources]) + _LETTER_HEADROOM
        config = {"cleanup.policy": "delete", "max.message.bytes": str(largest), **FOREVER}
        return await self.ensure(name, topic.partitions or 1, config | topic.config)


def _max_bytes(topics: Sequence[TopicInfo]) -> int:
    return max([_DEFAULT_MAX_BYTES, *(int(info.config.get("max.message.bytes", 0)) for info in topics)])


def _inherited(sources: Sequence[TopicInfo]) -> dict[str, str]:
    """Derive a new sink's topic config from its sources.

    Records keep their timestamps, so a sink with a shorter retention could delete them on arrival.
    """
    config = {}
    spans = [-1 if info.compacted else int(info.config.get("retention.ms", -1)) for info in sources]
    if spans:
        config["retention.ms"] = str(-1 if -1 in spans else max(spans))
    if _max_bytes(sources) > _DEFAULT_MAX_BYTES:
        config["max.message.bytes"] = str(_max_bytes(sources))
    return config
