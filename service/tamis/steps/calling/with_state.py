"""The step that calls a function with `tamis.State`."""

from collections.abc import Callable, Sequence
from typing import Any

from tamis.batch.batch import Batch, Failures
from tamis.errors import RecordError
from tamis.formats import json
from tamis.functions.bulk import Finish, Outcomes
from tamis.functions.caller import Caller
from tamis.functions.elements import Elements
from tamis.functions.outage import OUTAGE_RECORDS
from tamis.records import Record
from tamis.state.store import StateStore
from tamis.state.timers import FOREVER, TIMER_SIZE, decode_timer, encode_timer
from tamis.steps.base import OperatorContext
from tamis.steps.calling.operator import FunctionOperator
from tamis.steps.calling.stateless import is_true, unless_edited
from tamis.steps.expressions import Columns
from tamis.steps.stateful.keyed import KeyedStep, key_check, prepared
from tamis.steps.stateful.keys import by_partition, check_entry

Slot = tuple[StateStore, bytes, int]
"""Where a record's state is, and the time at which it is looked at."""


class _Cell:
    """The `tamis.State` of one call. It counts only if the call succeeds."""

    __slots__ = ("body", "changed")

    def __init__(self, body: bytes | None) -> None:
        self.body, self.changed = body, False

    def get(self, default: Any = None) -> Any:
        return default if self.body is None else json.decode(self.body)

    def set(self, value: Any) -> None:
        body = json.encode(value)
        check_entry(len(body))
        if json.decode(body) != value and (altered := _altered(value)):
            raise RecordError(f"state is JSON, and {altered} would not come back as it is; convert it first")
        self.body, self.changed = body, True

    def delete(self) -> None:
        self.body, self.changed = None, True


def _altered(value: Any) -> str | None:
    """What in a value JSON cannot give back. A tuple may come back as a list."""
    if isinstance(value, dict):
        odd = (f"a key that is {json.kind_of(name)}" for name in value if not isinstance(name, str))
        return next(odd, None) or _altered(list(value.values()))
    if isinstance(value, list | tuple):
        return next(filter(None, map(_altered, value)), None)
    return None if value is None or isinstance(value, str | int | float) else json.kind_of(value)


class _InOrder(Caller):
    """Retries a record before it goes on to the next, which may read what this one writes.

    Each list of calls writes to a scratch copy of its own, and only the results that came back in time are
    stored. So a call that was abandoned cannot change the state later.
    """

    slots: Sequence[Slot]
    ttl_ms: int

    def _try_all(self, batch: Batch, arguments: Sequence[Any], finish: Finish | None) -> Outcomes:
        assert finish
        pairs = [(argument, index) for index, argument in enumerate(arguments)]
        results: list[Any] = []
        errors: Failures = {}
        tries, spent = 1, 0
        while (done := len(results)) < len(pairs):
            if spent >= OUTAGE_RECORDS:  # the batch is going to wait, so the rest need not be tried
                return results + [None] * (len(pairs) - done), errors | dict.fromkeys(
                    range(done, len(pairs)), errors[done - 1]
                )
            outcomes, failed = self.run(
                batch, self._call(finish), range(done, len(pairs)), pairs[done:], self.retried
            )
            last = len(outcomes) - 1
            tries, spent = (tries, spent) if last == 0 else (1, 0)
            if isinstance(failed.get(last), self.retried) and tries < self.calling.retry.attempts:
                del failed[last], outcomes[last]
                pairs[done + last] = self.fresh(batch, [done + last])[0], done + last
                self.back_off(batch, tries)
                tries += 1
            else:
                tries, spent = 1, spent + 1 if isinstance(failed.get(last), self.retried) else 0
            errors |= {done + position: error for position, error in failed.items()}
            self._store(self.slots[done:], outcomes)
            results += [outcome and outcome[0] for outcome in outcomes]
        return results, errors

    def _call(self, finish: Finish) -> Callable[[Any], Any]:
        slots, parameter = self.slots, str(self.function.state_parameter)
        scratch: dict[tuple[StateStore, bytes], bytes | None] = {}

        def start(pair: tuple[Any, int]) -> tuple[Any, _Cell]:
            store, key, now = slots[pair[1]]
            value = scratch[store, key] if (store, key) in scratch else store.get(key)
            cell = _Cell(value[TIMER_SIZE:] if value is not None and now < decode_timer(value) else None)
            return self.call(pair[0], **{parameter: cell}), cell

        def end(result: Any, cell: _Cell, index: int) -> tuple[Any, ...]:
            if not cell.changed:
                return (result,)
            store, key, now = slots[index]
            scratch[store, key] = value = cell.body and encode_timer(now + self.ttl_ms) + cell.body
            return result, value

        def call(pair: tuple[Any, int]) -> Any:
            result, cell = start(pair)
            return end(finish(result, pair[1]), cell, pair[1])

        async def call_async(pair: tuple[Any, int]) -> Any:
            result, cell = start(pair)
            return end(await self.finished(result, pair[1], finish), cell, pair[1])

        return call_async if self.function.is_async else call

    @staticmethod
    def _store(slots: Sequence[Slot], outcomes: Sequence[Any]) -> None:
        changes: dict[StateStore, dict[bytes, bytes | None]] = {}
        for (store, key, _), outcome in zip(slots, outcomes):
            if outcome and len(outcome) == 2:
                changes.setdefault(store, {})[key] = outcome[1]
        for store, changed in changes.items():
            store.put_many(changed)


