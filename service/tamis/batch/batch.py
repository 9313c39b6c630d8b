"""A batch on its way through one segment: parallel lists, not an object per record."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

from tamis.batch.record_batch import RecordBatch
from tamis.batch.signals import BatchContext
from tamis.errors import RecordError, Unavailable
from tamis.formats import json, quick_json
from tamis.formats.converters import JSON, KEPT, Converter
from tamis.records import TOMBSTONE, Message, PlainMessage, Sieve, TopicPartition

Failures = dict[int, BaseException]
Element = bytes | Message
"""One of several results for a record: its kept bytes, or a message that holds them as its value."""


class Failure(NamedTuple):
    row: int
    step: str
    error: BaseException


Read = Callable[[Sieve], "Batch"]
"""Shows some records of JSON to a sieve, and gives the batch of those that it kept."""


def attempt(function: Callable[[Any], Any], items: Iterable[Any]) -> tuple[list[Any], Failures]:
    """The results for the items that raise no RecordError, and the errors by index."""
    results: list[Any] = []
    failures: Failures = {}
    for index, item in enumerate(items):
        try:
            results.append(function(item))
        except RecordError as error:
            failures[index] = error.with_traceback(None)
    return results, failures


def _attempt_all(
    whole: Callable[[Sequence[Any]], list[Any]], one: Callable[[Any], Any], items: Sequence[Any]
) -> tuple[list[Any], Failures]:
    try:
        return whole(items), {}
    except Unavailable:
        raise
    except Exception:
        return attempt(one, items)


def _made_by_step(message: Message) -> Message:
    """Only a tombstone from the source has None as its message's value, which tells the two kinds apart."""
    return PlainMessage(message.key, b"", message.headers, message.timestamp, message.offset)


