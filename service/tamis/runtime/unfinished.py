"""Records that some steps are done with when their batch ends early, kept so that no function sees them twice."""

from itertools import groupby
from typing import NamedTuple

from tamis.batch.batch import Batch
from tamis.batch.columns import field, take
from tamis.records import TopicPartition


class _Run(NamedTuple):
    """Consecutive records of one partition. Its batch has no input, and counts their rows from 0."""

    position: int
    offsets: list[int]
    batch: Batch


class Unfinished:
    """Results by partition and offset. They are only a cache: what a rebalance or a crash loses is made again."""

    def __init__(self) -> None:
        self._runs: dict[TopicPartition, list[_Run]] = {}

    def keep(self, batch: Batch, span: range, position: int) -> None:
        """Keep these rows of a source's batch, which are to go on at the step with this position."""
        start, partitions = span.start, batch.input.partitions
        for tp, rows in groupby(span, partitions.__getitem__):
            own = range(start, start := start + sum(1 for _ in rows))
            offsets = field(take(batch.input.messages, own), "offset")
            self._runs.setdefault(tp, []).insert(0, _Run(position, offsets, _moved(batch, own, 0)))

    def resume(self, batch: Batch) -> tuple[int, Batch] | None:
        """What was kept of the batch's first records, with the position at which they go on.

        The batch is truncated to those records, or else to those before the first that was kept.
        """
        if not self._runs:
            return None
        partitions, offsets = batch.input.partitions, field(batch.input.messages, "offset")
        for tp, rows in groupby(batch.span, partitions.__getitem__):
            if not (runs := self._runs.get(tp)):
                continue
            row, *others = rows
            count = min(1 + len(others), len(runs[0].offsets))
            fits = batch.may_truncate or count == len(batch.span)
            if not fits or offsets[row : row + count] != runs[0].offsets[:count]:
                del self._runs[tp]
            elif row > batch.span.start:
                batch.cut_at(row)
                return None
            else:
                batch.cut_at(row + count)
                return self._take(tp, count, batch)
        return None

    def _take(self, tp: TopicPartition, count: int, batch: Batch) -> tuple[int, Batch]:
        position, offsets, kept = self._runs[tp].pop(0)
        if count < len(offsets):
            self._runs[tp].insert(0, _Run(position, offsets[count:], _moved(kept, kept.span[count:], 0)))
        elif not self._runs[tp]:
            del self._runs[tp]
        part = _moved(kept, range(count), batch.span.start)
        part.input, part.context, part.may_truncate = batch.input, batch.context, batch.may_truncate
        return position, part


def snapshot(batch: Batch, span: range) -> Batch:
    """These rows with their failures, as later changes to the batch will leave them."""
    part = batch.part(span)
    part.failures = [failure for failure in batch.failures if failure.row in span]
    part.release()
    return part


def _moved(batch: Batch, span: range, start: int) -> Batch:
    """These rows, numbered from `start`. It lets go of its input, which may lie in memory that is reused."""
    part, shift = snapshot(batch, span), start - span.start
    part.span, part.rows = range(start, start + len(span)), [row + shift for row in part.rows]
    part.deletes = [(row + shift, message) for row, message in part.deletes]
    part.failures = [failure._replace(row=failure.row + shift) for failure in part.failures]
    vars(part).update(input=None, context=None)
    return part
