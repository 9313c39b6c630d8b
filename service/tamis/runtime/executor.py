"""The one interpreter: takes a batch through a plan. It writes nothing."""

import time
from dataclasses import replace

from tamis.batch.batch import Batch, Read, RecordBatch
from tamis.batch.metadata import key_of
from tamis.batch.signals import BatchContext, PausePartition, RerunBatch
from tamis.errors import RunError, Unavailable
from tamis.formats.converters import KEPT, KEY
from tamis.records import Sieve
from tamis.runtime.checkpoint import BatchResult
from tamis.runtime.error_handler import ErrorHandler
from tamis.runtime.observer import Observer
from tamis.runtime.plan import Plan, Segment, Stage
from tamis.runtime.sifting import pass_over, sift
from tamis.runtime.sink_encoder import SinkNode
from tamis.runtime.source_batch import SourceBatch
from tamis.steps.stateful.memory import InputProgress

TOMBSTONES = "tombstones"
"""The step under which dropped tombstones are counted."""


def run(
    plan: Plan,
    entry: str | None,
    fork: RecordBatch | SourceBatch | None,
    *,
    moment: InputProgress | None = None,
    batch_context: BatchContext | None = None,
    observer: Observer | None = None,
) -> BatchResult:
    """Send the fork's records into the segment `entry`. With a moment, state then lets go of what is due.

    Changes to state stay pending for the caller to settle. When this raises they have been undone.
    """
    while True:
        one = Run(plan, batch_context or BatchContext(), observer)
        try:
            if observer:
                observer.started()
            if entry and isinstance(fork, SourceBatch):
                one.intake(plan.segments[entry], fork)
            elif entry and isinstance(fork, RecordBatch) and fork.messages:
                one.segment(plan.segments[entry], fork)
            if moment:
                one.release(moment)
            for store in plan.stores.values():
                store.check_budget()
        except BaseException as error:
            undo(plan)
            if not isinstance(error, RerunBatch):
                raise
        else:
            return one.work


def undo(plan: Plan) -> None:
    for store in plan.stores.values():
        for table in store.tables.values():
            table.undo()


