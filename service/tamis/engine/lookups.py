"""Opens the right side of a join."""

from typing import TYPE_CHECKING

from tamis.connectors.contract import Lookup
from tamis.steps.functions.runner import Runner

if TYPE_CHECKING:
    from tamis.engine.toolbox import Toolbox


def open_lookup(toolbox: "Toolbox", name: str, runner: Runner) -> Lookup:
    project = toolbox.project
    return project.flow.lookups[name].open(project.settings.home)
