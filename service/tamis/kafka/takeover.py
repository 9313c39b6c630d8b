"""Resolves the start offset of each newly assigned partition."""

from collections.abc import Mapping
from typing import NamedTuple

from tamis.kafka import groups, marks
from tamis.kafka.admin import LATEST, Admin
from tamis.kafka.cluster import Cluster
from tamis.kafka.delivery import DeliveryGuarantee
from tamis.kafka.membership import Generation
from tamis.records import TopicPartition
from tamis.topics.contract import Start
from tamis.topics.rules import first_offset

_RESET = "stop the service and choose where to go on with `tamis offsets reset`"


class StartOffsets(NamedTuple):
    """The start and end offsets of an assignment.

    `out_of_range` gives the reason for each partition whose committed offset has expired or lies outside the
    log. Those are not read until the user resets their offsets.
    """

    positions: dict[TopicPartition, int]
    ends: dict[TopicPartition, int]
    out_of_range: dict[TopicPartition, str]


def out_of_range_reason(group: str, tp: TopicPartition, offset: int) -> str:
    return f"group {group} is at offset {offset} of {tp}, which the topic no longer holds; {_RESET}"


def _expired_reason(group: str, tp: TopicPartition) -> str:
    return f"group {group} has read {tp} before, but its offset has expired or was deleted; {_RESET}"


async def resolve_start_offsets(
    cluster: Cluster,
    admin: Admin,
    generation: Generation,
    delivery: DeliveryGuarantee,
    starts: Mapping[str, Start],
) -> StartOffsets:
    group, partitions = generation.group, generation.partitions
    if not partitions:
        return StartOffsets({}, {}, {})
    committed = await groups.stable_offsets(cluster, group, partitions)
    marked = await marks.load(cluster, admin, group)
    ends = await admin.find_offsets(partitions, LATEST)
    start_offsets, initial = StartOffsets({}, ends, {}), {}
    for tp, span in (await admin.spans(partitions, settled=True)).items():
        if (offset := committed.get(tp)) is not None:
            if not span.start <= offset <= span.end:
                start_offsets.out_of_range[tp] = out_of_range_reason(group, tp, offset)
        elif tp in marked:
            offset, start_offsets.out_of_range[tp] = span.start, _expired_reason(group, tp)
        else:
            start = Start() if _added_later(tp, marked) else starts[tp.topic]
            offset = initial[tp] = first_offset(start, span._replace(end=ends[tp]))
        start_offsets.positions[tp] = offset
    # Initial offsets are committed at once, so that a restart skips nothing. They precede the marks: an
    # at-least-once commit can stop half way, and a mark without its offset would read as expired.
    if initial:
        await delivery.commit([], initial)
    if unmarked := {tp: start_offsets.positions[tp] for tp in partitions if tp not in marked}:
        await delivery.commit([marks.output(group, unmarked, generation.counts)], unmarked)
    return start_offsets


def _added_later(tp: TopicPartition, marked: Mapping[TopicPartition, int]) -> bool:
    """Return whether the partition was added to its topic after the group started.

    All its records are then newer than the group's start position, so none may be skipped.
    """
    return any(other.topic == tp.topic and count <= tp.partition for other, count in marked.items())
