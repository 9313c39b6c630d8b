"""A user's project folder, driven through the real command line, on either kind of topics."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import urllib.error
import urllib.request
import uuid
from contextlib import aclosing
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from tamis.output import Output
from tamis.runtime.topics.connect import open_broker
from tamis.settings import Settings
from tests.support.machine import eventually

TAMIS = [sys.executable, "-m", "tamis"]


class Seen(NamedTuple):
    """A record to send, or one that was read."""

    value: bytes | None
    key: bytes | None = None
    headers: list = []
    timestamp: int = 1_767_225_600_000
    partition: int | None = None

    @property
    def json(self):
        return json.loads(self.value)

    def header(self, name):
        return dict(self.headers)[name].decode()


def as_seen(record):
    """A `Seen`, bytes, None for a tombstone, or a value to write as JSON."""
    if isinstance(record, Seen):
        return (
            record
            if isinstance(record.value, bytes | None)
            else record._replace(value=as_seen(record.value).value)
        )
    return Seen(record if isinstance(record, bytes | None) else json.dumps(record).encode())


class Running:
    """A `tamis run` in the background."""

    def __init__(self, job, arguments, env):
        self.log_file = job.folder / f"run-{uuid.uuid4().hex[:6]}.log"
        with self.log_file.open("wb") as log:
            command = [*job.command, "run", *arguments]
            self.process = subprocess.Popen(
                command, cwd=job.folder, env=job.env | env, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def url(self):
        def logged():
            assert self.process.poll() is None, self.log
            return re.search(r"http://127\.0\.0\.1:\d+", self.log)

        return eventually(logged, "the HTTP API")[0]

    def get(self, path, headers=None):
        """The status code and the body."""
        try:
            with urllib.request.urlopen(
                urllib.request.Request(self.url + path, headers=headers or {})
            ) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def status(self):
        """Of the first service."""
        return next(iter(json.loads(self.get("/status")[1])["services"].values()))

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        lines = [line for line in self.get("/metrics")[1].splitlines() if line.startswith(name + "{")]
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(float(line.rpartition(" ")[2]) for line in lines if all(each in line for each in wanted))

    def ready(self):
        eventually(lambda: self.get("/readyz")[0] == 200, "readiness")
        return self

    def stop(self, how=signal.SIGTERM):
        """The exit code."""
        self.process.send_signal(how)
        return self.process.wait(60)


class Job:
    """In the dataflow, and in the names given here, `@` stands for a prefix that no other test uses."""

    def __init__(self, folder, brokers=None):
        self.folder, self.brokers, self.prefix = folder, brokers, f"t{uuid.uuid4().hex[:10]}"
        self.command = TAMIS
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TAMIS_")}
        self.env |= {"TAMIS_HTTP_PORT": "0", "TAMIS_BROKERS": brokers or ""}
        self._started = []

    def name(self, text):
        return re.sub(r"(?<!\w)@(?!tamis|dataclass)", self.prefix, text)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.name(textwrap.dedent(text)) if name.endswith(".yaml") else textwrap.dedent(text))

    def operators(self, code):
        self.write("operators/mine.py", "import tamis\n" + textwrap.dedent(code))

    def service(self, transforms, topics=None, top=None, **settings):
        """The usual dataflow: the service `main`, with the group `@.main`, from `@in` to `@out`."""
        service = {"sources": [{"type": "topic", "id": "@in"}], "sinks": [{"type": "topic", "id": "@out"}]}
        flow = {
            "apiVersion": "0.5.0",
            "meta": {"name": "@"},
            "topics": {"@in": {}, "@out": {}} | (topics or {}),
            "services": {"main": service | {"transforms": transforms} | settings},
        }
        self.write("dataflow.yaml", json.dumps(flow | (top or {}), indent=1))

    def tamis(self, *arguments, input=None, code=0, **env):
        """Run a command to its end, and check its exit code."""
        command = [*self.command, *map(self.name, arguments)]
        env = self.env | {name: self.name(value) for name, value in env.items()}
        done = subprocess.run(
            command, cwd=self.folder, env=env, input=input or "", capture_output=True, text=True, timeout=180
        )
        assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def drain(self, *arguments, **options):
        return self.tamis("run", "--until-idle", *arguments, **options)

    def start(self, *arguments, **env):
        self._started.append(
            Running(self, arguments, {name: self.name(value) for name, value in env.items()})
        )
        return self._started[-1]

    def close(self):
        for each in self._started:
            if each.process.poll() is None:
                each.process.send_signal(signal.SIGCONT)
                each.process.kill()
                each.process.wait()

    def on_topics(self, use):
        """Call an async function with tamis's own `Broker`."""

        async def main():
            topics = await open_broker(Settings(brokers=self.brokers, data_dir=self.folder / ".tamis"))
            try:
                return await use(topics)
            finally:
                await topics.close()

        return asyncio.run(main())

    def describe(self, topic):
        return self.on_topics(lambda topics: topics.describe(self.name(topic)))

    def create(self, topic, partitions=1, **config):
        """In the names of settings, `_` stands for `.`."""
        config = {name.replace("_", "."): str(value) for name, value in config.items()}
        self.on_topics(
            lambda topics: topics.create(self.name(topic), partitions, {"retention.ms": "-1"} | config)
        )

    def produce(self, topic, records):
        """On Kafka another client sends them. A missing topic is created with one partition."""
        name, records = self.name(topic), list(map(as_seen, records))
        if not self.describe(topic):
            self.create(topic)
        if self.brokers:
            return self._produce_to_kafka(name, records)
        outputs = [
            Output(name, [each.key], [each.value], [each.headers], [each.timestamp], [0], each.partition)
            for each in records
        ]
        return self.on_topics(lambda topics: topics.write(outputs))

    def _produce_to_kafka(self, name, records):
        errors = []
        settings = {"partitioner": "murmur2", "enable.idempotence": True, "queue.buffering.max.messages": 0}
        producer = Producer(
            {"bootstrap.servers": self.brokers, "log_level": 0, "message.max.bytes": 20 << 20} | settings
        )
        for each in records:
            partition = each.partition if each.partition is not None else 0 if each.key is None else -1
            producer.produce(
                name, each.value, each.key, partition, lambda error, _: error and errors.append(error),
                timestamp=each.timestamp, headers=each.headers,
            )  # fmt: skip
        assert producer.flush(60) == 0 and not errors, errors[:1]

    def consume(self, topic):
        """The committed records, partition by partition. On Kafka another client reads them."""
        name = self.name(topic)

        async def read(topics):
            spans = await topics.spans(name)
            starts, ends = ({tp: span[side] for tp, span in spans.items()} for side in (0, 1))
            async with aclosing(topics.read(starts, ends)) as chunks:
                return [
                    Seen(each.value, each.key, each.headers, each.timestamp, chunk.tp.partition)
                    async for chunk in chunks
                    for each in chunk.messages
                ]

        found = self._consume_from_kafka(name) if self.brokers else self.on_topics(read)
        return sorted(found, key=lambda each: each.partition)

    def _consume_from_kafka(self, name):
        settings = {"group.id": "reader", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer(
            {"bootstrap.servers": self.brokers, "log_level": 0, "fetch.wait.max.ms": 10} | settings
        )
        partitions = set(consumer.list_topics(name, timeout=30).topics[name].partitions)
        consumer.assign([TopicPartition(name, each, OFFSET_BEGINNING) for each in partitions])
        found = []
        while partitions:
            each = consumer.poll(60)
            assert each is not None, f"no end of topic {name}"
            if each.error() is None:
                found.append(
                    Seen(
                        each.value(), each.key(), each.headers() or [], each.timestamp()[1], each.partition()
                    )
                )
            elif each.error().code() == KafkaError._PARTITION_EOF:
                partitions.discard(each.partition())
        consumer.close()
        return found

    def values(self, topic):
        return [each.json for each in self.consume(topic)]

    def wait_for(self, topic, count):
        """The topic's records, once there are this many."""

        def enough():
            found = self.consume(topic) if self.describe(topic) else []
            return len(found) >= count and found

        return eventually(enough, f"{count} records in {topic}")
