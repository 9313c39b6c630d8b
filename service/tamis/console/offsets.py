"""Shows and moves a service's offsets."""

from datetime import UTC, datetime
from typing import NamedTuple

from tamis.dataflow.model import Service, TopicSource
from tamis.dataflow.project import Project
from tamis.errors import ConfigError, suggestion
from tamis.records import Place
from tamis.topics.contract import Span, Topics


class Position(NamedTuple):
    committed: int | None
    span: Span

    @property
    def lag(self) -> int:
        return max(0, self.span.end - max(self.committed or 0, self.span.start))

    @property
    def is_out_of_range(self) -> bool:
        return self.committed is not None and not self.span.start <= self.committed <= self.span.end


async def positions(project: Project, topics: Topics, service: Service) -> dict[Place, Position]:
    """For the source topics that exist. It creates none."""
    declared = [project.flow.topics[each.id] for each in service.sources if isinstance(each, TopicSource)]
    committed, found = await topics.offsets(str(service.group)), {}
    for name in sorted(await topics.names()):
        if any(each.matches(name) and (each.name or project.is_foreign(name)) for each in declared):
            for place, span in sorted((await topics.spans(name)).items()):
                found[place] = Position(committed.get(place), span)
    return found


def choose(found: dict[Place, Position], topic: str | None, partition: int | None) -> dict[Place, Position]:
    names = sorted({place.topic for place in found})
    if not names:
        raise ConfigError("none of the service's source topics exists")
    if topic is not None and topic not in names:
        raise ConfigError(f"the service does not read {topic}{suggestion(topic, names)}")
    if topic is None and partition is not None and len(names) > 1:
        raise ConfigError(f"say which topic with --topic: {', '.join(names)}")
    chosen = {
        at: each
        for at, each in found.items()
        if topic in (None, at.topic) and partition in (None, at.partition)
    }
    if not chosen:
        raise ConfigError(f"{topic or names[0]} has no partition {partition}")
    return chosen


async def targets(topics: Topics, chosen: dict[Place, Position], to: str) -> dict[Place, int]:
    if to.lower() in ("beginning", "end"):
        return {place: each.span[to.lower() == "end"] for place, each in chosen.items()}
    if to.isascii() and to.isdigit():
        for place, (_, span) in chosen.items():
            if not span.start <= int(to) <= span.end:
                raise ConfigError(
                    f"{place} has offsets {span.start} to {span.end}, not {to}; --partition picks one"
                )
        return dict.fromkeys(chosen, int(to))
    try:
        time = datetime.fromisoformat(to)
    except ValueError:
        raise ConfigError(
            f"--to takes beginning, end, an offset or a time such as 2026-05-01T09:30Z, not {to!r}"
        ) from None
    timestamp = max(0, round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000))
    found: dict[Place, int] = {}
    for name in {place.topic for place in chosen}:
        found |= await topics.offsets_at(name, timestamp)
    return {place: found[place] for place in chosen}
