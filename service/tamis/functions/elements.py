"""Turns what a function returned into bytes, right after the call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tamis.batch.batch import Batch, Element
from tamis.batch.fanout import Fanout
from tamis.batch.metadata import changed
from tamis.errors import RecordError
from tamis.formats import json
from tamis.formats.converters import JSON, KEPT
from tamis.functions.views import Typed, View
from tamis.records import TOMBSTONE, PlainMessage, Record

NO_RESULT = (
    "the function returned None; return a value, or tamis.TOMBSTONE for a delete, or use filter_map to drop"
)


class Elements:
    """Each method takes a result and its record's index, and gives the elements for that record."""

    def __init__(self, view: View, batch: Batch, memos: Mapping[int, object]) -> None:
        self.memos = memos
        self.view, self.batch = view, batch
        self.texts: Sequence[bytes] = view.texts(batch) if isinstance(view, Typed) and view.model else ()
        self.messages, self.payloads = batch.messages, batch.payloads
        self.fanout = Fanout(batch.context)
        self.rekeyed = False

    def map(self, result: Any, index: int) -> list[Element]:
        if result is None:
            raise RecordError(NO_RESULT)
        return [self._element(result, index)]

    def filter_map(self, result: Any, index: int) -> list[Element]:
        return [] if result is None else [self._element(result, index)]

    def flat_map(self, result: Any, index: int) -> list[Element]:
        if isinstance(result, str | bytes | dict) or not isinstance(result, Iterable):
            raise RecordError(
                f"a flat-map must return a list, or yield; this returned {json.kind_of(result)}"
            )
        return self.fanout.collect((self._element(each, index) for each in result), index)

    def _element(self, result: Any, index: int) -> Element:
        old = self.messages[index]
        if type(result) is not Record:
            if result is TOMBSTONE:
                return PlainMessage(old.key, None, old.headers, old.timestamp, old.offset)
            return self._payload(result, index)
        message = changed(old, result, self.batch.input.keys)
        self.rekeyed |= message.key != old.key
        was = self.payloads[index] if self.payloads is not None else b""
        if result.value is TOMBSTONE or (result.value is None and was is None):
            return message
        payload = self._payload(result.value, index)
        if (
            was
            and JSON.takes_as_is(self.batch.converter)
            and payload != was
            and payload == json.encode(json.decode(was))
        ):
            payload = was  # only the metadata changed, so the value keeps its bytes
        elif result.value is None and payload != was:
            raise RecordError("the record's new value is None; use tamis.TOMBSTONE for a delete")
        return message._replace(value=payload)

    def _payload(self, value: Any, index: int) -> bytes:
        if type(value) is self.view.model and isinstance(self.view, Typed) and self.texts[index]:
            value = self.view.completed(value, self.texts[index], self.memos.get(self.batch.rows[index]))
        return KEPT.encode(value)
