"""All of tamis's imports from aiokafka. Most are undocumented, so its minor version is pinned.

Its consumer and producer are not used: they cannot fence a zombie by the group's generation, their calls have
no deadlines, and they make an object of every record.
"""

from aiokafka.codec import snappy_decode, snappy_encode
from aiokafka.conn import ScramAuthenticator, get_ip_port_afi
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from aiokafka.protocol import (
    admin,
    commit,
    coordination,
    group,
    metadata,
    offset,
    produce,
    transaction,
    types,
)

__all__ = [
    "ConsumerProtocolMemberAssignment",
    "ConsumerProtocolMemberMetadata",
    "ScramAuthenticator",
    "admin",
    "commit",
    "coordination",
    "get_ip_port_afi",
    "group",
    "metadata",
    "offset",
    "produce",
    "snappy_decode",
    "snappy_encode",
    "transaction",
    "types",
]
