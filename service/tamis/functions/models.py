"""Introspection of users' models: the types inside them, their fields, and the names that JSON gives those."""

import dataclasses
import typing
from collections import deque
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import pydantic

from tamis.formats import json

Key = str | int
"""A member's name in a JSON object, or its index in an array."""
COLLECTIONS = (list, tuple, set, frozenset, deque)
_INIT_HOOKS = ("__post_init__", "__attrs_post_init__", "__pydantic_post_init__", "__pydantic_custom_init__")
_VALIDATORS = (
    pydantic.AfterValidator,
    pydantic.BeforeValidator,
    pydantic.PlainValidator,
    pydantic.WrapValidator,
)
_SERIALIZERS = (pydantic.PlainSerializer, pydantic.WrapSerializer)


class Field(NamedTuple):
    attribute: str
    annotation: Any
    read_as: tuple[Key, ...]
    """In order of precedence."""
    written_as: Key


class Layout(NamedTuple):
    """How a model class maps to JSON."""

    fields: tuple[Field, ...]
    read_keys: frozenset[Key]
    may_rearrange: bool
    """Whether a validator or a set may leave a value elsewhere than the JSON has it."""
    has_serializers: bool


def parts(annotation: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """The type, and all the types and `Annotated` metadata inside it."""
    seen = {} if seen is None else seen
    if id(annotation) not in seen:
        seen[id(annotation)] = annotation
        yield annotation
        for inner in _inner_types(annotation):
            yield from parts(inner, seen)


def _inner_types(annotation: Any) -> Iterator[Any]:
    yield from typing.get_args(annotation)
    for field in getattr(annotation, "__pydantic_fields__", {}).values():
        yield field.annotation
        yield from field.metadata
    yield from field_types(annotation).values()
    for alias in ("__supertype__", "__value__"):  # NewType, and the `type` statement
        if hasattr(annotation, alias):
            yield getattr(annotation, alias)


def field_types(annotation: Any) -> dict[str, Any]:
    """The fields of a class that msgspec decodes, by name. Empty for any other type."""
    model = typing.get_origin(annotation) or annotation
    has_fields = hasattr(model, "__attrs_attrs__") or hasattr(model, "_fields") or is_typed_dict(model)
    if has_fields or dataclasses.is_dataclass(model) or isinstance(model, type(msgspec.Struct)):
        with suppress(NameError):
            return typing.get_type_hints(model, include_extras=True)
    return {}


def is_typed_dict(annotation: Any) -> bool:
    """Also true of typing_extensions' TypedDict, which pydantic needs before Python 3.12."""
    return hasattr(annotation, "__required_keys__")


def is_flat(model: type, annotation: Any) -> bool:
    """Whether nothing inside an instance can have undeclared fields, or a text that moves with it."""
    layout = layout_of(model)
    if layout is None or typing.get_args(annotation)[:1] not in ((), (model,), (type(None),)):
        return False
    # In a field of no given type, msgspec keeps a long number as an ExactFloat. pydantic rounds it.
    exact = {str, int, bool, type(None)} | (set() if is_pydantic(model) else {Any, dict, list})
    for field in layout.fields:
        types = [
            part for part in parts(field.annotation) if isinstance(typing.get_origin(part) or part, type)
        ]
        bases = [typing.get_origin(part) or part for part in types]
        if any(layout_of(base) or is_typed_dict(base) for base in bases):
            return False
        is_collection = any(
            base is Any or (hasattr(base, "__iter__") and not _is_text(base)) for base in bases
        )
        if is_collection and not all(typing.get_args(part) or part in exact for part in types):
            return False
    return True


def _is_text(cls: type) -> bool:
    return issubclass(cls, str | bytes | Enum)


def is_pydantic(cls: Any) -> bool:
    return hasattr(cls, "__pydantic_validator__")


@lru_cache(maxsize=1024)
def layout_of(cls: type) -> Layout | None:
    """None for a class that is not a model."""
    fields = _fields(cls)
    if fields is None:
        return None
    inside = [part for field in fields for part in parts(field.annotation)]
    inside += [item for field in getattr(cls, "__pydantic_fields__", {}).values() for item in field.metadata]
    decorators = getattr(cls, "__pydantic_decorators__", None)

    def has_decorator(*kinds: str) -> bool:
        return any(getattr(decorators, kind, None) for kind in kinds)

    return Layout(
        tuple(fields),
        frozenset(key for field in fields for key in field.read_as),
        may_rearrange=any(getattr(cls, hook, None) for hook in _INIT_HOOKS)
        or has_decorator("field_validators", "model_validators", "validators", "root_validators")
        or any(isinstance(part, _VALIDATORS) or _is_set(part) for part in inside),
        has_serializers=has_decorator("field_serializers", "model_serializers")
        or any(isinstance(part, _SERIALIZERS) for part in inside),
    )


def _is_set(annotation: Any) -> bool:
    origin = typing.get_origin(annotation)
    return isinstance(origin, type) and issubclass(origin, Set)


def _fields(cls: Any) -> list[Field] | None:
    if is_pydantic(cls):
        return [_pydantic_field(cls, name, info) for name, info in cls.__pydantic_fields__.items()]
    keys: list[Key]
    if issubclass(cls, msgspec.Struct):
        names, keys = list(cls.__struct_fields__), list(cls.__struct_encode_fields__)
        if cls.__struct_config__.array_like:
            keys = [index + (cls.__struct_config__.tag is not None) for index in range(len(names))]
    elif dataclasses.is_dataclass(cls):
        keys = list(names := [field.name for field in dataclasses.fields(cls)])
    elif hasattr(cls, "__attrs_attrs__"):
        keys = list(names := [field.name for field in cls.__attrs_attrs__])
    else:
        return None
    types = field_types(cls)
    return [Field(name, types.get(name, Any), (key,), key) for name, key in zip(names, keys)]


def _pydantic_field(cls: type, name: str, info: Any) -> Field:
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    read_as = tuple(alias for alias in (*aliases, name) if isinstance(alias, str))
    by_alias = issubclass(cls, pydantic.BaseModel)  # msgspec writes a pydantic dataclass
    return Field(name, info.annotation, read_as, (by_alias and info.serialization_alias) or name)


def unwrapped(value: Any) -> Any:
    """The content of a RootModel, which is all that its JSON shows."""
    while getattr(type(value), "__pydantic_root_model__", False):
        value = value.root
    return value


def members(value: Any, written: Any) -> Mapping[Key, Any] | None:
    """The objects inside a value, by their keys in `written`, its JSON. None if the two differ in shape."""
    if type(written) not in (dict, list):
        return None
    keys = written if type(written) is dict else range(len(written))
    if layout := layout_of(value.__class__):
        found = {
            field.written_as: getattr(value, field.attribute)
            for field in layout.fields
            if field.written_as in keys
        }
        extras = getattr(value, "__pydantic_extra__", None) or {}
        found |= {key: member for key, member in extras.items() if key in keys}
        if layout.has_serializers:  # one may have reordered a list, so such a member is not looked into
            return {key: _unless_reshaped(member, written[key]) for key, member in found.items()}
        return found
    if isinstance(value, dict) and type(written) is dict and len(value) == len(written):
        return dict(zip(written, value.values()))
    if type(written) is list and isinstance(value, COLLECTIONS) and len(value) == len(written):
        return dict(enumerate(value))
    return None


class Serialized:
    """Stands for a member that a custom serializer wrote in another shape than its own."""

    def __init__(self, value: Any, own_json: Any) -> None:
        self.value, self.own_json = value, own_json


def _unless_reshaped(member: Any, written: Any) -> Any:
    if type(written) not in (dict, list):
        return member
    try:
        own_json = json.decode(json.encode_unchecked(member))
    except json.REFUSALS:
        own_json = written
    return member if own_json == written else Serialized(member, own_json)
