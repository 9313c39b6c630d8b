"""Fluvio SDF's types, as checks on JSON values. Nothing is coerced, and undeclared fields survive."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tamis.errors import RecordError
from tamis.formats.json import kind_of

_INTEGERS = {
    **{f"u{bits}": range(2**bits) for bits in (8, 16, 32, 64)},
    **{f"i{bits}": range(-(2 ** (bits - 1)), 2 ** (bits - 1)) for bits in (8, 16, 32, 64)},
}
PRIMITIVES = ("bool", "string", "bytes", "f32", "f64", *_INTEGERS)


class _Mismatch(Exception):
    """The path grows on the way up, so that a fitting value pays nothing for it."""

    def __init__(self, problem: str) -> None:
        self.problem, self.path = problem, ""


class Shape:
    @property
    def renames(self) -> bool:
        """Whether some field has another name on the wire."""
        return False

    def read(self, value: Any) -> Any:
        """The value as steps see it. Raises RecordError."""
        return self._checked(value, reading=True)

    def write(self, value: Any) -> Any:
        """The value as the topic holds it. Raises RecordError."""
        return self._checked(value, reading=False)

    def _checked(self, value: Any, reading: bool) -> Any:
        try:
            return self.fit(value, reading)
        except _Mismatch as error:
            raise RecordError(f"does not fit the topic's schema: ${error.path} {error.problem}") from None

    def fit(self, value: Any, reading: bool) -> Any:
        raise NotImplementedError

    def fit_at(self, step: str | int, value: Any, reading: bool) -> Any:
        try:
            return self.fit(value, reading)
        except _Mismatch as error:
            error.path = (f"[{step}]" if isinstance(step, int) else f".{step}") + error.path
            raise


@dataclass(frozen=True)
class Primitive(Shape):
    name: str

    def fit(self, value: Any, reading: bool) -> Any:
        if (limits := _INTEGERS.get(self.name)) is not None:
            fits = type(value) is int
            if fits and value not in limits:
                raise _Mismatch(f"is outside the range of {self.name}")
        elif self.name == "bool":
            fits = type(value) is bool
        elif self.name == "string":
            fits = type(value) is str
        elif self.name == "bytes":  # an array of numbers, as Rust writes it, or Base64 text
            fits = type(value) in (list, str)
        else:
            fits = type(value) is int or isinstance(value, float)
        if not fits:
            raise _Mismatch(f"should be {self.name}, but is {kind_of(value)}")
        return value


@dataclass(frozen=True)
class Optional(Shape):
    inner: Shape

    @property
    def renames(self) -> bool:
        return self.inner.renames

    def fit(self, value: Any, reading: bool) -> Any:
        return None if value is None else self.inner.fit(value, reading)


@dataclass(frozen=True)
class Items(Shape):
    item: Shape

    @property
    def renames(self) -> bool:
        return self.item.renames

    def fit(self, value: Any, reading: bool) -> Any:
        if type(value) is not list:
            raise _Mismatch(f"should be a list, but is {kind_of(value)}")
        return [self.item.fit_at(index, item, reading) for index, item in enumerate(value)]


@dataclass(frozen=True)
class Property:
    name: str
    read_as: str
    written_as: str
    shape: Shape


@dataclass(frozen=True)
class Fields(Shape):
    properties: tuple[Property, ...]

    @property
    def renames(self) -> bool:
        return any(
            each.shape.renames or not each.name == each.read_as == each.written_as for each in self.properties
        )

    def fit(self, value: Any, reading: bool) -> Any:
        if type(value) is not dict:
            raise _Mismatch(f"should be an object, but is {kind_of(value)}")
        fitted, renamed = dict(value), {}
        for each in self.properties:
            old, new = (each.read_as, each.name) if reading else (each.name, each.written_as)
            if old in value:
                fitted[old] = each.shape.fit_at(old, value[old], reading)
                if old != new:
                    renamed[old] = new
            elif not isinstance(each.shape, Optional):
                raise _Mismatch(f"lacks the field {old!r}")
        if not renamed:
            return fitted
        result = {renamed.get(name, name): field for name, field in fitted.items()}
        if len(result) < len(fitted):
            raise _Mismatch("has a field under both of its names")
        return result


@dataclass(frozen=True)
class Variants(Shape):
    """A bare variant (None) is its name. One with a value is `{name: value}`, or the value if untagged."""

    variants: Mapping[str, Shape | None]
    tagged: bool

    @property
    def renames(self) -> bool:
        return any(shape and shape.renames for shape in self.variants.values())

    def fit(self, value: Any, reading: bool) -> Any:
        if not self.tagged:
            for shape in self.variants.values():
                try:
                    if shape or value is None:
                        return shape.fit(value, reading) if shape else None
                except _Mismatch:
                    continue
        elif type(value) is str and value in self.variants and self.variants[value] is None:
            return value
        elif type(value) is dict and len(value) == 1:
            ((name, inner),) = value.items()
            if shape := self.variants.get(name):
                return {name: shape.fit_at(name, inner, reading)}
        raise _Mismatch(f"is none of the variants {', '.join(self.variants)}")
