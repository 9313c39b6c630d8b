"""The partition assignor, and the encoding of subscriptions and assignments.

Both use the standard consumer protocol's schemas, so that Kafka's tools show which member reads what.
"""

from collections.abc import Mapping

import msgspec

from tamis.errors import RunError
from tamis.kafka import wire
from tamis.kafka.library import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from tamis.records import TopicPartition

PROTOCOL = "tamis-1"
"""The assignor's name. It includes the format version, since the coordinator rejects a member with another name."""


class MemberSubscription(msgspec.Struct, frozen=True):
    """A member's topics, with the partition counts that it sees. A changed one starts a rebalance.

    It is sent as JSON in the subscription's user data, so the field names are part of the protocol.
    """

    counts: dict[str, int]
    sole_owner: bool = False
    owns_some: bool = False

    def encode(self) -> bytes:
        fields = (0, sorted(self.counts), msgspec.json.encode(self))
        return bytes(ConsumerProtocolMemberMetadata.SCHEMA.encode(fields))


def decode_subscription(data: bytes) -> MemberSubscription:
    try:
        return msgspec.json.decode(
            ConsumerProtocolMemberMetadata.decode(data).user_data, type=MemberSubscription
        )
    except (ValueError, TypeError):
        raise RunError("a program other than tamis is running in this group") from None


def assign(subscriptions: Mapping[str, MemberSubscription]) -> dict[str, list[TopicPartition]]:
    """Assign partitions round-robin by partition number, so that co-partitioned sources stay on one member.

    With `sole_owner` one member gets them all, and the current owner keeps them when others join.
    """
    members = sorted(subscriptions)
    sole = any(subscription.sole_owner for subscription in subscriptions.values())
    if sole:
        members.sort(key=lambda member: not subscriptions[member].owns_some)
    assignments: dict[str, list[TopicPartition]] = {member: [] for member in members}
    for topic in sorted({topic for subscription in subscriptions.values() for topic in subscription.counts}):
        subscribers = members[:1] if sole else members
        subscribers = [member for member in subscribers if topic in subscriptions[member].counts]
        if subscribers:
            for number in range(
                max(subscription.counts.get(topic, 0) for subscription in subscriptions.values())
            ):
                assignments[subscribers[number % len(subscribers)]].append(TopicPartition(topic, number))
    return assignments


def encode_assignment(partitions: list[TopicPartition]) -> bytes:
    topics = wire.by_topic((tp, tp.partition) for tp in partitions)
    return bytes(ConsumerProtocolMemberAssignment.SCHEMA.encode((0, topics, b"")))


def decode_assignment(data: bytes) -> list[TopicPartition]:
    topics = ConsumerProtocolMemberAssignment.decode(data).assignment if data else []
    return [TopicPartition(topic, number) for topic, numbers in topics for number in numbers]
