"""One module per operator. Any subclass of `Operator` that names its `operator` is found here."""

import importlib
import pkgutil
from functools import cache

from tamis.steps.base import Operator


@cache
def operators() -> dict[str, type[Operator]]:
    """Every operator, by the name that users write."""
    modules = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    found = {
        each.model_fields["operator"].default: each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, type) and issubclass(each, Operator)
    }
    return {name: found[name] for name in sorted(name for name in found if isinstance(name, str))}
