"""What dedupe, aggregates and functions with state share: checked columns, event time and expiry."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tamis.batch.batch import Batch
from tamis.expression import Expression
from tamis.state.step_state import Watermark
from tamis.state.timers import FOREVER
from tamis.state.watermarks import InputProgress, OutputWatermark
from tamis.steps.base import Emitted, OperatorContext, StatefulStep
from tamis.steps.stateful.event_time import TimeExtractor
from tamis.steps.stateful.keys import quick_state_keys, state_key

EXPIRY_LIMIT = 20_000
"""About how many keys one call of `on_watermark` expires, so that a transaction stays small."""
Check = tuple[Sequence[Any], Callable[[Any], Any] | None]
"""A column, and the function that validates and converts each item. None if the column needs none."""


def prepared(batch: Batch, checks: Sequence[Check]) -> list[Sequence[Any]]:
    """The columns after their checks. A record that fails one is removed before any state has changed."""
    if not any(check for _, check in checks):
        return [column for column, _ in checks]
    rows = batch.try_map(
        lambda index: [check(column[index]) if check else column[index] for column, check in checks],
        range(len(batch)),
    )
    return list(zip(*rows)) if rows else [[] for _ in checks]


def key_check(keys: Sequence[Any]) -> Check:
    quick = quick_state_keys(keys)
    return (keys, state_key) if quick is None else (quick, None)


class KeyedStep(StatefulStep):
    """A step whose state is by key, with one timer for each key."""

    holds_ms = 0
    """The longest that it keeps a record before emitting it."""

    def __init__(self, ctx: OperatorContext, time: Expression | None, idle: float) -> None:
        assert ctx.state
        self.state, self.clock, self.bounded, self.idle = ctx.state, ctx.clock, ctx.bounded, idle
        self.times = TimeExtractor(time, ctx.clock, bounded=ctx.bounded)

    def time_check(self, batch: Batch, column: Sequence[Any] | None) -> Check:
        times = self.times.given(batch, column)
        return times, None if self.times.all_usable(times) else self.times.read

    def on_watermark(self, progress: InputProgress) -> Emitted:
        emitted: Emitted = []
        budget, close_times, watermarks = EXPIRY_LIMIT, [], list(self.state.watermarks(progress, self.idle))
        for watermark in watermarks:
            close_times.append(until := self.close_time(watermark))
            if keys := watermark.store.expired(until, math.inf if progress.final else budget):
                emitted += self.expire(watermark, keys, until)
                budget -= len(keys)
        self.has_expired_keys = budget <= 0 and not progress.final
        self.watermark_ms = min(
            (mark.time for mark in watermarks if abs(mark.time) < FOREVER // 2), default=None
        )
        holds_nothing = watermarks and not any(len(mark.store) for mark in watermarks)
        time = -FOREVER if self.has_expired_keys else min(close_times, default=-FOREVER)
        self.output_watermark = OutputWatermark(
            time, self.holds_ms, watermarks[0].idle_ms if holds_nothing else None
        )
        return emitted

    def close_time(self, watermark: Watermark) -> int:
        """The time up to which keys expire. While all partitions are idle it follows the wall clock."""
        return watermark.time + (watermark.idle_ms or 0)

    def expire(self, watermark: Watermark, keys: Sequence[bytes], until: int) -> Emitted:
        """Delete these keys, or set their timers to after `until`."""
        watermark.store.put_many(dict.fromkeys(keys))
        return []
