"""Every operator: the subclasses of `Operator` in this package's modules, and those of installed packages."""

import importlib
import pkgutil
from functools import cache

import tamis.steps
from tamis.extensions import extensions
from tamis.steps.base import Operator


@cache
def built_in_operators() -> dict[str, type[Operator]]:
    names = [f"tamis.steps.{module.name}" for module in pkgutil.iter_modules(tamis.steps.__path__)]
    found = {
        declared.model_fields["operator"].default: declared
        for module in map(importlib.import_module, names)
        for declared in vars(module).values()
        if isinstance(declared, type) and issubclass(declared, Operator)
    }
    return {name: found[name] for name in sorted(name for name in found if isinstance(name, str))}


@cache
def operators() -> dict[str, type[Operator]]:
    """By the name that users write."""
    return built_in_operators() | extensions("operators", Operator, built_in_operators(), "operator")
