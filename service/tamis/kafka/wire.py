"""The Kafka protocol requests that tamis sends, each at one version that brokers from 2.5 to 4 all support.

Requests and responses are tuples of fields, in the order of https://kafka.apache.org/protocol. Fetch and
Produce carry the records, so they have codecs of their own that avoid copies.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

from tamis.kafka import library
from tamis.kafka.library import types
from tamis.records import TopicPartition

T = TypeVar("T")
Buffers = Sequence[bytes | bytearray]


class Api(NamedTuple):
    """One version of a request type, with its codecs. A `flexible` version has tagged fields in its headers."""

    name: str
    key: int
    version: int
    encode: Callable[..., Buffers]
    decode: Callable[[memoryview], Any]
    flexible: bool = False


def by_topic(rows: Iterable[tuple[TopicPartition, T]]) -> list[tuple[str, list[T]]]:
    topics: dict[str, list[T]] = {}
    for tp, row in rows:
        topics.setdefault(tp.topic, []).append(row)
    return list(topics.items())


def by_partition(topics: Iterable[tuple[str, list[tuple[Any, ...]]]]) -> Iterator[tuple[Any, ...]]:
    """Flatten a response's topics into rows that start with a TopicPartition instead of a partition number."""
    return ((TopicPartition(topic, row[0]), *row[1:]) for topic, rows in topics for row in rows)


def _api(name: str, key: int, version: int, request_schema: Any, response_schema: Any) -> Api:
    return Api(
        name,
        key,
        version,
        lambda *fields: [request_schema.encode(fields)],
        lambda body: response_schema.decode(BytesIO(body)),
        request_schema.has_tagged_fields,
    )


def _from_aiokafka(request: Any) -> Api:
    name = request.__name__.partition("Request")[0]
    return _api(name, request.API_KEY, request.API_VERSION, request.SCHEMA, request.RESPONSE_TYPE.SCHEMA)


ADD_OFFSETS_TO_TXN = _from_aiokafka(library.transaction.AddOffsetsToTxnRequest_v0)
ADD_PARTITIONS_TO_TXN = _from_aiokafka(library.transaction.AddPartitionsToTxnRequest_v0)
API_VERSIONS = _from_aiokafka(library.admin.ApiVersionRequest_v0)
CREATE_TOPICS = _from_aiokafka(library.admin.CreateTopicsRequest_v3)
DELETE_GROUPS = _from_aiokafka(library.admin.DeleteGroupsRequest_v1)
DELETE_TOPICS = _from_aiokafka(library.admin.DeleteTopicsRequest_v1)
DESCRIBE_CONFIGS = _from_aiokafka(library.admin.DescribeConfigsRequest_v2)
DESCRIBE_GROUPS = _from_aiokafka(library.admin.DescribeGroupsRequest_v1)
END_TXN = _from_aiokafka(library.transaction.EndTxnRequest_v0)
FIND_COORDINATOR = _from_aiokafka(library.coordination.FindCoordinatorRequest_v1)
HEARTBEAT = _from_aiokafka(library.group.HeartbeatRequest_v1)
INIT_PRODUCER_ID = _from_aiokafka(library.transaction.InitProducerIdRequest_v0)
JOIN_GROUP = _from_aiokafka(library.group.JoinGroupRequest_v5)
LEAVE_GROUP = _from_aiokafka(library.group.LeaveGroupRequest_v1)
LIST_OFFSETS = _from_aiokafka(library.offset.OffsetRequest_v2)
METADATA = _from_aiokafka(library.metadata.MetadataRequest_v4)
OFFSET_COMMIT = _from_aiokafka(library.commit.OffsetCommitRequest_v3)
SASL_AUTHENTICATE = _from_aiokafka(library.admin.SaslAuthenticateRequest_v1)
SASL_HANDSHAKE = _from_aiokafka(library.admin.SaslHandShakeRequest_v1)
SYNC_GROUP = _from_aiokafka(library.group.SyncGroupRequest_v3)

_TEXT = types.CompactString()
_I16, _I32, _I64 = types.Int16, types.Int32, types.Int64


def _fields(**fields: Any) -> Any:
    return types.Schema(*fields.items(), tagged_fields=())


def _topics(partition: Any) -> Any:
    return types.CompactArray(_fields(name=_TEXT, partitions=types.CompactArray(partition)))


