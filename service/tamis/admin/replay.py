"""Sends dead letters through the mended service, each once, from the fork at which it was kept."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

from tamis.admin.dead_letters import pending, replayed_key
from tamis.batch.batch import RecordBatch
from tamis.batch.metadata import with_value
from tamis.dataflow.defaults import is_path
from tamis.durations import now_ms
from tamis.errors import ConfigError, RunError
from tamis.formats.converters import KEPT, KEY
from tamis.records import PlainMessage, TopicPartition
from tamis.runtime import dead_letters as letters
from tamis.runtime.checkpoint import Checkpoint
from tamis.runtime.dead_letters import DeadLetter
from tamis.runtime.plan import SourceNode
from tamis.runtime.processor import Processor
from tamis.runtime.resources import Resources
from tamis.runtime.service_runner import provision
from tamis.runtime.stepper import Stepper
from tamis.runtime.topics import changelog
from tamis.runtime.topics.manager import TopicManager
from tamis.runtime.topics.progress import ensure_progress, exclusive_session, progress_record, replay_group
from tamis.threads import JobThread
from tamis.topics.contract import GroupSession, Start, Subscription

T = TypeVar("T")
Numbered = tuple[int, DeadLetter]


@dataclass
class Replayed:
    letters: int = 0
    published: int = 0
    failed: int = 0
    """These are dead letters again."""
    stuck: int = 0
    """These could not be tried: their entry is gone from the service, or their value from the source."""


async def replay(topic_manager: TopicManager, name: str) -> Replayed:
    """A service without state may keep running. One with state must be stopped: the replay takes its place
    in its group, which keeps anyone else from writing that state."""
    service = topic_manager.project.flow.services[name]
    if service.is_finite or is_path(str(service.dead_letters)):
        how = "mend the input and run it again" if service.is_finite else "a file may hold one letter twice"
        raise ConfigError(
            f"only dead letters from a topic, kept in a topic, can be replayed; for {name}, {how}"
        )
    sources, progress = await provision(topic_manager, service), await ensure_progress(topic_manager, service)
    thread, resources = JobThread("tamis-replay"), Resources(topic_manager.project, topic_manager)

    async def on_thread(function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(thread.submit(function))

    try:
        processor = await on_thread(lambda: Processor(name, resources, gives_up=True))
        subscription = Subscription(replay_group(service), {progress: Start()}, sole_owner=True)
        if stores := processor.plan.stores.values():
            subscription = Subscription(
                str(service.group), sources, not all(each.per_partition for each in stores)
            )
        async with exclusive_session(topic_manager.topics, subscription) as session:
            await changelog.restore(topic_manager.topics, processor.plan, session.positions, lambda *_: None)
            job = _Replay(topic_manager, processor, session)
            async for tp, found, next_offset in pending(topic_manager.topics, service):
                batches = job.batches([(offset, await job.whole(letter)) for offset, letter in found])
                while step := await on_thread(lambda: next(batches, None)):  # noqa: B023 (awaited at once)
                    await job.commit(tp, *step)
                if found:
                    await job.commit(tp, Checkpoint(), next_offset)
        await on_thread(processor.finish)
        return job.result
    finally:
        await asyncio.to_thread(resources.close)
        thread.close()


class _Replay:
    def __init__(self, topic_manager: TopicManager, processor: Processor, session: GroupSession) -> None:
        self.topic_manager, self.processor, self.plan, self.session = (
            topic_manager,
            processor,
            processor.plan,
            session,
        )
        self.stepper, self.result = Stepper(), Replayed()

    async def whole(self, letter: DeadLetter) -> DeadLetter:
        """A letter that was too large is completed from its source, if the record is still there."""
        tp, offset = letter.tp, letter.message.offset
        if letter.omitted and letter.form == "source" and await self.topic_manager.topics.describe(tp.topic):
            async with aclosing(self.topic_manager.topics.read({tp: offset}, {tp: offset + 1})) as chunks:
                for each in [
                    each async for chunk in chunks for each in chunk.messages if each.offset == offset
                ]:
                    if letter.omitted == "value":  # its key and headers may be a step's
                        return replace(letter, message=letter.message._replace(value=each.value), omitted="")
                    if letter.entry == letter.source:
                        message = PlainMessage(each.key, each.value, each.headers, each.timestamp, offset)
                        return replace(letter, message=message, omitted="")
        return letter

    def batches(self, found: Sequence[Numbered]) -> Iterator[tuple[Checkpoint, int]]:
        """Finished work, each with the offset of the first letter that it does not cover."""
        inlets = {each.name: each for each in self.plan.inlets}

        def way(each: Numbered) -> tuple[str, str, bool] | None:
            letter = each[1]
            fits = letter.entry in self.plan.segments and letter.source in inlets and not letter.omitted
            return (letter.entry, letter.source, letter.form == "source") if fits else None

        for entered, group in groupby(found, way):
            offsets, same = zip(*group)
            self.result.letters += len(same)
            if entered is None:
                self.result.stuck += len(same)
                kept = letters.as_output(same, self.topic_manager.known[str(self.plan.service.dead_letters)])
                yield Checkpoint([kept]), offsets[-1] + 1
                continue
            entry, source, original = entered
            for done, count in self.stepper.batches(
                _fork(same, inlets[source], original),
                lambda part, batch_context: self.processor.process(entry, part, None, batch_context),  # noqa: B023 (used at once)
                lambda done: done.size,
            ):
                yield done, offsets[count - 1] + 1

    async def commit(self, tp: TopicPartition, done: Checkpoint, next_offset: int) -> None:
        if self.session.revoked.is_set():
            raise RunError("a worker has joined the group, so the replay stopped; run it again for the rest")
        progress = progress_record(self.plan.service, replayed_key(tp), {"next": next_offset})
        await self.session.commit([*done.records(now_ms()), progress], {})
        for (step, what), count in done.counters.items():
            self.result.published += count * (what == "out" and step.startswith("sink:"))
            self.result.failed += count * (what == "dead")


def _fork(same: Sequence[DeadLetter], inlet: SourceNode, original: bool) -> RecordBatch:
    keys, messages, payloads = inlet.keys or KEY, [], []
    for letter in same:
        message, value = letter.message, letter.message.value
        message = message._replace(key=with_value(message.key, letter.key_json))
        if value is not None and letter.form in ("text", "bytes"):
            value = KEPT.encode(value.decode() if letter.form == "text" else value)
        messages.append(message if letter.entry == letter.source else message._replace(value=b""))
        payloads.append(value)
    converter = inlet.converter if original else KEPT.reader_of(payloads)
    partitions = [each.tp for each in same]
    return RecordBatch(messages, payloads, partitions, converter, keys, inlet.name, original, verified=False)
