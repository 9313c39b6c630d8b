"""What a user's model is made of."""

import dataclasses
import typing
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec


class Names(NamedTuple):
    """A pydantic model's fields, by the names that records give them."""

    written: Set[str]
    moved: Mapping[str, str]
    """Those that are read under one name and written under another."""
    left_out: Set[str]


def parts(annotation: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """The type, and all the types inside it."""
    seen = {} if seen is None else seen
    if id(annotation) not in seen:
        seen[id(annotation)] = annotation
        yield annotation
        inner = list(typing.get_args(annotation))
        inner += [field.annotation for field in getattr(annotation, "__pydantic_fields__", {}).values()]
        inner += field_types(annotation).values()
        for each in inner:
            yield from parts(each, seen)


def field_types(annotation: Any) -> dict[str, Any]:
    """The fields of a class that msgspec decodes, by name. Empty for any other type."""
    model = typing.get_origin(annotation) or annotation
    has_fields = hasattr(model, "__attrs_attrs__") or hasattr(model, "_fields") or typing.is_typeddict(model)
    if has_fields or dataclasses.is_dataclass(model) or isinstance(model, type(msgspec.Struct)):
        with suppress(NameError):
            return typing.get_type_hints(model)
    return {}


def names_of(model: Any) -> Names | None:
    """None if it writes each field under the name by which it reads it."""
    written, left_out = set(getattr(model, "__pydantic_computed_fields__", ())), set()
    moved: dict[str, str] = {}
    for name, field in getattr(model, "__pydantic_fields__", {}).items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        read, out = (
            {each for each in (name, *aliases) if isinstance(each, str)},
            field.serialization_alias or name,
        )
        if field.exclude:
            left_out |= read
        else:
            written.add(out)
            moved |= dict.fromkeys(read - {out}, out)
    return Names(written, moved, left_out) if moved or left_out else None
