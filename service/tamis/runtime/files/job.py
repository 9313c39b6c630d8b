"""One service of a file run, from its first row to its published files."""

import logging
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, ClassVar

import msgspec

from tamis.batch.batch import Failure, RecordBatch
from tamis.batch.signals import BatchContext
from tamis.connectors.contract import Fault, Reader, Rows
from tamis.dataflow.defaults import is_path
from tamis.dataflow.model import FileSinkSettings, TopicSinkSettings, TopicSourceSettings, label_of
from tamis.dataflow.project import Project
from tamis.durations import now_ms
from tamis.errors import RecordError
from tamis.formats.converters import KEY
from tamis.records import Headers, TopicPartition
from tamis.runtime.checkpoint import BatchResult, Checkpoint
from tamis.runtime.dead_letters import DeadLetter
from tamis.runtime.error_handler import ErrorHandler
from tamis.runtime.executor import run
from tamis.runtime.files.bar import Bar
from tamis.runtime.files.letter_file import LetterFile
from tamis.runtime.files.marks import FileMark, Mark, next_mark
from tamis.runtime.files.patience import patiently
from tamis.runtime.files.summary import Summary, unit_of
from tamis.runtime.plan import SourceNode, end_names
from tamis.runtime.processor import Processor
from tamis.runtime.resources import Resources
from tamis.runtime.stepper import MAX_RECORDS, Stepper
from tamis.steps.stateful.memory import InputProgress

if TYPE_CHECKING:
    from tamis.runtime.files.feed import Feed

log = logging.getLogger(__name__)


class _Row(msgspec.Struct, frozen=True, gc=False):
    """A `Message` that is quick to make. Its offset is its line."""

    value: bytes
    timestamp: int
    offset: int
    key: ClassVar[None] = None
    headers: ClassVar[Headers] = []


