"""Parses Avro schemas into a graph with named types resolved."""

from dataclasses import dataclass, field
from typing import Any

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
NO_DEFAULT = object()


class Misfit(Exception):
    """A value or payload does not match its Avro schema.

    The path is built while the exception propagates, so valid values pay nothing for it.
    """

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem, self.path = problem, path

    def prepend_path(self, segment: str | int) -> "Misfit":
        self.path = (f"[{segment}]" if isinstance(segment, int) else f".{segment[:100]}") + self.path
        return self

    def __str__(self) -> str:
        return f"${self.path if len(self.path) < 500 else self.path[:500] + '...'} {self.problem}"


@dataclass(frozen=True)
class AvroField:
    """A field of an Avro record."""

    name: str
    schema: "AvroSchema"
    aliases: list[str]
    default: Any


@dataclass(eq=False)
class AvroSchema:
    """One Avro type in the schema graph, which may have cycles."""

    type: str
    name: str
    """The full name of a record, enum or fixed; otherwise the same as `type`."""
    declared: dict[str, Any] = field(default_factory=dict)
    fields: list[AvroField] = field(default_factory=list)
    children: list["AvroSchema"] = field(default_factory=list)
    """The branches of a union, the item type of an array, or the value type of a map."""
    symbols: list[str] = field(default_factory=list)
    size: int = 0


def parse(declared: Any, named_types: dict[str, AvroSchema]) -> AvroSchema:
    """Parse a schema from its JSON form. Raises ValueError.

    `named_types` holds the types that it may refer to, and the types that it defines are added to it.
    """
    try:
        return _parse(declared, named_types, "")
    except KeyError as error:
        raise ValueError(f"a declaration lacks {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("a declaration has the wrong form") from None


def _parse(declared: Any, named_types: dict[str, AvroSchema], namespace: str) -> AvroSchema:
    if isinstance(declared, list):
        return AvroSchema(
            "union", "union", children=[_parse(branch, named_types, namespace) for branch in declared]
        )
    if isinstance(declared, str):
        declared = {"type": declared}
    kind = declared["type"]
    if not isinstance(kind, str):
        return _parse(kind, named_types, namespace)
    if kind in PRIMITIVES:
        return AvroSchema(kind, kind, declared)
    if kind in ("array", "map"):
        inner = declared["items" if kind == "array" else "values"]
        return AvroSchema(kind, kind, declared, children=[_parse(inner, named_types, namespace)])
    if kind in ("record", "error", "enum", "fixed"):
        return _define(declared, named_types, namespace)
    if found := named_types.get(f"{namespace}.{kind}") or named_types.get(kind):
        return found
    raise ValueError(f"the type {kind} is not defined")


def _define(declared: dict[str, Any], named_types: dict[str, AvroSchema], namespace: str) -> AvroSchema:
    name, namespace = declared["name"], declared.get("namespace", namespace)
    name = f"{namespace}.{name}" if namespace and "." not in name else name
    schema = named_types[name] = AvroSchema(declared["type"].replace("error", "record"), name, declared)
    if schema.type == "enum":
        schema.symbols = list(map(str, declared["symbols"]))
    elif schema.type == "fixed":
        schema.size = max(0, int(declared["size"]))
    else:
        for declared_field in declared["fields"]:
            inner = _parse(declared_field["type"], named_types, name.rpartition(".")[0])
            aliases = list(map(str, declared_field.get("aliases", ())))
            schema.fields.append(
                AvroField(
                    str(declared_field["name"]), inner, aliases, declared_field.get("default", NO_DEFAULT)
                )
            )
    return schema
