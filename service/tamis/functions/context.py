"""What calling a function needs from the service that it runs in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tamis.functions.runner import Runner


@dataclass(frozen=True)
class CallContext:
    name: str
    """The step's name."""
    context: Mapping[str, Any]
    """The dataflow's `context`."""
    runner: Runner
    resource: Callable[[str], Any]
    """Opens the `@tamis.resource` of this name, once per worker."""
