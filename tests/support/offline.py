"""Steps run in this process, with no topics, for the tests that need neither."""

from dataclasses import dataclass, field

from tamis.dataflow.document import Document
from tamis.dataflow.modules import Operators
from tamis.dataflow.project import build_project
from tamis.records import PlainMessage, TopicPartition
from tamis.runtime.checkpoint import BatchResult
from tamis.runtime.executor import run
from tamis.runtime.plan import build_plan
from tamis.runtime.resources import Resources
from tamis.runtime.source_batch import SourceBatch
from tamis.settings import Settings
from tamis.steps.stateful.memory import InputProgress
from tests.support.job import Seen, as_seen
from tests.support.topics import fetched, record_batches


@dataclass
class Outcome:
    work: BatchResult = field(default_factory=BatchResult)

    def sink(self, topic):
        return [
            Seen(*each)
            for delivery in self.work.deliveries
            if (out := delivery.output).topic == topic
            for each in zip(out.values, out.keys, out.headers, out.timestamps)
        ]

    @property
    def out(self):
        return self.sink("out")

    @property
    def raw(self):
        return [each.value for each in self.out]

    @property
    def values(self):
        return [each.json for each in self.out]

    @property
    def letters(self):
        return self.work.letters

    @property
    def errors(self):
        return [each.error for each in self.letters]

    def add(self, other):
        self.work.deliveries += other.work.deliveries
        self.work.letters += other.work.letters
        self.work.counters.update(other.work.counters)
        return self


class Offline:
    """The service `main`, from the topic `in` to `out`. A step's `uses` may be the function itself."""

    def __init__(
        self, transforms, *, topics=None, top=None, functions=None, finite=False, strict=False, **service
    ):
        ends = {"sources": [{"type": "topic", "id": "in"}], "sinks": [{"type": "topic", "id": "out"}]}
        flow = {
            "apiVersion": "0.5.0",
            "meta": {"name": "test"},
            "topics": {"in": {}, "out": {}} | (topics or {}),
            "services": {"main": ends | {"transforms": transforms} | service},
        }
        project = build_project(Document(flow | (top or {})), Operators(functions or {}), Settings())
        self.resources = Resources(project)
        self.plan = build_plan("main", self.resources, finite=finite, strict=strict)
        self.offsets = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resources.close()

    def send(self, records, *, partition=0, moment=None, batch_context=None, topic="in", unread=False):
        """One batch. With `unread` it comes as it does from Kafka."""
        tp, inlet = TopicPartition(topic, partition), self.plan.inlet_for(topic)
        messages = [
            PlainMessage(each.key, each.value, each.headers, each.timestamp, offset)
            for offset, each in enumerate(map(as_seen, records), self.offsets.get(tp, 0))
        ]
        parts = [(tp, messages)]
        if unread and messages:
            parts = [(tp, each.messages) for each in fetched(tp, record_batches(messages, 200))]
        work = run(
            self.plan, inlet.name, SourceBatch(inlet, parts), moment=moment, batch_context=batch_context
        )
        self.offsets[tp] = self.offsets.get(tp, 0) + len(messages)
        for store in self.plan.stores.values():
            for table in store.tables.values():
                table.settle()
        return Outcome(work)

    def finish(self):
        """The end of the input."""
        outcome = Outcome()
        while True:
            outcome.add(
                self.send(
                    [], moment=InputProgress(list(self.offsets) or [TopicPartition("in", 0)], final=True)
                )
            )
            if not any(step.behind for step in self.plan.stateful().values()):
                return outcome


def through(transforms, records, **options):
    """What one batch gives."""
    with Offline(transforms, **options) as service:
        outcome = service.send(records)
        return outcome.add(service.finish()) if options.get("finite") else outcome
