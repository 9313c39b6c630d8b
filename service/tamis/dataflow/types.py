"""Fluvio SDF's type declarations, and the shapes that they stand for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tamis.declarations import Model, scope_of
from tamis.errors import suggestion
from tamis.formats import shapes

_ALIASES = {"float32": "f32", "float64": "f64", **{f"s{bits}": f"i{bits}" for bits in (8, 16, 32, 64)}}
_PARTS = {"object": "properties", "list": "items", "enum": "variants", "option": "value"}


class Rename(Model):
    rename: str


class Type(Model):
    type: str | None = Field(None, description="A primitive, `object`, `list`, `enum`, `option`, or a name")
    type_name: str | None = Field(None, alias="type-name", description="Gives a nested type a name")
    properties: dict[str, "Type"] | None = None
    items: "Type | None" = None
    variants: dict[str, "Type | None"] | None = Field(None, alias="oneOf")
    value: "Type | None" = None
    tagging: Literal["externally-tagged", "untagged"] = "externally-tagged"
    optional: bool = False
    serialize: Rename | None = None
    deserialize: Rename | None = None

    @field_validator("type")
    @classmethod
    def _known(cls, name: str | None, info: ValidationInfo) -> str | None:
        known = [*shapes.PRIMITIVES, *_ALIASES, *_PARTS, "null", *scope_of(info).types]
        if name is not None and name not in known:
            python = {"str": "string", "int": "i64", "integer": "i64", "float": "f64", "number": "f64"}
            raise ValueError(f"no type {name!r}{suggestion(python.get(name, name), known)}")
        return None if name == "null" else _ALIASES.get(name or "", name)

    @model_validator(mode="after")
    def _has_its_parts(self) -> Self:
        for kind, part in _PARTS.items():
            if (getattr(self, part) is not None) != (self.type == kind):
                raise ValueError(f"`type: {kind}` and `{'oneOf' if kind == 'enum' else part}` go together")
        return self

    def walk(self) -> Iterator["Type"]:
        yield self
        for nested in (
            *(self.properties or {}).values(),
            *(self.variants or {}).values(),
            self.items,
            self.value,
        ):
            if nested:
                yield from nested.walk()


def nested_names(data: Any) -> Iterator[str]:
    """Every `type-name` in declarations that are not validated yet."""
    if isinstance(data, dict):
        if isinstance(name := data.get("type-name"), str):
            yield name
        for child in data.values():
            yield from nested_names(child)


@dataclass(frozen=True)
class Shapes:
    """Converts type declarations to shapes.

    With `rust_names` (apiVersion 0.5.0) a field `image-url` is `image_url`, and a variant `red` is `Red`.
    """

    named: Mapping[str, Type]
    rust_names: bool

    def of(self, declared: Type, within: tuple[str, ...] = ()) -> shapes.Shape:
        """Return a declared type's shape. Raises ValueError."""
        shape = self._required(declared, within)
        return shapes.Optional(shape) if declared.optional else shape

    def _required(self, declared: Type, within: tuple[str, ...]) -> shapes.Shape:
        name = declared.type
        if name is None:
            raise ValueError("needs `type`")
        if name in within:
            raise ValueError(f"the type {name} contains itself")
        if declared.properties is not None:
            return shapes.Fields(tuple(self._property(*prop, within) for prop in declared.properties.items()))
        if declared.variants is not None:
            variants = {
                self._variant_name(name, variant): self.of(variant, within)
                if variant and variant.type
                else None
                for name, variant in declared.variants.items()
            }
            return shapes.Variants(variants, tagged=declared.tagging != "untagged")
        if declared.items:
            return shapes.Items(self.of(declared.items, within))
        if declared.value:
            return shapes.Optional(self.of(declared.value, within))
        return (
            shapes.Primitive(name)
            if name in shapes.PRIMITIVES
            else self.of(self.named[name], (*within, name))
        )

    def _property(self, name: str, declared: Type, within: tuple[str, ...]) -> shapes.Property:
        name = name.replace("-", "_") if self.rust_names else name
        read_as, written_as = (
            side.rename if side else name for side in (declared.deserialize, declared.serialize)
        )
        return shapes.Property(name, read_as, written_as, self.of(declared, within))

    def _variant_name(self, name: str, declared: Type | None) -> str:
        if declared and (renamed := declared.deserialize or declared.serialize):
            return renamed.rename
        return "".join(part[:1].upper() + part[1:] for part in name.split("-")) if self.rust_names else name
