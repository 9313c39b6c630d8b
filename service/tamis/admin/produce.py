"""Sends lines to a topic."""

import asyncio
import os
from pathlib import Path

from tamis.admin.lines import line_blocks
from tamis.durations import now_ms
from tamis.errors import RunError
from tamis.output import Output
from tamis.threads import JobThread
from tamis.topics.contract import Broker, TopicInfo


async def send_lines(
    broker: Broker, topic: TopicInfo, path: Path | None, key: str | None, separator: str | None
) -> int:
    """Produce one record per line, and return the number sent.

    A line that cannot be sent ends the command, with an error that says how many were sent before it.
    """
    same_key = None if key is None else os.fsencode(key)
    sent, blocks, reader = 0, line_blocks(path), JobThread("tamis-input")
    while numbered := await asyncio.wrap_future(reader.submit(lambda: next(blocks, None))):
        values: list[bytes | None] = [line for _, line in numbered]
        keys, faults = [same_key] * len(values), {}
        for index, (_, line) in enumerate(numbered if separator else ()):
            keys[index], found, values[index] = line.partition(os.fsencode(separator or ""))
            if not found:
                faults[index] = f"it has no {separator!r}"
        faults = topic.misfits(_output(topic, keys, values)) | faults
        good = min(faults, default=len(values))
        if good:
            await broker.write([_output(topic, keys[:good], values[:good])])
        sent += good
        if faults:
            raise RunError(
                f"line {numbered[good][0]}: {faults[good]}. The {sent:,} records before it were sent"
            )
    return sent


def _output(topic: TopicInfo, keys: list[bytes | None], values: list[bytes | None]) -> Output:
    count = len(keys)
    return Output(topic.name, keys, values, [[]] * count, [now_ms()] * count, [0] * count)
