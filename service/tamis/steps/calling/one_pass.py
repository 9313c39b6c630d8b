"""The fast path for a run of plain functions: each record is decoded, taken through all of them and encoded
before the next is touched. A record then never leaves the processor's cache, and a batch changes threads
once, not once for each step.

It gives what the steps give one after another. It knows only their usual results and failures: at anything
else it stands down for good, and the batch runs again the plain way.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn

from tamis.batch.batch import Batch, Failure, Read
from tamis.batch.signals import BatchContext, RerunBatch
from tamis.errors import Retry
from tamis.formats import quick_json
from tamis.functions.reads import fields_read
from tamis.functions.runner import Calls, Stuck
from tamis.functions.views import Typed
from tamis.steps.base import Stage, Step
from tamis.steps.calling.one_pass_loop import FAILED, PASSED, TOMBSTONE, UNFIT, Member, OnePassLoop, Unusual
from tamis.steps.calling.stateless import FunctionFilter, FunctionMap

SMALLEST_BATCH = 256
"""Smaller batches mean light traffic or slow functions, which have nothing to gain. A large record counts once for
each KiB."""
SAMPLE_SECONDS = 5.0
"""After so much CPU time a batch goes the plain way, which times each step and looks for filters that edit."""
_LARGE_KIB = 4


class Counts(NamedTuple):
    """One step's records."""

    taken: int
    out: int
    failed: int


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


def find_passes(stages: Sequence[Stage]) -> dict[int, "OnePass"]:
    """The passes over a segment's steps, by the index of their first."""
    steps = [stage.step for stage in stages]
    calls_function = [stage.operator.traits.function is not None for stage in stages]
    starts = [index for index in range(len(steps)) if index == 0 or not calls_function[index - 1]]
    return {index: found for index in starts if (found := _leading(steps[index:], calls_function[index:]))}


def _leading(steps: Sequence[Step], calls_function: Sequence[bool]) -> "OnePass | None":
    """The pass over as many of the first steps as one can take."""
    first = steps[0]
    if not isinstance(first, Member):
        return None
    run = [
        each
        for each in takewhile(lambda step: _can_join(step, first), steps[:PASSED])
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
        self.stood_down = False
        self.sample_at = 0.0
        self._record_kib = 1
        self._only_adds = True
        self._peek = None if isinstance(self.view, Typed) else _peek_for(steps[0])
        self._drops_most = True
        """Of the last batch, at the first step."""

    def suits(self, count: int) -> bool:
        if self.stood_down or any(each.is_careful for each in self.steps):
            return False
        return count * self._record_kib >= SMALLEST_BATCH and time.process_time() < self.sample_at

    def sampled(self, batch: Batch) -> None:
        """A batch is going the plain way."""
        self.sample_at = max(self.sample_at, time.process_time() + SAMPLE_SECONDS)
        if batch and batch.is_unread_json:
            self._record_kib = max(1, sum(map(len, batch.payloads or ())) // len(batch) >> 10)

    @property
    def _peek_pays(self) -> bool:
        """If a step follows, what the filter keeps is decoded twice. And large records are mostly long texts,
        which are as slow to skip as to read."""
        return len(self.steps) == 1 or (self._drops_most and self._record_kib < _LARGE_KIB)

    def apply(self, read: Read, count: int, batch_context: BatchContext) -> tuple[Batch, list[Counts]]:
        """Gives what is left of the `count` records that `read` has, and what each step did."""
        callers = [each.caller for each in self.steps]
        halts = (Retry, Unusual, *(kind for each in callers for kind in each.retried))
        timeout, done = min(each.calling.timeout for each in callers), []

        def job(calls: Calls) -> None:
            loop = OnePassLoop(
                self.steps, calls, self._peek if self._peek_pays else None, only_adds=self._only_adds
            )
            done.append((loop, read(loop.sieve)))

        calls = Calls(job, [], timeout, halts, bytearray(), later=count)
        try:
            results, _ = callers[0].ctx.runner.run_plain(calls, batch_context, whole=True)
        except (Stuck, Unusual):
            self._stand_down()
        if results is not calls.results:  # a call timed out
            self._stand_down()
        loop, batch = done.pop()  # left there, they would keep each other alive
        failures = self._fail(batch, loop)
        rounded = self._only_adds and not isinstance(self.view, Typed)
        self._only_adds, self._drops_most = loop.only_adds, 2 * loop.fates.count(0) > count
        if rounded and not loop.only_adds and any(map(quick_json.loses_digits, batch.payloads or ())):
            raise RerunBatch
        batch.verified = True
        if any(isinstance(each, FunctionMap) for each in self.steps):
            batch.replace_encoded(loop.outputs)
        return batch, self._counts(loop, failures, batch.input.source)

    def _fail(self, batch: Batch, loop: OnePassLoop) -> list[Failure]:
        """Take the records that failed out of the batch."""
        fates = loop.fates_in_batch()
        failures = self._why_unfit(batch, _indexes(fates, UNFIT))
        failures += [
            Failure(batch.rows[index], self.steps[number].caller.ctx.name, error)
            for index, (number, error) in zip(_indexes(fates, FAILED), loop.errors)
        ]
        if failures:
            batch.failures += failures
            batch.keep([fate == PASSED for fate in fates])
        return failures

    def _stand_down(self) -> NoReturn:
        self.stood_down = True
        raise RerunBatch

    def _why_unfit(self, batch: Batch, indexes: Sequence[int]) -> list[Failure]:
        """The plain way has the words for a record that the first function cannot be given."""
        if not indexes:
            return []
        unfit = batch.copy_of(indexes)
        unfit.step = self.steps[0].caller.ctx.name
        if self.view.read(unfit):  # it can after all, as with a number that only the exact decoder reads
            self._stand_down()
        return unfit.failures

    def _counts(self, loop: OnePassLoop, failures: Sequence[Failure], source: str) -> list[Counts]:
        failed, raised = Counter(each.step for each in failures), Counter(number for number, _ in loop.errors)
        fates = loop.fates
        records = len(fates) - fates.count(TOMBSTONE)
        counts, taken, left = [], records - failed[source], records - fates.count(UNFIT)
        for number, step in enumerate(self.steps):
            left -= fates.count(number) + raised[number]
            counts.append(Counts(taken, left, failed[step.caller.ctx.name]))
            taken = left
        return counts


def _peek_for(step: Member) -> Callable[[bytes], Any] | None:
    """A decoder of only the fields that a filter on dicts reads, if its code shows which those are."""
    names = fields_read(step.caller.function.call) if isinstance(step, FunctionFilter) else None
    return (
        quick_json.fields_decoder(names)
        if names is not None and all(map(quick_json.is_plain_name, names))
        else None
    )


def _indexes(fates: bytearray, wanted: int) -> list[int]:
    return [index for index, fate in enumerate(fates) if fate == wanted] if wanted in fates else []
