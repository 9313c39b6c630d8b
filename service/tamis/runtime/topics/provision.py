"""Provisions the topics that a service needs, before each group session."""

from tamis.dataflow.defaults import is_path
from tamis.errors import ConfigError
from tamis.runtime.topics import changelog
from tamis.runtime.topics.manager import TopicManager
from tamis.topics.contract import Start
from tamis.topology.graph import Topology


async def provision(topic_manager: TopicManager, topology: Topology) -> tuple[Topology, dict[str, Start]]:
    """Create or wait for every topic, and read their configuration afresh.

    Gives the topology that fits the stored state, and the source topics.
    """
    service = topology.service
    sources = await topic_manager.sources(service)
    compacted = [name for name in sources if topic_manager.known[name].compacted]
    stops = [f"step {step.name}" for step in service.steps() if step.traits.stops_tombstones]
    stops += [f"the route to {sink.id}" for sink in service.topic_sinks if sink.route]
    if compacted and stops and service.tombstones is None:
        raise ConfigError(
            f"topic {compacted[0]} is compacted, so its tombstones are deletes, and they cannot simply pass "
            f"{stops[0]}. Say on the service what they should do: `tombstones: forward`, `drop` or `process`"
        )
    await topic_manager.sinks(service)
    if not is_path(str(service.dead_letters)):
        await topic_manager.dead_letters(str(service.dead_letters), list(sources))
    if not topology.bounded:
        topology = await changelog.as_stored(topic_manager, topology)
        await changelog.prepare(topic_manager, topology)
    return topology, sources
