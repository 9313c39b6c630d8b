"""What dedupe, aggregates and functions with state have in common: keys, times, and letting keys go."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tamis.batch.batch import Batch
from tamis.expression import Expression
from tamis.records import Message, TopicPartition
from tamis.steps.base import OperatorContext
from tamis.steps.stateful.clock import Clock, Times, Watermark
from tamis.steps.stateful.memory import (
    FOREVER,
    RELEASE_LIMIT,
    InputProgress,
    Memory,
    OutputWatermark,
    StatefulStep,
    due_bytes,
    quick_state_keys,
    state_key,
)

Released = list[tuple[TopicPartition, Message]]
Check = tuple[Sequence[Any], Callable[[Any], Any] | None]
"""A column, and what each of its items must go through. None: it is fit as it is."""


def prepared(batch: Batch, checks: Sequence[Check]) -> list[Sequence[Any]]:
    """The columns after their checks. A record that fails one is removed before any state has changed."""
    if not any(check for _, check in checks):
        return [column for column, _ in checks]
    rows = batch.each(
        lambda index: [check(column[index]) if check else column[index] for column, check in checks],
        range(len(batch)),
    )
    return list(zip(*rows)) if rows else [[] for _ in checks]


def key_check(keys: Sequence[Any]) -> Check:
    quick = quick_state_keys(keys)
    return (keys, state_key) if quick is None else (quick, None)


class KeyedStep(StatefulStep):
    holds_ms = 0

    def __init__(self, ctx: OperatorContext, time: Expression | None, idle: float) -> None:
        self.memory: Memory = ctx.memory
        self.finite = ctx.finite
        self.times, self.clock = Times(time, finite=ctx.finite), Clock(self.memory, idle)

    def begin(self) -> None:
        self.clock.begin()
        self.clock_ms = None

    def time_check(self, batch: Batch, column: Sequence[Any] | None) -> Check:
        times = self.times.given(batch, column)
        return times, None if self.times.all_usable(times) else self.times.read

    def release(self, moment: InputProgress) -> Released:
        released: Released = []
        budget, horizons, readings = RELEASE_LIMIT, [], list(self.clock.readings(moment))
        for reading in readings:
            horizons.append(until := self.horizon(reading))
            if keys := reading.table.due(due_bytes(until), math.inf if moment.final else budget):
                released += self.expire(reading, keys, until)
                budget -= len(keys)
        self.behind = budget <= 0 and not moment.final
        self.clock_ms = min((each.time for each in readings if abs(each.time) < FOREVER // 2), default=None)
        holds_nothing = readings and not any(each.table.data for each in readings)
        time = -FOREVER if self.behind else min(horizons, default=-FOREVER)
        self.promise = OutputWatermark(time, self.holds_ms, readings[0].quiet_ms if holds_nothing else None)
        return released

    def horizon(self, reading: Watermark) -> int:
        """Keys that are due by this time go. When all is quiet, time goes on at the wall clock's pace."""
        return reading.time + (reading.quiet_ms or 0)

    def expire(self, reading: Watermark, keys: Sequence[bytes], until: int) -> Released:
        """Delete these keys, or make them due after `until`."""
        reading.table.update(dict.fromkeys(keys))
        return []
