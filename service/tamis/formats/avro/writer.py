"""Avro's binary encoding, written only for a value that fits with nothing rounded or left out."""

import struct
from collections.abc import Callable
from typing import Any

from tamis.errors import suggestion
from tamis.formats.avro.forms import branch_by_kind, form_of, wanted
from tamis.formats.avro.schema import NO_DEFAULT, Field, Misfit, Schema

Write = Callable[[Any], bytes]
_ONE_BYTE = [bytes([each]) for each in range(128)]
_ABSENT = object()


def writer(schema: Schema) -> Write:
    """Gives a function of a value in JSON's types, which raises Misfit."""
    if schema.type == "bytes" and (form := form_of(schema)):
        return form.store  # Confluent writes these without their length
    return _compile(schema, {})


def _varint(number: int) -> bytes:
    number = (number << 1) ^ (number >> 63)
    if number < 128:
        return _ONE_BYTE[number]
    written = bytearray()
    while number > 127:
        written.append(number & 127 | 128)
        number >>= 7
    written.append(number)
    return bytes(written)


def _integer(name: str, bits: int) -> Write:
    limit = 2 ** (bits - 1)

    def write(value: Any) -> bytes:
        if type(value) is float and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        if type(value) is not int:
            raise wanted("an integer", value)
        if not -limit <= value < limit:
            raise Misfit(f"is outside the range of its type, {name}")
        return _varint(value)

    return write


def _null(value: Any) -> bytes:
    if value is not None:
        raise wanted("null", value)
    return b""


def _boolean(value: Any) -> bytes:
    if type(value) is not bool:
        raise wanted("a boolean", value)
    return _ONE_BYTE[value]


def _string(value: Any) -> bytes:
    if type(value) is not str:
        raise wanted("text", value)
    try:
        data = value.encode()
    except UnicodeEncodeError:
        raise Misfit("is not valid Unicode") from None
    return _varint(len(data)) + data


_PRIMITIVES: dict[str, Write] = {
    "null": _null,
    "boolean": _boolean,
    "int": _integer("int", 32),
    "long": _integer("long", 64),
    "float": struct.Struct("<f").pack,
    "double": struct.Struct("<d").pack,
    "bytes": lambda data: _varint(len(data)) + data,
    "string": _string,
}


def _compile(schema: Schema, records: dict[Schema, Write]) -> Write:
    """`records` has those that are compiled or under way, as a record may contain itself."""
    match schema.type:
        case "record":
            return records.get(schema) or _record(schema, records)
        case "union":
            return _union(schema, [_compile(each, records) for each in schema.parts])
        case "array" | "map":
            return _collection(_compile(schema.parts[0], records), named=schema.type == "map")
        case "enum":
            return _enum(schema.symbols)
    write = _PRIMITIVES.get(schema.type) or _fixed(schema.size)
    if form := form_of(schema):
        store = form.store
        return lambda value: write(store(value))
    return write


def _fixed(size: int) -> Write:
    def write(data: bytes) -> bytes:
        if len(data) != size:
            raise Misfit(f"should have {size} bytes, but has {len(data)}")
        return data

    return write


def _enum(symbols: list[str]) -> Write:
    written = {symbol: _varint(index) for index, symbol in enumerate(symbols)}

    def write(value: Any) -> bytes:
        if type(value) is not str or value not in written:
            raise Misfit(f"is none of the symbols {', '.join(symbols)}")
        return written[value]

    return write


def _record(schema: Schema, records: dict[Schema, Write]) -> Write:
    fields: list[tuple[str, Write, Field]] = []
    names = {each.name for each in schema.fields}
    old_names = {alias: each.name for each in schema.fields for alias in each.aliases if alias not in names}

    def renamed(value: dict[Any, Any]) -> dict[str, Any]:
        known = {}
        for name, item in value.items():
            if (new := old_names.get(name, name)) not in names:
                hint = suggestion(str(name)[:100], names - value.keys())
                raise Misfit(f"is not a field of {schema.name}{hint}").under(str(name))
            if new in known:
                raise Misfit("is there under two of its names").under(new)
            known[new] = item
        return known

    def write(value: Any) -> bytes:
        if type(value) is not dict:
            raise wanted("an object", value)
        if not names.issuperset(value):
            value = renamed(value)
        parts = []
        try:
            for name, write_field, field in fields:
                item = value.get(name, _ABSENT)
                parts.append(_absent(field) if item is _ABSENT else write_field(item))
        except Misfit as error:
            raise error.under(name) from None
        return b"".join(parts)

    records[schema] = write
    fields.extend((each.name, _compile(each.schema, records), each) for each in schema.fields)
    return write


def _collection(write_item: Write, *, named: bool) -> Write:
    def write(value: Any) -> bytes:
        if type(value) is not (dict if named else list):
            raise wanted("an object" if named else "an array", value)
        parts = [_varint(len(value))] if value else []
        try:
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                parts.append(_string(step) + write_item(item) if named else write_item(item))
        except Misfit as error:
            raise error.under(str(step) if named else step) from None
        return b"".join(parts) + b"\0"

    return write


def _union(schema: Schema, branches: list[Write]) -> Write:
    by_kind = branch_by_kind(schema)
    by_name = {each.name: index for index, each in enumerate(schema.parts)}
    filled = [index for name, index in by_name.items() if name != "null"]

    def write_named(value: Any) -> bytes:
        if value is None and "null" in by_name:
            return _varint(by_name["null"])
        if type(value) is not dict or len(value) != 1 or (name := next(iter(value))) not in by_name:
            raise Misfit(f"should be {{branch: value}}, with one of the branches {', '.join(by_name)}")
        try:
            return _varint(by_name[name]) + branches[by_name[name]](value[name])
        except Misfit as error:
            raise error.under(name) from None

    def write_bare(value: Any) -> bytes:
        assert by_kind is not None
        if (index := by_kind.get(type(value))) is not None:
            return _varint(index) + branches[index](value)
        for index in filled:  # such as an integer for a double
            try:
                return _varint(index) + branches[index](value)
            except Misfit:
                if len(filled) == 1:
                    raise
        raise wanted(f"one of {', '.join(by_name)}", value)

    return write_named if by_kind is None else write_bare


def _absent(field: Field) -> bytes:
    """A missing field is its default, or else null where it may be."""
    branches = [each.type for each in field.schema.parts] if field.schema.type == "union" else []
    if field.default is NO_DEFAULT and "null" not in branches:
        raise Misfit("is missing, and has no default")
    try:
        return _default(field.schema, None if field.default is NO_DEFAULT else field.default)
    except _BAD_DEFAULT:
        raise Misfit("is missing, and its default does not fit its type") from None


_BAD_DEFAULT = (Misfit, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error)


def _default(schema: Schema, value: Any) -> bytes:
    """A schema spells its defaults in its own way: logical types as their base, and bytes as Latin-1."""
    match schema.type:
        case "union":
            for index, branch in enumerate(schema.parts):
                try:
                    return _varint(index) + _default(branch, value)
                except _BAD_DEFAULT:
                    continue
            raise ValueError
        case "record":
            return b"".join(
                _default(each.schema, value[each.name]) if each.name in value else _absent(each)
                for each in schema.fields
            )
        case "array" | "map":
            return _collection(lambda item: _default(schema.parts[0], item), named=schema.type == "map")(
                value
            )
        case "enum":
            return _enum(schema.symbols)(value)
        case "bytes" | "fixed":
            value = value.encode("latin-1")
        case "float" | "double":
            value = float(value)
    return (_PRIMITIVES.get(schema.type) or _fixed(schema.size))(value)
