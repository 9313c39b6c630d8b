"""What running a batch yields."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tamis.records import Output, TopicPartition
from tamis.runtime.dead_letters import DeadLetter
from tamis.runtime.sink_encoder import SinkBatch

Counters = Counter[tuple[str, str]]
"""By step (or `source:ID`, `sink:ID`, `tombstones`) and by what is counted.

For each: in = out + dropped + dead + held, unless it multiplies records. `failed` is `dead` plus the drops of
`on_error: skip`; `released` is what came out of state; `late` and `not_boolean` are parts of `failed` and
`dropped`; `ns` is the time taken.
"""


class FailureKind(NamedTuple):
    """One kind of failure, in terms that are safe to log."""

    step: str
    cause: str
    raised_at: str
    policy: str

    def __str__(self) -> str:
        return f"{self.step} failed on {self.cause}" + (f" at {self.raised_at}" if self.raised_at else "")


@dataclass
class FailureCounts:
    counts: Counter[FailureKind] = field(default_factory=Counter)
    first: dict[FailureKind, str] = field(default_factory=dict)
    """Where each occurred first."""

    def absorb(self, later: "FailureCounts") -> None:
        self.counts.update(later.counts)
        self.first = later.first | self.first


@dataclass
class BatchResult:
    """The outcome of `run`. Nothing has been written yet."""

    deliveries: list[SinkBatch] = field(default_factory=list)
    letters: list[DeadLetter] = field(default_factory=list)
    counters: Counters = field(default_factory=Counter)
    failure_counts: FailureCounts = field(default_factory=FailureCounts)


@dataclass
class Checkpoint:
    """Finished work, to be committed all or not at all."""

    outputs: list[Output] = field(default_factory=list)
    changes: dict[TopicPartition, dict[bytes, bytes | None]] = field(default_factory=dict)
    """By partition of a changelog. A key that changes in several batches is written once."""
    positions: dict[TopicPartition, int] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counter)
    failure_counts: FailureCounts = field(default_factory=FailureCounts)
    size: int = 0
    """About how much memory it holds."""

    def __bool__(self) -> bool:
        return bool(self.outputs or self.changes or self.positions or self.counters)

    def absorb(self, later: "Checkpoint") -> None:
        self.outputs += later.outputs
        self.positions |= later.positions
        self.counters.update(later.counters)
        self.size += later.size
        for tp, changes in later.changes.items():
            self.changes.setdefault(tp, {}).update(changes)
        self.failure_counts.absorb(later.failure_counts)

    def records(self, now_ms: int) -> list[Output]:
        """All that it publishes."""
        outputs = list(self.outputs)
        for (topic, partition), changes in self.changes.items():
            count = len(changes)
            keys, values = list(changes), list(changes.values())
            outputs.append(
                Output(topic, keys, values, [[]] * count, [now_ms] * count, [0] * count, partition)
            )
        return outputs
