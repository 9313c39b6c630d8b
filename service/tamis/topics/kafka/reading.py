"""Reading outside any group."""

import time
from collections.abc import AsyncGenerator, Mapping

from tamis.errors import Unavailable
from tamis.records import Place
from tamis.topics.contract import Chunk
from tamis.topics.kafka.admin import Admin
from tamis.topics.kafka.cluster import PATIENCE_SECONDS, Cluster
from tamis.topics.kafka.fetcher import Fetcher

_NEVER = 2**63 - 1


async def read(
    cluster: Cluster, admin: Admin, starts: Mapping[Place, int], ends: Mapping[Place, int] | None
) -> AsyncGenerator[Chunk, None]:
    stops = dict.fromkeys(starts, _NEVER) if ends is None else ends
    left = {place: offset for place, offset in starts.items() if offset < stops[place]}
    while left:  # once more each time that retention overtakes the reader
        for place, span in (await admin.spans(list(left), settled=True)).items():
            if left[place] > span.end:
                raise Unavailable(f"{place} ends at offset {span.end}, before {left[place]}")
            if span.start > left[place]:
                yield _advance(left, Chunk(place, [], span.start, 0), stops[place])
        fetcher = Fetcher(cluster, left, left)
        try:
            since: dict[Place, float] = {}
            while left and not fetcher.out_of_range.keys() & left.keys():
                for chunk in await fetcher.poll(1):
                    if chunk.place not in left:
                        continue
                    if chunk.next_offset >= stops[chunk.place]:
                        fetcher.pause(chunk.place)
                    yield _advance(left, chunk, stops[chunk.place])
                now = time.monotonic()
                since = {place: since.get(place, now) for place in fetcher.trouble if place in left}
                for place, began in since.items():
                    if now - began > PATIENCE_SECONDS:
                        raise Unavailable(fetcher.trouble[place])
        finally:
            await fetcher.close()


def _advance(left: dict[Place, int], chunk: Chunk, stop: int) -> Chunk:
    """Note that a chunk was read, make its records, and cut it off at `stop`."""
    if chunk.next_offset < stop:
        left[chunk.place] = chunk.next_offset
        return Chunk(chunk.place, list(chunk.messages), chunk.next_offset, chunk.size)
    del left[chunk.place]
    return Chunk(chunk.place, [each for each in chunk.messages if each.offset < stop], stop, chunk.size)
