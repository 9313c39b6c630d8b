"""Watermarks: how far event time has come.

Each input partition has a stream time, the newest time that it has shown. What happens to a record depends on
its own partition's stream time alone, so that neither the number of workers nor the order in which partitions
are read can change it. The watermark, that of the slowest active partition, only decides when timers fire.
"""

from collections.abc import Collection, MutableMapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tamis.clock import Clock
from tamis.records import TopicPartition
from tamis.state.timers import FOREVER


class OutputWatermark(NamedTuple):
    """What a step tells the next: it holds a record for up to `holds_ms`, and has emitted all due by `time`."""

    time: int
    holds_ms: int
    idle_ms: int | None
    """How long its input has been idle, once it holds nothing."""


@dataclass(frozen=True)
class InputProgress:
    """Where the source stands after a batch."""

    partitions: Collection[TopicPartition]
    """The partitions that this worker owns."""
    lagging: Collection[TopicPartition] = ()
    """Those with records still to come, or that cannot be read just now. They are never idle."""
    draining: bool = False
    """The run ends when it has caught up, so an empty partition is not waited for."""
    final: bool = False
    """The input has ended, which makes the watermark infinite."""
    upstream: OutputWatermark | None = None
    """For a step whose records come out of an earlier step's state: that step's."""


class WatermarkTracker:
    """One task's event time: for each step, the stream time of its partitions, and how long each is silent.

    Stream times are kept in the step's `metadata`, so that they commit and roll back with its state.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.start()

    def start(self) -> None:
        """Count silence from now."""
        self._started = self._clock.monotonic()
        self._last_record: dict[tuple[str, TopicPartition], float] = {}

    def advance(
        self, step: str, metadata: MutableMapping[str, int], tp: TopicPartition, times: Sequence[int]
    ) -> list[int]:
        """The partition's stream time at each of its records, that record included."""
        newest = metadata.get(str(tp), -FOREVER)
        stream_times = [(newest := time) if time > newest else newest for time in times]
        metadata[str(tp)], self._last_record[step, tp] = newest, self._clock.monotonic()
        return stream_times

    def silence(self, step: str, tp: TopicPartition) -> float:
        """Seconds since a record of this partition reached the step."""
        return self._clock.monotonic() - self._last_record.get((step, tp), self._started)
