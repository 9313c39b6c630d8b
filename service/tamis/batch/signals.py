"""How a step ends a whole batch. Each time, the batch's work and its changes to state are thrown away."""

import threading
from dataclasses import dataclass, field

from tamis.records import TopicPartition


class Signal(Exception):
    pass


class RerunBatch(Signal):
    """The step has switched to a more careful way of working: run the same records again."""


class SplitBatch(Signal):
    """These records take too long, or give too much, for one batch."""


class Cancelled(Signal):
    """Nobody wants the result any more."""


class PausePartition(Signal):
    """This partition cannot pass `offset` for now. After `seconds`, try `probe` of its records."""

    def __init__(self, tp: TopicPartition, offset: int, seconds: float, reason: str, probe: int = 1) -> None:
        super().__init__(reason)
        self.tp, self.offset, self.seconds, self.reason, self.probe = tp, offset, seconds, reason, probe


@dataclass
class BatchContext:
    """What the driver of a batch and its steps tell each other about time."""

    divisible: bool = False
    """The driver can answer `SplitBatch`."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    excused: float = 0.0
    """Seconds that a smaller batch would not have saved, such as one round of concurrent calls."""

    def sleep(self, seconds: float) -> None:
        self.excused += seconds
        if self.cancelled.wait(seconds):
            raise Cancelled
