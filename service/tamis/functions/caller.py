"""Calls a function for each record of a batch, with its timeout and its retries."""

import copy
import functools
import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any

from tamis.batch.batch import Batch
from tamis.batch.metadata import as_records
from tamis.batch.signals import PausePartition, Signal
from tamis.errors import RecordError, Restart, Retry
from tamis.functions.bulk import Bulk, Finish, Outcomes
from tamis.functions.context import CallContext
from tamis.functions.outage import Outage
from tamis.functions.runner import Calls, Stuck
from tamis.functions.settings import Calling
from tamis.functions.signature import Function
from tamis.functions.views import Typed
from tamis.records import Tombstone

IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None), Tombstone})
_BULK_WIDTH = 32
_LONGEST_BACKOFF = 30.0


class Caller:
    def __init__(self, function: Function, calling: Calling, ctx: CallContext, *, edits: bool) -> None:
        """`edits`: the function is allowed to change its argument."""
        self.function, self.calling, self.ctx, self.edits = function, calling, ctx, edits
        self.view, self.whole = function.argument(calling.batch)
        extras = {name: ctx.context if name == "context" else ctx.resource(name) for name in function.extras}
        self.call = functools.partial(function.call, **extras) if extras else function.call
        self.retried: tuple[type[BaseException], ...] = (TimeoutError, ConnectionError, *calling.retry.on)
        self._outage = Outage(ctx.name)
        self.has_retried = False
        self.memos: dict[int, object] = {}
        """By row, for the arguments that were last made."""

    def arguments(self, batch: Batch) -> Sequence[Any]:
        """A function that may edit gets a copy of a value that has no bytes to be read from again. A retry
        needs it as it was, and an earlier function may have put one object into the values of many records."""
        values = self.view.read(batch)
        if self.edits and batch.payloads is None:
            values = batch.try_map(own_copy, values)
        if self.edits and isinstance(self.view, Typed) and self.view.needs_memo:
            for row, value, text in zip(batch.rows, values, self.view.texts(batch)):
                self.memos[row] = text and self.view.memo(value, text)
        return as_records(batch, values) if self.whole else values

    def results(self, batch: Batch, arguments: Sequence[Any], finish: Finish | None = None) -> list[Any]:
        """One result for each record that is left in the batch."""
        results, errors = self._try_all(batch, arguments, finish)
        if errors or self._outage:
            self._outage.observe(batch, errors, self.retried)
        if errors:
            batch.fail(errors)
            return [result for index, result in enumerate(results) if index not in errors]
        return results

    def fresh(self, batch: Batch, indexes: Sequence[int]) -> Sequence[Any]:
        self.has_retried = True
        return self.arguments(batch.copy_of(indexes))

    def back_off(self, batch: Batch, tries: int) -> None:
        batch.context.sleep(min(self.calling.retry.backoff * 2 ** (tries - 1), _LONGEST_BACKOFF))

    def _try_all(self, batch: Batch, arguments: Sequence[Any], finish: Finish | None) -> Outcomes:
        """Retries go in rounds, so that a batch pays for each back-off once."""
        attempts = self.calling.retry.attempts

        def one_round(tries: int, indexes: Sequence[int], arguments: Sequence[Any]) -> Outcomes:
            if not self.calling.batch:
                return self._singly(batch, indexes, arguments, finish)
            call, fresh = functools.partial(self.run, batch, self.call), functools.partial(self.fresh, batch)
            bulk = Bulk(call, fresh, finish, self.calling.concurrency, self.retried, tries == attempts)
            return bulk.outcomes(indexes, arguments)

        results, errors = one_round(1, range(len(batch)), arguments)
        for tries in range(1, attempts):
            again = sorted(index for index, error in errors.items() if isinstance(error, self.retried))
            if not again:
                break
            self.back_off(batch, tries)
            new_results, new_errors = one_round(tries + 1, again, self.fresh(batch, again))
            for position, index in enumerate(again):
                results[index] = new_results[position]
                del errors[index]
                if position in new_errors:
                    errors[index] = new_errors[position]
        return results, errors

    def _singly(
        self, batch: Batch, indexes: Sequence[int], arguments: Sequence[Any], finish: Finish | None
    ) -> Outcomes:
        call: Callable[[Any], Any] = self.call
        if finish:
            call, arguments = self.finishing(self.call, finish), list(zip(arguments, indexes))
        results, errors = self.run(batch, call, indexes, arguments)
        while (done := len(results)) < len(arguments):  # a call timed out, and its thread was left behind
            more, failed = self.run(batch, call, indexes[done:], arguments[done:])
            errors |= {done + position: error for position, error in failed.items()}
            results += more
        return results, errors

    def finishing(self, call: Callable[[Any], Any], finish: Finish) -> Callable[[Any], Any]:
        """The same call, for (argument, index) pairs."""
        if not self.function.is_async:
            return lambda pair: finish(call(pair[0]), pair[1])

        return lambda pair: self.finished(call(pair[0]), pair[1], finish)

    @staticmethod
    async def finished(pending: Any, index: int, finish: Finish) -> Any:
        if inspect.isasyncgen(pending):
            return [each async for element in pending for each in finish([element], index)]
        return finish(await pending, index)

    def run(
        self,
        batch: Batch,
        call: Callable[[Any], Any],
        indexes: Sequence[int],
        arguments: Sequence[Any],
        halts: tuple[type[BaseException], ...] = (),
    ) -> Outcomes:
        """The results for the first arguments, at least one. `indexes` says whose each argument is."""
        calling, runner = self.calling, self.ctx.runner
        calls = Calls(call, list(arguments), calling.timeout, (Retry, Signal, *halts))
        started = time.monotonic()
        try:
            if self.function.is_async:
                results, errors = runner.run_async(calls, batch.context, calling.concurrency)
            else:
                results, errors = runner.run_plain(calls, batch.context)
        except Stuck as stuck:
            index = indexes[stuck.index]
            where = f"{batch.tp(index)}:{batch.messages[index].offset}"
            raise Restart(f"step {self.ctx.name} is stuck at {where}: {stuck}") from None
        took = time.monotonic() - started
        if (
            len(batch) < calling.concurrency * (_BULK_WIDTH if calling.batch else 1)
            and took < calling.timeout / 4
        ):
            batch.context.excused += took
        for position, error in sorted(errors.items()):
            if isinstance(error, Retry):
                index, reason = indexes[position], f"step {self.ctx.name} raised tamis.Retry"
                raise PausePartition(batch.tp(index), batch.messages[index].offset, error.after, reason)
            if isinstance(error, Signal):
                raise error
        return results, errors


def _copied(value: Any) -> Any:
    """A deep copy, quickly made for JSON's types. What cannot be copied is given as it is."""
    try:
        if type(value) is dict:
            return {name: each if type(each) in IMMUTABLE else _copied(each) for name, each in value.items()}
        if type(value) is list:
            return [each if type(each) in IMMUTABLE else _copied(each) for each in value]
        return copy.deepcopy(value)
    except RecursionError:
        raise
    except Exception:
        return value


def own_copy(value: Any) -> Any:
    try:
        return _copied(value)
    except RecursionError:
        raise RecordError("the value holds itself, or is nested too deeply") from None
