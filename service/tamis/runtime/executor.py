"""The executor: takes a batch through a topology's segments. It gives a result and writes to no sink."""

import time
from collections.abc import Sequence
from dataclasses import replace

from tamis.batch.batch import Batch, Failure, Read
from tamis.batch.dead_letter import DeadLetter
from tamis.batch.inputs import Input, ReplayedBatch, SourceBatch, UnreadableRows
from tamis.batch.metadata import key_of
from tamis.batch.record_batch import RecordBatch
from tamis.batch.signals import BatchContext, PausePartition, RerunBatch
from tamis.errors import RecordError, RunError, Unavailable
from tamis.formats.converters import KEPT, KEY
from tamis.observe.counters import TOMBSTONES
from tamis.observe.observer import Observer
from tamis.records import Sieve
from tamis.runtime.checkpoint import BatchResult
from tamis.runtime.error_handler import ErrorHandler
from tamis.runtime.resources import Resources
from tamis.runtime.sifting import pass_over, sift
from tamis.runtime.sink_encoder import SinkEncoder
from tamis.runtime.task import TaskManager
from tamis.state.watermarks import InputProgress
from tamis.steps.base import OperatorContext, Stage, StatefulStep
from tamis.steps.calling.one_pass import find_passes
from tamis.topology.graph import Segment, Topology, entry_after


class Executor:
    """A topology's steps, built, with the tasks that hold their state."""

    def __init__(self, topology: Topology, resources: Resources, *, strict: bool = False) -> None:
        """Opens the resources and lookups that the steps need, so it blocks."""
        project, runner = resources.project, resources.runner()
        self.topology, self.clock, self.topic_manager = topology, resources.clock, resources.topic_manager
        self.tasks = TaskManager(topology, self.clock, project.settings.state_memory_mb)
        self.stages: dict[str, Stage] = {}
        for name, node in topology.steps.items():
            ctx = OperatorContext(
                name,
                project.flow.context,
                runner,
                resource=lambda resource: resources.resource(resource, runner),
                clock=self.clock,
                lookup=resources.lookup,
                state=self.tasks.state_of(node) if node.operator.traits.state else None,
                follows=node.follows,
                bounded=topology.bounded,
                strict=strict,
            )
            self.stages[name] = Stage(name, node.operator, node.operator.build(ctx))
        self.stateful = {
            name: stage.step for name, stage in self.stages.items() if isinstance(stage.step, StatefulStep)
        }
        self.encoders = {name: SinkEncoder(node, resources) for name, node in topology.sinks.items()}
        self.chains = {
            entry: [self.stages[name] for name in part.steps] for entry, part in topology.segments.items()
        }
        self.passes = {entry: find_passes(stages) for entry, stages in self.chains.items()}
        self.last_ns: dict[str, int] = {}
        """How long each step took when it last ran alone. The time of a pass is shared out by that."""

    def execute(
        self,
        inputs: Sequence[Input],
        progress: InputProgress | None,
        context: BatchContext,
        observer: Observer | None,
    ) -> BatchResult:
        """Process the inputs. Then, with `progress`, advance the watermarks and process what state emits.

        Changes to state are left for the caller to commit. If this raises they have been rolled back.
        """
        while True:
            execution = _Execution(self, context, observer)
            try:
                if observer:
                    observer.started()
                for given in inputs:
                    execution.process(given)
                if progress:
                    execution.advance_watermarks(progress)
                self.tasks.check_budget()
            except BaseException as error:
                self.tasks.rollback()
                if not isinstance(error, RerunBatch):
                    raise
            else:
                if observer:
                    observer.finished()
                return execution.result


