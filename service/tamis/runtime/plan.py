"""A service as a tree of segments.

A segment is a straight run of steps that give at most one record each. It starts at a fork: a source, a step
that multiplies records or keeps state, or a sink's own transforms. Its input is kept, so a segment is at once
the unit of copying, of dead letters and of replay.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tamis.dataflow.model import Service, SourceSettings, TopicSinkSettings, TopicSourceSettings, label_of
from tamis.dataflow.topics import Topic
from tamis.declarations import OnError
from tamis.formats.converters import Converter
from tamis.runtime.resources import Resources
from tamis.runtime.sink_encoder import SinkNode
from tamis.state.store import Store
from tamis.steps.base import Operator, OperatorContext, Step
from tamis.steps.calling.one_pass import OnePass, leading
from tamis.steps.stateful.memory import StatefulStep


@dataclass(frozen=True)
class Stage:
    name: str
    operator: Operator
    step: Step


@dataclass(frozen=True)
class Segment:
    """It ends in branches or in an outlet. `entry` is how a dead letter names it."""

    entry: str
    stages: Sequence[Stage]
    branches: Sequence["Segment"] = ()
    outlet: SinkNode | None = None
    passes: Mapping[int, OnePass] = field(default_factory=dict)
    """By the index of their first stage."""


@dataclass(frozen=True)
class SourceNode:
    """A source. `name` is both its segment's entry and its name in the counters."""

    name: str
    source: SourceSettings
    topic: Topic | None
    converter: Converter
    keys: Converter | None
    """None if the topic says nothing of its keys."""


@dataclass
class Plan:
    name: str
    service: Service
    inlets: list[SourceNode] = field(default_factory=list)
    outlets: list[SinkNode] = field(default_factory=list)
    stages: dict[str, Stage] = field(default_factory=dict)
    segments: dict[str, Segment] = field(default_factory=dict)
    stores: dict[str, Store] = field(default_factory=dict)
    """By step, in the order in which records meet the steps."""
    follows: dict[str, str] = field(default_factory=dict)
    """For an aggregate whose records come out of an earlier step's state: that step, which sets its clock."""
    last_ns: dict[str, int] = field(default_factory=dict)
    """How long each step took when it last ran alone. The time of a pass is shared out by that."""

    needs_keys: dict[str, str] = field(default_factory=dict)
    """By the steps that were planned as keeping keys: why one that changes a key must stop the service."""

    def inlet_for(self, topic: str) -> SourceNode | None:
        """A source that names the topic comes before one whose pattern matches it."""
        matching = [each for each in self.inlets if each.topic and each.topic.matches(topic)]
        return min(matching, key=lambda each: not (each.topic and each.topic.name), default=None)

    def policy(self, step: str) -> OnError:
        stage = self.stages.get(step)
        return (stage and stage.operator.error_policy) or self.service.on_error

    def stateful(self) -> dict[str, StatefulStep]:
        return {
            name: step for name in self.stores if isinstance(step := self.stages[name].step, StatefulStep)
        }


def end_names(service: Service) -> tuple[list[str], list[str]]:
    """The names of a service's sources and of its sinks, such as `source:orders`. A repeat gets a number."""
    seen: Counter[str] = Counter()

    def numbered(name: str) -> str:
        seen[name] += 1
        return name if seen[name] == 1 else f"{name}#{seen[name]}"

    sources = [numbered(f"source:{label_of(each)}") for each in service.sources]
    return sources, [numbered(f"sink:{label_of(each)}") for each in service.sinks]


def is_per_partition(service: Service, topics: dict[str, Topic], operator: Operator) -> bool:
    """Whether a step's state can be split by input partition: its key is the key that chose the partition."""
    first, *others = service.sources
    if (
        others
        or not isinstance(first, TopicSourceSettings)
        or topics[first.id].pattern
        or not operator.follows_key
    ):
        return False
    return not any(each.may_rekey for each in _earlier(service, operator))


