"""What a service's worker says about itself."""

import logging
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tamis.records import TopicPartition
from tamis.runtime.checkpoint import Checkpoint, Counters, FailureKind

log = logging.getLogger(__name__)
_LOG_SECONDS = 30.0


class StateSize(NamedTuple):
    keys: int
    bytes: int
    clock_ms: int | None


@dataclass
class Report:
    """One service in one worker, or summed over several. The counters cover committed work only."""

    counters: Counters = field(default_factory=Counter)
    commits: int = 0
    commit_seconds: float = 0.0
    lag: dict[TopicPartition, int] = field(default_factory=dict)
    state: dict[str, StateSize] = field(default_factory=dict)
    restoring: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By step: the changelog's offsets read, and in all."""
    starting: str | None = None
    """Why it is not ready, where that is in the normal course of things."""
    faults: list[str] = field(default_factory=list)
    """Why records cannot move."""
    busy: bool = False
    """Work is under way that the offsets do not show."""

    @property
    def reasons(self) -> list[str]:
        return self.faults or ([self.starting] if self.starting else [])

    def totals(self) -> "Report":
        """What stays true of a worker that has ended."""
        return Report(self.counters, self.commits, self.commit_seconds)

    def total(self, what: str, prefix: str = "") -> int:
        return sum(
            count for (step, kind), count in self.counters.items() if kind == what and step.startswith(prefix)
        )


def summed(reports: Iterable[Report]) -> Report:
    total = Report()
    for each in reports:
        total.counters.update(each.counters)
        total.commits += each.commits
        total.commit_seconds += each.commit_seconds
        total.lag |= each.lag
        total.starting, total.busy = total.starting or each.starting, total.busy or each.busy
        total.faults += [fault for fault in each.faults if fault not in total.faults]
        for step, (done, whole) in each.restoring.items():
            old_done, old_whole = total.restoring.get(step, (0, 0))
            total.restoring[step] = old_done + done, old_whole + whole
        for step, size in each.state.items():
            old = total.state.get(step, StateSize(0, 0, None))
            clock = min((time for time in (old.clock_ms, size.clock_ms) if time is not None), default=None)
            total.state[step] = StateSize(old.keys + size.keys, old.bytes + size.bytes, clock)
    return total


class ServiceMetrics:
    """Counts what has been committed, and logs failures: each kind at once, then every half minute."""

    def __init__(self, service: str, dead_letters: str) -> None:
        self.service, self.dead_letters = service, dead_letters
        self.totals = Report()
        self._logged: dict[FailureKind, float] = {}
        self._unlogged: Counter[FailureKind] = Counter()

    def committed(self, transaction: Checkpoint, seconds: float) -> None:
        self.totals.counters.update(transaction.counters)
        self.totals.commits += 1
        self.totals.commit_seconds += seconds
        now = time.monotonic()
        for trouble, count in transaction.failure_counts.counts.items():
            self._unlogged[trouble] += count
            if trouble not in self._logged or now - self._logged[trouble] > _LOG_SECONDS:
                self._logged[trouble], others = now, self._unlogged.pop(trouble) - 1
                records = transaction.failure_counts.first[trouble] + (
                    f" and {others:,} more" if others else ""
                )
                fate = "skipped" if trouble.policy == "skip" else f"sent to {self.dead_letters}"
                log.warning("service %s: %s: %s %s", self.service, trouble, records, fate)
