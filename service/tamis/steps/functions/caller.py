"""Calls a function for each record of a batch: timeouts, retries, and telling an outage from bad records."""

import copy
import functools
import inspect
import time
from collections.abc import Callable, Sequence
from typing import Any

from tamis.errors import RecordError, Restart, Retry
from tamis.formats.json import kind_of
from tamis.records import Place
from tamis.steps.base import Tools
from tamis.steps.batch import Batch, Failures
from tamis.steps.functions.function import Function
from tamis.steps.functions.runner import Calls, Stuck
from tamis.steps.functions.settings import Calling
from tamis.steps.metadata import as_records
from tamis.steps.signals import Again, Signal, Wait

OUTAGE_RECORDS = 100
"""This many records in a row that use up their retries are an outage."""
_SMALL_BATCH = 256
_BULK_WIDTH = 32
_LONGEST_BACKOFF = 30.0

Finish = Callable[[Any, int], Any]
"""Takes a call's result and its record's index, at once, before the next call can change that result."""


class Caller:
    def __init__(self, function: Function, calling: Calling, tools: Tools, *, edits: bool) -> None:
        """`edits`: the function is allowed to change its argument."""
        self.function, self.calling, self.tools, self.edits = function, calling, tools, edits
        self.view, self.whole = function.argument(calling.batch)
        extras = {
            name: tools.context if name == "context" else tools.resource(name) for name in function.extras
        }
        self.call = functools.partial(function.call, **extras) if extras else function.call
        self.retried: tuple[type[BaseException], ...] = (TimeoutError, ConnectionError, *calling.retry.on)
        self._outage = _Outage(tools.name)
        self.has_retried = False

    def arguments(self, batch: Batch) -> Sequence[Any]:
        values = self.view.read(batch)
        return as_records(batch, values) if self.whole else values

    def results(self, batch: Batch, arguments: Sequence[Any], finish: Finish | None = None) -> list[Any]:
        """One result for each record that is left in the batch."""
        saved = self._save(batch)
        results, errors = self._try_all(batch, arguments, saved, finish)
        if errors or self._outage:
            self._outage.observe(batch, errors, self.retried)
        if errors:
            batch.fail(errors)
            return [result for index, result in enumerate(results) if index not in errors]
        return results

    def _save(self, batch: Batch) -> Sequence[Any] | None:
        """A retry must not see the edits of the first try. Values that have no bytes to be read from again
        are copied, unless the batch is large: that function is too quick to do I/O, and copies would
        cost it more than its own work. If it then does need a retry, the batch runs again."""
        if batch.payloads is not None or (self.calling.retry.attempts == 1 and not self.calling.batch):
            return None
        if not self.edits:
            return batch.values()
        careful = self.has_retried or self.function.is_async or self.calling.batch
        return copy.deepcopy(batch.values()) if careful or len(batch) < _SMALL_BATCH else None

    def fresh(self, batch: Batch, indexes: Sequence[int], saved: Sequence[Any] | None) -> Sequence[Any]:
        self.has_retried = True
        if saved is None and batch.payloads is None:
            raise Again
        return self.arguments(batch.copy_of(indexes, saved))

    def back_off(self, batch: Batch, tries: int) -> None:
        batch.pace.sleep(min(self.calling.retry.backoff * 2 ** (tries - 1), _LONGEST_BACKOFF))

    def _try_all(
        self, batch: Batch, arguments: Sequence[Any], saved: Sequence[Any] | None, finish: Finish | None
    ) -> tuple[list[Any], Failures]:
        """Retries go in rounds, so that a batch pays for each back-off once."""
        one_round = functools.partial(self._bulk, saved=saved) if self.calling.batch else self._singly
        results, errors = one_round(batch, range(len(batch)), arguments, finish)
        for tries in range(1, self.calling.retry.attempts):
            again = sorted(index for index, error in errors.items() if isinstance(error, self.retried))
            if not again:
                break
            arguments = self.fresh(batch, again, saved)
            self.back_off(batch, tries)
            new_results, new_errors = one_round(batch, again, arguments, finish)
            for position, index in enumerate(again):
                results[index] = new_results[position]
                del errors[index]
                if position in new_errors:
                    errors[index] = new_errors[position]
        return results, errors

    def _singly(
        self, batch: Batch, indexes: Sequence[int], arguments: Sequence[Any], finish: Finish | None
    ) -> tuple[list[Any], Failures]:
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

    def _bulk(
        self,
        batch: Batch,
        indexes: Sequence[int],
        arguments: Sequence[Any],
        finish: Finish | None,
        saved: Sequence[Any] | None,
    ) -> tuple[list[Any], Failures]:
        """`batch=True`. A list that fails is halved until the records at fault stand alone."""
        size = -(-len(arguments) // self.calling.concurrency)
        starts = range(0, len(arguments), size)
        lists = [list(arguments[start : start + size]) for start in starts]
        answers, failed = self.run(batch, self.call, indexes[::size], lists)
        results: list[Any] = []
        errors: Failures = {}
        for number, start in enumerate(starts):
            part = indexes[start : start + size]
            error = failed.get(number)
            if error is None or len(part) == 1 or isinstance(error, self.retried):
                halves = [_spread(answers[number], error, part, finish)]
            else:
                sides = part[: len(part) // 2], part[len(part) // 2 :]
                halves = [
                    self._bulk(batch, side, self.fresh(batch, side, saved), finish, saved) for side in sides
                ]
            for some, faults in halves:
                errors |= {len(results) + position: fault for position, fault in faults.items()}
                results += some
        return results, errors

    def run(
        self,
        batch: Batch,
        call: Callable[[Any], Any],
        indexes: Sequence[int],
        arguments: Sequence[Any],
        halts: tuple[type[BaseException], ...] = (),
    ) -> tuple[list[Any], Failures]:
        """The results for the first arguments, at least one. `indexes` says whose each argument is."""
        calling, runner = self.calling, self.tools.runner
        calls = Calls(call, list(arguments), calling.timeout, (Retry, Signal, *halts))
        started = time.monotonic()
        try:
            if self.function.is_async:
                results, errors = runner.run_async(calls, batch.pace, calling.concurrency)
            else:
                results, errors = runner.run_plain(calls, batch.pace)
        except Stuck as stuck:
            index = indexes[stuck.index]
            where = f"{batch.place(index)}:{batch.messages[index].offset}"
            raise Restart(f"step {self.tools.name} is stuck at {where}: {stuck}") from None
        took = time.monotonic() - started
        if (
            len(batch) < calling.concurrency * (_BULK_WIDTH if calling.batch else 1)
            and took < calling.timeout / 4
        ):
            batch.pace.excused += took
        for position, error in sorted(errors.items()):
            if isinstance(error, Retry):
                index, reason = indexes[position], f"step {self.tools.name} raised tamis.Retry"
                raise Wait(batch.place(index), batch.messages[index].offset, error.after, reason)
            if isinstance(error, Signal):
                raise error
        return results, errors


def _spread(
    answer: Any, error: BaseException | None, indexes: Sequence[int], finish: Finish | None
) -> tuple[list[Any], Failures]:
    """One call's outcome as each of its records'."""
    if error is None and (isinstance(answer, str | bytes | dict) or not hasattr(answer, "__len__")):
        error = RecordError(f"with batch=True the function must return a list, not {kind_of(answer)}")
    if error is None and len(answer) != len(indexes):
        error = RecordError(f"the function got {len(indexes)} records and returned {len(answer)} results")
    if error is not None:
        return [None] * len(indexes), dict.fromkeys(range(len(indexes)), error)
    results = list(answer)
    errors: Failures = {}
    for position, index in enumerate(indexes if finish else ()):
        try:
            results[position] = finish(results[position], index) if finish else None
        except Signal:
            raise
        except Exception as fault:
            errors[position] = fault
    return results, errors


class _Outage:
    """Once so many records in a row have used up their retries, the fault is not theirs."""

    _PROBE = 8  # more than one, so that a record that always fails cannot hide the recovery

    def __init__(self, step: str) -> None:
        self.step = step
        self.streak: set[tuple[Place, int]] = set()  # a set, as a batch may run more than once
        self.down: set[Place] = set()

    def __bool__(self) -> bool:
        return bool(self.streak or self.down)

    def observe(self, batch: Batch, errors: Failures, retried: tuple[type[BaseException], ...]) -> None:
        places = batch.places()
        spent = {index: error for index, error in errors.items() if isinstance(error, retried)}
        answered = {place for index, place in enumerate(places) if index not in spent}
        recovered, self.down = self.down & answered, self.down - answered
        if any(places[index] in recovered for index in spent):
            self.streak.clear()
            raise Again  # some failed before the recovery, and deserve another try
        for index, place in enumerate(places):
            if index not in spent:
                self.streak.clear()
                continue
            if place not in self.down and len(self.streak) < OUTAGE_RECORDS:
                offset = batch.messages[index].offset  # an aggregate's results have none
                self.streak.add((place, offset if offset >= 0 else -1 - len(self.streak)))
            if place in self.down or len(self.streak) >= OUTAGE_RECORDS:
                self._wait(batch, place, spent)

    def _wait(self, batch: Batch, place: Place, spent: Failures) -> None:
        self.down.add(place)
        first = min(index for index in spent if batch.place(index) == place)
        reason = f"step {self.step} keeps failing with {type(spent[first]).__name__}"
        raise Wait(place, batch.messages[first].offset, 1.0, reason, self._PROBE)
