"""Decides the converter of each topic's keys and values."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tamis.connectors.reader import SourceSettings
from tamis.connectors.sink import SinkSettings
from tamis.connectors.topic import TopicSinkSettings, TopicSourceSettings
from tamis.dataflow.model import Dataflow, Service
from tamis.dataflow.topics import Part
from tamis.dataflow.types import Shapes, Type
from tamis.formats.converters import BYTES, JSON, TEXT, Binary, Converter, Json
from tamis.formats.registry import installed_formats
from tamis.formats.shapes import Primitive
from tamis.settings import Settings
from tamis.steps.base import Operator

if TYPE_CHECKING:
    from tamis.formats.avro.registry import Registry


def named_types(flow: Dataflow) -> dict[str, Type]:
    """Collect `types`, and the nested types that have a `type-name`. Raises ValueError."""
    named = dict(flow.types)
    parts = [
        part for topic in flow.topics.values() for part in (topic.schema_.key, topic.schema_.value) if part
    ]
    for type_ in (nested for declared in (*flow.types.values(), *parts) for nested in declared.walk()):
        if type_.type_name:
            bare = Type.model_construct(**{name: getattr(type_, name) for name in _STRUCTURE})
            first = named.setdefault(type_.type_name, bare)
            if any(getattr(first, name) != getattr(bare, name) for name in _STRUCTURE):
                raise ValueError(f"the name {type_.type_name} is given to two different types")
    return named


_STRUCTURE = ("type", "properties", "items", "variants", "value", "tagging")


class SerdeResolver:
    """Resolves the converters of sources and sinks: from a declared converter or type, else from the steps'
    annotations.
    """

    def __init__(self, flow: Dataflow, types: Mapping[str, Type], settings: Settings | None = None) -> None:
        self._registry_url = settings.schema_registry_url if settings else None
        self._registry: Registry | None = None
        self.flow, self.shapes = flow, Shapes(types, rust_names=flow.api_version == "0.5.0")

    def key(self, topic: str) -> Converter | None:
        """Return a topic's key converter, or None if it declares none. Raises ValueError."""
        part = self.flow.topics[topic].schema_.key
        if part and part.converter == "avro":
            return self._avro(topic, part, "key")
        return self._declared(part, part.converter or "raw") if part else None

    def declared_value(self, topic: str) -> Converter | None:
        """Return a topic's value converter, or None if the steps decide. Raises ValueError."""
        part = self.flow.topics[topic].schema_.value
        name = (part and part.converter) or self.flow.config.converter
        return self._avro(topic, part, "value") if name == "avro" else self._declared(part, name)

    def _avro(self, topic: str, part: Part | None, role: str) -> Converter:
        name = self.flow.topics[topic].name
        subject = (part and part.subject) or (name and f"{name}-{role}")
        if part and part.type:
            raise ValueError("the converter `avro` takes its schema from the registry; remove `type`")
        sinks = (sink for service in self.flow.services.values() for sink in service.topic_sinks)
        if not subject and any(sink.id == topic for sink in sinks):
            raise ValueError("to write Avro to a `pattern` of topics, name their `subject`")
        from tamis.formats.avro.client import Client
        from tamis.formats.avro.converter import Avro
        from tamis.formats.avro.registry import Registry

        if self._registry is None:
            url = self._registry_url
            self._registry = Registry(Client(url.get_secret_value() if url else None))
        return Avro(self._registry, subject)

    def require_registry(self, service: Service) -> None:
        """Raise ConfigError now, not at the first record, if the service has Avro topics and no registry."""
        for end in [*service.topic_sources, *service.topic_sinks]:
            self.key(end.id)
            self.declared_value(end.id)
        if self._registry:
            self._registry.client.require_url()

    def _declared(self, part: Part | None, name: str | None) -> Converter | None:
        if part and part.subject:
            raise ValueError("`subject` goes with `converter: avro`")
        if name in installed_formats():
            if part and part.type:
                raise ValueError(f"the converter `{name}` takes no `type`")
            return installed_formats()[name]
        shape = self.shapes.of(part) if part and part.type else None
        primitive = shape.name if isinstance(shape, Primitive) else None
        if name == "json" or (name is None and shape and primitive not in ("string", "bytes")):
            return Json(shape)
        if shape and not primitive:
            raise ValueError("the converter `raw` serves primitive types only; use `converter: json`")
        return {"string": TEXT, "bytes": BYTES, None: None}.get(primitive, Binary(primitive or ""))

    def source(self, service: Service, source: SourceSettings) -> Converter:
        if not isinstance(source, TopicSourceSettings):
            return TEXT if source.is_text else JSON
        if declared := self.declared_value(source.id):
            return declared
        wanted = _first_takes(service, source)
        if wanted is None and not self._is_raw(source.id) and not self._written_as_text(source.id):
            return JSON
        return BYTES if wanted is bytes or not service.steps() else TEXT

    def sink(self, service: Service, sink: SinkSettings) -> Converter:
        if not isinstance(sink, TopicSinkSettings):
            return TEXT if sink.is_text else JSON
        if declared := self.declared_value(sink.id):
            return declared
        from_raw = any(self.source(service, source) in (TEXT, BYTES) for source in service.sources)
        is_text = self._is_raw(sink.id) or _last_gives(service, sink) or self._read_as_text(sink.id)
        return BYTES if from_raw or is_text else JSON

    def _is_raw(self, topic: str) -> bool:
        part = self.flow.topics[topic].schema_.value
        return ((part and part.converter) or self.flow.config.converter) == "raw"

    def _written_as_text(self, topic: str) -> bool:
        return any(
            sink.id == topic and _last_gives(service, sink)
            for service in self.flow.services.values()
            for sink in service.topic_sinks
        )

    def _read_as_text(self, topic: str) -> bool:
        return any(
            source.id == topic and _first_takes(service, source)
            for service in self.flow.services.values()
            for source in service.topic_sources
        )


def _first_takes(service: Service, source: SourceSettings) -> type | None:
    shared: Sequence[Operator] = [*source.transforms, *service.transforms]
    firsts = shared[:1] or [sink.transforms[0] for sink in service.sinks if sink.transforms]
    kinds = {step.traits.takes for step in firsts}
    return None if not kinds or None in kinds else bytes if bytes in kinds else str


def _last_gives(service: Service, sink: SinkSettings) -> type | None:
    steps = [*service.sources[0].transforms, *service.transforms, *sink.transforms]
    return next((step.traits.gives for step in reversed(steps) if step.traits.changes_value), None)
