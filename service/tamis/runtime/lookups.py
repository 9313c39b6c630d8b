"""Opens the right side of a join."""

import threading
from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Protocol

from tamis.connectors import contract
from tamis.dataflow.lookups import FunctionLookup, TopicLookup
from tamis.formats.values.keys import Key, by_column, by_identity, identities
from tamis.functions.runner import Runner
from tamis.steps.joining.function import LookupFunction
from tamis.steps.joining.sides import Row

if TYPE_CHECKING:
    from tamis.runtime.resources import Resources


class Lookup(Protocol):
    """A `RightSide` or a `LookupFunction`."""

    def close(self) -> None: ...


def open_lookup(resources: "Resources", name: str, runner: Runner) -> Lookup:
    project = resources.project
    declared = project.flow.lookups[name]
    if isinstance(declared, FunctionLookup):
        return LookupFunction(declared.uses, declared.calling, declared.columns)
    if isinstance(declared, TopicLookup):
        from tamis.runtime.topic_lookup import FollowedTopic

        # A service that never ends can start on a topic that fills later. A file run cannot.
        if resources.topic_manager and not all(each.is_finite for each in project.flow.services.values()):
            resources.topic_manager.blocking(resources.topic_manager.source(project.flow.topics[declared.id]))
        return _Shared(FollowedTopic(project, declared.id))
    return _Shared(declared.open(project.settings.home))


class _Shared:
    """A `RightSide` that a worker's services take turns at."""

    def __init__(self, lookup: contract.Lookup) -> None:
        self._lookup, self._lock = lookup, threading.Lock()

    def columns(self) -> Sequence[str]:
        with self._lock:
            return self._lookup.columns() or ()

    def matches(self, columns: Sequence[str], keys: Sequence[Key]) -> list[Sequence[Row]]:
        with self._lock:
            keys = self._lookup.respell(columns, keys)
            groups = by_identity(self._lookup.fetch(columns, keys), columns)
        return list(map(groups.get, identities(by_column(keys)), repeat(())))

    def close(self) -> None:
        self._lookup.close()
