"""The caller: calls one function for each record of a batch, with its timeout and its retries."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tamis.batch.batch import Batch
from tamis.batch.metadata import as_records
from tamis.batch.signals import PausePartition, Signal
from tamis.errors import Restart, Retry
from tamis.functions.bulk import Bulk
from tamis.functions.calls import Calls, Finish, Outcomes, Work
from tamis.functions.context import CallContext
from tamis.functions.copying import own_copy
from tamis.functions.outage import Outage
from tamis.functions.runner import Stuck
from tamis.functions.settings import Calling
from tamis.functions.signature import Function

_BULK_WIDTH = 32
_LONGEST_BACKOFF = 30.0


class Caller:
    def __init__(self, function: Function, calling: Calling, ctx: CallContext) -> None:
        self.function, self.calling, self.ctx = function, calling, ctx
        self.view, self.whole = function.argument(calling.batch)
        extras = {name: ctx.context if name == "context" else ctx.resource(name) for name in function.extras}
        self.call = functools.partial(function.call, **extras) if extras else function.call
        self.retried: tuple[type[BaseException], ...] = (TimeoutError, ConnectionError, *calling.retry.on)
        self._outage = Outage(ctx.name)
        self._calls: Calls | None = None
        self.final_type: type | None = None
        """See `Calls.final_type`."""
        self.on_arguments: Callable[[Iterable[int], Sequence[Any]], None] | None = None
        """Is shown the arguments that `fresh` makes, with their indexes."""

    def arguments(self, batch: Batch) -> Sequence[Any]:
        """One for each record that can give one. Each is the call's own: no edit to it reaches the batch."""
        if batch.flat and not (batch.is_encoded or self.whole) and self.view.kind is dict:
            return list(map(dict.copy, batch.values()))  # a shallow copy of these is a deep one
        values = self.view.read(batch)
        if batch.is_encoded:
            batch.forget_values()
        else:
            values = batch.try_map(own_copy, values)
        return as_records(batch, values) if self.whole else values

    def results(
        self, batch: Batch, arguments: Sequence[Any], finish: Finish | None = None
    ) -> Work[list[Any]]:
        """One result for each record that is left in the batch."""
        results, errors = yield from self._try_all(batch, arguments, finish)
        if self._outage or any(isinstance(error, self.retried) for error in errors.values()):
            self._outage.observe(batch, errors, self.retried)
        batch.fail(errors)
        for index in sorted(errors, reverse=True):
            del results[index]
        return results

    def truncator(self, batch: Batch) -> Callable[[], None] | None:
        """What ends the running calls early and leaves the other records for the next batch, if that is allowed."""
        if self.calling.batch or not batch.may_truncate:
            return None
        return lambda: self._calls.truncate() if self._calls else None

    def fresh(self, batch: Batch, indexes: Sequence[int]) -> Sequence[Any]:
        """The arguments of these records, as no call has seen them."""
        arguments = self.arguments(batch.copy_of(indexes))
        if self.on_arguments:
            self.on_arguments(indexes, arguments)
        return arguments

    def back_off(self, batch: Batch, tries: int) -> None:
        batch.context.sleep(min(self.calling.retry.backoff * 2 ** (tries - 1), _LONGEST_BACKOFF))

    def _try_all(self, batch: Batch, arguments: Sequence[Any], finish: Finish | None) -> Work[Outcomes]:
        """Retries go in rounds, so that the records share each backoff."""
        results, errors = yield from self._round(batch, 1, range(len(batch)), arguments, finish)
        for tries in range(1, self.calling.retry.attempts):
            again = sorted(index for index, error in errors.items() if isinstance(error, self.retried))
            if not again:
                break
            self.back_off(batch, tries)
            new_results, new_errors = yield from self._round(
                batch, tries + 1, again, self.fresh(batch, again), finish
            )
            for position, index in enumerate(again):
                results[index] = new_results[position]
                del errors[index]
                if position in new_errors:
                    errors[index] = new_errors.pop(position)  # its traceback holds `new_errors`
        return results, errors

    def _round(
        self,
        batch: Batch,
        tries: int,
        indexes: Sequence[int],
        arguments: Sequence[Any],
        finish: Finish | None,
    ) -> Work[Outcomes]:
        if self.calling.batch:
            call, fresh = functools.partial(self.run, batch, self.call), functools.partial(self.fresh, batch)
            is_last = tries == self.calling.retry.attempts
            return (
                yield from Bulk(
                    call, fresh, finish, self.calling.concurrency, self.retried, is_last
                ).outcomes(indexes, arguments)
            )
        may_truncate = tries == 1 and batch.may_truncate
        results, errors = yield from self.run(
            batch, self.call, indexes, arguments, finish, may_truncate=may_truncate
        )
        while (done := len(results)) < min(len(arguments), len(batch)):  # a call timed out
            more, failed = yield from self.run(batch, self.call, indexes[done:], arguments[done:], finish)
            errors |= {done + position: error for position, error in failed.items()}
            results += more
        return results, errors

    def run(
        self,
        batch: Batch,
        call: Callable[[Any], Any],
        indexes: Sequence[int],
        arguments: Sequence[Any],
        finish: Finish | None = None,
        *,
        halts: tuple[type[BaseException], ...] = (),
        may_truncate: bool = False,
    ) -> Work[Outcomes]:
        """The outcomes for the first arguments, at least one. `indexes` says whose each argument is."""
        calling, started = self.calling, time.monotonic()
        calls = Calls(
            call,
            list(arguments),
            indexes,
            finish,
            calling.timeout,
            (Retry, Signal, *halts),
            may_truncate,
            self.final_type,
        )
        self._calls = calls
        try:
            if self.function.is_async:
                results, errors = self.ctx.host.runner.run_async(calls, batch.context, calling.concurrency)
            else:
                results, errors = yield calls
        except Stuck as stuck:
            index = indexes[stuck.position]
            raise Restart(
                f"step {self.ctx.name} is stuck at {batch.tp(index)}:{batch.messages[index].offset}: {stuck}"
            ) from None
        finally:
            self._calls = None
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
        if calls.truncated and len(results) < len(batch):
            batch.truncate(len(results))
        return results, errors
