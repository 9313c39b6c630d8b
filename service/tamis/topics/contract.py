"""What the engine asks of topics. Kafka and the embedded log both keep it, under one test suite.

Every call runs on the main loop and ends in bounded time, unless it says that it waits. When the broker
cannot be reached, or the outcome is unknown, it raises `Unavailable`. What waiting cannot cure (a wrong
password, a missing ACL) is a `RunError` that says which. Readers see committed records only.
"""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from tamis.durations import now_ms
from tamis.errors import Unavailable
from tamis.records import Headers, Message, Output, TopicPartition

RECORD_OVERHEAD = 128
"""Bytes set aside for the framing of a record that travels in a batch of its own."""
_HEADER_OVERHEAD = 10
_CLOCK_SLACK_MS = 60_000


class PartitionsLost(Unavailable):
    """The partitions are another worker's now, or may be."""


@dataclass(slots=True)
class Chunk:
    """Consecutive records of one partition.

    `next_offset` is past any markers and aborted records that follow them, so a chunk may be empty.
    `size` is about how many bytes the records hold, uncompressed. From a lease, `messages` may be
    `Siftable`, and then each reading of them costs again.
    """

    tp: TopicPartition
    messages: Sequence[Message]
    next_offset: int
    size: int


class Span(NamedTuple):
    """A partition's first offset, and the one after the last that can be read."""

    start: int
    end: int


