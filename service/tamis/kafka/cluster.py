"""Request routing: cluster metadata, leader and coordinator lookup, the connection pool and retries."""

import asyncio
import enum
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, NamedTuple, TypeVar

from tamis.errors import ConfigError, Unavailable
from tamis.kafka import wire
from tamis.kafka.connection import REQUEST_SECONDS, Address, BrokerConnection
from tamis.kafka.errors import Busy, Code, OutcomeUnknown, RetriableError, UnknownTopic, check
from tamis.kafka.library import get_ip_port_afi
from tamis.kafka.security import Security
from tamis.records import TopicPartition
from tamis.retry import Backoff, retry_async
from tamis.secrets import scrub
from tamis.settings import Settings
from tamis.threads import cancel_all

T = TypeVar("T")

METADATA_SECONDS = 5.0
"""The maximum age of cached topic metadata: leaders, partition counts and configuration."""
RETRY_SECONDS = 15.0
_IDLE_SECONDS = 120.0  # gateways silently drop idle connections


class CoordinatorType(enum.IntEnum):
    """The key type of a FindCoordinator request."""

    GROUP = 0
    TRANSACTION = 1


class Metadata(NamedTuple):
    """A Metadata response: broker addresses by node id, the controller's id, and the topics' rows."""

    brokers: dict[int, Address]
    controller: int
    topics: list[tuple[int, str, bool, list[Any]]]


class Cluster:
    """Routes requests to brokers over pooled connections.

    Each request in flight has a connection to itself, so a long poll or a JoinGroup blocks nothing else.
    """

    def __init__(self, settings: Settings) -> None:
        self._addresses = _parse_brokers(settings.brokers or "")
        self._security = Security(settings)
        self._idle: dict[Address, list[tuple[BrokerConnection, float]]] = {}
        self._leaders: dict[str, tuple[list[Address | None], float]] = {}
        self._coordinators: dict[tuple[CoordinatorType, str], Address] = {}
        self._closed = False

    async def request(
        self, address: Address, api: wire.Api, *fields: Any, timeout: float = REQUEST_SECONDS
    ) -> Any:
        connection = self._take_idle(address) or await self._security.open(address)
        try:
            response = await connection.request(api, *fields, timeout=timeout)
        except OutcomeUnknown:
            self._close_idle(address)
            raise
        self._idle.setdefault(address, []).append((connection, time.monotonic()))
        if self._closed:
            self._close_idle(address)
        return response

    def _take_idle(self, address: Address) -> BrokerConnection | None:
        idle, now = self._idle.get(address, []), time.monotonic()
        while idle:
            connection, since = idle.pop()
            if not connection.closed and now < min(since + _IDLE_SECONDS, connection.auth_expires_at):
                return connection
            connection.close()
        return None

    def _close_idle(self, address: Address) -> None:
        for connection, _ in self._idle.pop(address, []):
            connection.close()

    async def request_any(self, api: wire.Api, *fields: Any) -> Any:
        """Send a request that is safe to repeat to each known broker, until one responds.

        A broker that fails moves to the end of the list.
        """
        reasons = []
        for address in list(self._addresses):
            try:
                return await self.request(address, api, *fields, timeout=REQUEST_SECONDS / 2)
            except (RetriableError, OutcomeUnknown) as error:
                reasons.append(str(error))
                self._addresses.remove(address)
                self._addresses.append(address)
                if isinstance(error, OutcomeUnknown):
                    await self._security.check_sasl_not_required(address)
        raise Unavailable("; ".join(sorted(reasons)[:3]))

    async def request_coordinator(
        self, kind: CoordinatorType, name: str, api: wire.Api, *fields: Any, timeout: float = REQUEST_SECONDS
    ) -> Any:
        """Send a request to a group or transaction coordinator.

        `name` is a group id, or a transactional id: the group id, a dot and a random suffix.
        """
        if not (address := self._coordinators.get((kind, name))):
            group = name if kind is CoordinatorType.GROUP else name.rpartition(".")[0]
            _, code, _, _, host, port = await self.request_any(wire.FIND_COORDINATOR, name, kind)
            check(code, f"find the {kind.name.lower()} coordinator of {group}", group=group)
            address = self._coordinators[kind, name] = Address(host, port)
        return await self.request(address, api, *fields, timeout=timeout)

    async def metadata(self, topics: list[str] | None) -> Metadata:
        """Fetch metadata for some topics, or for all if None. Never auto-creates a topic."""
        _, nodes, _, controller, found = await self.request_any(wire.METADATA, topics, False)
        brokers = {node: Address(host, port) for node, host, port, _ in nodes}
        if not brokers:
            raise RetriableError("Kafka is still starting")
        self._addresses += [address for address in brokers.values() if address not in self._addresses]
        return Metadata(brokers, controller, found)

    async def leaders(self, topic: str, max_age: float = METADATA_SECONDS) -> list[Address | None]:
        """Return the leader of each partition, or None for one that has no leader."""
        now = time.monotonic()
        if (known := self._leaders.get(topic)) and now - known[1] < max_age:
            return known[0]
        brokers, _, [(code, _, _, partitions)] = await self.metadata([topic])
        if code == Code.UNKNOWN_TOPIC_OR_PARTITION:
            self._leaders.pop(topic, None)
            raise UnknownTopic(topic)
        check(code, f"look up topic {topic}", needs="DESCRIBE (or READ or WRITE)", topic=topic)
        nodes = {number: node for _, number, node, *_ in partitions}
        leaders = [brokers.get(nodes.get(number, -1)) for number in range(len(nodes))]
        self._leaders[topic] = leaders, now
        return leaders

    async def route(self, partitions: Iterable[TopicPartition]) -> dict[Address | None, list[TopicPartition]]:
        """Group partitions by leader. Those without a leader are under None."""
        routes: dict[Address | None, list[TopicPartition]] = {}
        for topic, topic_partitions in wire.by_topic((tp, tp) for tp in partitions):
            leaders = await self.leaders(topic)
            for tp in topic_partitions:
                leader = leaders[tp.partition] if tp.partition < len(leaders) else None
                routes.setdefault(leader, []).append(tp)
        return routes

    async def for_each_leader(
        self,
        partitions: Iterable[TopicPartition],
        work: Callable[[Address, list[TopicPartition]], Coroutine[Any, Any, None]],
    ) -> None:
        routes = await self.route(partitions)
        if None in routes:
            raise RetriableError(f"partition {routes[None][0]} has no leader")
        await run_concurrently(
            *(work(address, leader_partitions) for address, leader_partitions in routes.items() if address)
        )

    def forget_routes(self) -> None:
        self._leaders.clear()
        self._coordinators.clear()

    async def retry(
        self, attempt: Callable[[], Awaitable[T]], *, seconds: float = RETRY_SECONDS, resend: bool = True
    ) -> T:
        """Retry retriable errors with backoff until the deadline. Fail at once if no broker is reachable.

        Without `resend`, a request whose outcome is unknown is not sent again: the first copy could still
        arrive.
        """
        return await retry_async(attempt, _RequestBackoff(self, seconds, resend=resend))

    def close(self) -> None:
        self._closed = True
        for address in list(self._idle):
            self._close_idle(address)


