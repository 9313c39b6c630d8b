"""What becomes of the records that fail."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from tamis.batch.batch import Failure, Failures, RecordBatch
from tamis.batch.signals import BatchContext, SplitBatch
from tamis.errors import RunError
from tamis.runtime.checkpoint import BatchResult, FailureKind
from tamis.runtime.dead_letters import cause_of, raised_at, write_letter
from tamis.runtime.observer import Observer
from tamis.runtime.plan import Plan
from tamis.runtime.sink_encoder import SinkBatch


@dataclass
class ErrorHandler:
    """Adds failures to `work`."""

    plan: Plan
    batch_context: BatchContext
    observer: Observer | None
    work: BatchResult = field(default_factory=BatchResult)

    def refuse(self, delivery: SinkBatch, refused: Failures) -> SinkBatch:
        """Fail the records that a sink will not take, and give the rest."""
        failures = [
            Failure(delivery.rows[index], delivery.outlet.name, error) for index, error in refused.items()
        ]
        self.reject(delivery.entry, delivery.input, failures)
        return delivery.without(refused)

    def reject(self, entry: str, fork: RecordBatch, failures: Sequence[Failure]) -> None:
        """Deal with each failure as its step's `on_error` says."""
        work, group = self.work, str(self.plan.service.group)
        policies = {step: self.plan.policy(step) for step in {each.step for each in failures}}
        counts: dict[tuple[str, str, str], int] = {}
        for row, step, error in sorted(failures, key=attrgetter("row")):
            policy, kind = policies[step], (step, cause_of(error), where := raised_at(error))
            if policy == "dead-letter" or self.observer:
                letter = write_letter(group, entry, fork, row, step, error, where)
                if policy == "dead-letter":
                    work.letters.append(letter)
                if self.observer:
                    self.observer.failed(letter, policy)
            if kind not in counts:
                trouble, origin = (
                    FailureKind(*kind, policy),
                    f"{fork.partitions[row]}:{fork.messages[row].offset}",
                )
                if policy == "stop":
                    if self.batch_context.divisible:
                        raise SplitBatch  # so that all before it is committed
                    raise RunError(f"stopped at {origin}: {trouble}, and `on_error` is stop")
                work.failure_counts.first.setdefault(trouble, origin)
            counts[kind] = counts.get(kind, 0) + 1
        for each in failures:
            _forget_frames(each.error)
        for (step, cause, where), count in counts.items():
            work.failure_counts.counts[FailureKind(step, cause, where, policies[step])] += count
            work.counters[step, "failed"] += count
            work.counters[step, "dead" if policies[step] == "dead-letter" else "dropped"] += count


def _forget_frames(error: BaseException) -> None:
    """Its frames, or those of an error behind it, and the batch would keep each other alive."""
    errors: list[BaseException | None] = [error]
    seen = set()
    while errors:
        if (each := errors.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            each.__traceback__ = None
            errors += each.__cause__, each.__context__
            errors += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
