"""Records as a source gives them, before they become a fork."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from tamis.batch.batch import RecordBatch
from tamis.formats.converters import JSON, KEY
from tamis.records import Message, Sieve, Siftable, TopicPartition
from tamis.runtime.plan import SourceNode


@dataclass(frozen=True)
class SourceBatch:
    inlet: SourceNode
    parts: Sequence[tuple[TopicPartition, Sequence[Message]]]

    def __len__(self) -> int:
        return sum(len(messages) for _, messages in self.parts)

    @property
    def is_plain_json(self) -> bool:
        """Whether a record can fail at the source only by not being JSON."""
        return self.inlet.converter == JSON and (self.inlet.keys or KEY) == KEY

    def fork(self, sieve: Sieve | None = None) -> RecordBatch:
        """All of the records, or those that the sieve keeps."""
        messages: list[Message] = []
        partitions: list[TopicPartition] = []
        for tp, part in self.parts:
            if isinstance(part, Siftable):
                messages += part.sifted(sieve)
            else:
                messages += compress(part, sieve([each.value for each in part])) if sieve else part
            partitions += [tp] * (len(messages) - len(partitions))
        inlet, payloads = self.inlet, [each.value for each in messages]
        keys = inlet.keys or KEY
        return RecordBatch(
            messages, payloads, partitions, inlet.converter, keys, inlet.name, original=True, verified=False
        )
