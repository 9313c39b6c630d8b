"""Steps run in this process, with no topics, for the tests that need neither."""

from dataclasses import dataclass, field

from tamis.dataflow.document import Document
from tamis.dataflow.modules import Operators
from tamis.dataflow.project import build_project
from tamis.engine.intake import Intake
from tamis.engine.plan import build_plan
from tamis.engine.run import run
from tamis.engine.toolbox import Toolbox
from tamis.engine.work import Work
from tamis.records import Place, PlainMessage
from tamis.settings import Settings
from tamis.steps.stateful.memory import Moment
from tests.support.job import Seen, as_seen
from tests.support.topics import fetched, record_batches


@dataclass
class Outcome:
    work: Work = field(default_factory=Work)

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
        self.work.tally.update(other.work.tally)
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
        self.toolbox = Toolbox(project)
        self.plan = build_plan("main", self.toolbox, finite=finite, strict=strict)
        self.offsets = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.toolbox.close()

    def send(self, records, *, partition=0, moment=None, pace=None, topic="in", unread=False):
        """One batch. With `unread` it comes as it does from Kafka."""
        place, inlet = Place(topic, partition), self.plan.inlet_for(topic)
        messages = [
            PlainMessage(each.key, each.value, each.headers, each.timestamp, offset)
            for offset, each in enumerate(map(as_seen, records), self.offsets.get(place, 0))
        ]
        parts = [(place, messages)]
        if unread and messages:
            parts = [(place, each.messages) for each in fetched(place, record_batches(messages, 200))]
        work = run(self.plan, inlet.name, Intake(inlet, parts), moment=moment, pace=pace)
        self.offsets[place] = self.offsets.get(place, 0) + len(messages)
        for store in self.plan.stores.values():
            for table in store.tables.values():
                table.settle()
        return Outcome(work)

    def finish(self):
        """The end of the input."""
        outcome = Outcome()
        while True:
            outcome.add(self.send([], moment=Moment(list(self.offsets) or [Place("in", 0)], final=True)))
            if not any(step.behind for step in self.plan.stateful().values()):
                return outcome


def through(transforms, records, **options):
    """What one batch gives."""
    with Offline(transforms, **options) as service:
        outcome = service.send(records)
        return outcome.add(service.finish()) if options.get("finite") else outcome