class _RequestBackoff(Backoff):
    """The retry policy of a request. Any error but a busy coordinator may mean that a leader has moved."""

    def __init__(self, cluster: Cluster, seconds: float, *, resend: bool) -> None:
        super().__init__(0.001, 0.25, factor=1.4, seconds=seconds)
        self._cluster, self._resend = cluster, resend

    def failed(self, error: Unavailable) -> None:
        if not isinstance(error, RetriableError | OutcomeUnknown):
            raise error
        if not isinstance(error, Busy):
            self._cluster.forget_routes()
            self.delay = max(self.delay, 0.01)
        if self.is_expired or (isinstance(error, OutcomeUnknown) and not self._resend):
            raise error


async def run_concurrently(*coroutines: Coroutine[Any, Any, None]) -> None:
    """Run coroutines concurrently. The first error cancels the others, and is raised.

    A TaskGroup would do so by cancelling the caller too. Python 3.11 does not always take that back, and the
    caller's next `asyncio.timeout` then raises CancelledError.
    """
    if len(coroutines) == 1:
        return await coroutines[0]
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel_all(*tasks)


def _parse_brokers(text: str) -> list[Address]:
    addresses = []
    for entry in text.replace(",", " ").split():
        try:
            host, port, _ = get_ip_port_afi(entry.rpartition("://")[2])
            host.encode("idna")
        except ValueError:
            host, port = "", 0
        if not host or "@" in host or not 0 < port < 65536:
            raise ConfigError(f"TAMIS_BROKERS: {scrub(entry.rpartition('@')[2])!r} is not host:port")
        addresses.append(Address(host, port))
    if not addresses:
        raise ConfigError("TAMIS_BROKERS names no broker: write host:port")
    return list(dict.fromkeys(addresses))