def _earlier(service: Service, operator: Operator) -> list[Operator]:
    """The steps that all of a step's records have been through."""
    paths = [
        [*source.transforms, *service.transforms, *sink.transforms]
        for source in service.sources
        for sink in service.sinks
    ]
    names = [[each.name for each in path] for path in paths]
    before = [own[: own.index(operator.name)] for own in names if operator.name in own]
    return [each for each in service.steps() if all(each.name in own for own in before)]


def build_plan(name: str, resources: Resources, *, strict: bool = False, finite: bool | None = None) -> Plan:
    """Opens the resources and lookups that the steps need, so it blocks. `finite` overrides the sources'."""
    project = resources.project
    flow, serdes, service = project.flow, project.serdes, project.flow.services[name]
    plan, runner = Plan(name, service), resources.runner()
    for operator in service.steps():
        step = str(operator.name)
        if operator.keeps_state:
            per_partition = is_per_partition(service, flow.topics, operator)
            plan.stores[step] = Store(
                step, per_partition=per_partition, budget_mb=project.settings.state_memory_mb
            )
            for earlier in _earlier(service, operator) if per_partition else ():
                plan.needs_keys[str(earlier.name)] = (
                    f"the state of step {step} is split by the source's keys. Say `rekeys: true` on step "
                    f"{earlier.name}, and run once with --reset-state {step}"
                )
        if operator.operator == "aggregate" and (
            holders := [each for each in _earlier(service, operator) if each.holds]
        ):
            plan.follows[step] = str(holders[-1].name)
        ctx = OperatorContext(
            step,
            flow.context,
            runner,
            resource=lambda resource: resources.resource(resource, runner),
            lookup=lambda lookup: resources.lookup(lookup, runner),
            memory=plan.stores.get(step),
            follows=plan.follows.get(step),
            finite=service.is_finite if finite is None else finite,
            strict=strict,
        )
        plan.stages[step] = Stage(step, operator, operator.build(ctx))
    source_names, sink_names = end_names(service)
    plan.outlets = [
        SinkNode(label, sink, service, resources) for label, sink in zip(sink_names, service.sinks)
    ]
    for label, source in zip(source_names, service.sources):
        topic = flow.topics[source.id] if isinstance(source, TopicSourceSettings) else None
        keys = serdes.key(source.id) if isinstance(source, TopicSourceSettings) else None
        plan.inlets.append(SourceNode(label, source, topic, serdes.source(service, source), keys))
        _segment(plan, label, [*source.transforms, *service.transforms], None)
    return plan


def _segment(plan: Plan, entry: str, operators: Sequence[Operator], outlet: SinkNode | None) -> Segment:
    """`outlet` is None in the trunk, which every sink shares."""
    if entry in plan.segments:
        return plan.segments[entry]
    length = next((index + 1 for index, each in enumerate(operators) if each.forks), len(operators))
    stages = [plan.stages[str(each.name)] for each in operators[:length]]
    if outlet is None and len(plan.outlets) == 1 and not plan.outlets[0].sink.transforms:
        outlet = plan.outlets[0]
    branches: list[Segment] = []
    if stages and stages[-1].operator.forks:
        branches = [_segment(plan, f"after:{stages[-1].name}", operators[length:], outlet)]
    elif outlet is None:
        branches = [_segment(plan, each.name, each.sink.transforms, each) for each in plan.outlets]
    elif isinstance(outlet.sink, TopicSinkSettings) and outlet.sink.route and not entry.startswith("route:"):
        branches = [_segment(plan, f"route:{outlet.name.removeprefix('sink:')}", [], outlet)]
    plan.segments[entry] = Segment(entry, stages, branches, None if branches else outlet, _passes(stages))
    return plan.segments[entry]


def _passes(stages: Sequence[Stage]) -> dict[int, OnePass]:
    steps = [each.step for each in stages]
    calls_function = [getattr(each.operator, "function", None) is not None for each in stages]
    starts = [index for index in range(len(steps)) if index == 0 or not calls_function[index - 1]]
    return {index: found for index in starts if (found := leading(steps[index:], calls_function[index:]))}
