"""Avro schemas, parsed into a graph with the names resolved."""

from dataclasses import dataclass, field
from typing import Any

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
NO_DEFAULT = object()


class Misfit(Exception):
    """The path grows on the way up, so that a fitting value pays nothing for it."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem, self.path = problem, path

    def under(self, step: str | int) -> "Misfit":
        self.path = (f"[{step}]" if isinstance(step, int) else f".{step[:100]}") + self.path
        return self

    def __str__(self) -> str:
        return f"${self.path if len(self.path) < 500 else self.path[:500] + '...'} {self.problem}"


@dataclass(frozen=True)
class Field:
    name: str
    schema: "Schema"
    aliases: list[str]
    default: Any


@dataclass(eq=False)
class Schema:
    type: str
    name: str
    """The full name of a record, enum or fixed; else the type."""
    declared: dict[str, Any] = field(default_factory=dict)
    fields: list[Field] = field(default_factory=list)
    parts: list["Schema"] = field(default_factory=list)
    """A union's branches, or the one type of an array's items or a map's values."""
    symbols: list[str] = field(default_factory=list)
    size: int = 0


def parse(declared: Any, named: dict[str, Schema]) -> Schema:
    """`named` has the types that it may refer to, and gains its own. Raises ValueError."""
    try:
        return _parse(declared, named, "")
    except KeyError as error:
        raise ValueError(f"a declaration lacks {error}") from None
    except (TypeError, AttributeError, RecursionError):
        raise ValueError("a declaration has the wrong form") from None


def _parse(declared: Any, named: dict[str, Schema], namespace: str) -> Schema:
    if isinstance(declared, list):
        return Schema("union", "union", parts=[_parse(each, named, namespace) for each in declared])
    if isinstance(declared, str):
        declared = {"type": declared}
    kind = declared["type"]
    if not isinstance(kind, str):
        return _parse(kind, named, namespace)
    if kind in PRIMITIVES:
        return Schema(kind, kind, declared)
    if kind in ("array", "map"):
        inner = declared["items" if kind == "array" else "values"]
        return Schema(kind, kind, declared, parts=[_parse(inner, named, namespace)])
    if kind in ("record", "error", "enum", "fixed"):
        return _define(declared, named, namespace)
    if found := named.get(f"{namespace}.{kind}") or named.get(kind):
        return found
    raise ValueError(f"the type {kind} is not defined")


def _define(declared: dict[str, Any], named: dict[str, Schema], namespace: str) -> Schema:
    name, namespace = declared["name"], declared.get("namespace", namespace)
    name = f"{namespace}.{name}" if namespace and "." not in name else name
    schema = named[name] = Schema(declared["type"].replace("error", "record"), name, declared)
    if schema.type == "enum":
        schema.symbols = list(map(str, declared["symbols"]))
    elif schema.type == "fixed":
        schema.size = max(0, int(declared["size"]))
    else:
        for each in declared["fields"]:
            inner = _parse(each["type"], named, name.rpartition(".")[0])
            aliases = list(map(str, each.get("aliases", ())))
            schema.fields.append(Field(str(each["name"]), inner, aliases, each.get("default", NO_DEFAULT)))
    return schema
