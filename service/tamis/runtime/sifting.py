"""The two quick ways through a segment's steps. Both are shown records by a `Read`, and count what they do."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from tamis.batch.batch import Batch, Read
from tamis.batch.signals import BatchContext
from tamis.observe.counters import Counters
from tamis.steps.base import Stage
from tamis.steps.calling.one_pass import Counts, OnePass


def sift(stage: Stage, read: Read, count: int, counters: Counters) -> tuple[Batch, int]:
    """For a step that `sifts`. Gives the batch, and how many steps are done with it: none, if some records got no
    verdict. Those are kept, and the step must then be applied to all that are left."""
    is_done = True

    def sieve(payloads: Sequence[bytes]) -> Sequence[Any]:
        nonlocal is_done
        try:
            return stage.step.verdicts(payloads)
        except Exception:
            is_done = False
            return [True] * len(payloads)

    started = time.perf_counter_ns()
    batch = read(sieve)
    dropped, out = count - len(batch.input.messages), len(batch) if is_done else 0
    _count(counters, stage, dropped + out, out, dropped, time.perf_counter_ns() - started)
    batch.step, batch.verified = stage.name, is_done
    return batch, int(is_done)


def pass_over(
    one_pass: OnePass,
    stages: Sequence[Stage],
    read: Read,
    count: int,
    counters: Counters,
    batch_context: BatchContext,
    last_ns: Mapping[str, int],
    *,
    forks: bool,
) -> Batch:
    """`stages` starts with those of the pass. Its time is shared out among them by `last_ns`.

    `forks`: a fork follows the stages, for which the last one's results are encoded.
    """
    started = time.perf_counter_ns()
    batch, counts = one_pass.apply(read, count, batch_context)
    batch.step = stages[len(counts) - 1].name
    if forks and len(counts) == len(stages):
        taken, out, failed = counts[-1]
        counts[-1] = Counts(taken, left := len(batch.freeze()), failed + out - left)
    took = time.perf_counter_ns() - started
    weights = [last_ns.get(stage.name, 0) + 1 for stage in stages[: len(counts)]]
    for stage, (taken, out, failed), weight in zip(stages, counts, weights):
        _count(counters, stage, taken, out, taken - out - failed, took * weight // sum(weights))
    return batch


def _count(counters: Counters, stage: Stage, *numbers: int) -> None:
    for what, number in zip(("in", "out", "dropped", "ns"), numbers):
        counters[stage.name, what] += number