class FileJob:
    """A resumed run skips the rows that are committed. If the service has state or a file to write, it takes
    them through the steps again instead, and sends what they give to files alone."""

    def __init__(self, project: Project, name: str, closers: ExitStack) -> None:
        self.project, self.name, self.service = project, name, project.flow.services[name]
        self._closers, home = closers, project.settings.home
        self.readers = {
            label: closers.enter_context(closing(source.open(home)))
            for label, source in zip(end_names(self.service)[0], self.service.sources)
            if not isinstance(source, TopicSourceSettings)
        }
        self.mark = Mark({label: FileMark(None, None) for label in self.readers})
        self._letters = LetterFile(self.service, home) if is_path(str(self.service.dead_letters)) else None
        self._feed: Feed | None = None
        self._stepper, self._started_ms = Stepper(), now_ms()

    def find_place(self, *, again: bool) -> None:
        """Sets `mark`, which is `done` if an earlier run has sent all there is."""
        has_topics = any(isinstance(each, TopicSinkSettings) for each in self.service.sinks)
        if has_topics or not self._letters:
            from tamis.runtime.files.feed import Feed

            self._feed = self._closers.enter_context(closing(Feed(self.project, self.service)))
            self._feed.begin()
        if self._feed and has_topics:
            self.mark = mark = next_mark(None if again else self._feed.stored, self.readers)
            if not mark.done:
                going_on = [label for label, file in mark.files.items() if file.row]
                mark.letters = self._letters.resume(mark.letters, going_on) if self._letters else 0
                self._feed.commit(mark)

    def process(self) -> None:
        resources = Resources(self.project, self._feed.topic_manager if self._feed else None)
        self._closers.callback(resources.close)
        self.processor = patiently(lambda: Processor(self.name, resources, gives_up=True))
        self._closers.callback(self.processor.abort)
        self.processor.letter_file = self._letters
        self.plan = self.processor.plan
        self.summary = Summary(self.plan)
        with closing(Bar(self.service)) as bar:
            for inlet in self.plan.inlets:
                self._read(inlet, bar)
            self._release()
        self._commit()

    def publish(self) -> list[str]:
        """Gives the closing table. The run is marked as done last, so that a crash here cannot lose a file."""
        notes = [note for reader in self.readers.values() for note in reader.notes()]
        notes += self.processor.finish()
        if earlier := self.mark.rejected - self.summary.total("dead"):
            notes.append(f"dead letters from before this run resumed: {earlier:,}")
        self.mark.done = True
        self._commit()
        return [*self.summary.lines(), *notes]

    def _commit(self) -> None:
        if self._feed:
            self._feed.commit(self.mark)

    def _read(self, inlet: SourceNode, bar: Bar) -> None:
        reader, file = self.readers[inlet.name], self.mark.files[inlet.name]
        if committed := file.row:
            log.info("service %s resumes %s after row %d", self.name, reader.name, committed)
        replays = self.plan.stores or any(isinstance(each, FileSinkSettings) for each in self.service.sinks)
        for rows in _batches(reader, 0 if replays else committed):
            time = now_ms() if reader.size is None else self._started_ms
            if old := bisect_right(rows.numbers, committed):
                fork = _fork(inlet, rows.payloads[:old], rows.numbers[:old], time)
                for _ in self._stepper.batches(fork, self._replay, lambda _: 0):
                    pass
            faults = [each for each in rows.faults if each.number > committed]
            self._take(inlet, _fork(inlet, rows.payloads[old:], rows.numbers[old:], time), faults, time)
            if reader.size is None:  # a pipe may now keep silent for long
                self._commit()
            bar.update(reader.name, rows.bytes_read, reader.size, self.summary.counters[inlet.name, "in"])

    def _take(self, inlet: SourceNode, fork: RecordBatch, faults: list[Fault], time: int) -> None:
        """Each fault goes with the batch that it lies in, so that the mark can account for both."""
        file = self.mark.files[inlet.name]

        def faulty(last: float, batch_context: BatchContext) -> BatchResult:
            some = [each for each in faults if file.row < each.number <= last]
            return self._rejected(inlet, some, time, batch_context)

        def process(part: RecordBatch, batch_context: BatchContext) -> Checkpoint:
            return self._process(faulty(part.messages[-1].offset, batch_context), part, None, batch_context)

        for done, count in self._stepper.batches(fork, process, lambda done: done.size):
            file.row = fork.messages[count - 1].offset
            self._send(done)
        if faults and faults[-1].number > file.row:
            done = self._conclude(faulty(faults[-1].number, BatchContext()), BatchContext())
            file.row = faults[-1].number
            self._send(done)

    def _rejected(
        self, inlet: SourceNode, faults: Sequence[Fault], time: int, batch_context: BatchContext
    ) -> BatchResult:
        rejection = ErrorHandler(self.plan, batch_context, None)
        fork = _fork(inlet, [each.original for each in faults], [each.number for each in faults], time)
        failures = [Failure(row, inlet.name, RecordError(each.reason)) for row, each in enumerate(faults)]
        rejection.reject(inlet.name, fork, failures)
        rejection.work.counters[inlet.name, "in"] += len(faults)
        return rejection.work

    def _release(self) -> None:
        if not self.plan.stores:
            return
        moment = InputProgress([_tp(each) for each in self.plan.inlets], final=True)
        if self.mark.releases:
            self._replay(None, BatchContext(), moment)
        else:
            done = self._process(BatchResult(), None, moment, BatchContext())
            self.mark.releases = 1
            self._send(done)

    def _run(
        self, fork: RecordBatch | None, moment: InputProgress | None, batch_context: BatchContext
    ) -> BatchResult:
        entry = fork.source if fork else None
        return self.processor.patiently(
            lambda: run(self.plan, entry, fork, moment=moment, batch_context=batch_context), batch_context
        )

    def _process(
        self,
        rejected: BatchResult,
        fork: RecordBatch | None,
        moment: InputProgress | None,
        batch_context: BatchContext,
    ) -> Checkpoint:
        work = self._run(fork, moment, batch_context)
        work.letters += rejected.letters
        work.counters.update(rejected.counters)
        work.failure_counts.absorb(rejected.failure_counts)
        return self._conclude(work, batch_context)

    def _conclude(self, work: BatchResult, batch_context: BatchContext) -> Checkpoint:
        work.letters = sorted(map(self._numbered, work.letters), key=lambda each: each.message.offset)
        done = self.processor.conclude(work, batch_context)
        self.summary.add(work)
        self.mark.letters += len(work.letters)
        self.mark.rejected += len(work.letters)
        return done

    def _numbered(self, letter: DeadLetter) -> DeadLetter:
        """A row that could not be read says in words where it is."""
        inlet = next((each for each in self.plan.inlets if each.name == letter.step), None)
        if inlet is None:
            return letter
        return replace(letter, error=f"{unit_of(inlet.source)} {letter.message.offset}: {letter.error}")

    def _replay(
        self, fork: RecordBatch | None, batch_context: BatchContext, moment: InputProgress | None = None
    ) -> None:
        for delivery in self._run(fork, moment, batch_context).deliveries:
            if isinstance(delivery.outlet.sink, FileSinkSettings):
                self.processor.writers[delivery.outlet.name].write(
                    delivery.output.keys, delivery.output.values
                )
        for store in self.plan.stores.values():
            for table in store.tables.values():
                table.settle()

    def _send(self, done: Checkpoint) -> None:
        if self._feed:
            self._feed.add(done, self.mark)


def _batches(reader: Reader, after: int) -> Iterator[Rows]:
    """Only the first can meet an outage."""

    def start() -> Iterator[Rows]:
        batches = reader.batches(after=after, rows=MAX_RECORDS)
        return chain(list(islice(batches, 1)), batches)

    return patiently(start)


def _tp(inlet: SourceNode) -> TopicPartition:
    return TopicPartition(label_of(inlet.source), 0)


def _fork(inlet: SourceNode, payloads: Sequence[bytes], numbers: Sequence[int], time: int) -> RecordBatch:
    messages, partitions = list(map(_Row, payloads, repeat(time), numbers)), [_tp(inlet)] * len(payloads)
    return RecordBatch(
        messages, payloads, partitions, inlet.converter, KEY, inlet.name, original=True, verified=False
    )
