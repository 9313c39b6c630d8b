"""Takes a batch all the way to a transaction: runs it, and writes to what lies outside Kafka."""

import logging
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from tamis.connectors.contract import Writer
from tamis.connectors.settings import FileSink
from tamis.dataflow.defaults import is_path
from tamis.dataflow.model import TopicSink
from tamis.engine import letters
from tamis.engine.changelog import changelog_topic
from tamis.engine.intake import Intake
from tamis.engine.observer import Observer
from tamis.engine.plan import Plan, build_plan
from tamis.engine.rejects import Rejects
from tamis.engine.run import run, undo
from tamis.engine.toolbox import Toolbox
from tamis.engine.work import Transaction, Work
from tamis.errors import RecordError, RunError, Unavailable
from tamis.records import RECORD_WEIGHT, Place
from tamis.steps.batch import Fork
from tamis.steps.signals import Pace
from tamis.steps.stateful.memory import Moment

log = logging.getLogger(__name__)
T = TypeVar("T")
PATIENCE_SECONDS = 60.0
"""How long a run that is meant to end waits out an outage."""


class Processor:
    """Every call blocks, so it belongs on the service's own thread."""

    def __init__(self, name: str, toolbox: Toolbox, *, gives_up: bool) -> None:
        """`gives_up`: an outage that lasts is an error. Raises Unavailable if a lookup cannot be opened yet."""
        self.plan: Plan = build_plan(name, toolbox)
        self.catalog, self.gives_up = toolbox.catalog, gives_up
        self.observer: Observer | None = None
        self.waiting: str | None = None
        """What it is waiting for just now."""
        self.writers: dict[str, Writer] = {}
        """By outlet."""
        self.letter_file: Writer | None = None
        self._home = toolbox.project.settings.home
        try:
            for outlet in self.plan.outlets:
                if not isinstance(outlet.sink, TopicSink):
                    self.writers[outlet.name] = outlet.sink.open(
                        self._home, append=not self.plan.service.is_finite
                    )
        except BaseException:
            self.abort()
            raise

    def process(
        self, entry: str | None, fork: Fork | Intake | None, moment: Moment | None, pace: Pace
    ) -> Transaction:
        """Raises the `Signal`s that are the driver's to answer, and then nothing has changed."""
        work = self.patiently(
            lambda: run(self.plan, entry, fork, moment=moment, pace=pace, observer=self.observer), pace
        )
        return self.conclude(work, pace)

    def conclude(self, work: Work, pace: Pace) -> Transaction:
        try:
            self._write_outside(work, pace)
            done = Transaction(tally=+work.tally, troubles=work.troubles)
            done.outputs = [each.output for each in work.deliveries if each.outlet.topic]
            self._post_letters(work, done)
        except BaseException:
            undo(self.plan)
            raise
        outside = [each.output for each in work.deliveries if not each.outlet.topic]
        done.size = sum(each.weight() for each in (*done.outputs, *outside))
        self._settle_state(done)
        return done

    def patiently(self, call: Callable[[], T], pace: Pace) -> T:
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
                pace.sleep(pause)
                pause = min(2 * pause, 2.0)
        finally:
            self.waiting = None

    def _write_outside(self, work: Work, pace: Pace) -> None:
        """Fed from a topic, these sinks are durable before the offsets commit."""
        for delivery in work.deliveries:
            if writer := self.writers.get(delivery.outlet.name):
                output = delivery.output
                if refused := self.patiently(partial(writer.write, output.keys, output.values), pace):
                    work.tally[delivery.outlet.name, "out"] -= len(refused)
                    errors = {index: RecordError(reason) for index, reason in refused.items()}
                    Rejects(
                        self.plan, Pace() if self.plan.service.is_finite else pace, self.observer, work
                    ).refuse(delivery, dict(errors))
                if not self.plan.service.is_finite:
                    self.patiently(writer.flush, pace)

    def _post_letters(self, work: Work, done: Transaction) -> None:
        service = self.plan.service
        target = str(service.dead_letters)
        if work.letters and is_path(target):
            if self.letter_file is None:
                sink = FileSink(type="file", path=target, format="jsonl")
                self.letter_file = sink.open(self._home, append=not service.is_finite)
            lines = list(map(letters.as_line, work.letters))
            for index, reason in self.letter_file.write([None] * len(lines), lines).items():
                raise RunError(
                    f"the dead letter for {work.letters[index].origin} cannot be written: {reason}"
                )
            self.letter_file.flush()
        elif work.letters:
            assert self.catalog
            done.outputs.append(letters.as_output(work.letters, self.catalog.known[target]))

    def _settle_state(self, done: Transaction) -> None:
        service = self.plan.service
        for name, store in self.plan.stores.items():
            for partition, table in store.tables.items():
                if (changes := table.settle()) and not service.is_finite:
                    done.changes[Place(changelog_topic(service, name), partition)] = changes
                    done.size += sum(map(len, filter(None, changes.values()))) + RECORD_WEIGHT * len(changes)

    def _all_writers(self) -> list[Writer]:
        return [*self.writers.values(), *filter(None, [self.letter_file])]

    def finish(self) -> list[str]:
        """Publish and close the outside sinks. Gives what they have to say."""
        for writer in self._all_writers():
            self.patiently(writer.finish, Pace())
        return [note for writer in self._all_writers() for note in writer.notes()]

    def abort(self) -> None:
        for writer in self._all_writers():
            writer.abort()
