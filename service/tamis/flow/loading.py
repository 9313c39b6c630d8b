"""Builds a project from a `Flow`'s declarations."""

import hashlib
import inspect
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tamis import logs
from tamis.dataflow.document import Document
from tamis.dataflow.modules import Operators, load_operators
from tamis.dataflow.project import Project, build_project
from tamis.decorators import facts_of
from tamis.errors import ConfigError, suggestion
from tamis.settings import Settings, load_settings
from tamis.topics.rules import is_topic_name

INPUT, OUTPUT = "(records)", "(results)"
"""The placeholder source and sink for a flow that has none. That source is bounded, as a file is."""
_PLACEHOLDERS = {
    "sources": [{"type": "file", "path": INPUT, "format": "jsonl"}],
    "sinks": [{"type": "topic", "id": OUTPUT}],
}
_LONGEST_GROUP = 100


def settings_of(given: Mapping[str, Any]) -> Settings:
    """Load the settings for `Flow.run`, and set up logging unless the program has done so."""
    for name in given.keys() - Settings.model_fields.keys():
        raise ConfigError(f"no setting {name!r}{suggestion(name, Settings.model_fields)}")
    settings = load_settings(**given)
    if settings.workers > 1:
        raise ConfigError(
            "a Flow runs one worker, as other processes cannot be handed its functions. Start the program "
            "several times, with different TAMIS_HTTP_PORTs: the copies share the partitions"
        )
    if not logging.getLogger().handlers:
        logs.configure(settings.log_format)
    return settings


def project_of(
    data: dict[str, Any],
    resources: Mapping[str, Callable[..., Any]],
    settings: Settings,
    *,
    placeholders: bool,
) -> Project:
    """Validate a flow's declarations into a project. Raises ConfigError."""
    ends, topics = (_PLACEHOLDERS, {OUTPUT: {"name": "tamis.results"}}) if placeholders else ({}, {})
    services = {
        name: ends | ({} if "name" in data["meta"] else _default_group(service)) | service
        for name, service in data["services"].items()
    }
    found = _functions(list(_uses(data)), resources, settings)
    if found.problems:
        raise ConfigError(*found.problems)
    own = {"meta": {"name": "flow"} | data["meta"], "topics": data["topics"] | topics, "services": services}
    return build_project(Document(data | own), found, settings)


def _default_group(service: Mapping[str, Any]) -> dict[str, str]:
    """Derive a consumer group from the sources and sinks.

    Two programs whose flows have no name must not share one group, and each get half of the records.
    """
    ends = [*service.get("sources", ()), *service.get("sinks", ())]
    labels = [
        str(
            end.get("id")
            or end.get("path")
            or end.get("table")
            or ("query" if "query" in end else end.get("type"))
        )
        for end in ends
    ]
    group = ".".join(["tamis", *labels])
    if len(group) > _LONGEST_GROUP or not is_topic_name(group):
        group = f"tamis.{hashlib.sha256(os.fsencode(group)).hexdigest()[:16]}"
    return {"group": group} if labels else {}


def _uses(data: Mapping[str, Any]) -> Iterator[Any]:
    yield from (lookup["uses"] for lookup in data["lookups"].values() if "uses" in lookup)
    for service in data["services"].values():
        for part in (service, *service.get("sources", ()), *service.get("sinks", ())):
            steps = part.get("transforms")
            for step in steps if isinstance(steps, list) else ():
                if isinstance(step, dict) and "uses" in step:
                    yield step["uses"]


def _functions(uses: list[Any], resources: Mapping[str, Callable[..., Any]], settings: Settings) -> Operators:
    """Collect the functions and resources. `operators/` is loaded only if a function is given by name."""
    named = any(isinstance(used, str) for used in uses)
    found = load_operators(settings.operators_folder) if named else Operators()
    for name in (name for name, resource in resources.items() if not _is_resource(resource)):
        raise ConfigError(f"{name} needs the decorator @tamis.resource")
    for function in [*uses, *resources.values()]:
        names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
        found.functions |= {name: value for name, value in names.items() if _is_resource(value)}
    found.functions |= resources
    return found


def _is_resource(function: Any) -> bool:
    facts = facts_of(function) if inspect.isfunction(function) else None
    return facts is not None and facts.kind == "resource"
