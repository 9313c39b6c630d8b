"""Reading outside any group."""

import time
from collections.abc import AsyncGenerator, Mapping

from tamis.errors import Unavailable
from tamis.kafka.admin import Admin
from tamis.kafka.cluster import PATIENCE_SECONDS, Cluster
from tamis.kafka.fetcher import Fetcher
from tamis.records import TopicPartition
from tamis.topics.contract import Chunk

_NEVER = 2**63 - 1


async def read(
    cluster: Cluster,
    admin: Admin,
    starts: Mapping[TopicPartition, int],
    ends: Mapping[TopicPartition, int] | None,
) -> AsyncGenerator[Chunk, None]:
    stops = dict.fromkeys(starts, _NEVER) if ends is None else ends
    left = {tp: offset for tp, offset in starts.items() if offset < stops[tp]}
    while left:  # once more each time that retention overtakes the reader
        for tp, span in (await admin.spans(list(left), settled=True)).items():
            if left[tp] > span.end:
                raise Unavailable(f"{tp} ends at offset {span.end}, before {left[tp]}")
            if span.start > left[tp]:
                yield _advance(left, Chunk(tp, [], span.start, 0), stops[tp])
        fetcher = Fetcher(cluster, left, left)
        try:
            since: dict[TopicPartition, float] = {}
            while left and not fetcher.out_of_range.keys() & left.keys():
                for chunk in await fetcher.poll(1):
                    if chunk.tp not in left:
                        continue
                    if chunk.next_offset >= stops[chunk.tp]:
                        fetcher.pause(chunk.tp)
                    yield _advance(left, chunk, stops[chunk.tp])
                now = time.monotonic()
                since = {tp: since.get(tp, now) for tp in fetcher.trouble if tp in left}
                for tp, began in since.items():
                    if now - began > PATIENCE_SECONDS:
                        raise Unavailable(fetcher.trouble[tp])
        finally:
            await fetcher.close()


def _advance(left: dict[TopicPartition, int], chunk: Chunk, stop: int) -> Chunk:
    """Note that a chunk was read, make its records, and cut it off at `stop`."""
    if chunk.next_offset < stop:
        left[chunk.tp] = chunk.next_offset
        return Chunk(chunk.tp, list(chunk.messages), chunk.next_offset, chunk.size)
    del left[chunk.tp]
    return Chunk(chunk.tp, [each for each in chunk.messages if each.offset < stop], stop, chunk.size)
