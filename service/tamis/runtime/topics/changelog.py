"""The changelog topics of a service's state: making them, checking that they still fit, reading them back."""

import logging
from collections.abc import Callable, Collection
from contextlib import aclosing
from operator import attrgetter
from typing import Any

from tamis.dataflow.model import Service
from tamis.durations import now_ms
from tamis.errors import ConfigError, RunError, check_format, suggestion
from tamis.formats import json
from tamis.records import Output, TopicPartition
from tamis.runtime.plan import Plan, is_per_partition
from tamis.runtime.topics.manager import TopicManager
from tamis.state.store import FORMAT_VERSION, HEADER_KEY
from tamis.steps.base import Operator
from tamis.steps.stateful.memory import MAX_ENTRY_BYTES
from tamis.topics.contract import Broker

log = logging.getLogger(__name__)
_CONFIG = {
    "cleanup.policy": "compact",
    "max.message.bytes": str(MAX_ENTRY_BYTES + (1 << 20)),
    # The open segment is never compacted, so it is kept small and rolled often.
    "segment.bytes": str(64 << 20),
    "segment.ms": str(4 * 3_600_000),
}
_key, _value = attrgetter("key"), attrgetter("value")


def changelog_topic(service: Service, step: str) -> str:
    return f"{service.group}.{step}.changelog"


async def _wanted_header(topic_manager: TopicManager, service: Service, operator: Operator) -> dict[str, Any]:
    per_partition = is_per_partition(service, topic_manager.project.flow.topics, operator)
    partitions = 1
    if per_partition:
        partitions = topic_manager.known[next(iter(await topic_manager.sources(service)))].partitions
    settings = {"operator": operator.operator, "per_partition": per_partition, "of": operator.state_settings}
    return {"version": FORMAT_VERSION, "partitions": partitions, "settings": settings}


async def _stored_header(topics: Broker, name: str) -> Any:
    first = TopicPartition(name, 0)
    span = (await topics.spans(name))[first]
    async with aclosing(topics.read({first: span.start}, {first: span.end})) as chunks:
        async for chunk in chunks:
            for message in chunk.messages:
                if message.key == HEADER_KEY and message.value:
                    return json.decode(message.value)
    return None


async def _start(topic_manager: TopicManager, name: str, header: dict[str, Any]) -> None:
    info = await topic_manager.ensure(name, header["partitions"], _CONFIG)
    if (
        not info.compacted
        or "delete" in info.config["cleanup.policy"]
        or info.partitions < header["partitions"]
    ):
        raise RunError(f"topic {name} needs cleanup.policy=compact and {header['partitions']} partitions")
    await topic_manager.topics.write(
        [Output(name, [HEADER_KEY], [json.encode(header)], [[]], [now_ms()], [0], 0)]
    )


async def _header_if_any(topic_manager: TopicManager, name: str) -> Any:
    return await _stored_header(topic_manager.topics, name) if await topic_manager.find(name) else None


async def prepare(topic_manager: TopicManager, service: Service) -> None:
    """A header is written before the group's first commit, so offsets without one mean that state was lost."""
    for operator in filter(attrgetter("keeps_state"), service.steps()):
        name = changelog_topic(service, str(operator.name))
        wanted, stored = (
            await _wanted_header(topic_manager, service, operator),
            await _header_if_any(topic_manager, name),
        )
        has_run = stored is not None or bool(await topic_manager.topics.offsets(str(service.group)))
        if stored is None and has_run:  # or another worker has started since we looked
            stored = await _header_if_any(topic_manager, name)
        if not has_run:
            await _start(topic_manager, name, wanted)
            continue
        if stored:
            check_format(f"topic {name}", stored["version"], FORMAT_VERSION)
        if reason := _misfit(name, stored, wanted):
            raise RunError(
                f"the state of step {operator.name} no longer fits: {reason}. "
                f"To go on with empty state, run once with --reset-state {operator.name}"
            )


def _misfit(topic: str, stored: Any, wanted: dict[str, Any]) -> str | None:
    if stored is None:
        return f"the service has run before, but its changelog {topic} is missing or empty"
    if stored["settings"] != wanted["settings"]:
        return f"its settings have changed from {json.encode(stored['settings']).decode()}"
    if stored["partitions"] != wanted["partitions"]:
        return f"the source had {stored['partitions']} partitions and now has {wanted['partitions']}"
    return None


async def reset(topic_manager: TopicManager, services: Collection[Service], steps: Collection[str]) -> None:
    """Empty the state of these steps."""
    stateful = [(service, each) for service in services for each in service.steps() if each.keeps_state]
    names = [str(each.name) for _, each in stateful]
    for step in set(steps) - set(names):
        raise ConfigError(f"--reset-state: no step with state is called {step!r}{suggestion(step, names)}")
    for service, operator in stateful:
        if operator.name in steps:
            if await topic_manager.topics.is_running(str(service.group)):
                raise RunError(f"stop the workers of group {service.group} before you reset their state")
            name, header = (
                changelog_topic(service, str(operator.name)),
                await _wanted_header(topic_manager, service, operator),
            )
            if await topic_manager.find(name):
                await topic_manager.topics.delete(name)
            await _start(topic_manager, name, header)
            log.info("emptied the state of step %s", operator.name)


async def restore(
    topics: Broker,
    plan: Plan,
    partitions: Collection[TopicPartition],
    progress: Callable[[str, int, int], None],
) -> None:
    """Load the state of these input partitions. `progress` hears each step's offsets read and in all."""
    for store in plan.stores.values():
        store.tables = {}
    for step, store in plan.stores.items() if partitions else ():
        name = changelog_topic(plan.service, step)
        wanted = {TopicPartition(name, tp.partition if store.per_partition else 0) for tp in partitions}
        spans = await topics.spans(name, settled=True)
        if not wanted <= spans.keys():
            raise RunError(
                f"the state of step {step} no longer fits its source; run once with --reset-state {step}"
            )
        at = {tp: spans[tp].start for tp in wanted}
        total = sum(spans[tp].end - start for tp, start in at.items())
        done = 0
        progress(step, done, total)
        async with aclosing(topics.read(dict(at), {tp: spans[tp].end for tp in wanted})) as chunks:
            async for chunk in chunks:
                entries = dict(zip(map(_key, chunk.messages), map(_value, chunk.messages)))
                store.table(chunk.tp.partition).restore(entries)
                store.check_budget()
                done, at[chunk.tp] = done + chunk.next_offset - at[chunk.tp], chunk.next_offset
                progress(step, min(done, total), total)
    for each in plan.stateful().values():
        each.begin()
