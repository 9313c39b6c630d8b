"""What can be watched of a batch's way."""

from tamis.engine.letters import Letter
from tamis.engine.outlet import Delivery
from tamis.engine.plan import Stage
from tamis.steps.batch import Batch


class Observer:
    """For `explain` and the tap. It must not change a batch's values, and sees a batch twice if that is rerun."""

    def started(self) -> None:
        """What it has seen of this batch so far is void."""

    def before(self, stage: Stage, batch: Batch) -> None: ...

    def after(self, stage: Stage, batch: Batch) -> None: ...

    def dropped_tombstones(self, step: str, count: int) -> None: ...

    def failed(self, letter: Letter, policy: str) -> None: ...

    def delivered(self, delivery: Delivery) -> None: ...
