"""What a source gives the executor."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

from tamis.batch.dead_letter import DeadLetter
from tamis.batch.record_batch import RecordBatch
from tamis.formats.converters import JSON, KEY, Converter
from tamis.records import Message, Sieve, Siftable, TopicPartition


@dataclass(frozen=True)
class SourceFormat:
    """A source's name in the counters, such as `source:orders`, and the converters of its records."""

    name: str
    converter: Converter
    keys: Converter | None
    """None if the source says nothing of its keys."""


@dataclass(frozen=True)
class SourceBatch:
    """Records as one source read them, by partition. From Kafka they are not objects yet."""

    source: SourceFormat
    parts: Sequence[tuple[TopicPartition, Sequence[Message]]]

    def __len__(self) -> int:
        return sum(len(messages) for _, messages in self.parts)

    @property
    def is_plain_json(self) -> bool:
        """Whether a record can fail at the source only by not being JSON."""
        return self.source.converter == JSON and (self.source.keys or KEY) == KEY

    def read(self, sieve: Sieve | None = None) -> RecordBatch:
        """All of the records, or those that the sieve keeps."""
        messages: list[Message] = []
        partitions: list[TopicPartition] = []
        for tp, part in self.parts:
            if isinstance(part, Siftable):
                messages += part.sifted(sieve)
            else:
                messages += compress(part, sieve([message.value for message in part])) if sieve else part
            partitions += [tp] * (len(messages) - len(partitions))
        source, payloads = self.source, [message.value for message in messages]
        keys = source.keys or KEY
        return RecordBatch(
            messages, payloads, partitions, source.converter, keys, source.name, True, verified=False
        )


class UnreadableRows(NamedTuple):
    """Rows that their source could not turn into records, each with the reason."""

    rows: SourceBatch
    reasons: Sequence[str]


class ReplayedBatch(NamedTuple):
    """Dead letters as records again, and the segment at which they enter."""

    entry: str
    records: RecordBatch


Input = SourceBatch | UnreadableRows | ReplayedBatch | DeadLetter
"""A dead letter that cannot be replayed is an input too, and comes out as a dead letter again."""
