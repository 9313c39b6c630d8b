"""The fast path for a run of plain functions: each record is decoded, taken through all of them and encoded
before the next is touched. A record then never leaves the processor's cache, and a batch changes threads
once, not once for each step.

It gives what the steps give one after another. It knows only their usual results and failures: at anything
else it stands down for good, and the batch runs again the plain way.
"""

import time
from collections import Counter
from collections.abc import Sequence
from itertools import compress, takewhile
from typing import Any, NoReturn

import msgspec

from tamis.errors import RecordError, Retry
from tamis.formats import json
from tamis.formats.converters import JSON
from tamis.steps.base import Step
from tamis.steps.batch import Batch, Failure
from tamis.steps.functions.elements import NO_RESULT
from tamis.steps.functions.runner import Calls, Stuck
from tamis.steps.functions.steps import FunctionFilter, FunctionMap, is_true
from tamis.steps.functions.views import Typed
from tamis.steps.signals import Again

Member = FunctionFilter | FunctionMap
SMALLEST_BATCH = 256
"""Smaller batches mean light traffic or slow functions, which have nothing to gain."""
SAMPLE_SECONDS = 2.0
"""After so much CPU time a batch goes the plain way, which times each step and looks for filters that edit."""
_PASSED, _UNFIT = 254, 255  # any other fate is the number of the step at which the record ended


class _Unusual(Exception):
    pass


def _can_join(step: Step, first: Member) -> bool:
    if not isinstance(step, Member):
        return False
    caller, view = step.caller, first.caller.view
    if caller.function.is_async or caller.calling.batch or caller.whole or step.is_careful or step.rekeys:
        return False
    if isinstance(view, Typed):
        return (
            view.is_strict and view.model is not None and caller.function.takes == first.caller.function.takes
        )
    return not isinstance(caller.view, Typed) and caller.view.kind in (dict, None)


def leading(steps: Sequence[Step], calls_function: Sequence[bool]) -> "OnePass | None":
    """The pass over as many of the first steps as one can take."""
    first = steps[0]
    if not isinstance(first, Member):
        return None
    run = [
        each
        for each in takewhile(lambda step: _can_join(step, first), steps[:_PASSED])
        if isinstance(each, Member)
    ]
    filters = len(list(takewhile(lambda step: isinstance(step, FunctionFilter), run)))
    if isinstance(first.caller.view, Typed):
        run = run[: filters + 1]  # what a map returns is checked again before the next function gets it
    if any(calls_function[len(run) : len(run) + 1]):
        run = run[:filters]  # the next function is to get a map's result itself, not its JSON
    return OnePass(run) if run else None


