"""A service's dead letters as a source, for their replay."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import groupby

from tamis.admin.dead_letters import pending, replayed_key
from tamis.batch.dead_letter import DeadLetter
from tamis.batch.inputs import Input, ReplayedBatch, SourceFormat
from tamis.batch.metadata import with_value
from tamis.batch.record_batch import RecordBatch
from tamis.batch.signals import PausePartition
from tamis.connectors.source import CommitPoint, Positions, Source
from tamis.formats.converters import KEPT, KEY
from tamis.records import PlainMessage
from tamis.topics.contract import Broker, Chunk
from tamis.topology.graph import Topology


class DeadLetterSource(Source):
    """A source of the dead letters not yet replayed, up to the current end offset of their topic."""

    def __init__(self, broker: Broker, topology: Topology) -> None:
        self.count = self.unreplayable = 0
        self._broker, self._topology = broker, topology
        self._pending = pending(broker, topology.service)
        self._letters: dict[int, DeadLetter] = {}
        """The dead letters of the last poll, by their offset in the dead-letter topic."""

    async def poll(self, timeout: float) -> list[Chunk]:
        async for tp, found, next_offset in self._pending:
            if found:
                self._letters = {offset: await self._completed(letter) for offset, letter in found}
                self.count += len(found)
                self.unreplayable += sum(
                    self._entry_point(letter) is None for letter in self._letters.values()
                )
                messages = [letter.message._replace(offset=offset) for offset, letter in found]
                return [Chunk(tp, messages, next_offset, 0)]
        self.exhausted = True
        return []

    async def close(self) -> None:
        await self._pending.aclose()

    def inputs(self, chunks: Sequence[Chunk]) -> Sequence[Input]:
        inputs: list[Input] = []
        for entry_point, letters in groupby(
            (letter for _, letter in self._letters_in(chunks)), self._entry_point
        ):
            if entry_point is None:
                inputs += letters
            else:
                entry, source, original = entry_point
                inputs.append(
                    ReplayedBatch(entry, _records(list(letters), self._topology.sources[source], original))
                )
        return inputs

    def commit_point(self, positions: Positions, dead_letters: int) -> CommitPoint:
        return CommitPoint(progress={replayed_key(tp): {"next": offset} for tp, offset in positions.items()})

    def locate(self, pause: PausePartition, chunks: Sequence[Chunk]) -> PausePartition:
        origin = pause.tp, pause.offset
        offset = next(
            at for at, letter in self._letters_in(chunks) if (letter.tp, letter.message.offset) == origin
        )
        return PausePartition(chunks[0].tp, offset, pause.seconds, pause.reason, pause.probe)

    def _letters_in(self, chunks: Sequence[Chunk]) -> Iterator[tuple[int, DeadLetter]]:
        return (
            (message.offset, self._letters[message.offset]) for chunk in chunks for message in chunk.messages
        )

    def _entry_point(self, letter: DeadLetter) -> tuple[str, str, bool] | None:
        """Return a dead letter's segment, its source, and whether it has the source's own bytes.

        None if it cannot be replayed.
        """
        topology = self._topology
        fits = letter.entry in topology.segments and letter.source in topology.sources and not letter.omitted
        return (letter.entry, letter.source, letter.form == "source") if fits else None

    async def _completed(self, letter: DeadLetter) -> DeadLetter:
        """Refill a truncated dead letter from its source topic, if the record is still there."""
        tp, offset = letter.tp, letter.message.offset
        if not (letter.omitted and letter.form == "source" and await self._broker.describe(tp.topic)):
            return letter
        async with aclosing(self._broker.read({tp: offset}, {tp: offset + 1})) as chunks:
            found = [
                message async for chunk in chunks for message in chunk.messages if message.offset == offset
            ]
        if found and letter.omitted == "value":  # its key and headers may be a step's
            return replace(letter, message=letter.message._replace(value=found[0].value), omitted="")
        if found and letter.entry == letter.source:
            message = PlainMessage(found[0].key, found[0].value, found[0].headers, found[0].timestamp, offset)
            return replace(letter, message=message, omitted="")
        return letter


def _records(letters: Sequence[DeadLetter], source: SourceFormat, original: bool) -> RecordBatch:
    keys, messages, payloads = source.keys or KEY, [], []
    for letter in letters:
        message, value = letter.message, letter.message.value
        message = message._replace(key=with_value(message.key, letter.key_json))
        if value is not None and letter.form in ("text", "bytes"):
            value = KEPT.encode(value.decode() if letter.form == "text" else value)
        messages.append(message if letter.entry == letter.source else message._replace(value=b""))
        payloads.append(value)
    converter = source.converter if original else KEPT.reader_of(payloads)
    partitions = [letter.tp for letter in letters]
    return RecordBatch(messages, payloads, partitions, converter, keys, source.name, original, verified=False)
