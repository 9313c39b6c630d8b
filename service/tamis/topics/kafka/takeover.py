"""Decides where a new owner reads each partition from."""

from collections.abc import Mapping
from typing import NamedTuple

from tamis.records import Place
from tamis.topics.contract import Start
from tamis.topics.kafka import groups, marks
from tamis.topics.kafka.admin import LATEST, Admin
from tamis.topics.kafka.cluster import Cluster
from tamis.topics.kafka.delivery import Delivery
from tamis.topics.kafka.membership import Generation
from tamis.topics.rules import first_offset

_RESET = "stop the service and choose where to go on with `tamis offsets reset`"


class Footing(NamedTuple):
    """`stranded` partitions have lost their place, and say why. Only a person may choose a new one."""

    positions: dict[Place, int]
    ends: dict[Place, int]
    stranded: dict[Place, str]


def out_of_range(group: str, place: Place, offset: int) -> str:
    return f"group {group} is at offset {offset} of {place}, which the topic no longer holds; {_RESET}"


def _expired(group: str, place: Place) -> str:
    return f"group {group} has read {place} before, but its offset has expired or was deleted; {_RESET}"


async def take_over(
    cluster: Cluster, admin: Admin, generation: Generation, delivery: Delivery, starts: Mapping[str, Start]
) -> Footing:
    group, places = generation.group, generation.places
    if not places:
        return Footing({}, {}, {})
    committed = await groups.stable_offsets(cluster, group, places)
    marked = await marks.load(cluster, admin, group)
    ends = await admin.find(places, LATEST)
    footing, pins = Footing({}, ends, {}), {}
    for place, span in (await admin.spans(places, settled=True)).items():
        if (offset := committed.get(place)) is not None:
            if not span.start <= offset <= span.end:
                footing.stranded[place] = out_of_range(group, place, offset)
        elif place in marked:
            offset, footing.stranded[place] = span.start, _expired(group, place)
        else:
            start = Start() if _added_later(place, marked) else starts[place.topic]
            offset = pins[place] = first_offset(start, span._replace(end=ends[place]))
        footing.positions[place] = offset
    # Starting points are stored at once, so that a restart skips nothing. They go first, because at least
    # once a commit can stop half way, and a mark without its offset would read as expired.
    if pins:
        await delivery.commit([], pins)
    if unmarked := {place: footing.positions[place] for place in places if place not in marked}:
        await delivery.commit([marks.output(group, unmarked, generation.counts)], unmarked)
    return footing


def _added_later(place: Place, marked: Mapping[Place, int]) -> bool:
    """All of such a partition was written after the group started, so none of it may be skipped."""
    return any(other.topic == place.topic and count <= place.partition for other, count in marked.items())
