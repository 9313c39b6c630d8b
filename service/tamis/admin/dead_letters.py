"""Reads a service's dead letters, and groups them by cause."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass

from tamis.batch.dead_letter import DeadLetter
from tamis.dataflow.defaults import is_path
from tamis.dataflow.model import Service
from tamis.dataflow.project import Project
from tamis.errors import RecordError, RunError
from tamis.records import TopicPartition
from tamis.runtime.dead_letters import stored as letters
from tamis.runtime.topics.progress import read_progress
from tamis.topics.contract import Broker

_LITERALS = re.compile(r"""'[^']*'|"[^"]*"|\d[\d,.:TZ-]*""")
_MAX_CAUSES = 200


@dataclass
class Cause:
    """A group of dead letters with the same error, and the first of them."""

    first: DeadLetter
    count: int = 0


def replayed_key(tp: TopicPartition) -> str:
    return f"replayed {tp}"


async def pending(
    broker: Broker, service: Service, *, replayed_too: bool = False
) -> AsyncGenerator[tuple[TopicPartition, list[tuple[int, DeadLetter]], int], None]:
    """Read the dead letters not yet replayed, up to the topic's current end offset.

    For each chunk it yields the partition, the dead letters with their offsets, and the next offset.
    """
    topic = str(service.dead_letters)
    if not await broker.describe(topic):
        return
    progress = {} if replayed_too else await read_progress(broker, service)
    spans = await broker.spans(topic, settled=True)
    starts = {tp: progress.get(replayed_key(tp), {}).get("next", span.start) for tp, span in spans.items()}
    for tp in [tp for tp, span in spans.items() if starts[tp] > span.end]:
        starts[tp] = spans[tp].start  # the topic was deleted, and is a new one
    async with aclosing(broker.read(starts, {tp: span.end for tp, span in spans.items()})) as chunks:
        async for chunk in chunks:
            end = spans[chunk.tp].end
            found = [
                (message.offset, letters.from_message(message))
                for message in chunk.messages
                if message.offset < end
            ]
            ours = [(offset, letter) for offset, letter in found if letter and letter.group == service.group]
            yield chunk.tp, ours, min(chunk.next_offset, end)


async def _all_letters(
    project: Project, broker: Broker, service: Service, replayed_too: bool
) -> AsyncIterator[DeadLetter]:
    if not is_path(str(service.dead_letters)):
        async for _, found, _ in pending(broker, service, replayed_too=replayed_too):
            for _, letter in found:
                yield letter
    elif (path := project.settings.home / str(service.dead_letters)).exists():
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    if line.strip() and (letter := letters.from_line(line)).group == service.group:
                        yield letter
                except (RecordError, KeyError, TypeError, ValueError):
                    raise RunError(f"{path}:{number}: this line is not a dead letter") from None


async def causes(project: Project, broker: Broker, service: Service, *, replayed_too: bool) -> list[Cause]:
    """Group dead letters by cause, the commonest first.

    Errors that differ only in their numbers and quoted values are one cause.
    """
    found: dict[tuple[str, str, str], Cause] = {}
    async for letter in _all_letters(project, broker, service, replayed_too):
        kind = letter.error.partition(":")[0] if letter.raised_at else _LITERALS.sub("", letter.error)
        key = letter.step, letter.raised_at, kind
        if key not in found and len(found) >= _MAX_CAUSES:
            key = letter.step, "", ""
        found.setdefault(key, Cause(letter)).count += 1
    return sorted(found.values(), key=lambda cause: -cause.count)
