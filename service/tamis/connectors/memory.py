"""A list of records as a source."""

from collections.abc import Sequence

from tamis.batch.inputs import Input, SourceBatch, SourceFormat
from tamis.connectors.source import Positions, Source
from tamis.records import Message, TopicPartition
from tamis.state.watermarks import InputProgress
from tamis.topics.contract import Chunk


class MemorySource(Source):
    """Records of one partition, with rising offsets. After each batch the input is said to stand at `progress`."""

    def __init__(
        self,
        source: SourceFormat,
        tp: TopicPartition,
        messages: Sequence[Message],
        progress: InputProgress | None,
    ) -> None:
        self._source, self._progress = source, progress
        self._chunks = [Chunk(tp, messages, messages[-1].offset + 1, 0)] if messages else []

    async def poll(self, timeout: float) -> list[Chunk]:
        chunks, self._chunks = self._chunks, []
        self.exhausted = not chunks
        return chunks

    def inputs(self, chunks: Sequence[Chunk]) -> Sequence[Input]:
        return [SourceBatch(self._source, [(chunk.tp, chunk.messages) for chunk in chunks])]

    def progress(self, positions: Positions) -> InputProgress | None:
        return self._progress
