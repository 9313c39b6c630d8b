"""`tamis dead-letters replay`: reprocesses each dead letter once, from the segment in which it failed."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass

from tamis.admin.dead_letter_source import DeadLetterSource
from tamis.dataflow.defaults import is_path
from tamis.errors import ConfigError, RunError
from tamis.observe.counters import total
from tamis.runtime.checkpoint import Checkpoint
from tamis.runtime.commit_strategies import GroupCommit
from tamis.runtime.poll_loop import PollLoop
from tamis.runtime.processor import start_processor
from tamis.runtime.resources import Resources
from tamis.runtime.topics.manager import TopicManager
from tamis.runtime.topics.progress import ensure_progress, exclusive_session, replay_group
from tamis.runtime.topics.provision import provision
from tamis.topics.contract import Start, Subscription
from tamis.topology.planner import plan


@dataclass
class ReplayCounts:
    """The counters of one replay."""

    letters: int = 0
    published: int = 0
    failed: int = 0
    """Records that became dead letters again."""
    unreplayable: int = 0
    """Dead letters whose entry point is gone from the service, or whose value is gone from the source."""

    def committed(self, checkpoint: Checkpoint, seconds: float) -> None:
        self.published += total(checkpoint.counters, "out", "sink:")
        self.failed += total(checkpoint.counters, "dead")


async def replay(topic_manager: TopicManager, name: str) -> ReplayCounts:
    """Replay a service's dead letters.

    A stateless service may keep running. A stateful one must be stopped: the replay joins its consumer group,
    which fences other writers of that state.
    """
    topology, broker = plan(topic_manager.project, name), topic_manager.broker
    service, replayed = topology.service, ReplayCounts()
    if service.is_bounded or is_path(str(service.dead_letters)):
        how = "mend the input and run it again" if service.is_bounded else "a file may hold one letter twice"
        raise ConfigError(
            f"only dead letters from a topic, kept in a topic, can be replayed; for {name}, {how}"
        )
    topology, sources = await provision(topic_manager, topology)
    progress = await ensure_progress(topic_manager, service)
    subscription = Subscription(replay_group(service), {progress: Start()}, sole_owner=True)
    if topology.stateful_steps:
        subscription = Subscription(str(service.group), sources, topology.needs_sole_owner)
    async with AsyncExitStack() as closers:
        resources = Resources(topic_manager.project, topic_manager)
        closers.push_async_callback(asyncio.to_thread, resources.close)
        processor = await start_processor(topology, resources, gives_up=True)
        closers.push_async_callback(asyncio.to_thread, processor.close)
        session = await closers.enter_async_context(exclusive_session(broker, subscription))
        await processor.restore(broker, session.positions)
        source = DeadLetterSource(broker, topology)
        closers.push_async_callback(source.close)
        strategy = GroupCommit(session, service, resources.clock)
        await PollLoop(source, processor, strategy, replayed.committed).run(until=session.revoked.wait())
        if not source.exhausted:
            raise RunError("a worker has joined the group, so the replay stopped; run it again for the rest")
        await processor.thread.run(processor.finish)
    replayed.letters, replayed.unreplayable = source.count, source.unreplayable
    return replayed
