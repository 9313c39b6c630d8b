"""Sends lines to a topic."""

import asyncio
import codecs
import os
from collections.abc import AsyncIterator
from typing import BinaryIO

from tamis.durations import now_ms
from tamis.errors import RunError
from tamis.records import Output
from tamis.threads import JobThread
from tamis.topics.contract import TopicInfo, Topics

_READ_BYTES = 1 << 20


async def send_lines(
    topics: Topics, topic: TopicInfo, file: BinaryIO, key: str | None, separator: str | None
) -> int:
    """Gives the number sent. A line that cannot be sent ends the command, and the message says how far it came."""
    same_key = None if key is None else os.fsencode(key)
    sent = 0
    async for numbered in _lines(file, topic.max_record_bytes):
        values: list[bytes | None] = [line for _, line in numbered]
        keys, faults = [same_key] * len(values), {}
        for index, (_, line) in enumerate(numbered if separator else ()):
            keys[index], found, values[index] = line.partition(os.fsencode(separator or ""))
            if not found:
                faults[index] = f"it has no {separator!r}"
        faults = topic.misfits(_output(topic, keys, values)) | faults
        good = min(faults, default=len(values))
        if good:
            await topics.write([_output(topic, keys[:good], values[:good])])
        sent += good
        if faults:
            raise RunError(
                f"line {numbered[good][0]}: {faults[good]}. The {sent:,} records before it were sent"
            )
    return sent


def _output(topic: TopicInfo, keys: list[bytes | None], values: list[bytes | None]) -> Output:
    count = len(keys)
    return Output(topic.name, keys, values, [[]] * count, [now_ms()] * count, [0] * count)


async def _lines(file: BinaryIO, longest: int) -> AsyncIterator[list[tuple[int, bytes]]]:
    """The lines that are not blank, with their numbers, as soon as they have come."""
    reader, rest, number = JobThread("tamis-input"), b"", 1
    while True:
        data = await asyncio.wrap_future(reader.submit(lambda: os.read(file.fileno(), _READ_BYTES)))
        *lines, rest = (rest + data).split(b"\n")
        if not data or len(rest) > longest + _READ_BYTES:
            lines.append(rest)
        if lines and number == 1:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        if numbered := [
            (at, line.removesuffix(b"\r")) for at, line in enumerate(lines, number) if line.strip()
        ]:
            yield numbered
        if not data:
            return
        number += len(lines)
