"""What can be watched of a batch's way."""

from tamis.batch.batch import Batch
from tamis.runtime.dead_letters import DeadLetter
from tamis.runtime.plan import Stage
from tamis.runtime.sink_encoder import SinkBatch


class Observer:
    """For `explain` and the tap. It must not change a batch's values, and sees a batch twice if that is rerun."""

    def started(self) -> None:
        """What it has seen of this batch so far is void."""

    def keep(self) -> None:
        """The batch counts."""

    def before(self, stage: Stage, batch: Batch) -> None: ...

    def after(self, stage: Stage, batch: Batch) -> None: ...

    def dropped_tombstones(self, step: str, count: int) -> None: ...

    def failed(self, letter: DeadLetter, policy: str) -> None: ...

    def delivered(self, delivery: SinkBatch) -> None: ...
