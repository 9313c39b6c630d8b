"""Finds the field that made the JSON encoder fail, for the error's message."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
import pydantic
import pydantic_core

from tamis.formats import scientific

Write = Callable[[Any], object]


class UnknownType(TypeError):
    def __init__(self, value: Any) -> None:
        cls = type(value)
        name = f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")
        super().__init__(f"a value of type {name} cannot be written as JSON")


def explain(value: Any, error: Exception, encode: Write, fallback: Write) -> str:
    """`error` is what `encode` raised for the value. `fallback` converts the types that pydantic does not know."""
    path, write = "$", encode
    for _ in range(1000):  # pydantic reports a value that holds itself as a ValueError
        if isinstance(value, pydantic.BaseModel):
            write = partial(pydantic_core.to_jsonable_python, fallback=fallback)
        if isinstance(value, dict):
            for key in value:
                if cause := _error(write, {key: None}):
                    return _message(f"a key of {path}", _error(encode, {key: None}) or cause)
        for suffix, member in _members(value, fallback):
            if cause := _error(write, member):
                path, value, error = path + suffix, member, cause
                break
        else:
            return _message(path, _error(encode, value) or error)  # pydantic wraps the fallback's error
    return "the value holds itself"


def _message(where: str, error: Exception) -> str:
    if isinstance(error, scientific.NoValue):
        return f"{where} {error}"
    return (
        f"{where}: {error}"
        if isinstance(error, UnknownType)
        else f"{where} cannot be written as JSON: {error}"
    )


def _error(write: Write, value: Any) -> Exception | None:
    try:
        write(value)
    except Exception as error:
        return error
    return None


def _members(value: Any, fallback: Write) -> Iterator[tuple[str, Any]]:
    """Each with what it adds to the path."""
    if isinstance(value, dict):
        yield from ((f".{key}", member) for key, member in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, pydantic.RootModel):
        yield "", value.root
    elif isinstance(value, pydantic.BaseModel):
        cls = type(value)
        for name in (*cls.model_fields, *(value.model_extra or ()), *cls.model_computed_fields):
            dump = partial(value.model_dump, mode="json", warnings=False, fallback=fallback)
            if _error(lambda only, dump=dump: dump(include=only), {name}):  # type: ignore[misc]
                alias = getattr(cls.model_fields.get(name), "serialization_alias", None)
                yield f".{alias or name}", getattr(value, name, None)
    elif isinstance(value, msgspec.Struct):
        for name, key in zip(value.__struct_fields__, value.__struct_encode_fields__):
            if (member := getattr(value, name)) is not msgspec.UNSET:
                yield f".{key}", member
    elif dataclasses.is_dataclass(value) or hasattr(value, "__attrs_attrs__"):
        for field in getattr(value, "__attrs_attrs__", None) or dataclasses.fields(value):
            if (member := getattr(value, field.name, None)) is not msgspec.UNSET:
                yield f".{field.name}", member
    elif scientific.is_array(value) and value.ndim:
        yield from ((f"[{index}]", item) for index, item in enumerate(scientific.to_builtin(value)))