# The two requests of KIP-447, which aiokafka lacks. The first carries the member id and generation, so the
# coordinator fences a zombie. The second returns an error while the previous owner's transaction is open.
TXN_OFFSET_COMMIT = _api(
    "TxnOffsetCommit",
    28,
    3,
    _fields(
        transactional_id=_TEXT,
        group=_TEXT,
        producer_id=_I64,
        producer_epoch=_I16,
        generation=_I32,
        member_id=_TEXT,
        instance_id=_TEXT,
        topics=_topics(_fields(partition=_I32, offset=_I64, leader_epoch=_I32, metadata=_TEXT)),
    ),
    _fields(throttle=_I32, topics=_topics(_fields(partition=_I32, error=_I16))),
)
OFFSET_FETCH = _api(
    "OffsetFetch",
    9,
    7,
    _fields(group=_TEXT, topics=_topics(_I32), require_stable=types.Boolean),
    _fields(
        throttle=_I32,
        topics=_topics(_fields(partition=_I32, offset=_I64, leader_epoch=_I32, metadata=_TEXT, error=_I16)),
        error=_I16,
    ),
)

_string = types.String().encode
_INT16 = struct.Struct(">h")
_INT32 = struct.Struct(">i")
_ALL_REPLICAS = -1
_READ_COMMITTED = 1


def _encode_produce(
    transactional_id: str | None, timeout_ms: int, batches: Mapping[TopicPartition, bytearray]
) -> Buffers:
    topics = by_topic((tp, (tp.partition, batch)) for tp, batch in batches.items())
    buffers = [_string(transactional_id) + struct.pack(">hii", _ALL_REPLICAS, timeout_ms, len(topics))]
    for topic, rows in topics:
        buffers.append(_string(topic) + _INT32.pack(len(rows)))
        for partition, batch in rows:
            buffers += struct.pack(">ii", partition, len(batch)), batch
    return buffers


PRODUCE = _from_aiokafka(library.produce.ProduceRequest_v7)._replace(encode=_encode_produce)


class FetchedPartition(NamedTuple):
    """One partition of a Fetch response.

    `aborted` lists (producer id, first offset). `records` is a view into the whole response's buffer.
    """

    tp: TopicPartition
    error: int
    last_stable_offset: int
    aborted: list[tuple[int, int]]
    records: memoryview


_FETCH = struct.Struct(">iiiibiii")
_FETCH_PARTITION = struct.Struct(">iiqqi")
_FETCHED = struct.Struct(">4xh4xi")
_FETCHED_PARTITION = struct.Struct(">ih8xq8xi")


def _encode_fetch(
    offsets: Mapping[TopicPartition, int], wait_ms: int, total_bytes: int, partition_bytes: int
) -> Buffers:
    topics = by_topic(
        (tp, _FETCH_PARTITION.pack(tp.partition, -1, offset, -1, partition_bytes))
        for tp, offset in offsets.items()
    )
    # Replica id -1 (a consumer), min_bytes 1, and no fetch session (id 0, epoch -1).
    head = _FETCH.pack(-1, wait_ms, 1, total_bytes, _READ_COMMITTED, 0, -1, len(topics))
    body = (_string(topic) + _INT32.pack(len(rows)) + b"".join(rows) for topic, rows in topics)
    return [head, *body, _INT32.pack(0)]


def _decode_fetch(body: memoryview) -> tuple[int, list[FetchedPartition]]:
    error, topic_count = _FETCHED.unpack_from(body)
    at, parts = _FETCHED.size, []
    for _ in range(topic_count):
        name_end = at + 2 + _INT16.unpack_from(body, at)[0]
        topic = str(body[at + 2 : name_end], "utf-8")
        at = name_end + 4
        for _ in range(_INT32.unpack_from(body, name_end)[0]):
            partition, code, last_stable_offset, aborts = _FETCHED_PARTITION.unpack_from(body, at)
            at += _FETCHED_PARTITION.size
            aborted: list[Any] = []
            if aborts > 0:
                aborted = list(struct.iter_unpack(">qq", body[at : at + 16 * aborts]))
                at += 16 * aborts
            start = at + _INT32.size
            at = start + max(0, _INT32.unpack_from(body, at)[0])
            parts.append(
                FetchedPartition(
                    TopicPartition(topic, partition), code, last_stable_offset, aborted, body[start:at]
                )
            )
    return error, parts


# From version 11 on followers serve fetches too, and one that lags reports a valid offset as out of range.
FETCH = Api("Fetch", 1, 10, _encode_fetch, _decode_fetch)