class _Execution:
    """One attempt at a batch."""

    def __init__(self, executor: Executor, context: BatchContext, observer: Observer | None) -> None:
        self.executor, self.topology, self.context, self.observer = (
            executor,
            executor.topology,
            context,
            observer,
        )
        self.tombstones = self.topology.service.tombstones
        self.result = BatchResult()
        self.counters = self.result.counters
        self.errors = ErrorHandler(self.topology, context.divisible, observer, self.result)

    def process(self, given: Input) -> None:
        match given:
            case SourceBatch():
                self._from_source(given)
            case UnreadableRows(rows, reasons):
                name = rows.source.name
                self.counters[name, "in"] += len(reasons)
                failures = [Failure(row, name, RecordError(reason)) for row, reason in enumerate(reasons)]
                self.errors.handle(name, rows.read(), failures)
            case ReplayedBatch(entry, records):
                self._segment(entry, records)
            case DeadLetter():
                self.result.dead_letters.append(given)

    def advance_watermarks(self, progress: InputProgress) -> None:
        stateful, source = self.executor.stateful, next(iter(self.topology.sources.values()))
        for name, step in stateful.items():
            earlier = self.topology.steps[name].follows
            own = replace(progress, upstream=stateful[earlier].output_watermark) if earlier else progress
            if emitted := step.on_watermark(own):
                self.counters[name, "released"] += len(emitted)
                partitions, messages = zip(*emitted)
                payloads = [message.value for message in messages]
                records = RecordBatch(
                    messages, payloads, partitions, KEPT.reader_of(payloads), source.keys or KEY, source.name
                )
                self.context, self.errors.divisible = replace(self.context, divisible=False), False
                try:
                    self._segment(entry_after(name), records)
                except PausePartition as pause:  # these records wait in state, not in a partition
                    raise Unavailable(pause.reason) from None

    def _from_source(self, given: SourceBatch) -> None:
        """Where it can, this runs the first steps while the records are being read, so that those which they
        drop never get into a batch."""

        def read(sieve: Sieve) -> Batch:
            records = given.read(sieve)
            self.counters[entry, "in"] += count - len(records.messages)
            return self._batch(entry, records)

        entry, count = given.source.name, len(given)
        segment, stages = self.topology.segments[entry], self.executor.chains[entry]
        may_sift = (
            count and stages and given.is_plain_json and self.tombstones != "process" and not self.observer
        )
        if may_sift and (one_pass := self.executor.passes[entry].get(0)) and one_pass.suits(count):
            self._continue(segment, *self._pass(segment, 0, read, count))
        elif may_sift and stages[0].step.sifts:
            self._continue(segment, *sift(stages[0], read, count, self.counters))
        elif count:
            self._segment(entry, given.read())

    def _segment(self, entry: str, records: RecordBatch) -> None:
        self._continue(self.topology.segments[entry], self._batch(entry, records), 0)

    def _batch(self, entry: str, records: RecordBatch) -> Batch:
        batch = Batch(records, self.context, process_tombstones=self.tombstones == "process")
        if entry == records.source:
            self.counters[entry, "in"] += len(records.messages)
            if self.tombstones == "drop":
                self._drop_tombstones(batch, len(batch.deletes), entry)
            if records.keys != KEY:
                batch.step = entry
                batch.try_map(lambda message: key_of(message, records.keys), batch.messages)
        return batch

    def _continue(self, segment: Segment, batch: Batch, done: int) -> None:
        """Take a batch that has been through `done` of the segment's steps to its end, and on to its branches."""
        stages, passes = self.executor.chains[segment.entry], self.executor.passes[segment.entry]
        while done < len(stages):
            one_pass = None if self.observer else passes.get(done)
            if one_pass and batch.is_unread_json and one_pass.suits(len(batch)):
                _, done = self._pass(segment, done, batch.sifted, len(batch))
            else:
                if one_pass:
                    one_pass.sampled(batch)
                self._step(stages[done], batch, forks=done == len(stages) - 1 and not segment.sink)
                done += 1
        if segment.sink:
            encoder = self.executor.encoders[segment.sink]
            self._to_sink(encoder, self._for_routing(batch) if encoder.route else batch, segment.entry)
            return
        onward = batch.to_fork()
        self.errors.handle(segment.entry, batch.input, batch.failures)
        for branch in segment.branches if onward.messages else ():
            self._segment(branch, onward)

    def _step(self, stage: Stage, batch: Batch, *, forks: bool) -> None:
        """`forks`: a fork follows, for which the results are encoded."""
        name, step, traits = stage.name, stage.step, stage.operator.traits
        batch.step, batch.notes = name, {}
        if self.observer:
            self.observer.before(stage, batch)
        count, failures, deletes = len(batch), len(batch.failures), len(batch.deletes)
        if count:
            started = time.perf_counter_ns()
            step.process(batch)
            if forks:
                batch.freeze()
            self.executor.last_ns[name] = took = time.perf_counter_ns() - started
            self.counters[name, "ns"] += took
            failed = sum(failure.step == name for failure in batch.failures[failures:])
            count -= len(batch.failures) - failures - failed  # these could not be decoded, and never came in
            out = len(batch) + len(batch.deletes) - deletes
            notes = {"in": count, "out": out, "dropped": count - out - failed - batch.notes.get("held", 0)}
            for what, number in (notes | batch.notes).items():
                self.counters[name, what] += number
        if self.observer:
            self.observer.after(stage, batch)
        if step.rekeys and not traits.changes_keys:
            self._check_rekeying(name, batch)
        if (step.rekeys or traits.stops_tombstones) and self.tombstones != "forward":
            self._drop_tombstones(batch, deletes, name)

    def _check_rekeying(self, step: str, batch: Batch) -> None:
        """Raises RunError if a step has changed a key, and the service was planned as if it would not."""
        if later := self.topology.steps[step].keys_needed_by:
            raise RunError(
                f"step {step} changed a record's key, but the state of step {later} is split by the source's keys. "
                f"Say `rekeys: true` on step {step}, and run once with --reset-state {later}"
            )
        manager, topic = self.executor.topic_manager, next((tp.topic for tp in batch.input.partitions), None)
        if manager and not self.tombstones and topic in manager.known and manager.known[topic].compacted:
            raise RunError(
                f"step {step} changed a record's key, so a tombstone from the compacted topic {topic} could "
                "delete the wrong record. Say `rekeys: true` on the step, and `tombstones` on the service"
            )

    def _pass(self, segment: Segment, first: int, read: Read, count: int) -> tuple[Batch, int]:
        """Run the one pass that starts at this step. Gives the batch, and how many steps are then done."""
        executor = self.executor
        one_pass, stages = executor.passes[segment.entry][first], executor.chains[segment.entry][first:]
        batch = pass_over(
            one_pass,
            stages,
            read,
            count,
            self.counters,
            self.context,
            executor.last_ns,
            forks=not segment.sink,
        )
        return batch, first + len(one_pass.steps)

    def _drop_tombstones(self, batch: Batch, count: int, step: str) -> None:
        """Drop the first `count` of the tombstones that are set aside in the batch."""
        if count:
            del batch.deletes[:count]
            self.counters[TOMBSTONES, "dropped"] += count
            if self.observer:
                self.observer.dropped_tombstones(step, count)

    def _for_routing(self, batch: Batch) -> Batch:
        """A route is asked about tombstones too, with null as their value, unless they came from the source."""
        batch.deletes.sort(key=lambda delete: delete[1].value is not None)
        passing = sum(message.value is None for _, message in batch.deletes) if not self.tombstones else 0
        dropped = {row for row, _ in batch.deletes[:passing]}
        self._drop_tombstones(batch, passing, "route")
        routed = Batch(batch.input, self.context, process_tombstones=True)
        if dropped:
            routed.keep([row not in dropped for row in routed.rows])
        return routed

    def _to_sink(self, encoder: SinkEncoder, batch: Batch, entry: str) -> None:
        batch.step = name = encoder.node.name
        started = time.perf_counter_ns()
        by_topic = encoder.encode(batch, entry)
        self.errors.handle(entry, batch.input, batch.failures)
        for records in by_topic:
            for check in (encoder.convert_keys, encoder.misfits):
                if refused := check(records):
                    records = self.errors.refuse(records, refused)
            if records.rows:
                self.result.sink_batches.append(records)
                self.counters[name, "out"] += len(records.rows)
                if self.observer:
                    self.observer.delivered(encoder.node, records)
        self.counters[name, "ns"] += time.perf_counter_ns() - started
