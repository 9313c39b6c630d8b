"""What calling a function needs from the service that it runs in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tamis.functions.host import FunctionHost


@dataclass(frozen=True)
class CallContext:
    name: str
    """The step's name."""
    context: Mapping[str, Any]
    """The dataflow's `context`."""
    host: FunctionHost
    resource: Callable[[str], Any]
    """Opens the `@tamis.resource` of this name, once per worker."""
