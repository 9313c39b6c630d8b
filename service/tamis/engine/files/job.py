"""One service of a file run, from its first row to its published files."""

import logging
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, ClassVar

import msgspec

from tamis.connectors.contract import Fault, Reader, Rows
from tamis.dataflow.defaults import is_path
from tamis.dataflow.model import FileSink, TopicSink, TopicSource, label_of
from tamis.dataflow.project import Project
from tamis.durations import now_ms
from tamis.engine.files.bar import Bar
from tamis.engine.files.letter_file import LetterFile
from tamis.engine.files.marks import FileMark, Mark, next_mark
from tamis.engine.files.patience import patiently
from tamis.engine.files.summary import Summary, unit_of
from tamis.engine.letters import Letter
from tamis.engine.plan import Inlet, end_names
from tamis.engine.processor import Processor
from tamis.engine.rejects import Rejects
from tamis.engine.run import run
from tamis.engine.stepper import MAX_RECORDS, Stepper
from tamis.engine.toolbox import Toolbox
from tamis.engine.work import Transaction, Work
from tamis.errors import RecordError
from tamis.formats.converters import KEY
from tamis.records import Headers, Place
from tamis.steps.batch import Failure, Fork
from tamis.steps.signals import Pace
from tamis.steps.stateful.memory import Moment

if TYPE_CHECKING:
    from tamis.engine.files.feed import Feed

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
            if not isinstance(source, TopicSource)
        }
        self.mark = Mark({label: FileMark(None, None) for label in self.readers})
        self._letters = LetterFile(self.service, home) if is_path(str(self.service.dead_letters)) else None
        self._feed: Feed | None = None
        self._stepper, self._started_ms = Stepper(), now_ms()

    def find_place(self, *, again: bool) -> None:
        """Sets `mark`, which is `done` if an earlier run has sent all there is."""
        has_topics = any(isinstance(each, TopicSink) for each in self.service.sinks)
        if has_topics or not self._letters:
            from tamis.engine.files.feed import Feed

            self._feed = self._closers.enter_context(closing(Feed(self.project, self.service)))
            self._feed.begin()
        if self._feed and has_topics:
            self.mark = mark = next_mark(None if again else self._feed.stored, self.readers)
            if not mark.done:
                going_on = [label for label, file in mark.files.items() if file.row]
                mark.letters = self._letters.resume(mark.letters, going_on) if self._letters else 0
                self._feed.commit(mark)

    def process(self) -> None:
        toolbox = Toolbox(self.project, self._feed.catalog if self._feed else None)
        self._closers.callback(toolbox.close)
        self.processor = patiently(lambda: Processor(self.name, toolbox, gives_up=True))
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

    def _read(self, inlet: Inlet, bar: Bar) -> None:
        reader, file = self.readers[inlet.name], self.mark.files[inlet.name]
        if committed := file.row:
            log.info("service %s resumes %s after row %d", self.name, reader.name, committed)
        replays = self.plan.stores or any(isinstance(each, FileSink) for each in self.service.sinks)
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
            bar.update(reader.name, rows.bytes_read, reader.size, self.summary.tally[inlet.name, "in"])

    def _take(self, inlet: Inlet, fork: Fork, faults: list[Fault], time: int) -> None:
        """Each fault goes with the batch that it lies in, so that the mark can account for both."""
        file = self.mark.files[inlet.name]

        def faulty(last: float, pace: Pace) -> Work:
            some = [each for each in faults if file.row < each.number <= last]
            return self._rejected(inlet, some, time, pace)

        def process(part: Fork, pace: Pace) -> Transaction:
            return self._process(faulty(part.messages[-1].offset, pace), part, None, pace)

        for done, count in self._stepper.batches(fork, process, lambda done: done.size):
            file.row = fork.messages[count - 1].offset
            self._send(done)
        if faults and faults[-1].number > file.row:
            done = self._conclude(faulty(faults[-1].number, Pace()), Pace())
            file.row = faults[-1].number
            self._send(done)

    def _rejected(self, inlet: Inlet, faults: Sequence[Fault], time: int, pace: Pace) -> Work:
        rejection = Rejects(self.plan, pace, None)
        fork = _fork(inlet, [each.original for each in faults], [each.number for each in faults], time)
        failures = [Failure(row, inlet.name, RecordError(each.reason)) for row, each in enumerate(faults)]
        rejection.reject(inlet.name, fork, failures)
        rejection.work.tally[inlet.name, "in"] += len(faults)
        return rejection.work

    def _release(self) -> None:
        if not self.plan.stores:
            return
        moment = Moment([_place(each) for each in self.plan.inlets], final=True)
        if self.mark.releases:
            self._replay(None, Pace(), moment)
        else:
            done = self._process(Work(), None, moment, Pace())
            self.mark.releases = 1
            self._send(done)

    def _run(self, fork: Fork | None, moment: Moment | None, pace: Pace) -> Work:
        entry = fork.source if fork else None
        return self.processor.patiently(lambda: run(self.plan, entry, fork, moment=moment, pace=pace), pace)

    def _process(self, rejected: Work, fork: Fork | None, moment: Moment | None, pace: Pace) -> Transaction:
        work = self._run(fork, moment, pace)
        work.letters += rejected.letters
        work.tally.update(rejected.tally)
        work.troubles.absorb(rejected.troubles)
        return self._conclude(work, pace)

    def _conclude(self, work: Work, pace: Pace) -> Transaction:
        work.letters = sorted(map(self._numbered, work.letters), key=lambda each: each.message.offset)
        done = self.processor.conclude(work, pace)
        self.summary.add(work)
        self.mark.letters += len(work.letters)
        self.mark.rejected += len(work.letters)
        return done

    def _numbered(self, letter: Letter) -> Letter:
        """A row that could not be read says in words where it is."""
        inlet = next((each for each in self.plan.inlets if each.name == letter.step), None)
        if inlet is None:
            return letter
        return replace(letter, error=f"{unit_of(inlet.source)} {letter.message.offset}: {letter.error}")

    def _replay(self, fork: Fork | None, pace: Pace, moment: Moment | None = None) -> None:
        for delivery in self._run(fork, moment, pace).deliveries:
            if isinstance(delivery.outlet.sink, FileSink):
                self.processor.writers[delivery.outlet.name].write(
                    delivery.output.keys, delivery.output.values
                )
        for store in self.plan.stores.values():
            for table in store.tables.values():
                table.settle()

    def _send(self, done: Transaction) -> None:
        if self._feed:
            self._feed.add(done, self.mark)


def _batches(reader: Reader, after: int) -> Iterator[Rows]:
    """Only the first can meet an outage."""

    def start() -> Iterator[Rows]:
        batches = reader.batches(after=after, rows=MAX_RECORDS)
        return chain(list(islice(batches, 1)), batches)

    return patiently(start)


def _place(inlet: Inlet) -> Place:
    return Place(label_of(inlet.source), 0)


def _fork(inlet: Inlet, payloads: Sequence[bytes], numbers: Sequence[int], time: int) -> Fork:
    messages, places = list(map(_Row, payloads, repeat(time), numbers)), [_place(inlet)] * len(payloads)
    return Fork(messages, payloads, places, inlet.converter, KEY, inlet.name, original=True, verified=False)
