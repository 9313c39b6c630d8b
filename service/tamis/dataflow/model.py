"""The dataflow, as YAML and `Flow` both describe it."""

import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from tamis.connectors import settings
from tamis.dataflow.lookups import Lookup
from tamis.dataflow.topics import Consumer, ConverterName, Topic, TopicName
from tamis.dataflow.types import Type
from tamis.declarations import Model, Name, OnError, scope_of
from tamis.errors import suggestion
from tamis.steps import operators
from tamis.steps.base import Operator
from tamis.steps.expressions import Expr

if TYPE_CHECKING:
    AnyOperator = Operator
else:
    AnyOperator = Annotated[
        functools.reduce(operator.or_, operators().values()), Field(discriminator="operator")
    ]

Tombstones = Literal["forward", "drop", "process"]
Transforms = Annotated[
    list[AnyOperator], BeforeValidator(lambda steps: [] if steps is None else steps), Field(max_length=500)
]


def _declared(topic: str, info: ValidationInfo) -> str:
    topics = scope_of(info).topics
    if topic not in topics:
        raise ValueError(f"no topic {topic!r} under `topics`{suggestion(topic, topics)}")
    return topic


TopicId = Annotated[str, AfterValidator(_declared)]


class _End(Model):
    transforms: Transforms = Field([], description="Steps for this source's or sink's records alone")


class TopicSourceSettings(_End):
    type: Literal["topic"]
    id: TopicId


class TopicSinkSettings(_End):
    type: Literal["topic"]
    id: TopicId
    route: Expr | None = Field(
        None, description="For a topic with a `pattern`: the name of each record's topic"
    )


class FileSourceSettings(settings.FileSourceSettings, _End):
    pass


class SqlSourceSettings(settings.SqlSourceSettings, _End):
    pass


class FileSinkSettings(settings.FileSinkSettings, _End):
    pass


class SqlSinkSettings(settings.SqlSinkSettings, _End):
    pass


SourceSettings = TopicSourceSettings | FileSourceSettings | SqlSourceSettings
SinkSettings = TopicSinkSettings | FileSinkSettings | SqlSinkSettings


def label_of(end: SourceSettings | SinkSettings) -> str:
    """What messages and counters call it."""
    if isinstance(end, TopicSourceSettings | TopicSinkSettings):
        return end.id
    return end.path if isinstance(end, FileSourceSettings | FileSinkSettings) else end.table or "query"


class Service(Model):
    sources: list[Annotated[SourceSettings, Field(discriminator="type")]] = Field(min_length=1)
    transforms: Transforms = []
    sinks: list[Annotated[SinkSettings, Field(discriminator="type")]] = Field(
        min_length=1, description="Every record goes to every sink, through that sink's own transforms"
    )
    group: TopicName | None = Field(None, description="The consumer group. Default: `<dataflow>.<service>`")
    dead_letters: str | None = Field(
        None,
        description="A topic, or a path (with a `/`, or ending in `.jsonl`). Default: `<group>.dead-letters`",
    )
    tombstones: Tombstones | None = Field(None, description="What a record with a null value does")
    on_error: OnError = Field("dead-letter", description="What a record that fails does")

    @property
    def is_finite(self) -> bool:
        """Whether it reads files and queries, and so ends."""
        return not any(isinstance(each, TopicSourceSettings) for each in self.sources)

    def chains(self) -> Iterator[tuple[tuple[str | int, ...], list[Operator]]]:
        """Each list of steps, with its route in the service, in the order in which records meet them."""
        for index, source in enumerate(self.sources):
            yield ("sources", index, "transforms"), source.transforms
        yield ("transforms",), self.transforms
        for index, sink in enumerate(self.sinks):
            yield ("sinks", index, "transforms"), sink.transforms

    def steps(self) -> list[Operator]:
        return [step for _, chain in self.chains() for step in chain]


class Meta(Model):
    name: Name
    version: str | None = None
    namespace: Name | None = None


class Config(Model):
    converter: ConverterName | None = Field(
        None,
        description="Default: `raw` where the schema, or else the first step, takes text or bytes; else `json`",
    )
    consumer: Consumer = Field(default_factory=Consumer)


class Dataflow(Model):
    api_version: Literal["0.5.0", "0.6.0"] = Field(alias="apiVersion")
    meta: Meta
    config: Config = Field(default_factory=Config)
    context: dict[str, Any] = Field({}, description="Values for expressions and functions")
    types: dict[str, Type] = {}
    topics: dict[str, Annotated[Topic, BeforeValidator(lambda topic: {} if topic is None else topic)]] = {}
    lookups: dict[str, Lookup] = {}
    services: dict[Name, Service] = Field(min_length=1)
