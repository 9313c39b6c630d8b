"""Kafka's rules for topic names, partitioning and start offsets, shared by all brokers."""

import re
from collections.abc import Sequence
from itertools import repeat
from typing import Any

from murmurhash2 import murmurhash2

from tamis.errors import ConfigError
from tamis.records import Output
from tamis.topics.contract import Span, Start

_JAVA_SEED = 0x9747B28C
_TOPIC_NAME = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")


def is_topic_name(name: str) -> bool:
    return _TOPIC_NAME.fullmatch(name) is not None


def check_name(topic: str) -> None:
    if not is_topic_name(topic):
        raise ConfigError(
            f"{topic[:260]!r} cannot name a topic: use 1 to 249 letters, digits, '.', '_' and '-'"
        )


def partitions_of(output: Output, count: int) -> list[int]:
    """Return each record's partition, in a topic with `count` partitions."""
    if output.partition is not None or count == 1:
        return [output.partition or 0] * len(output.keys)
    keys: Sequence[Any] = output.keys
    if all(keys):
        return [(key_hash & 0x7FFFFFFF) % count for key_hash in map(murmurhash2, keys, repeat(_JAVA_SEED))]
    return [
        (lane if key is None else murmurhash2(key, _JAVA_SEED) & 0x7FFFFFFF) % count
        for key, lane in zip(keys, output.lanes)
    ]


def first_offset(start: Start, span: Span) -> int:
    """Return a new group's start offset, clamped to the partition's range."""
    wanted = {
        "Beginning": span.start + start.value,
        "End": span.end - start.value,
        "Offset": start.value,
    }[start.position]
    return max(span.start, min(wanted, span.end))
