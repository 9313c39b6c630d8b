"""The loop of the one pass: one batch's records through a run of functions, on the functions' thread."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tamis.errors import RecordError
from tamis.formats import json, quick_json
from tamis.functions.caller import own_copy
from tamis.functions.elements import NO_RESULT
from tamis.functions.runner import Calls
from tamis.functions.views import Typed
from tamis.steps.calling.stateless import FunctionFilter, FunctionMap, is_true

Member = FunctionFilter | FunctionMap
# What became of a record. Any lower fate is the number of the step that dropped it.
PASSED, FAILED, UNFIT, TOMBSTONE = range(252, 256)
_IS_KEPT = bytes(fate >= PASSED for fate in range(256))
_NOT_IN_BATCH = bytes([*range(PASSED), TOMBSTONE])


class Unusual(Exception):
    """Something happened that only the plain way can deal with."""


class OnePassLoop:
    def __init__(
        self, steps: Sequence[Member], calls: Calls, peek: Callable[[bytes], Any] | None, *, only_adds: bool
    ) -> None:
        """`peek` decodes no more of a record than the first step, a filter, reads."""
        self.fates: bytearray = calls.results
        self.outputs: list[Any] = []
        """If there is a map, the new values of the records that passed."""
        self.errors: list[tuple[int, BaseException]] = []
        """What was raised for those that failed, with the number of the step."""
        self.only_adds = only_adds
        """So far the maps have only added fields, which shows in their results. That spares watching every
        number for digits that a float would lose, and every model for fields that it does not declare."""
        first, view = steps[0], steps[0].caller.view
        self._calls, self._peek = calls, peek
        self._typed = view if isinstance(view, Typed) else None
        self._decode = self._typed.decoder if self._typed else quick_json.object_decoder(exact=not only_adds)
        self._maps = any(isinstance(each, FunctionMap) for each in steps)
        self._stages = [
            (number, _call_of(each, steps[:number]), isinstance(each, FunctionFilter), _drops_on(each))
            for number, each in enumerate(steps)
        ]
        self._screen: tuple[Any, bool] = None, False
        if isinstance(first, FunctionFilter):  # most records end here, so it is called outside the inner loop
            self._screen, self._stages = (first.caller.call, first.negate), self._stages[1:]

    def sieve(self, payloads: Sequence[Any]) -> Sequence[int]:
        """Keeps all but the records that a step drops."""
        calls, start = self._calls, len(self.fates)
        calls.arguments = quick_json.shallow_only(payloads, skipping=bool(self._typed or self._peek))
        if not calls.stopped:
            self._loop(calls.arguments)
        if len(self.fates) < start + len(payloads):
            raise Unusual
        return self.fates[start:].translate(_IS_KEPT)

    def fates_in_batch(self) -> bytearray:
        """Of the records that were kept, but for the tombstones, which a batch sets aside."""
        return self.fates.translate(None, _NOT_IN_BATCH)

    def _loop(self, payloads: list[Any]) -> None:
        typed, stages, maps, (screen, screened) = self._typed, self._stages, self._maps, self._screen
        decode, reread = self._peek or self._decode, self._decode if self._peek and stages else None
        fate, put, encode = self.fates.append, self.outputs.append, json.encode_unchecked
        for payload in payloads:
            try:
                value = decode(payload)
            except Exception:
                fate(TOMBSTONE if payload is None else UNFIT)
                continue
            number = 0
            try:
                if screen:
                    verdict = screen(value)
                    if verdict is screened or (type(verdict) is not bool and is_true(verdict) is screened):
                        fate(0)
                        continue
                    if reread:
                        try:
                            value = reread(payload)
                        except Exception:
                            raise Unusual from None
                for number, call, is_filter, drops in stages:
                    if is_filter:
                        verdict = call(value)
                        if verdict is drops or (type(verdict) is not bool and is_true(verdict) is drops):
                            fate(number)
                            break
                        continue
                    seen = typed and (typed.needs_memo or not self.only_adds) and typed.memo(value, payload)
                    value = call(value)
                    if type(value) is dict:
                        continue
                    if value is None:
                        if not drops:
                            raise RecordError(NO_RESULT)
                        fate(number)
                        break
                    if not (typed and (type(value) is typed.model or isinstance(value, msgspec.Struct))):
                        raise Unusual
                    if typed and seen and type(value) is typed.model:
                        value = typed.completed(value, payload, seen)
                else:
                    if maps:
                        try:  # `encode_or_keep`, with no call for most records
                            written = encode(value)
                            if len(written) > json.SHALLOW_BYTES or written.partition(b"null")[1]:
                                json.check_written(written, value)
                        except json.REFUSALS:
                            written, self.only_adds = self._completed(value, payload), False
                        if self.only_adds and written.removeprefix(payload[:-1])[:1] not in (b",", b"}"):
                            written, self.only_adds = self._completed(value, payload), False
                        put(written)
                    fate(PASSED)
            except BaseException as error:
                if isinstance(error, self._calls.halts):
                    return
                self.errors.append((number, error))
                fate(FAILED)

    def _completed(self, value: Any, payload: bytes) -> Any:
        """Encode a result for which it turns out wrong to assume that it only adds fields."""
        if self.only_adds and self._typed and not self._typed.needs_memo and type(value) is self._typed.model:
            value = self._typed.completed(value, payload, None)
        return json.encode_or_keep(value)


def _call_of(step: Member, earlier: Sequence[Member]) -> Callable[[Any], Any]:
    """A map after a map edits a copy, as the first may have put one object into the values of many records."""
    call = step.caller.call
    if isinstance(step, FunctionMap) and any(isinstance(other, FunctionMap) for other in earlier):
        return lambda value: call(own_copy(value))
    return call


def _drops_on(step: Member) -> bool:
    """For a filter, the verdict on which it drops. For a map, whether it drops on None."""
    return step.negate if isinstance(step, FunctionFilter) else step.kind == "filter-map"
