"""Finds what installed packages add to tamis through entry points."""

from collections.abc import Collection
from importlib.metadata import entry_points
from typing import TypeVar

from pydantic import BaseModel

from tamis.errors import ConfigError

T = TypeVar("T")


def extensions(group: str, base: type[T], taken: Collection[str], tag: str = "") -> dict[str, type[T]]:
    """The classes of the entry point group `tamis.<group>`, by name. Raises ConfigError, naming the package.

    `taken` are the built-in names. `tag` is the field of the class that must hold the entry point's name.
    """
    found: dict[str, type[T]] = {}
    for entry in entry_points(group=f"tamis.{group}"):
        where = f"the package {entry.dist.name if entry.dist else entry.module} adds {entry.name!r} to tamis's {group}"
        if entry.name in taken or entry.name in found:
            raise ConfigError(f"{where}, but that name is taken; uninstall or rename one of the two")
        try:
            loaded = entry.load()
        except Exception as error:
            raise ConfigError(
                f"{where}, but {entry.value} cannot be loaded: {type(error).__name__}: {error}"
            ) from None
        if not (isinstance(loaded, type) and issubclass(loaded, base)):
            raise ConfigError(f"{where}, but {entry.value} is no subclass of tamis.plugins.{base.__name__}")
        if issubclass(loaded, BaseModel) and loaded.model_fields[tag].default != entry.name:
            raise ConfigError(
                f'{where}, so {entry.value} needs `{tag}: Literal["{entry.name}"] = "{entry.name}"`'
            )
        found[entry.name] = loaded
    return found