class WithState(KeyedStep):
    def __init__(self, operator: FunctionOperator, ctx: OperatorContext, *, negate: bool = False) -> None:
        assert operator.function and operator.state
        ttl = operator.state.ttl
        super().__init__(ctx, None, idle=min(60.0, ttl or 60.0))
        self.kind, self.negate = operator.operator, negate
        self.expires = bool(ttl) and not ctx.bounded
        self.key, self.columns = operator.state.key, Columns([operator.state.key], ctx.context)
        self.caller = _InOrder(operator.function, operator.calling, ctx, edits=self.kind != "filter")
        self.strict = ctx.strict
        self.caller.ttl_ms = round(ttl * 1000) if ttl and self.expires else 2 * FOREVER

    def process(self, batch: Batch) -> None:
        if self.kind == "filter":
            batch.freeze()  # what goes on is then the bytes, whatever the function does to its argument
        (keys,) = self.columns.of(batch)
        batch.fail({i: self._no_key() for i, key in enumerate(keys) if key is None})
        keys = [key for key in keys if key is not None]
        if not keys:
            return
        times = self.time_check(batch, None) if self.expires else ([0] * len(keys), None)
        keys, times_ms = prepared(batch, [key_check(keys), times])
        by_row = dict(zip(batch.rows, zip(keys, times_ms)))
        if not (arguments := self.caller.arguments(batch)):
            return
        self.caller.slots = self._slots(batch, [by_row[row] for row in batch.rows])
        if self.kind == "filter":
            check = unless_edited(arguments) if self.strict else lambda result, _: result
            batch.keep(
                self.caller.results(
                    batch, arguments, lambda result, index: is_true(check(result, index)) != self.negate
                )
            )
        else:
            elements = Elements(self.caller.view, batch, self.caller.memos)
            batch.expand(
                self.caller.results(batch, arguments, getattr(elements, self.kind.replace("-", "_")))
            )
            self.rekeys |= elements.rekeyed

    def _no_key(self) -> RecordError:
        return RecordError(f"the state's key `{self.key.text.strip()}` is null")

    def _slots(self, batch: Batch, found: Sequence[tuple[bytes, int]]) -> list[Slot]:
        slots: list[Slot] = []
        for tp, span in by_partition(batch.partitions()):
            keys, times = zip(*found[span])
            store = self.state.store(tp)
            slots += [(store, key, now) for key, now in zip(keys, store.advance(tp, times))]
        return slots

    def why(self, record: Record[Any]) -> str:
        return f"{self.caller.function} dropped it, given the state of `{self.key.text.strip()}`"