@dataclass(frozen=True)
class TopicInfo:
    """A topic and its effective configuration, under Kafka's names."""

    name: str
    partitions: int
    config: Mapping[str, str] = field(default_factory=dict)

    @property
    def compacted(self) -> bool:
        return "compact" in self.config.get("cleanup.policy", "delete")

    @property
    def max_record_bytes(self) -> int:
        return int(self.config.get("max.message.bytes", 1_048_588)) - RECORD_OVERHEAD

    def misfits(self, output: Output) -> dict[int, str]:
        """The records that this topic would refuse, by index, with the reason.

        Sent anyway, one of them would fail the same transaction for ever.
        """
        if not output.values:
            return {}
        earliest, latest = self._allowed_times()
        largest = max(map(len, filter(None, output.values)), default=0)
        largest += max(map(len, filter(None, output.keys)), default=0)
        largest += max(output.header_sizes(), default=0)
        if (
            largest <= self.max_record_bytes
            and earliest <= min(output.timestamps) <= max(output.timestamps) <= latest
            and not (self.compacted and None in output.keys)
        ):
            return {}
        reasons = {}
        for index, (key, value, headers, timestamp) in enumerate(
            zip(output.keys, output.values, output.headers, output.timestamps)
        ):
            if (size := record_size(key, value, headers)) > self.max_record_bytes:
                reasons[index] = (
                    f"the record has {size:,} bytes and topic {self.name} takes {self.max_record_bytes:,} "
                    "(max.message.bytes)"
                )
            elif key is None and self.compacted:
                reasons[index] = f"the record has no key and topic {self.name} is compacted"
            elif not earliest <= timestamp <= latest:
                limit = "before" if timestamp < earliest else "after"
                reasons[index] = (
                    f"timestamp {timestamp} is further from now than topic {self.name} allows "
                    f"(message.timestamp.{limit}.max.ms)"
                )
        return reasons

    def _allowed_times(self) -> tuple[int, int]:
        """-1 is Kafka's "no timestamp". The slack covers the time until the broker sees the record."""
        never = 2**63 - 1
        if self.config.get("message.timestamp.type") == "LogAppendTime":
            return -1, never
        now = now_ms()
        either = self.config.get("message.timestamp.difference.max.ms", never)
        before = int(self.config.get("message.timestamp.before.max.ms", either))
        after = int(self.config.get("message.timestamp.after.max.ms", either))
        return max(-1, now - before + min(_CLOCK_SLACK_MS, before // 2)), min(never, now + after)


def record_size(key: bytes | None, value: bytes | None, headers: Headers) -> int:
    return len(key or b"") + len(value or b"") + _headers_size(headers)


def _headers_size(headers: Headers) -> int:
    return sum(
        len(name.encode(errors="surrogateescape")) + len(value or b"") + _HEADER_OVERHEAD
        for name, value in headers
    )


@dataclass(frozen=True)
class Start:
    """Where a group that never read a partition starts: `value` records from its beginning or end, or at
    the offset `value`."""

    position: Literal["Beginning", "End", "Offset"] = "Beginning"
    value: int = 0


@dataclass(frozen=True)
class Subscription:
    """`sole_owner` gives every partition to one member; the others get empty leases and stand by.

    `atomic` commits in transactions even where at-least-once is asked for. It is for outputs that say what is
    done, such as state: written without their neighbours, they would make the next run skip those.
    """

    group: str
    sources: Mapping[str, Start]
    sole_owner: bool = False
    atomic: bool = False


class GroupSession(Protocol):
    """One span of owning some partitions, read from their committed offsets.

    After any error from `poll` or `commit` the lease is dead: release it, forget all uncommitted work and
    take the next one. That is the one recovery path. `poll` and `commit` may overlap each other, but
    neither overlaps itself.
    """

    positions: Mapping[TopicPartition, int]
    """The partitions held, blocked ones too, and where reading began."""
    revoked: asyncio.Event
    """Set when the group wants the partitions back. Commit finished work and release, within 10 seconds."""

    @property
    def blocked(self) -> Mapping[TopicPartition, str]:
        """Partitions that are not being read, and why: expired or deleted offsets, no leader, no broker."""

    async def poll(self, timeout: float) -> list[Chunk]:
        """Returns as soon as there is something, or the lease is revoked. Safe to cancel.

        What one call returns and what is fetched ahead are both bounded in bytes, whatever the lag, the
        compression and the partition count. Not polling for a long time does not cost the membership.
        """

    def pause(self, tp: TopicPartition) -> None:
        """`poll` returns nothing more for this partition until `resume`, and skips nothing."""

    def resume(self, tp: TopicPartition) -> None: ...

    def rewind(self, tp: TopicPartition, offset: int) -> None:
        """Have `poll` return this partition's records again, from an offset that it has passed."""

    def ends(self) -> Mapping[TopicPartition, int]:
        """The readable end of each partition as last heard, paused ones too. No I/O."""

    def stale_partitions(self) -> Set[TopicPartition]:
        """The partitions whose ends are old news, as after a freeze. They may have records waiting."""

    async def pack(self, output: Output) -> Output:
        """Something to `commit` in place of this output, which may be its records as they go on the wire.

        Packed while they are still in the processor's cache, they cost less, and their objects are freed in
        the order in which they were made, which keeps the heap quick for the next batch.
        """

    async def commit(self, outputs: Sequence[Output], positions: Mapping[TopicPartition, int]) -> None:
        """Publish the outputs and store the next offsets to read: all or nothing, and only while the
        partitions are still ours, also when `positions` is empty.

        At least once, the outputs are durable before the offsets are stored. On Kafka readers see the
        outputs a moment after this returns; `spans(settled=True)` covers them at once. A lease that reads
        no partition cannot be fenced, so it cannot publish.
        """

    async def release(self) -> None:
        """Never raises."""


class GroupMember(Protocol):
    async def session(self) -> GroupSession:
        """Waits for an assignment and for the last owner's open transaction to end. Safe to cancel."""

    async def leave(self) -> None:
        """Hand the partitions over at once. Never raises."""


class Broker(Protocol):
    async def names(self) -> set[str]: ...

    async def describe(self, topic: str) -> TopicInfo | None:
        """None if it does not exist. Never creates it."""

    async def create(self, topic: str, partitions: int, config: Mapping[str, str]) -> bool:
        """False if it was there already. Either way `describe` finds it afterwards."""

    async def delete(self, topic: str) -> None: ...

    async def spans(self, topic: str, *, settled: bool = False) -> dict[TopicPartition, Span]:
        """With `settled` the ends lie past transactions that are still open, so that a `read` up to them
        waits those out and misses no committed record. Restoring state needs that."""

    async def offsets_at(self, topic: str, timestamp: int) -> dict[TopicPartition, int]:
        """The first offset at or after a time, else the end."""

    def read(
        self, starts: Mapping[TopicPartition, int], ends: Mapping[TopicPartition, int] | None = None
    ) -> AsyncGenerator[Chunk, None]:
        """Read outside any group, up to `ends` or for ever. A start that retention has passed moves up."""

    async def write(self, outputs: Sequence[Output]) -> None:
        """Publish outside any group, durably and in order."""

    async def join(self, subscription: Subscription) -> GroupMember:
        """The source topics exist. Partitions that are added later revoke the lease."""

    async def offsets(self, group: str) -> dict[TopicPartition, int]:
        """The group's committed offsets."""

    async def is_running(self, group: str) -> bool: ...

    async def move(self, group: str, offsets: Mapping[TopicPartition, int]) -> None:
        """Set a stopped group's offsets. Raises RunError while it runs."""

    async def forget(self, group: str) -> None:
        """Make a stopped group new again: no offsets, no mark. Raises RunError while it runs."""

    async def close(self) -> None: ...


def marks_topic(group: str) -> str:
    """The compacted topic that tells a group whose offsets expired from a new one."""
    return f"{group}.marks"
