"""Lazy decoding of the records in uncompressed record batches."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice
from typing import Any

from tamis.errors import Unreadable
from tamis.kafka.batches import APPEND_TIME, HEADER
from tamis.kafka.library import CorruptRecordException, DefaultRecordBatch, decode_varint
from tamis.records import Headers, Message, PlainMessage, Sieve, Siftable, TopicPartition

BatchBytes = memoryview | bytes
DECODE_ERRORS = (ValueError, IndexError, CorruptRecordException)
_PIECE_BYTES = 32 << 10
"""How many bytes are decoded at a time: few enough to stay in the CPU cache while they are filtered."""
_FEWEST = 8


class LazyRecords(Siftable):
    """A sequence of records that are decoded from their batches on every iteration.

    Most slices are lazy too. Indexing and short slices decode a whole batch, and the last such batch is
    cached for callers that step through it.

    Reading raises Unreadable at a batch whose CRC is valid but whose records are malformed.
    """

    def __init__(
        self, tp: TopicPartition, batches: Sequence[BatchBytes], starts: Sequence[int], span: range
    ) -> None:
        """Select the records whose indexes are in `span`.

        `starts` holds the index of each batch's first record, followed by the total count.
        """
        first, stop = bisect_right(starts, span.start) - 1, bisect_left(starts, span.stop)
        self._tp, self._span = tp, span
        self._batches, self._starts = batches[first:stop], starts[first : stop + 1]
        self._cached_batch: tuple[int, list[Message]] = -1, []

    def __len__(self) -> int:
        return len(self._span)

    def __getitem__(self, index: Any) -> Any:
        span = self._span[index]
        if isinstance(span, int):
            return self._record(span)
        skipped = span.start - self._starts[bisect_right(self._starts, span.start) - 1]
        if len(span) <= skipped // 2 or span.step != 1:  # a lazy slice would mostly decode skipped records
            return list(map(self._record, span))
        return LazyRecords(self._tp, self._batches, self._starts, span)

    def __iter__(self) -> Iterator[Message]:
        return iter(self.sifted(None))

    def sifted(self, sieve: Sieve | None) -> list[Message]:
        kept: list[Message] = []
        per_piece = (self._starts[-1] - self._starts[0]) * _PIECE_BYTES // sum(map(len, self._batches))
        for piece in self.pieces(max(_FEWEST, per_piece)):
            kept += fix_timestamps(
                list(compress(piece, sieve([record.value for record in piece]))) if sieve else piece
            )
        return kept

    def detach(self) -> None:
        self._batches = list(map(bytes, self._batches))

    def pieces(self, count: int) -> Iterator[list[Message]]:
        """Yield the records in lists of at most `count`. They still need `fix_timestamps`."""
        done, records = 0, self._records_after(0, map(DefaultRecordBatch, self._batches))
        while True:
            try:
                piece = list(islice(records, count))
            except DECODE_ERRORS:
                records = self._records_after(done, map(self._decode_in_python, self._batches))
                continue
            if not piece:
                return
            done += len(piece)
            yield piece

    def _record(self, number: int) -> Message:
        first, records = self._cached_batch
        if not first <= number < first + len(records):
            index = bisect_right(self._starts, number) - 1
            whole = range(first := self._starts[index], self._starts[index + 1])
            self._cached_batch = (
                first,
                (records := list(LazyRecords(self._tp, self._batches, self._starts, whole))),
            )
        return records[number - first]

    def _records_after(self, done: int, batches: Iterator[Any]) -> Iterator[Message]:
        """Iterate over the span's records, skipping the first `done`.

        If the span includes the last batch's last record, that batch is read to its end, which detects
        trailing bytes.
        """
        span, first = self._span, self._starts[0]
        stop = None if span.stop == self._starts[-1] else span.stop - first
        return islice(chain.from_iterable(batches), span.start + done - first, stop)

    def _decode_in_python(self, batch: BatchBytes) -> Iterator[Message]:
        try:
            yield from python_records(batch)
        except DECODE_ERRORS as error:
            raise unreadable(self._tp, HEADER.unpack_from(batch)[0], str(error)) from None


def fix_timestamps(messages: list[Message]) -> list[Message]:
    """Restore the timestamp -1, for which aiokafka's compiled record gives None."""
    if all([record.timestamp for record in messages]):  # noqa: C419 (a generator takes twice as long)
        return messages
    return [
        PlainMessage(record.key, record.value, record.headers, -1, record.offset)
        if record.timestamp is None
        else record
        for record in messages
    ]


def python_records(batch: BatchBytes) -> Iterator[Message]:
    """Decode an uncompressed batch in pure Python. Unlike the compiled decoder, it allows non-UTF-8 header
    names.
    """
    base, *_, attributes, _, first_time, latest_time, _, _, _, count = HEADER.unpack_from(batch)
    data, at = bytearray(batch), HEADER.size

    def varint() -> int:
        nonlocal at
        if at >= len(data):
            raise ValueError("a record is cut short")
        value, at = decode_varint(data, at)
        return int(value)

    def field() -> bytes | None:
        nonlocal at
        if (length := varint()) < 0:
            return None
        return bytes(data[at : (at := at + length)])

    for _ in range(count):
        end = varint() + at
        _, time_delta, offset_delta, key, value = varint(), varint(), varint(), field(), field()
        headers: Headers = [
            ((field() or b"").decode(errors="surrogateescape"), field()) for _ in range(varint())
        ]
        if at != end or end > len(data):
            raise ValueError("a record has the wrong length")
        timestamp = latest_time if attributes & APPEND_TIME else first_time + time_delta
        yield PlainMessage(key, value, headers, timestamp, base + offset_delta)
    if at != len(data):
        raise ValueError("it holds more than its records")


def unreadable(tp: TopicPartition, offset: int, reason: str) -> Unreadable:
    return Unreadable(
        f"cannot read the record batch at {tp}:{offset}: {reason}. "
        "To go on without it, move past it with `tamis offsets reset`"
    )
