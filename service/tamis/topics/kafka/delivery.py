"""The two ways to publish outputs and store offsets."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

from tamis.records import Output, Place
from tamis.topics.kafka import groups, wire
from tamis.topics.kafka.cluster import Cluster, Role, together
from tamis.topics.kafka.membership import Generation
from tamis.topics.kafka.producer import Batches, Producer
from tamis.topics.kafka.refusals import Code, ProducerExpired, check


class Delivery(Protocol):
    """Serves one lease. After an error it can only be abandoned."""

    producer: Producer

    async def commit(self, outputs: Sequence[Output], offsets: Mapping[Place, int]) -> None: ...

    async def abandon(self) -> None:
        """End what a failed commit left open, so that nobody has to wait for it to time out."""


class AtLeastOnce:
    def __init__(self, cluster: Cluster, producer: Producer, generation: Generation) -> None:
        self._cluster = cluster
        self.producer = producer
        self._generation = generation

    async def commit(self, outputs: Sequence[Output], offsets: Mapping[Place, int]) -> None:
        await self.producer.send(await self.producer.encode(outputs))
        await groups.store_offsets(self._cluster, self._generation.group, offsets, *self._generation.fence())

    async def abandon(self) -> None:
        pass


class ExactlyOnce:
    """One transaction per commit, fenced by the group's generation (KIP-447).

    The offsets go in after the records. So either the group refuses them, or the records were in their
    partitions before the next owner was chosen, and it waits for them as it restores its state.
    """

    def __init__(self, cluster: Cluster, producer: Producer, generation: Generation) -> None:
        self._cluster = cluster
        self.producer = producer
        self._generation = generation
        self._group = generation.group
        self._open = False

    async def commit(self, outputs: Sequence[Output], offsets: Mapping[Place, int]) -> None:
        try:
            batches = await self._begin(outputs)
        except ProducerExpired:  # nothing has been written yet
            await self.producer.start()
            batches = await self._begin(outputs)
        if batches:
            await together(self.producer.send(batches), self.add_group())
        await self.send_offsets(offsets)
        await self.end()
        self._open = False

    async def _begin(self, outputs: Sequence[Output]) -> Batches:
        batches = await self.producer.encode(outputs)
        self._open = True
        await (self.add_partitions(batches) if batches else self.add_group())
        return batches

    async def add_partitions(self, places: Collection[Place]) -> None:
        topics = wire.by_topic((place, place.partition) for place in places)

        async def attempt() -> None:
            for place, code in wire.by_place(await self._ask(wire.ADD_PARTITIONS_TO_TXN, topics)):
                if code and code != Code.OPERATION_NOT_ATTEMPTED:  # another row has the cause
                    if code == Code.UNKNOWN_TOPIC_OR_PARTITION:
                        await self._cluster.leaders(place.topic, max_age=0)  # raises if it was deleted
                    check(code, f"write to {place}", needs="WRITE", topic=place.topic, group=self._group)

        await self._cluster.patiently(attempt)

    async def add_group(self) -> None:
        async def attempt() -> None:
            code = await self._ask(wire.ADD_OFFSETS_TO_TXN, self._group)
            check(code, f"commit the offsets of group {self._group}", group=self._group)

        await self._cluster.patiently(attempt)

    async def send_offsets(self, offsets: Mapping[Place, int]) -> None:
        """Like `end`, it is never sent twice: a late first copy would land in the next transaction."""
        producer, group = self.producer, self._group
        topics = wire.by_topic((place, (place.partition, at, -1, None)) for place, at in offsets.items())
        fields = (producer.transactional_id, group, producer.id, producer.epoch, *self._generation.fence())

        async def attempt() -> None:
            _, answer = await self._cluster.ask_coordinator(
                Role.GROUP, group, wire.TXN_OFFSET_COMMIT, *fields, None, topics
            )
            groups.check_stored(group, answer)

        await self._cluster.patiently(attempt, resend=False)

    async def end(self) -> None:
        async def attempt() -> None:
            check(await self._ask(wire.END_TXN, True), "commit the transaction", group=self._group)

        await self._cluster.patiently(attempt, resend=False)

    async def abandon(self) -> None:
        if self._open:
            await self.producer.start()
            self._open = False

    async def _ask(self, api: wire.Api, argument: Any) -> Any:
        name, producer = self.producer.transactional_id or "", self.producer
        _, answer = await self._cluster.ask_coordinator(
            Role.TRANSACTION, name, api, name, producer.id, producer.epoch, argument
        )
        return answer
