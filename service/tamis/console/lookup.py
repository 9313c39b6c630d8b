"""Finds the topic that a command names."""

from tamis.dataflow.project import load_project
from tamis.engine.catalog import Catalog
from tamis.errors import ConfigError, RunError, suggestion
from tamis.settings import Settings
from tamis.topics.contract import TopicInfo, Topics
from tamis.topics.rules import is_topic_name


async def find_topic(topics: Topics, settings: Settings, name: str, *, create: bool) -> TopicInfo:
    """By its name, else by its id in the dataflow. Users' modules are loaded only if the name is not found."""
    if not is_topic_name(name):
        raise ConfigError(f"{name!r} cannot name a topic: use letters, digits, `.`, `_` and `-`")
    if info := await topics.describe(name):
        return info
    known = await topics.names()
    if settings.chain or settings.dataflow.exists():
        project = load_project(settings)
        declared = project.flow.topics
        topic = next((each for each in declared.values() if each.matches(name)), declared.get(name))
        if topic and (real := topic.name or (name if topic.matches(name) else None)):
            if info := await topics.describe(real):
                return info
            if create and settings.create_topics:
                return await Catalog(project, topics).declared(real, topic)
            raise RunError(f"topic {real} does not exist yet; `tamis run` creates it")
        known |= declared.keys()
    elif create and not settings.brokers:  # for a chain that another shell is about to run
        await topics.create(name, 1, {})
        return await find_topic(topics, settings, name, create=False)
    raise RunError(f"there is no topic {name}{suggestion(name, known)}")
