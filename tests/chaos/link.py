"""A network that can fail: loopback proxies between workers and brokers."""

import asyncio
import threading
import time
from contextlib import contextmanager, suppress

import uvloop

from tests.support.cluster import Cluster

IMPATIENT = {
    "group.min.session.timeout.ms": 1000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 250,
    "broker.heartbeat.interval.ms": 400,
    "broker.session.timeout.ms": 3000,
    "leader.imbalance.check.interval.seconds": 5,
    "num.network.threads": 1,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    # A killed broker reads its open segments again as it starts.
    "log.segment.bytes": 8 << 20,
    "log.flush.offset.checkpoint.interval.ms": 2000,
}
"""Broker settings that shorten the waits after a fault. None changes what is guaranteed."""


class Link:
    """One proxy for each broker. Each fault is a context manager, and lasts as long as its block."""

    def __init__(self, targets):
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._writers = set()
        self._refusing = self._deaf = self._stalled = False
        self._delay = 0.0
        self._servers = [self._call(self._listen(*target.split(":"))) for target in targets]
        self.addresses = [f"127.0.0.1:{each.sockets[0].getsockname()[1]}" for each in self._servers]
        self.brokers = ",".join(self.addresses)

    @contextmanager
    def cut(self):
        """Connections are reset, and new ones too."""
        with self._set("_refusing", True):
            self._call(self._reset())
            yield

    @contextmanager
    def losing_answers(self):
        """Requests take effect, and nobody hears of it."""
        with self._set("_deaf", True):
            yield
            self._call(self._reset())

    def stalled(self):
        """Silence. What was sent meanwhile arrives afterwards, even if its sender has hung up."""
        return self._set("_stalled", True)

    def delayed(self, seconds):
        return self._set("_delay", seconds)

    def close(self):
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @contextmanager
    def _set(self, name, value):
        usual = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, usual)

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _listen(self, host, port):
        async def serve(reader, writer):
            ends = [writer]
            self._writers.add(writer)
            with suppress(OSError, asyncio.CancelledError):
                if not self._refusing:
                    answers, broker = await asyncio.open_connection(host, int(port))
                    ends.append(broker)
                    await asyncio.gather(self._pump(reader, broker, False), self._pump(answers, writer, True))
            self._writers.discard(writer)
            for each in ends:
                each.close()

        return await asyncio.start_server(serve, "127.0.0.1", 0)

    async def _pump(self, reader, writer, is_answer):
        with suppress(OSError):
            while data := await reader.read(1 << 20):
                arrived = time.monotonic()
                while self._stalled or time.monotonic() < arrived + self._delay:
                    await asyncio.sleep(0.01)
                if writer.is_closing() or (is_answer and self._deaf):
                    continue
                writer.write(data)
                await writer.drain()
        writer.close()

    async def _reset(self):
        for writer in list(self._writers):
            writer.transport.abort()

    async def _close(self):
        for server in self._servers:
            server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)


class LinkedCluster(Cluster):
    """Each link has a listener of its own, which names the link's proxies as the brokers' addresses.

    So a worker that starts from `link.brokers` stays on that link. `brokers` is the direct way.
    """

    def __init__(self, folder, size=1, links=1, **options):
        names = [f"LINK{number}" for number in range(links)]
        properties = IMPATIENT | {"min.insync.replicas": min(2, size)}
        super().__init__(folder, size, properties, listeners=dict.fromkeys(names, "PLAINTEXT"), **options)
        self.links = [Link(self.addresses[name].split(",")) for name in names]
        for index, (node, port) in enumerate(self.ports.items()):
            named = [f"{name}://{link.addresses[index]}" for name, link in zip(names, self.links)]
            with self._config(node).open("a") as config:
                print(f"advertised.listeners=PLAINTEXT://127.0.0.1:{port}", *named, sep=",", file=config)

    def node_behind(self, address):
        return next(link.addresses.index(address) + 1 for link in self.links if address in link.addresses)

    def __exit__(self, *details):
        super().__exit__(*details)
        for link in self.links:
            link.close()