class Run(ErrorHandler):
    """One try at a batch. What comes of it gathers in `work`."""

    @property
    def tombstones(self) -> str | None:
        return self.plan.service.tombstones

    def intake(self, segment: Segment, intake: SourceBatch) -> None:
        """As `segment` on all of its records. Where it can, it runs the first steps while the records are being
        read, so that those which they drop never get into a batch."""

        def read(sieve: Sieve) -> Batch:
            fork = intake.fork(sieve)
            self.work.counters[fork.source, "in"] += count - len(fork.messages)
            return self._batch(segment, fork)

        count, stages = len(intake), segment.stages
        may_sift = stages and intake.is_plain_json and self.tombstones != "process" and not self.observer
        if may_sift and (one_pass := segment.passes.get(0)) and one_pass.suits(count):
            self._rest(segment, *self._pass(segment, 0, read, count))
        elif may_sift and stages[0].step.sifts:
            self._rest(segment, *sift(stages[0], read, count, self.work.counters))
        elif count:
            self.segment(segment, intake.fork())

    def segment(self, segment: Segment, fork: RecordBatch) -> None:
        self._rest(segment, self._batch(segment, fork), 0)

    def _batch(self, segment: Segment, fork: RecordBatch) -> Batch:
        batch = Batch(fork, self.batch_context, process_tombstones=self.tombstones == "process")
        if segment.entry == fork.source:
            self._admit(batch)
        return batch

    def _rest(self, segment: Segment, batch: Batch, done: int) -> None:
        """Take a batch that has been through `done` of the stages to the segment's end, and beyond."""
        routes, fork = segment.outlet is not None and segment.outlet.route is not None, batch.input
        while done < len(stages := segment.stages):
            one_pass = None if self.observer else segment.passes.get(done)
            if one_pass and batch.is_unread_json and one_pass.suits(len(batch)):
                _, done = self._pass(segment, done, batch.sifted, len(batch))
            else:
                if one_pass:
                    one_pass.sampled(batch)
                self._stage(stages[done], batch, ends=done == len(stages) - 1 and not segment.outlet)
                done += 1
        if segment.outlet:
            self._deliver(segment.outlet, self._for_routing(batch) if routes else batch, segment.entry)
            return
        onward = batch.to_fork()
        self.reject(segment.entry, fork, batch.failures)
        for branch in segment.branches if onward.messages else ():
            self.segment(branch, onward)

    def release(self, moment: InputProgress) -> None:
        for name, step in (steps := self.plan.stateful()).items():
            earlier = self.plan.follows.get(name)
            if released := step.release(
                replace(moment, upstream=steps[earlier].promise) if earlier else moment
            ):
                self.work.counters[name, "released"] += len(released)
                partitions, messages = zip(*released)
                payloads, inlet = [each.value for each in messages], self.plan.inlets[0]
                fork = RecordBatch(
                    messages, payloads, partitions, KEPT.reader_of(payloads), inlet.keys or KEY, inlet.name
                )
                self.batch_context = replace(self.batch_context, divisible=False)
                try:
                    self.segment(self.plan.segments[f"after:{name}"], fork)
                except PausePartition as wait:  # these records wait in state, not in a partition
                    raise Unavailable(wait.reason) from None

    def _admit(self, batch: Batch) -> None:
        fork = batch.input
        self.work.counters[fork.source, "in"] += len(fork.messages)
        if self.tombstones == "drop":
            self._drop_tombstones(batch, len(batch.deletes), fork.source)
        if fork.keys != KEY:
            batch.step = fork.source
            batch.each(lambda message: key_of(message, fork.keys), batch.messages)

    def _stage(self, stage: Stage, batch: Batch, *, ends: bool) -> None:
        """`ends`: a fork follows, for which the results are encoded."""
        name, step, counters = stage.name, stage.step, self.work.counters
        batch.step, batch.notes = name, {}
        if self.observer:
            self.observer.before(stage, batch)
        count, failures, deletes = len(batch), len(batch.failures), len(batch.deletes)
        if count:
            started = time.perf_counter_ns()
            step.process(batch)
            if ends:
                batch.freeze()
            self.plan.last_ns[name] = took = time.perf_counter_ns() - started
            counters[name, "ns"] += took
            failed = sum(each.step == name for each in batch.failures[failures:])
            count -= len(batch.failures) - failures - failed  # these could not be decoded, and never came in
            out = len(batch) + len(batch.deletes) - deletes
            notes = {"in": count, "out": out, "dropped": count - out - failed - batch.notes.get("held", 0)}
            for what, number in (notes | batch.notes).items():
                counters[name, what] += number
        if self.observer:
            self.observer.after(stage, batch)
        if step.rekeys and not stage.operator.changes_keys:
            self._check_rekeying(name, batch)
        if (step.rekeys or step.stops_tombstones) and self.tombstones != "forward":
            self._drop_tombstones(batch, deletes, name)

    def _check_rekeying(self, step: str, batch: Batch) -> None:
        """Raises RunError if a step has changed a key, and the service was planned as if it would not."""
        if reason := self.plan.needs_keys.get(step):
            raise RunError(f"step {step} changed a record's key, but {reason}")
        topic_manager = self.plan.outlets[0].topic_manager
        for topic in (
            {tp.topic for tp in batch.input.partitions} if topic_manager and not self.tombstones else ()
        ):
            if topic_manager and topic in topic_manager.known and topic_manager.known[topic].compacted:
                raise RunError(
                    f"step {step} changed a record's key, so a tombstone from the compacted topic {topic} could "
                    "delete the wrong record. Say `rekeys: true` on the step, and `tombstones` on the service"
                )

    def _pass(self, segment: Segment, first: int, read: Read, count: int) -> tuple[Batch, int]:
        """Gives the batch, and how many stages are then done."""
        one_pass, stages, last_ns = segment.passes[first], segment.stages[first:], self.plan.last_ns
        batch = pass_over(
            one_pass,
            stages,
            read,
            count,
            self.work.counters,
            self.batch_context,
            last_ns,
            forks=not segment.outlet,
        )
        return batch, first + len(one_pass.steps)

    def _drop_tombstones(self, batch: Batch, count: int, step: str) -> None:
        """The first `count` of those that wait in the batch."""
        if count:
            del batch.deletes[:count]
            self.work.counters[TOMBSTONES, "dropped"] += count
            if self.observer:
                self.observer.dropped_tombstones(step, count)

    def _for_routing(self, batch: Batch) -> Batch:
        """A route is asked about deletes too, with null as their value, unless they came from the source."""
        fork = batch.input
        batch.deletes.sort(key=lambda each: each[1].value is not None)
        passing = sum(message.value is None for _, message in batch.deletes) if not self.tombstones else 0
        dropped = {row for row, _ in batch.deletes[:passing]}
        self._drop_tombstones(batch, passing, "route")
        routed = Batch(fork, self.batch_context, process_tombstones=True)
        if dropped:
            routed.keep([row not in dropped for row in routed.rows])
        return routed

    def _deliver(self, outlet: SinkNode, batch: Batch, entry: str) -> None:
        batch.step = outlet.name
        started = time.perf_counter_ns()
        deliveries = outlet.deliveries(batch, entry)
        self.reject(entry, batch.input, batch.failures)
        for delivery in deliveries:
            for check in (outlet.convert_keys, outlet.misfits):
                if refused := check(delivery):
                    delivery = self.refuse(delivery, refused)
            if delivery.rows:
                self.work.deliveries.append(delivery)
                self.work.counters[outlet.name, "out"] += len(delivery.rows)
                if self.observer:
                    self.observer.delivered(delivery)
        self.work.counters[outlet.name, "ns"] += time.perf_counter_ns() - started