class OnePass:
    def __init__(self, steps: Sequence[Member]) -> None:
        self.steps, self.view = steps, steps[0].caller.view
        self.maps = any(isinstance(each, FunctionMap) for each in steps)
        self.stood_down = False
        self._exact = isinstance(self.view, Typed)
        """Watching every number for digits that a float would lose costs a tenth of the time. That is spared
        for as long as the maps only add fields, which shows in their results."""
        self.sample_at = 0.0

    def suits(self, batch: Batch) -> bool:
        if len(batch) < SMALLEST_BATCH or self.stood_down or any(each.is_careful for each in self.steps):
            return False
        if not batch.original or batch.converter != JSON or batch.decoded or batch.has_nulls:
            return False
        if (now := time.process_time()) >= self.sample_at:
            self.sample_at = now + SAMPLE_SECONDS
            return False
        return json.is_shallow(batch.payloads or (), skipping=isinstance(self.view, Typed))

    def apply(self, batch: Batch) -> list[tuple[int, int, int]]:
        """Gives how many records each step took in, let out and failed."""
        callers = [each.caller for each in self.steps]
        halts = (Retry, _Unusual, *(kind for each in callers for kind in each.retried))
        timeout = min(each.calling.timeout for each in callers)
        fates, was_exact = bytearray(), self._exact
        outputs: list[Any] = []
        calls = Calls(
            lambda calls: self._loop(calls, outputs), list(batch.payloads or ()), timeout, halts, fates
        )
        try:
            results, errors = callers[0].tools.runner.run_plain(calls, batch.pace, whole=True)
        except Stuck:
            self._stand_down()
        is_whole = results is calls.results and len(fates) == len(batch)  # a timeout cuts it short
        if not is_whole or any(isinstance(each, halts) for each in errors.values()):
            self._stand_down()
        unfit = [index for index, fate in enumerate(fates) if fate == _UNFIT] if _UNFIT in fates else []
        failures = self._why_unfit(batch, unfit)
        failures += [
            Failure(batch.rows[i], callers[fates[i]].tools.name, error) for i, error in errors.items()
        ]
        passed = fates.translate(_IS_PASSED)
        if self._exact != was_exact and any(map(json.loses_digits, compress(batch.payloads or (), passed))):
            raise Again
        counts = self._counts(fates, failures, batch.fork.source)
        batch.failures += failures
        batch.verified = True
        batch.keep(passed)
        if self.maps:
            batch.replace_encoded(outputs)
        return counts

    def _stand_down(self) -> NoReturn:
        self.stood_down = True
        raise Again

    def _why_unfit(self, batch: Batch, indexes: Sequence[int]) -> list[Failure]:
        """The plain way has the words for a record that the first function cannot be given."""
        if not indexes:
            return []
        unfit = batch.copy_of(indexes)
        unfit.step = self.steps[0].caller.tools.name
        if self.view.read(unfit):  # it can after all, as with a number that only the exact decoder reads
            self._stand_down()
        return unfit.failures

    def _counts(
        self, fates: bytearray, failures: Sequence[Failure], source: str
    ) -> list[tuple[int, int, int]]:
        failed = Counter(each.step for each in failures)
        counts, taken, left = [], len(fates) - failed[source], len(fates) - fates.count(_UNFIT)
        for number, step in enumerate(self.steps):
            left -= fates.count(number)
            counts.append((taken, left, failed[step.caller.tools.name]))
            taken = left
        return counts

    def _loop(self, calls: Calls, outputs: list[Any]) -> None:
        """On the functions' thread. A record's fate goes into `calls.results`, and its new value into `outputs`."""
        view, maps = self.view, self.maps
        typed = view if isinstance(view, Typed) else None
        decode = typed.decoder if typed else json.quick_decoder(exact=self._exact)
        kind = typed.model if typed else dict
        stages = [
            (number, each.caller.call, isinstance(each, FunctionFilter), _drops_on(each))
            for number, each in enumerate(self.steps)
        ]
        fate, put, encode = calls.results.append, outputs.append, json.encode_or_keep
        seen = b""
        for payload in calls.arguments:
            try:
                value = decode(payload)
                if type(value) is not kind or (typed and not payload.isascii() and not payload.decode()):
                    raise TypeError
            except Exception:
                fate(_UNFIT)
                continue
            try:
                for number, call, is_filter, drops in stages:
                    if is_filter:
                        verdict = call(value)
                        if verdict is drops or (type(verdict) is not bool and is_true(verdict) is drops):
                            fate(number)
                            break
                        continue
                    if typed:
                        seen = json.encode_unchecked(value)
                    value = call(value)
                    if value is None:
                        if not drops:
                            raise RecordError(NO_RESULT)
                        fate(number)
                        break
                    if typed and type(value) is kind:
                        value = typed.completed(value, payload, seen)
                    elif type(value) is not dict and not (typed and isinstance(value, msgspec.Struct)):
                        raise _Unusual
                else:
                    if maps:
                        put(written := encode(value))
                        if not (
                            self._exact
                            or (type(written) is bytes and written.startswith(payload[:-1] + b","))
                        ):
                            self._exact = True
                    fate(_PASSED)
            except BaseException as error:
                calls.errors[len(calls.results)] = error
                fate(number)
                if isinstance(error, calls.halts):
                    return


_IS_PASSED = bytes(fate == _PASSED for fate in range(256))


def _drops_on(step: Member) -> bool:
    """For a filter, the verdict on which it drops. For a map, whether it drops on None."""
    return step.negate if isinstance(step, FunctionFilter) else step.kind == "filter-map"