class Batch:
    """The records still alive in a segment. Steps change it in place.

    Values are decoded when first asked for, and a record that fails is removed from every list. So fetch
    `messages` and `rows` after the call that may remove some, never before.
    """

    def __init__(
        self, fork: RecordBatch, batch_context: BatchContext, *, process_tombstones: bool = False
    ) -> None:
        self.input, self.context = fork, batch_context
        self.rows: Sequence[int] = range(len(fork.messages))
        """Each record's index in the fork."""
        self.messages = fork.messages
        """Key, headers, timestamp and offset. Their `value` is not the current one."""
        self.payloads: Sequence[Any] | None = fork.payloads
        """The values in `converter`'s form; None once a step has replaced them."""
        self.converter, self.original, self.verified = fork.converter, fork.original, fork.verified
        self.plain = True
        """The values hold nothing but JSON's types, or are bytes."""
        self.deletes: list[tuple[int, Message]] = []
        """Tombstones, with their rows. They wait here and go past the steps."""
        self.failures: list[Failure] = []
        self.step = ""
        """Whom to blame for a failure."""
        self.notes: dict[str, int] = {}
        """Counts of the running step's own, such as "late"."""
        self._values: Sequence[Any] | None = None
        self.has_nulls = None in fork.payloads
        if self.has_nulls and not process_tombstones:
            self._set_aside([payload is None for payload in fork.payloads])
            self.has_nulls = False

    def __len__(self) -> int:
        return len(self.rows)

    def tp(self, index: int) -> TopicPartition:
        return self.input.partitions[self.rows[index]]

    def partitions(self) -> list[TopicPartition]:
        return list(map(self.input.partitions.__getitem__, self.rows))

    @property
    def decoded(self) -> bool:
        return self._values is not None

    @property
    def is_unread_json(self) -> bool:
        """Whether each value is the source's own JSON, and nothing but those bytes."""
        return self.original and self.converter == JSON and not (self.decoded or self.has_nulls)

    def values(self) -> Sequence[Any]:
        """The values as the last step left them. A map may change them; no other step may."""
        if self._values is None:
            assert self.payloads is not None
            values, failures = _attempt_all(self.converter.decode_all, self.decode, self.payloads)
            self.fail(failures, step=self.input.source)
            self._values, self.verified = values, True
        return self._values

    def decode(self, payload: bytes | None) -> Any:
        return None if payload is None else self.converter.decode(payload)

    def forget_edits(self) -> None:
        """Read the values from their bytes again, if they have any."""
        if self.payloads is not None:
            self._values = None

    def plain_values(self) -> Sequence[Any]:
        """The values for a built-in step: what a function returned is turned into JSON's types first."""
        if not self.plain:
            self.freeze()
        return self.values()

    def parts(
        self, decoder: Callable[[bytes], Any], then: Callable[[Iterable[Any]], list[Any]] | None = None
    ) -> list[Any] | None:
        """The fast way to a typed value: straight from the bytes. None if it does not serve every record."""
        if self.payloads is None or self.converter != JSON:
            return None
        try:
            parts = quick_json.decode_parts(decoder, self.payloads, then)
        except Exception:
            return None
        self.verified = True
        return parts

    def try_map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Apply a function to one item per record. The records for which it raises RecordError fail."""
        results, failures = attempt(function, items)
        self.fail(failures)
        return results

    def keep(self, mask: Sequence[Any]) -> None:
        self.rows = rows = list(compress(self.rows, mask))
        if len(rows) < len(mask):
            self.messages = list(compress(self.messages, mask))
            if self.payloads is not None:
                self.payloads = list(compress(self.payloads, mask))
            if self._values is not None:
                self._values = list(compress(self._values, mask))

    def sifted(self, sieve: Sieve) -> "Batch":
        self.keep(sieve(self.payloads or ()))
        return self

    def fail(self, failures: Mapping[int, BaseException], step: str = "") -> None:
        if failures:
            self.failures += [
                Failure(self.rows[i], step or self.step, error) for i, error in failures.items()
            ]
            self.keep([index not in failures for index in range(len(self))])

    def replace(self, values: Sequence[Any], *, plain: bool, may_delete: bool = False) -> None:
        """Give each record a new value. With `may_delete`, TOMBSTONE is looked for among them."""
        if self.has_nulls and self.payloads is not None:
            values = [TOMBSTONE if new is None is old else new for new, old in zip(values, self.payloads)]
            may_delete, self.has_nulls = True, False
        self._values, self.payloads, self.plain, self.original = values, None, plain, False
        if may_delete:
            self._set_aside([value is TOMBSTONE for value in values])

    def replace_encoded(self, results: Sequence[Any]) -> None:
        """Give each record a new value as JSON. One that could not be encoded is given as it is, to fail later."""
        if set(map(type, results)) <= {bytes}:
            self.payloads, self._values, self.converter, self.original = results, None, JSON, False
        else:
            self.replace(
                [json.decode(each) if type(each) is bytes else each for each in results], plain=False
            )

    def expand(self, groups: Sequence[Sequence[Element]], *, forks: bool = True) -> None:
        """Give each record its results, encoded by `KEPT`. Only a step that forks may give several."""
        rows: list[int] = []
        messages: list[Message] = []
        payloads: list[bytes | None] = []
        for row, message, group in zip(self.rows, self.messages, groups):
            for element in group:
                rows.append(row)
                messages.append(message if isinstance(element, bytes) else _made_by_step(element))
                payloads.append(element if isinstance(element, bytes) else element.value)
        self.notes["dropped"] = sum(not group for group in groups)
        self.rows, self.messages, self.payloads, self._values = rows, messages, payloads, None
        self.converter, self.plain, self.original = KEPT.reader_of(payloads), True, False
        if not forks and None in payloads:
            self._set_aside([payload is None for payload in payloads])

    def copy_of(self, indexes: Sequence[int]) -> "Batch":
        """Some of the records. Values that have bytes are read from them again."""

        def picked(column: Sequence[Any]) -> list[Any]:
            return [column[index] for index in indexes]

        other = copy.copy(self)
        other.failures, other.rows, other.messages = [], picked(self.rows), picked(self.messages)
        if self.payloads is None:
            other._values = picked(self.values())
        else:
            other.payloads, other._values = picked(self.payloads), None
        return other

    def encode(self, converter: Converter) -> list[Any]:
        """The values in another form. Those that it cannot hold fail."""
        values = self.values()
        if self.payloads is not None and None in self.payloads:
            pairs = list(zip(values, self.payloads))
            return self.try_map(lambda pair: None if pair[1] is None else converter.encode(pair[0]), pairs)
        payloads, failures = _attempt_all(converter.encode_all, converter.encode, values)
        self.fail(failures)
        return payloads

    def freeze(self) -> Sequence[Any]:
        """Make sure that the values are held as bytes, from which each reader gets a copy of its own."""
        if self.payloads is None:
            self.payloads = self.encode(KEPT)
            self.converter, self._values, self.plain = KEPT.reader_of(self.payloads), None, True
        elif not self.verified:
            self.values()
        return self.payloads

    def in_order(self, payloads: Sequence[Any]) -> tuple[Sequence[int], Sequence[Message], Sequence[Any]]:
        """Rows, messages and payloads, with the tombstones back in their places."""
        if not self.deletes:
            return self.rows, self.messages, payloads
        deletes = [(row, message, None) for row, message in self.deletes]
        merged = sorted([*zip(self.rows, self.messages, payloads), *deletes], key=itemgetter(0))
        rows, messages, payloads = zip(*merged)
        return rows, messages, payloads

    def to_fork(self) -> RecordBatch:
        rows, messages, payloads = self.in_order(self.freeze())
        partitions = list(map(self.input.partitions.__getitem__, rows))
        fork = self.input
        return RecordBatch(
            messages, payloads, partitions, self.converter, fork.keys, fork.source, self.original
        )

    def _set_aside(self, deleted: Sequence[bool]) -> None:
        found = compress(zip(self.rows, self.messages), deleted)
        self.deletes += [(row, _made_by_step(message)) for row, message in found] if self.step else found
        self.keep([not each for each in deleted])
