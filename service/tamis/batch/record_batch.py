"""Records as immutable columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tamis.formats.converters import JSON, KEY, Converter
from tamis.records import Message, TopicPartition


@dataclass(slots=True)
class RecordBatch:
    """The input of a segment. Nothing changes it, so it serves every branch and dead letter.

    A payload of None is a tombstone. `source` names the source that read the records, for its decoding errors.
    """

    messages: Sequence[Message]
    payloads: Sequence[Any]
    partitions: Sequence[TopicPartition]
    converter: Converter = JSON
    keys: Converter = KEY
    source: str = ""
    original: bool = False
    """Whether the payloads are the source's own bytes."""
    verified: bool = True
    """Whether they are known to decode."""
    unreadable: Mapping[int, str] | None = None
    """Why the source could not turn some rows into records, by their offsets."""
