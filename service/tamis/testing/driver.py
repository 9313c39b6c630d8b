"""A service on scratch state: it runs as it would for real, and writes nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tamis.batch.batch import Failure, RecordBatch
from tamis.batch.signals import BatchContext
from tamis.coercion import convert_fields
from tamis.dataflow.model import FileSourceSettings, label_of
from tamis.dataflow.project import Project
from tamis.dataflow.serdes import SerdeResolver, named_types
from tamis.declarations import OnError
from tamis.errors import ConfigError, RecordError, suggestion
from tamis.formats import json
from tamis.formats.converters import JSON
from tamis.records import Message, PlainMessage, TopicPartition
from tamis.runtime.checkpoint import BatchResult
from tamis.runtime.dead_letters import DeadLetter
from tamis.runtime.error_handler import ErrorHandler
from tamis.runtime.executor import run
from tamis.runtime.observer import Observer
from tamis.runtime.plan import Plan, SourceNode, build_plan
from tamis.runtime.resources import Resources
from tamis.runtime.source_batch import SourceBatch
from tamis.runtime.stepper import Stepper
from tamis.steps.stateful.memory import InputProgress, StatefulStep
from tamis.steps.stateful.windows import Unwindowed
from tamis.testing.results import Result, is_local, results_of


@dataclass
class Outcome:
    results: list[Result] = field(default_factory=list)
    failures: list[DeadLetter] = field(default_factory=list)
    """Whatever `on_error` says; `Scratch.policy` tells what would become of each."""

    def add(self, later: "Outcome") -> "Outcome":
        self.results += later.results
        self.failures += later.failures
        return self


class _WithoutRegistry(Project):
    @cached_property
    def serdes(self) -> SerdeResolver:
        return SerdeResolver(self.flow, named_types(self.flow))


def offline_resources(project: Project) -> Resources:
    """For a run that reads no topic. It needs no Schema Registry, as Avro topics hold JSON there."""
    return Resources(_WithoutRegistry(project.flow, project.functions, project.settings))


class _Rehearsal(Plan):
    def policy(self, step: str) -> OnError:
        """No failure is skipped or ends the run, so that each can be shown."""
        return "dead-letter"

    def stateful(self) -> dict[str, StatefulStep]:
        """Running totals went out with each record, and must not come again at the end."""
        steps = super().stateful()
        return {name: each for name, each in steps.items() if not isinstance(each, Unwindowed) or each.finite}


class TestDriver:
    """Its calls block. No partition ever counts as idle, so the wall clock closes no window."""

    def __init__(
        self, resources: Resources, service: str, *, strict: bool, observer: Observer | None = None
    ) -> None:
        real = build_plan(service, resources, strict=strict)
        self.plan, self.policy, self.observer = _Rehearsal(**vars(real)), real.policy, observer
        self.partitions: set[TopicPartition] = set()
        """Windows wait for the slowest of these. Add those that are still to give their first record."""
        for outlet in self.plan.outlets:
            if outlet.route:
                outlet.topic_manager = None  # with one, a route creates its topics
            if not is_local(outlet.converter):
                outlet.converter = JSON
            if outlet.keys and not is_local(outlet.keys):
                outlet.keys = JSON

    def inlet_of(self, topic: str) -> SourceNode | None:
        """The source of the records that say they are from this topic, file or table."""
        own = (each for each in self.plan.inlets if not each.topic and partition_of(each).topic == topic)
        return self.plan.inlet_for(topic) or next(own, None)

    def source(self, name: str | None) -> tuple[SourceNode, TopicPartition]:
        """Where records that a user wrote go in. `name` is a source's id or path, or a topic that it reads."""
        inlets = {label_of(each.source): each for each in self.plan.inlets}
        if name is None and len(self.plan.inlets) == 1:
            name = next(iter(inlets))
        if name is None:
            raise ConfigError(f"say which source the records come from: {', '.join(inlets)}")
        if inlet := inlets.get(name):
            tp = partition_of(inlet)
        elif inlet := self.inlet_of(name):
            tp = TopicPartition(name, 0)
        else:
            hint = suggestion(name, inlets) or f"; it has {', '.join(inlets)}"
            raise ConfigError(f"the service {self.plan.name} has no source {name!r}{hint}")
        if not is_local(inlet.converter):
            inlet = replace(inlet, converter=JSON)
        return replace(inlet, keys=JSON) if inlet.keys and not is_local(inlet.keys) else inlet, tp

    def send(self, inlet: SourceNode, tp: TopicPartition, messages: Sequence[Message]) -> Outcome:
        """One batch. Raises `PausePartition` where a function asks for that."""
        self.partitions.add(tp)
        return self._run(SourceBatch(inlet, [(tp, messages)]).fork(), BatchContext())

    def send_written(
        self,
        inlet: SourceNode,
        tp: TopicPartition,
        messages: Sequence[PlainMessage],
        *,
        patiently: bool = False,
    ) -> Outcome:
        """Records that a user wrote. For a file they stand for rows, which the source's `schema` types."""
        schema = inlet.source.schema_ if isinstance(inlet.source, FileSourceSettings) else {}
        converters = {name: each.converter() for name, each in schema.items()}
        outcome, typed = Outcome(), []
        for message in messages:
            try:
                typed.append(_typed(message, converters) if converters else message)
            except RecordError as error:
                outcome.add(self.refuse(inlet, tp, message, error))
        return outcome.add((self.send_patiently if patiently else self.send)(inlet, tp, typed))

    def send_patiently(self, inlet: SourceNode, tp: TopicPartition, messages: Sequence[Message]) -> Outcome:
        """In batches of a fitting size. A wait is sat out, for a minute at most."""
        self.partitions.add(tp)
        outcome, fork = Outcome(), SourceBatch(inlet, [(tp, messages)]).fork()
        for part, _ in Stepper().batches(fork, self._run, lambda each: len(each.results)):
            outcome.add(part)
        return outcome

    def refuse(self, inlet: SourceNode, tp: TopicPartition, message: Message, error: RecordError) -> Outcome:
        """A row that its source could not read."""
        one, fork = (
            ErrorHandler(self.plan, BatchContext(), self.observer),
            SourceBatch(inlet, [(tp, [message])]).fork(),
        )
        one.reject(inlet.name, fork, [Failure(0, inlet.name, error)])
        return self._kept(one.work)

    def finish(self) -> Outcome:
        """The input has ended: open windows and held records come out."""
        return self._release(self.partitions or {partition_of(self.plan.inlets[0])}, final=True)

    def _run(self, fork: RecordBatch, batch_context: BatchContext) -> Outcome:
        work = run(self.plan, fork.source, fork, batch_context=batch_context, observer=self.observer)
        return self._kept(work).add(self._release(self.partitions, final=False))

    def _release(self, partitions: Collection[TopicPartition], *, final: bool) -> Outcome:
        outcome, steps = Outcome(), self.plan.stateful().values()
        moment, behind = InputProgress(partitions, lagging=partitions, final=final), bool(steps)
        while behind and (final or not self.plan.service.is_finite):
            outcome.add(self._kept(run(self.plan, None, None, moment=moment, observer=self.observer)))
            behind = any(step.behind for step in steps)
        return outcome

    def _kept(self, work: BatchResult) -> Outcome:
        for store in self.plan.stores.values():
            for table in store.tables.values():
                table.settle()
        if self.observer:
            self.observer.keep()
        return Outcome([result for each in work.deliveries for result in results_of(each)], work.letters)


def partition_of(inlet: SourceNode) -> TopicPartition:
    return TopicPartition((inlet.topic and inlet.topic.name) or inlet.name.removeprefix("source:"), 0)


def _typed(message: PlainMessage, converters: Mapping[str, Callable[[Any], Any]]) -> PlainMessage:
    if not isinstance(row := json.decode(message.value or b"null"), dict):
        raise RecordError("`schema` types fields, and this value is not an object")
    convert_fields(row, converters)
    return message._replace(value=json.encode(row))
