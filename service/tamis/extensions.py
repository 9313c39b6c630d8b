"""Finds what installed packages add to tamis through entry points."""

from collections.abc import Collection
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import TypeVar, get_args

from pydantic import BaseModel

from tamis.errors import ConfigError

T = TypeVar("T")


def entries(group: str) -> EntryPoints:
    """The entry points of the group `tamis.<group>`. Nothing is imported."""
    return entry_points(group=f"tamis.{group}")


def refusal(entry: EntryPoint, reason: str) -> ConfigError:
    """The error for an entry point that cannot be used. It names the package."""
    group = entry.group.removeprefix("tamis.")
    return ConfigError(f"{_package(entry)} adds {entry.name!r} to tamis's {group}, but {reason}")


def extensions(group: str, base: type[T], taken: Collection[str], tag: str = "") -> dict[str, type[T]]:
    """The classes of a group's entry points, by name. Raises ConfigError.

    `taken` are the built-in names. `tag` is the field of the class that must hold the entry point's name.
    """
    found: dict[str, type[T]] = {}
    owners = dict.fromkeys(taken, "tamis itself")
    for entry in entries(group):
        if entry.name in owners:
            raise refusal(entry, f"that name is taken by {owners[entry.name]}; rename it, or uninstall it")
        found[entry.name] = _load(entry, base, tag)
        owners[entry.name] = _package(entry)
    return found


def _package(entry: EntryPoint) -> str:
    return f"the package {entry.dist.name if entry.dist else entry.module}"


def _load(entry: EntryPoint, base: type[T], tag: str) -> type[T]:
    try:
        loaded = entry.load()
    except Exception as error:
        raise refusal(entry, f"{entry.value} cannot be loaded: {type(error).__name__}: {error}") from None
    if not (isinstance(loaded, type) and issubclass(loaded, base)):
        raise refusal(entry, f"{entry.value} is no subclass of tamis.plugins.{base.__name__}")
    if issubclass(loaded, BaseModel):
        field, name = loaded.model_fields[tag], entry.name
        if (get_args(field.annotation), field.default) != ((name,), name):
            raise refusal(entry, f'{entry.value} lacks the field `{tag}: Literal["{name}"] = "{name}"`')
    return loaded
