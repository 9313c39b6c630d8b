"""Decides where a new owner reads each partition from."""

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


class Footing(NamedTuple):
    """`stranded` partitions have lost their place, and say why. Only a person may choose a new one."""

    positions: dict[TopicPartition, int]
    ends: dict[TopicPartition, int]
    stranded: dict[TopicPartition, str]


def out_of_range(group: str, tp: TopicPartition, offset: int) -> str:
    return f"group {group} is at offset {offset} of {tp}, which the topic no longer holds; {_RESET}"


def _expired(group: str, tp: TopicPartition) -> str:
    return f"group {group} has read {tp} before, but its offset has expired or was deleted; {_RESET}"


async def take_over(
    cluster: Cluster,
    admin: Admin,
    generation: Generation,
    delivery: DeliveryGuarantee,
    starts: Mapping[str, Start],
) -> Footing:
    group, partitions = generation.group, generation.partitions
    if not partitions:
        return Footing({}, {}, {})
    committed = await groups.stable_offsets(cluster, group, partitions)
    marked = await marks.load(cluster, admin, group)
    ends = await admin.find(partitions, LATEST)
    footing, pins = Footing({}, ends, {}), {}
    for tp, span in (await admin.spans(partitions, settled=True)).items():
        if (offset := committed.get(tp)) is not None:
            if not span.start <= offset <= span.end:
                footing.stranded[tp] = out_of_range(group, tp, offset)
        elif tp in marked:
            offset, footing.stranded[tp] = span.start, _expired(group, tp)
        else:
            start = Start() if _added_later(tp, marked) else starts[tp.topic]
            offset = pins[tp] = first_offset(start, span._replace(end=ends[tp]))
        footing.positions[tp] = offset
    # Starting points are stored at once, so that a restart skips nothing. They go first, because at least
    # once a commit can stop half way, and a mark without its offset would read as expired.
    if pins:
        await delivery.commit([], pins)
    if unmarked := {tp: footing.positions[tp] for tp in partitions if tp not in marked}:
        await delivery.commit([marks.output(group, unmarked, generation.counts)], unmarked)
    return footing


def _added_later(tp: TopicPartition, marked: Mapping[TopicPartition, int]) -> bool:
    """All of such a partition was written after the group started, so none of it may be skipped."""
    return any(other.topic == tp.topic and count <= tp.partition for other, count in marked.items())
