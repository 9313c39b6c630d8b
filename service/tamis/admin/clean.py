"""Finds and removes what a dataflow's services have stored."""

from collections.abc import Sequence

from tamis.dataflow.project import Project
from tamis.errors import RunError, suggestion
from tamis.runtime.topics.changelog import changelog_topic
from tamis.runtime.topics.progress import progress_topic, replay_group
from tamis.topics.contract import Broker, marks_topic


async def leftovers(project: Project, topics: Broker, named: Sequence[str]) -> tuple[list[str], list[str]]:
    """Groups and topics. Internal topics are known by their exact names, as one group's may start another's."""
    existing = await topics.names()
    for name in set(named) - existing:
        raise RunError(f"there is no topic {name}{suggestion(name, existing)}")
    groups, names = [], list(named)
    for service in project.flow.services.values():
        for group in (str(service.group), replay_group(service)):
            if await topics.is_running(group):
                raise RunError(f"group {group} is running; stop it first")
            groups += [group] * bool(await topics.offsets(group))
            names.append(marks_topic(group))
        names += [f"{service.group}.dead-letters", progress_topic(service)]
        names += [changelog_topic(service, str(each.name)) for each in service.steps() if each.traits.state]
    return groups, [name for name in dict.fromkeys(names) if name in existing]


async def remove(topics: Broker, groups: Sequence[str], names: Sequence[str]) -> None:
    for group in groups:
        await topics.forget(group)
    for name in names:
        if await topics.describe(name):
            await topics.delete(name)
