"""The steps that call a function with no state."""

import inspect
import logging
import time
import typing
from collections.abc import Sequence
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from msgspec import Struct
from pydantic import BaseModel

from tamis.batch.batch import Batch
from tamis.batch.signals import RerunBatch
from tamis.errors import RecordError
from tamis.formats.json import decode, encode_or_keep, kind_of
from tamis.functions.bulk import Finish
from tamis.functions.caller import IMMUTABLE, Caller, own_copy
from tamis.functions.elements import NO_RESULT, Elements
from tamis.functions.views import Typed, without_none
from tamis.records import TOMBSTONE, Record
from tamis.steps.base import OperatorContext, Step
from tamis.steps.calling.operator import FunctionOperator

log = logging.getLogger(__name__)
EDITED = "the filter changed its argument; a filter only decides, so move the change to a map"


def is_true(result: Any) -> bool:
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        if inspect.iscoroutine(result):
            result.close()
        hint = "add `await`" if inspect.isawaitable(result) else "use any() or all()"
        raise RecordError(f"the filter returned {kind_of(result)}, which is no answer; {hint}")
    try:
        return bool(result)
    except Exception as error:
        raise RecordError(f"the filter's result is neither true nor false: {error}") from None


def _looks(value: Any) -> str:
    try:
        return repr(value)
    except Exception:
        return ""


def unless_edited(arguments: Sequence[Any]) -> Finish:
    """Fails the records whose argument is no longer what it is now."""
    before = list(map(_looks, arguments))

    def check(result: Any, index: int) -> Any:
        if _looks(arguments[index]) != before[index]:
            raise RecordError(EDITED)
        return result

    return check


class FunctionFilter(Step):
    def __init__(self, operator: FunctionOperator, ctx: OperatorContext, *, negate: bool) -> None:
        assert operator.function
        self.caller = Caller(operator.function, operator.calling, ctx, edits=False)
        self.ctx, self.negate = ctx, negate
        self._next_sample = 0.0
        self._edits = False

    @property
    def is_careful(self) -> bool:
        """Whether it needs more than bare calls."""
        return self._edits or self.ctx.strict or self.caller.has_retried

    def process(self, batch: Batch) -> None:
        arguments = self.caller.arguments(batch)
        if not arguments:
            return
        if self.ctx.strict:
            verdicts = self.caller.results(batch, arguments, unless_edited(arguments))
        else:
            verdicts = self._sampled(batch, arguments)
        if set(map(type, verdicts)) != {bool}:
            verdicts = batch.try_map(is_true, verdicts)
        batch.keep([not verdict for verdict in verdicts] if self.negate else verdicts)

    def _sampled(self, batch: Batch, arguments: Sequence[Any]) -> list[Any]:
        now = time.monotonic()
        sample = arguments[:: len(arguments) // 4 + 1] if now >= self._next_sample and not self._edits else []
        before = _looks(sample)
        if sample:
            self._next_sample = now + 200 * (time.monotonic() - now)  # half a percent of the time
        verdicts = self.caller.results(batch, arguments)
        if _looks(sample) != before:
            self._edits = True
            log.warning("step %s: %s", self.ctx.name, EDITED)
        if self._edits:
            batch.forget_edits()
        return verdicts

    def why(self, record: Record[Any]) -> str:
        answer = "true, and `negate` is set" if self.negate else "false"
        return f"{self.caller.function} returned {answer}"


class FunctionMap(Step):
    """A map, filter-map or flat-map.

    The usual way keeps a copy of each result, so that the next function can take it as it is. The careful way
    encodes each, with its metadata.
    """

    def __init__(self, operator: FunctionOperator, ctx: OperatorContext) -> None:
        assert operator.function
        self.caller = Caller(operator.function, operator.calling, ctx, edits=True)
        self.kind, self.forks, self.rekeys = (
            operator.operator,
            operator.traits.forks,
            operator.traits.changes_keys,
        )
        gives = without_none(operator.function.gives)
        self.careful = self.forks or self.caller.whole or (typing.get_origin(gives) or gives) is Record

    @property
    def is_careful(self) -> bool:
        return self.careful or self.caller.has_retried

    def process(self, batch: Batch) -> None:
        arguments = self.caller.arguments(batch)
        if not arguments:
            return
        if self.careful:
            elements = Elements(self.caller.view, batch, self.caller.memos)
            groups = self.caller.results(batch, arguments, getattr(elements, self.kind.replace("-", "_")))
            batch.expand(groups, forks=self.forks)
            self.rekeys |= elements.rekeyed
        else:
            view = self.caller.view
            texts = view.texts(batch) if isinstance(view, Typed) and view.model else ()
            self._take(
                batch, self.caller.results(batch, arguments, partial(self._detached, texts, batch.rows))
            )

    def _detached(self, texts: Sequence[bytes], rows: Sequence[int], result: Any, index: int) -> Any:
        """The result as it is now. The next call may change it, or an object that both results hold."""
        if type(result) in IMMUTABLE:
            return result
        if type(result) is Record:
            self.careful = True
            raise RerunBatch
        if type(result) is (view := self.caller.view).model and isinstance(view, Typed) and texts[index]:
            result = view.completed(result, texts[index], self.caller.memos.get(rows[index]))
        if isinstance(result, Struct | BaseModel) or is_dataclass(result):
            return decode(written) if type(written := encode_or_keep(result)) is bytes else result
        return own_copy(result)

    def _take(self, batch: Batch, results: list[Any]) -> None:
        kinds = set(map(type, results))
        if type(None) in kinds:
            if self.kind == "map":
                batch.fail(
                    {index: RecordError(NO_RESULT) for index, each in enumerate(results) if each is None}
                )
            else:
                batch.keep([each is not None for each in results])
            results = [each for each in results if each is not None]
        batch.replace(results, plain=False, may_delete=type(TOMBSTONE) in kinds)

    def why(self, record: Record[Any]) -> str:
        return f"{self.caller.function} returned {'no elements' if self.kind == 'flat-map' else 'None'}"
