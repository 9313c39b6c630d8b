"""Requests to the group coordinator: fetching and committing offsets, describing and deleting groups."""

from collections.abc import Collection, Mapping
from typing import Any

from tamis.kafka import wire
from tamis.kafka.cluster import Cluster, CoordinatorType
from tamis.kafka.errors import Code, check
from tamis.kafka.producer import TRANSACTION_SECONDS
from tamis.records import TopicPartition

STABLE_OFFSETS_SECONDS = TRANSACTION_SECONDS + 20
"""How long to wait for stable offsets: longer than a dead worker's transaction can stay open."""


async def stable_offsets(
    cluster: Cluster, group: str, partitions: Collection[TopicPartition] | None = None
) -> dict[TopicPartition, int]:
    """Return the committed offsets, once no open transaction can change them."""
    topics = None if partitions is None else wire.by_topic((tp, tp.partition) for tp in partitions)

    offsets: dict[TopicPartition, int] = {}

    async def attempt() -> None:
        _, response, code = await cluster.request_coordinator(
            CoordinatorType.GROUP, group, wire.OFFSET_FETCH, group, topics, True
        )
        if code != Code.GROUP_ID_NOT_FOUND:
            check(code, f"read the offsets of group {group}", needs="DESCRIBE", group=group)
        rows = list(wire.by_partition(response))
        offsets.update((tp, offset) for tp, offset, _, _, code in rows if not code)
        for tp, *_, code in rows:
            if tp not in offsets:  # a running group's offsets are seldom all stable at once
                check(code, f"read the offset of group {group} on {tp}", topic=tp.topic, group=group)

    await cluster.retry(attempt, seconds=STABLE_OFFSETS_SECONDS)
    return {tp: offset for tp, offset in offsets.items() if offset >= 0}


async def commit_offsets(
    cluster: Cluster,
    group: str,
    offsets: Mapping[TopicPartition, int],
    generation: int = -1,
    member_id: str = "",
) -> None:
    """Commit offsets outside a transaction. Without a generation, only an empty group accepts them."""
    topics = wire.by_topic((tp, (tp.partition, offset, "")) for tp, offset in offsets.items())

    async def attempt() -> None:
        _, response = await cluster.request_coordinator(
            CoordinatorType.GROUP, group, wire.OFFSET_COMMIT, group, generation, member_id, -1, topics
        )
        check_commit_response(group, response)

    await cluster.retry(attempt)


def check_commit_response(group: str, response: Any) -> None:
    for tp, code in wire.by_partition(response):
        if code:
            check(code, f"commit the offset of group {group} on {tp}", topic=tp.topic, group=group)


async def is_running(cluster: Cluster, group: str) -> bool:
    async def attempt() -> bool:
        _, [(code, *_, members)] = await cluster.request_coordinator(
            CoordinatorType.GROUP, group, wire.DESCRIBE_GROUPS, [group]
        )
        if code != Code.GROUP_ID_NOT_FOUND:
            check(code, f"look up group {group}", needs="DESCRIBE", group=group)
        return bool(members)

    return await cluster.retry(attempt)


async def delete(cluster: Cluster, group: str) -> None:
    async def attempt() -> None:
        _, [(_, code)] = await cluster.request_coordinator(
            CoordinatorType.GROUP, group, wire.DELETE_GROUPS, [group]
        )
        if code != Code.GROUP_ID_NOT_FOUND:
            check(code, f"delete group {group}", needs="DELETE", group=group)

    await cluster.retry(attempt)
