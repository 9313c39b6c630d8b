"""Topic administration: metadata, configuration, offset lookup, creation and deletion."""

import contextlib
import time
from collections.abc import Collection, Mapping

from tamis.errors import Unavailable
from tamis.kafka import wire
from tamis.kafka.cluster import METADATA_SECONDS, Cluster
from tamis.kafka.connection import Address
from tamis.kafka.errors import Code, RetriableError, UnknownTopic, check
from tamis.records import TopicPartition
from tamis.topics.contract import Span, TopicInfo
from tamis.topics.rules import check_name

EARLIEST, LATEST = -2, -1
_TOPIC_RESOURCE = 2
_CONTROLLER_TIMEOUT_MS = 8000


class Admin:
    """An admin client for topics, which retries retriable errors."""

    def __init__(self, cluster: Cluster, replication_factor: int | None) -> None:
        self._cluster = cluster
        self._replication_factor = replication_factor
        self._cache: dict[str, tuple[TopicInfo, float]] = {}

    async def names(self) -> set[str]:
        metadata = await self._cluster.retry(lambda: self._cluster.metadata(None))
        return {name for _, name, internal, _ in metadata.topics if not internal}

    async def describe(self, topic: str) -> TopicInfo | None:
        check_name(topic)
        self._cache.pop(topic, None)
        try:
            info = await self._cluster.retry(lambda: self._describe(topic))
        except UnknownTopic:
            return None
        self._cache[topic] = info, time.monotonic()
        return info

    async def _describe(self, topic: str) -> TopicInfo:
        leaders = await self._cluster.leaders(topic, max_age=0)
        _, [response] = await self._cluster.request_any(
            wire.DESCRIBE_CONFIGS, [(_TOPIC_RESOURCE, topic, None)], False
        )
        code, _, _, _, entries = response
        check(code, f"read the settings of topic {topic}", needs="DESCRIBE_CONFIGS", topic=topic)
        return TopicInfo(
            topic, len(leaders), {name: value for name, value, *_ in entries if value is not None}
        )

    async def describe_cached(self, topic: str) -> TopicInfo:
        """Describe a topic from metadata at most `METADATA_SECONDS` old. Raises UnknownTopic if it is absent."""
        if (known := self._cache.get(topic)) and time.monotonic() - known[1] < METADATA_SECONDS:
            return known[0]
        if not (info := await self.describe(topic)):
            raise UnknownTopic(topic)
        return info

    async def partitions(self, topic: str) -> list[TopicPartition]:
        leaders = await self._cluster.retry(lambda: self._cluster.leaders(topic, max_age=0))
        return [TopicPartition(topic, number) for number in range(len(leaders))]

    async def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> bool:
        if await self.describe(topic):  # CreateTopics needs an ACL even if the topic exists
            return False

        async def attempt() -> bool:
            controller, brokers = await self._controller()
            replicas = self._replication_factor or min(3, brokers)
            new_topic = (topic, partitions, replicas, (), list(config.items()))
            _, [(_, code, detail)] = await self._cluster.request(
                controller, wire.CREATE_TOPICS, [new_topic], _CONTROLLER_TIMEOUT_MS, False
            )
            if code == Code.TOPIC_ALREADY_EXISTS:
                return False
            check(code, f"create topic {topic}", needs="CREATE", topic=topic, detail=detail)
            return True

        created = await self._cluster.retry(attempt)
        await self._cluster.retry(lambda: self._check_propagated(topic, exists=True))
        return created

    async def delete(self, topic: str) -> None:
        async def attempt() -> None:
            controller, _ = await self._controller()
            _, [(_, code)] = await self._cluster.request(
                controller, wire.DELETE_TOPICS, [topic], _CONTROLLER_TIMEOUT_MS
            )
            if code != Code.UNKNOWN_TOPIC_OR_PARTITION:
                check(code, f"delete topic {topic}", needs="DELETE", topic=topic)

        await self._cluster.retry(attempt)
        await self._cluster.retry(lambda: self._check_propagated(topic, exists=False))
        self._cache.pop(topic, None)
        self._cluster.forget_routes()

    async def _controller(self) -> tuple[Address, int]:
        """Return the controller's address and the number of brokers."""
        brokers, controller, _ = await self._cluster.metadata([])
        if controller not in brokers:
            raise RetriableError("Kafka has no controller")
        return brokers[controller], len(brokers)

    async def _check_propagated(self, topic: str, *, exists: bool) -> None:
        """Raise RetriableError until every reachable broker knows of a topic's creation or deletion.

        Metadata reaches the brokers one by one, and the next request may go to any of them.
        """
        for address in (await self._cluster.metadata([])).brokers.values():
            known = exists
            with contextlib.suppress(Unavailable):
                *_, [(code, *_)] = await self._cluster.request(
                    address, wire.METADATA, [topic], False, timeout=2
                )
                known = code != Code.UNKNOWN_TOPIC_OR_PARTITION
            if known != exists:
                raise RetriableError(f"Kafka at {address} has yet to learn of the change to topic {topic}")

    async def spans(
        self, partitions: Collection[TopicPartition], *, settled: bool = False
    ) -> dict[TopicPartition, Span]:
        starts = await self.find_offsets(partitions, EARLIEST)
        ends = await self.find_offsets(partitions, LATEST, settled=settled)
        return {tp: Span(starts[tp], max(starts[tp], ends[tp])) for tp in partitions}

    async def find_offsets(
        self, partitions: Collection[TopicPartition], timestamp: int, *, settled: bool = False
    ) -> dict[TopicPartition, int]:
        """Return each partition's first offset at or after a timestamp, or -1 if there is none.

        The timestamp may also be EARLIEST or LATEST.
        """
        found: dict[TopicPartition, int] = {}

        async def query(address: Address, leader_partitions: list[TopicPartition]) -> None:
            found.update(
                await list_offsets(self._cluster, address, leader_partitions, timestamp, settled=settled)
            )

        await self._cluster.retry(lambda: self._cluster.for_each_leader(partitions, query))
        return found


async def list_offsets(
    cluster: Cluster,
    leader: Address,
    partitions: Collection[TopicPartition],
    timestamp: int,
    *,
    settled: bool = False,
) -> dict[TopicPartition, int]:
    topics = wire.by_topic((tp, (tp.partition, timestamp)) for tp in partitions)
    _, response = await cluster.request(leader, wire.LIST_OFFSETS, -1, 0 if settled else 1, topics)
    found = {}
    for tp, code, _, offset in wire.by_partition(response):
        if code:
            check(code, f"find the offsets of {tp}", needs="DESCRIBE", topic=tp.topic)
        found[tp] = offset
    return found
