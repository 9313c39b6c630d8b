"""Signals, with which a step ends a whole batch. Its results and its changes to state are then discarded."""

import threading
from dataclasses import dataclass, field

from tamis.clock import SYSTEM_CLOCK, Clock
from tamis.records import TopicPartition


class Signal(Exception):
    """The base of the signals. None is a record's failure."""


class RerunBatch(Signal):
    """Run the same records again: the step has switched to a slower way that can deal with them."""


class SplitBatch(Signal):
    """Run fewer records at a time: these take too long, or give too much, for one batch."""


class Cancelled(Signal):
    """The poll loop no longer waits for this batch."""


class PausePartition(Signal):
    """Pause this partition at `offset`. After `seconds`, try `probe` of its records."""

    def __init__(self, tp: TopicPartition, offset: int, seconds: float, reason: str, probe: int = 1) -> None:
        super().__init__(reason)
        self.tp, self.offset, self.seconds, self.reason, self.probe = tp, offset, seconds, reason, probe


@dataclass
class BatchContext:
    """What the poll loop and the steps tell each other while one batch runs."""

    divisible: bool = False
    """Whether a step may raise `SplitBatch`."""
    clock: Clock = SYSTEM_CLOCK
    cancelled: threading.Event = field(default_factory=threading.Event)
    excused: float = 0.0
    """Seconds that a smaller batch would not have saved, such as one round of concurrent calls."""

    def sleep(self, seconds: float) -> None:
        """Wait, as between retries. Raises Cancelled."""
        self.excused += seconds
        self.clock.sleep(seconds, self.cancelled)
        if self.cancelled.is_set():
            raise Cancelled
