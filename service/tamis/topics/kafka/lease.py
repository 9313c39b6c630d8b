"""One span of owning partitions on Kafka."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence, Set

from tamis.errors import TamisError, Unavailable
from tamis.records import Output, Place
from tamis.topics.contract import Chunk, LeaseLost
from tamis.topics.kafka.cluster import Cluster, stop
from tamis.topics.kafka.delivery import Delivery
from tamis.topics.kafka.fetcher import Fetcher
from tamis.topics.kafka.membership import Generation
from tamis.topics.kafka.producer import has_records
from tamis.topics.kafka.takeover import Footing, out_of_range

COMMIT_SECONDS = 20.0
FAREWELL_SECONDS = 2.0
"""For calls that only spare others a wait."""


class KafkaLease:
    def __init__(
        self, cluster: Cluster, generation: Generation, delivery: Delivery, footing: Footing
    ) -> None:
        self.positions: Mapping[Place, int] = footing.positions
        self.revoked = generation.revoked
        self._generation = generation
        self._delivery = delivery
        self._stranded = footing.stranded
        self._committed = {
            place: at for place, at in footing.positions.items() if place not in self._stranded
        }
        self._fetcher = Fetcher(cluster, self._committed, footing.ends)
        self._failure: Exception | None = None
        self._waker = asyncio.create_task(self._wake_when_revoked())
        self._released = False

    @property
    def blocked(self) -> Mapping[Place, str]:
        group, gone = self._generation.group, self._fetcher.out_of_range
        overtaken = {place: out_of_range(group, place, offset) for place, offset in gone.items()}
        return self._fetcher.trouble | overtaken | self._stranded

    async def _wake_when_revoked(self) -> None:
        await self.revoked.wait()
        self._fetcher.wake()

    async def poll(self, timeout: float) -> list[Chunk]:
        self._check_alive()
        chunks = await self._fetcher.poll(0 if self.revoked.is_set() else timeout)
        self._check_alive()
        return chunks

    def pause(self, place: Place) -> None:
        self._fetcher.pause(place)

    def resume(self, place: Place) -> None:
        self._fetcher.resume(place)

    def rewind(self, place: Place, offset: int) -> None:
        self._fetcher.rewind(place, offset)

    def ends(self) -> Mapping[Place, int]:
        return self._fetcher.ends

    def unheard(self) -> Set[Place]:
        return self._fetcher.unheard()

    async def pack(self, output: Output) -> Output:
        return await self._delivery.producer.pack(output)

    async def commit(self, outputs: Sequence[Output], positions: Mapping[Place, int]) -> None:
        self._check_alive()
        # The group checks the generation only of a commit that has offsets.
        offsets = {
            place: at for place, at in positions.items() if place in self._committed
        } or self._committed
        if not offsets:
            if any(map(has_records, outputs)):
                raise LeaseLost(f"this worker reads no partition for group {self._generation.group}")
            return
        try:
            async with asyncio.timeout(COMMIT_SECONDS):
                await self._delivery.commit(outputs, offsets)
        except TimeoutError:
            self._failure = Unavailable(f"Kafka did not confirm a commit within {COMMIT_SECONDS:g} s")
            raise self._failure from None
        except BaseException as error:
            self._failure = error if isinstance(error, TamisError) else Unavailable("a commit was cut short")
            raise
        self._committed.update(offsets)

    async def release(self) -> None:
        if self._released:
            return
        self._released = True
        self._failure = LeaseLost(f"the partitions of group {self._generation.group} were given up")
        self._fetcher.wake()
        await stop(self._waker)
        await self._fetcher.close()
        await abandon(self._delivery)

    def _check_alive(self) -> None:
        if failure := self._failure or self._generation.failure:
            raise failure


async def abandon(delivery: Delivery) -> None:
    with contextlib.suppress(TamisError, TimeoutError):
        async with asyncio.timeout(FAREWELL_SECONDS):
            await delivery.abandon()
