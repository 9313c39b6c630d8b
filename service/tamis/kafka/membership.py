"""The consumer group protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field
from typing import Any

from tamis.errors import TamisError, Unavailable
from tamis.kafka import assignor, wire
from tamis.kafka.cluster import Cluster, CoordinatorType
from tamis.kafka.errors import Code, check
from tamis.records import TopicPartition
from tamis.threads import cancel_all
from tamis.topics.contract import PartitionsLost, Subscription

log = logging.getLogger(__name__)

_REBALANCE_SECONDS = 30
_HEARTBEAT_SECONDS = 0.5
_PARTITION_CHECK_SECONDS = 1.0


@dataclass
class Generation:
    """One generation of the group, with this member's assignment.

    `failure` is set once the member is known to have been removed from it, or a heartbeat has failed fatally.
    """

    group: str
    number: int
    member_id: str
    partitions: list[TopicPartition]
    counts: dict[str, int]
    revoked: asyncio.Event = field(default_factory=asyncio.Event)
    failure: Exception | None = None

    def fence(self) -> tuple[int, str]:
        """Return the generation id and member id, by which the coordinator rejects a zombie's commit."""
        return self.number, self.member_id


class Membership:
    """Joins a group and stays in it. Heartbeats run in their own task, however long the gap between polls."""

    def __init__(self, cluster: Cluster, subscription: Subscription, session_ms: int) -> None:
        self._cluster = cluster
        self._subscription = subscription
        self._group = subscription.group
        self._session_ms = session_ms
        self._member_id = ""
        self._generation: Generation | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def current(self) -> Generation:
        """Return the current generation if a heartbeat confirms it. Otherwise rejoin, and return the next."""
        if (known := self._generation) and not known.revoked.is_set():
            await self._cluster.retry(lambda: self._heartbeat(known))
        if known and not known.revoked.is_set():
            return known
        await cancel_all(*self._tasks)
        self._generation = generation = await self._join()
        self._tasks = [
            asyncio.create_task(job(generation))
            for job in (self._heartbeat_loop, self._watch_partition_counts)
        ]
        log.debug(
            "group %s, generation %d: %d partitions",
            self._group,
            generation.number,
            len(generation.partitions),
        )
        return generation

    async def _join(self) -> Generation:
        while True:
            with contextlib.suppress(PartitionsLost):  # another rebalance has begun
                return await self._cluster.retry(self._join_once)

    async def _join_once(self) -> Generation:
        group, sources = self._group, self._subscription.sources
        counts = {topic: len(await self._cluster.leaders(topic, max_age=0)) for topic in sources}
        owns_some = bool(self._generation and self._generation.partitions and not self._generation.failure)
        subscription = assignor.MemberSubscription(counts, self._subscription.sole_owner, owns_some)
        _, code, number, _, leader, member_id, members = await self._rebalance_request(
            wire.JOIN_GROUP,
            *(group, self._session_ms, _REBALANCE_SECONDS * 1000, self._member_id, None),
            *("consumer", [(assignor.PROTOCOL, subscription.encode())]),
        )
        if code in (0, Code.MEMBER_ID_REQUIRED, Code.UNKNOWN_MEMBER_ID):
            self._member_id = "" if code == Code.UNKNOWN_MEMBER_ID else member_id
        if code == Code.MEMBER_ID_REQUIRED:
            return await self._join_once()
        check(code, f"join group {group}", group=group)
        subscriptions = {
            member: assignor.decode_subscription(data) for member, _, data in members if leader == member_id
        }
        assignments = [
            (member, assignor.encode_assignment(partitions))
            for member, partitions in assignor.assign(subscriptions).items()
        ]
        _, code, assignment = await self._rebalance_request(
            wire.SYNC_GROUP, group, number, member_id, None, assignments
        )
        check(code, f"join group {group}", group=group)
        return Generation(group, number, member_id, assignor.decode_assignment(assignment), counts)

    async def _rebalance_request(self, api: wire.Api, *fields: object) -> tuple[Any, ...]:
        """Send JoinGroup or SyncGroup, with a long timeout: the response waits for the other members."""
        response = await self._cluster.request_coordinator(
            CoordinatorType.GROUP, self._group, api, *fields, timeout=_REBALANCE_SECONDS + 5
        )
        return tuple(response)

    async def _heartbeat(self, generation: Generation) -> None:
        _, code = await self._cluster.request_coordinator(
            *(
                CoordinatorType.GROUP,
                self._group,
                wire.HEARTBEAT,
                self._group,
                generation.number,
                generation.member_id,
            ),
            timeout=self._session_ms / 3000,
        )
        if code == Code.REBALANCE_IN_PROGRESS:
            generation.revoked.set()
            return
        try:
            check(code, f"stay in group {self._group}", group=self._group)
        except PartitionsLost as error:
            _fail(generation, error)

    async def _heartbeat_loop(self, generation: Generation) -> None:
        """Send heartbeats until the generation fails.

        An unreachable coordinator is no failure: it either keeps the member or rejects its commits.
        """
        while not generation.failure:
            await asyncio.sleep(min(_HEARTBEAT_SECONDS, self._session_ms / 4000))
            try:
                await self._heartbeat(generation)
            except Unavailable:
                self._cluster.forget_routes()
            except Exception as error:
                _fail(generation, error)

    async def _watch_partition_counts(self, generation: Generation) -> None:
        while not generation.revoked.is_set():
            await asyncio.sleep(_PARTITION_CHECK_SECONDS)
            for topic, count in generation.counts.items():
                with contextlib.suppress(TamisError):  # the fetcher reports it
                    if len(await self._cluster.leaders(topic)) > count:
                        log.info("topic %s has gained partitions", topic)
                        generation.revoked.set()

    async def leave(self) -> None:
        await cancel_all(*self._tasks)
        self._generation = None
        member_id, self._member_id = self._member_id, ""

        async def attempt() -> None:
            _, code = await self._cluster.request_coordinator(
                CoordinatorType.GROUP, self._group, wire.LEAVE_GROUP, self._group, member_id
            )
            check(code, f"leave group {self._group}", group=self._group)

        if member_id:
            await self._cluster.retry(attempt)


def _fail(generation: Generation, failure: Exception) -> None:
    generation.failure = failure
    generation.revoked.set()
