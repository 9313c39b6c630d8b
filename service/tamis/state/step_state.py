"""State as a step sees it. One step serves all of a worker's tasks, each of which has a store for it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tamis.records import TopicPartition
from tamis.state.store import StateStore
from tamis.state.timers import FOREVER
from tamis.state.watermarks import InputProgress


class Watermark(NamedTuple):
    """A step's watermark in one task."""

    tp: TopicPartition
    """The partition that what the task emits is said to come from."""
    store: StateStore
    time: int
    idle_ms: int | None
    """How long all partitions have been silent, once they are all idle."""


@dataclass(frozen=True)
class StepState:
    partitioned: bool
    """Whether each input partition has a task of its own. If not, one task serves them all."""
    store: Callable[[TopicPartition], StateStore]
    """The step's store in the task of this input partition."""

    def watermarks(self, progress: InputProgress, idle: float) -> Iterator[Watermark]:
        """The step's watermark in each task. A partition that is silent for `idle` seconds holds none back."""
        stores = {tp: self.store(tp) for tp in progress.partitions}
        times = {tp: store.stream_time(tp) for tp, store in stores.items()}
        silences = {tp: store.silence(tp) for tp, store in stores.items()}
        active = [
            -FOREVER if time is None else time
            for tp, time in times.items()
            if tp in progress.lagging or (silences[tp] < idle and not (progress.draining and time is None))
        ]
        newest = max((time for time in times.values() if time is not None), default=-FOREVER)
        slowest = FOREVER if progress.final else min(active, default=newest)
        idle_ms = None if active or progress.final else int(min(silences.values(), default=0) * 1000)
        if upstream := None if progress.final else progress.upstream:
            # The two steps may read different times, so the earlier one's counts only as far as ours has come.
            slowest, idle_ms = min(upstream.time, newest) - upstream.holds_ms, upstream.idle_ms
        for tp in sorted(stores)[: None if self.partitioned else 1]:
            own = times[tp] if self.partitioned and not upstream else None
            yield Watermark(tp, stores[tp], max(slowest, -FOREVER if own is None else own), idle_ms)
