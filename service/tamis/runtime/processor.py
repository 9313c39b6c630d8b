"""Takes a batch all the way to a transaction: runs it, and writes to what lies outside Kafka."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tamis.batch.batch import RecordBatch
from tamis.batch.signals import BatchContext
from tamis.connectors.contract import Writer
from tamis.connectors.settings import FileSinkSettings
from tamis.dataflow.defaults import is_path
from tamis.dataflow.model import TopicSinkSettings
from tamis.errors import RecordError, RunError, Unavailable
from tamis.records import RECORD_WEIGHT, TopicPartition
from tamis.runtime import dead_letters as letters
from tamis.runtime.checkpoint import BatchResult, Checkpoint
from tamis.runtime.error_handler import ErrorHandler
from tamis.runtime.executor import run, undo
from tamis.runtime.observer import Observer
from tamis.runtime.plan import Plan, build_plan
from tamis.runtime.resources import Resources
from tamis.runtime.source_batch import SourceBatch
from tamis.runtime.topics.changelog import changelog_topic
from tamis.steps.stateful.memory import InputProgress

log = logging.getLogger(__name__)
T = TypeVar("T")
PATIENCE_SECONDS = 60.0
"""How long a run that is meant to end waits out an outage."""


class Processor:
    """Every call blocks, so it belongs on the service's own thread."""

    def __init__(self, name: str, resources: Resources, *, gives_up: bool) -> None:
        """`gives_up`: an outage that lasts is an error. Raises Unavailable if a lookup cannot be opened yet."""
        self.plan: Plan = build_plan(name, resources)
        self.topic_manager, self.gives_up = resources.topic_manager, gives_up
        self.observer: Observer | None = None
        self.waiting: str | None = None
        """What it is waiting for just now."""
        self.writers: dict[str, Writer] = {}
        """By outlet."""
        self.letter_file: Writer | None = None
        self._home = resources.project.settings.home
        try:
            for outlet in self.plan.outlets:
                if not isinstance(outlet.sink, TopicSinkSettings):
                    self.writers[outlet.name] = outlet.sink.open(
                        self._home, append=not self.plan.service.is_finite
                    )
        except BaseException:
            self.abort()
            raise

    def process(
        self,
        entry: str | None,
        fork: RecordBatch | SourceBatch | None,
        moment: InputProgress | None,
        batch_context: BatchContext,
    ) -> Checkpoint:
        """Raises the `Signal`s that are the driver's to answer, and then nothing has changed."""
        work = self.patiently(
            lambda: run(
                self.plan, entry, fork, moment=moment, batch_context=batch_context, observer=self.observer
            ),
            batch_context,
        )
        return self.conclude(work, batch_context)

    def conclude(self, work: BatchResult, batch_context: BatchContext) -> Checkpoint:
        try:
            self._write_outside(work, batch_context)
            done = Checkpoint(counters=+work.counters, failure_counts=work.failure_counts)
            done.outputs = [each.output for each in work.deliveries if each.outlet.topic]
            self._post_letters(work, done)
        except BaseException:
            undo(self.plan)
            raise
        outside = [each.output for each in work.deliveries if not each.outlet.topic]
        done.size = sum(each.weight() for each in (*done.outputs, *outside))
        self._settle_state(done)
        return done

    def patiently(self, call: Callable[[], T], batch_context: BatchContext) -> T:
        """Wait out a database or registry that is down. No partition can pass it, so none is set aside."""
        since, pause = time.monotonic(), 0.1
        try:
            while True:
                try:
                    return call()
                except Unavailable as outage:
                    if self.gives_up and time.monotonic() - since > PATIENCE_SECONDS:
                        raise RunError(f"gave up after a minute: {outage}") from None
                    if self.waiting != str(outage):
                        log.warning("service %s is waiting: %s", self.plan.name, outage)
                    self.waiting = str(outage)
                batch_context.sleep(pause)
                pause = min(2 * pause, 2.0)
        finally:
            self.waiting = None

    def _write_outside(self, work: BatchResult, batch_context: BatchContext) -> None:
        """Fed from a topic, these sinks are durable before the offsets commit."""
        for delivery in work.deliveries:
            if writer := self.writers.get(delivery.outlet.name):
                output = delivery.output
                if refused := self.patiently(
                    partial(writer.write, output.keys, output.values), batch_context
                ):
                    work.counters[delivery.outlet.name, "out"] -= len(refused)
                    errors = {index: RecordError(reason) for index, reason in refused.items()}
                    ErrorHandler(
                        self.plan,
                        BatchContext() if self.plan.service.is_finite else batch_context,
                        self.observer,
                        work,
                    ).refuse(delivery, dict(errors))
                if not self.plan.service.is_finite:
                    self.patiently(writer.flush, batch_context)

    def _post_letters(self, work: BatchResult, done: Checkpoint) -> None:
        service = self.plan.service
        target = str(service.dead_letters)
        if work.letters and is_path(target):
            if self.letter_file is None:
                sink = FileSinkSettings(type="file", path=target, format="jsonl")
                self.letter_file = sink.open(self._home, append=not service.is_finite)
            lines = list(map(letters.as_line, work.letters))
            for index, reason in self.letter_file.write([None] * len(lines), lines).items():
                raise RunError(
                    f"the dead letter for {work.letters[index].origin} cannot be written: {reason}"
                )
            self.letter_file.flush()
        elif work.letters:
            assert self.topic_manager
            done.outputs.append(letters.as_output(work.letters, self.topic_manager.known[target]))

    def _settle_state(self, done: Checkpoint) -> None:
        service = self.plan.service
        for name, store in self.plan.stores.items():
            for partition, table in store.tables.items():
                if (changes := table.settle()) and not service.is_finite:
                    done.changes[TopicPartition(changelog_topic(service, name), partition)] = changes
                    done.size += sum(map(len, filter(None, changes.values()))) + RECORD_WEIGHT * len(changes)

    def _all_writers(self) -> list[Writer]:
        return [*self.writers.values(), *filter(None, [self.letter_file])]

    def finish(self) -> list[str]:
        """Publish and close the outside sinks. Gives what they have to say."""
        for writer in self._all_writers():
            self.patiently(writer.finish, BatchContext())
        return [note for writer in self._all_writers() for note in writer.notes()]

    def abort(self) -> None:
        for writer in self._all_writers():
            writer.abort()
