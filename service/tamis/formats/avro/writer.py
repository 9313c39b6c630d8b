"""Encodes values in Avro's binary encoding, rejecting any value that would be rounded or lose a field."""

import struct
from collections.abc import Callable
from typing import Any

from tamis.errors import suggestion
from tamis.formats.avro.json_mapping import branch_by_json_type, json_mapping_of, type_mismatch
from tamis.formats.avro.schema import NO_DEFAULT, AvroField, AvroSchema, Misfit

Write = Callable[[Any], bytes]
_ONE_BYTE = [bytes([byte]) for byte in range(128)]
_ABSENT = object()


def writer(schema: AvroSchema) -> Write:
    """Compile `write(value)`, which encodes a JSON value or raises Misfit."""
    if schema.type == "bytes" and (mapping := json_mapping_of(schema)):
        return mapping.from_json  # Confluent writes these without their length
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
            raise type_mismatch("an integer", value)
        if not -limit <= value < limit:
            raise Misfit(f"is outside the range of its type, {name}")
        return _varint(value)

    return write


def _null(value: Any) -> bytes:
    if value is not None:
        raise type_mismatch("null", value)
    return b""


def _boolean(value: Any) -> bytes:
    if type(value) is not bool:
        raise type_mismatch("a boolean", value)
    return _ONE_BYTE[value]


def _string(value: Any) -> bytes:
    if type(value) is not str:
        raise type_mismatch("text", value)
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


def _compile(schema: AvroSchema, records: dict[AvroSchema, Write]) -> Write:
    """Compile a writer. `records` holds the record writers begun so far, because a record may be recursive."""
    match schema.type:
        case "record":
            return records.get(schema) or _record(schema, records)
        case "union":
            return _union(schema, [_compile(branch, records) for branch in schema.children])
        case "array" | "map":
            return _collection(_compile(schema.children[0], records), is_map=schema.type == "map")
        case "enum":
            return _enum(schema.symbols)
    write = _PRIMITIVES.get(schema.type) or _fixed(schema.size)
    if mapping := json_mapping_of(schema):
        from_json = mapping.from_json
        return lambda value: write(from_json(value))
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


def _record(schema: AvroSchema, records: dict[AvroSchema, Write]) -> Write:
    fields: list[tuple[str, Write, AvroField]] = []
    names = {field.name for field in schema.fields}
    name_by_alias = {
        alias: field.name for field in schema.fields for alias in field.aliases if alias not in names
    }

    def resolve_aliases(value: dict[Any, Any]) -> dict[str, Any]:
        resolved = {}
        for name, item in value.items():
            if (new := name_by_alias.get(name, name)) not in names:
                hint = suggestion(str(name)[:100], names - value.keys())
                raise Misfit(f"is not a field of {schema.name}{hint}").prepend_path(str(name))
            if new in resolved:
                raise Misfit("is there under two of its names").prepend_path(new)
            resolved[new] = item
        return resolved

    def write(value: Any) -> bytes:
        if type(value) is not dict:
            raise type_mismatch("an object", value)
        if not names.issuperset(value):
            value = resolve_aliases(value)
        parts = []
        try:
            for name, write_field, field in fields:
                item = value.get(name, _ABSENT)
                parts.append(_encode_missing(field) if item is _ABSENT else write_field(item))
        except Misfit as error:
            raise error.prepend_path(name) from None
        return b"".join(parts)

    records[schema] = write
    fields.extend((field.name, _compile(field.schema, records), field) for field in schema.fields)
    return write


def _collection(write_item: Write, *, is_map: bool) -> Write:
    def write(value: Any) -> bytes:
        if type(value) is not (dict if is_map else list):
            raise type_mismatch("an object" if is_map else "an array", value)
        parts = [_varint(len(value))] if value else []
        try:
            for segment, item in value.items() if isinstance(value, dict) else enumerate(value):
                parts.append(_string(segment) + write_item(item) if is_map else write_item(item))
        except Misfit as error:
            raise error.prepend_path(str(segment) if is_map else segment) from None
        return b"".join(parts) + b"\0"

    return write


def _union(schema: AvroSchema, branches: list[Write]) -> Write:
    by_type = branch_by_json_type(schema)
    by_name = {branch.name: index for index, branch in enumerate(schema.children)}
    non_null = [index for name, index in by_name.items() if name != "null"]

    def write_tagged(value: Any) -> bytes:
        if value is None and "null" in by_name:
            return _varint(by_name["null"])
        if type(value) is not dict or len(value) != 1 or (name := next(iter(value))) not in by_name:
            raise Misfit(f"should be {{branch: value}}, with one of the branches {', '.join(by_name)}")
        try:
            return _varint(by_name[name]) + branches[by_name[name]](value[name])
        except Misfit as error:
            raise error.prepend_path(name) from None

    def write_untagged(value: Any) -> bytes:
        assert by_type is not None
        if (index := by_type.get(type(value))) is not None:
            return _varint(index) + branches[index](value)
        for index in non_null:  # such as an integer for a double
            try:
                return _varint(index) + branches[index](value)
            except Misfit:
                if len(non_null) == 1:
                    raise
        raise type_mismatch(f"one of {', '.join(by_name)}", value)

    return write_tagged if by_type is None else write_untagged


def _encode_missing(field: AvroField) -> bytes:
    """Encode a missing field as its default, or else as null if it is nullable."""
    branches = [branch.type for branch in field.schema.children] if field.schema.type == "union" else []
    if field.default is NO_DEFAULT and "null" not in branches:
        raise Misfit("is missing, and has no default")
    try:
        return _encode_default(field.schema, None if field.default is NO_DEFAULT else field.default)
    except _BAD_DEFAULT:
        raise Misfit("is missing, and its default does not fit its type") from None


_BAD_DEFAULT = (Misfit, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error)


def _encode_default(schema: AvroSchema, value: Any) -> bytes:
    """Encode a default value, which a schema gives in its own form.

    Logical types are given as their base type, and bytes as Latin-1 text.
    """
    match schema.type:
        case "union":
            for index, branch in enumerate(schema.children):
                try:
                    return _varint(index) + _encode_default(branch, value)
                except _BAD_DEFAULT:
                    continue
            raise ValueError
        case "record":
            return b"".join(
                _encode_default(field.schema, value[field.name])
                if field.name in value
                else _encode_missing(field)
                for field in schema.fields
            )
        case "array" | "map":
            return _collection(
                lambda item: _encode_default(schema.children[0], item), is_map=schema.type == "map"
            )(value)
        case "enum":
            return _enum(schema.symbols)(value)
        case "bytes" | "fixed":
            value = value.encode("latin-1")
        case "float" | "double":
            value = float(value)
    return (_PRIMITIVES.get(schema.type) or _fixed(schema.size))(value)
