"""The steps that call a function with no state."""

import inspect
import typing
from collections.abc import Sequence
from typing import Any

from tamis import scans
from tamis.batch.batch import Batch
from tamis.errors import RecordError
from tamis.formats import quick_json
from tamis.formats.json import kind_of
from tamis.functions.caller import Caller
from tamis.functions.calls import Work
from tamis.functions.elements import Elements, WithMessage
from tamis.functions.reads import fields_read
from tamis.functions.views import without_none
from tamis.records import TOMBSTONE, Record
from tamis.steps.base import OperatorContext, Step
from tamis.steps.calling.operator import FunctionOperator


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


def _verdict(result: Any, _: int) -> bool:
    """Taken at once, as the next call may empty or fill a list that this one returned."""
    return result if type(result) is bool else is_true(result)


class FunctionFilter(Step):
    def __init__(self, operator: FunctionOperator, ctx: OperatorContext, *, negate: bool) -> None:
        assert operator.function
        self.caller, self.negate = Caller(operator.function, operator.calling, ctx), negate
        self.caller.final_type = None if operator.calling.batch else bool
        takes_dict = self.caller.view.kind is dict or operator.function.takes is Any
        names = (
            fields_read(operator.function.call)
            if takes_dict and not (self.caller.whole or operator.calling.batch)
            else None
        )
        is_usable = names is not None and all(map(quick_json.is_plain_name, names))
        self._decode_fields = quick_json.fields_decoder(names or ()) if is_usable else None
        """A decoder of only the fields that the function reads, if its code leaves no doubt which those are."""

    def process(self, batch: Batch) -> Work[None]:
        arguments = batch.parts(self._decode_fields) if self._decode_fields else None
        verdicts = yield from self.caller.results(
            batch, self.caller.arguments(batch) if arguments is None else arguments, _verdict
        )
        batch.keep([not verdict for verdict in verdicts] if self.negate else verdicts)

    def why(self, record: Record[Any]) -> str:
        answer = "true, and `negate` is set" if self.negate else "false"
        return f"{self.caller.function} returned {answer}"


class FunctionMap(Step):
    """A map, filter-map or flat-map."""

    def __init__(self, operator: FunctionOperator, ctx: OperatorContext) -> None:
        assert operator.function
        self.caller, self.kind = Caller(operator.function, operator.calling, ctx), operator.operator
        gives = without_none(operator.function.gives)
        deals_in_records = self.caller.whole or (typing.get_origin(gives) or gives) is Record
        self._passes_objects = ctx.passes_objects and not (operator.multiplies or deals_in_records)

    def process(self, batch: Batch) -> Work[None]:
        arguments = self.caller.arguments(batch)
        if self._passes_objects:
            elements = Elements(self.caller, batch, arguments, may_drop=self.kind == "filter-map")
            results = yield from self.caller.results(batch, arguments, elements.copied)
            _take_objects(batch, results, are_flat=elements.are_flat)
        else:
            yield from map_to_payloads(
                self.caller, self.kind, batch, arguments, forks=self.kind == "flat-map"
            )

    def why(self, record: Record[Any]) -> str:
        return f"{self.caller.function} returned {'no elements' if self.kind == 'flat-map' else 'None'}"


def map_to_payloads(
    caller: Caller, kind: str, batch: Batch, arguments: Sequence[Any], *, forks: bool
) -> Work[None]:
    """Call a map of this kind, and give the batch its encoded results."""
    elements = Elements(caller, batch, arguments, may_drop=kind == "filter-map")
    results = yield from caller.results(
        batch, arguments, elements.all_encoded if kind == "flat-map" else elements.encoded
    )
    caller.on_arguments = None
    if kind == "flat-map":
        batch.expand(results)
    elif scans.types_of(results) <= {bytes}:
        batch.replace_encoded(results)
    else:
        batch.expand([() if result is None else (result,) for result in results], forks=forks)


def _take_objects(batch: Batch, results: list[Any], *, are_flat: bool) -> None:
    kinds = scans.types_of(results)
    if type(None) in kinds:
        batch.keep([result is not None for result in results])
        results = [result for result in results if result is not None]
    if WithMessage in kinds:
        batch.messages = [
            new.message if type(new) is WithMessage else old for old, new in zip(batch.messages, results)
        ]
        results = [result.value if type(result) is WithMessage else result for result in results]
    batch.replace(
        results,
        plain=False,
        may_delete=not kinds.isdisjoint((type(TOMBSTONE), WithMessage)),
        flat=are_flat and kinds <= {dict, type(None)},
    )
