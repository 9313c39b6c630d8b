"""Decodes Avro's binary encoding, in time and memory bounded by the payload's size."""

import struct
from collections.abc import Callable
from typing import Any

from tamis.formats.avro.json_mapping import branch_by_json_type, json_mapping_of
from tamis.formats.avro.schema import AvroSchema, Misfit
from tamis.formats.json import MAX_DEPTH

BASE_ITEMS, ITEMS_PER_BYTE = 1000, 16
"""The item limit per payload. Nulls and empty records take no bytes, so five bytes could claim billions."""
_TRUNCATED = "is cut short"


class _Cursor:
    """The read position in a payload, with the nesting depth and the number of items still allowed."""

    __slots__ = ("data", "depth", "items_left", "position")

    def __init__(self, data: bytes, position: int) -> None:
        self.data, self.position, self.depth = data, position, 0
        self.items_left = BASE_ITEMS + ITEMS_PER_BYTE * len(data)

    def spend(self, items: int) -> None:
        self.items_left -= items
        if self.items_left < 0:
            raise Misfit("claims more items than its bytes can hold")
        if self.depth > MAX_DEPTH:
            raise Misfit(f"is nested more than {MAX_DEPTH} levels deep")


Read = Callable[[_Cursor], Any]


def reader(schema: AvroSchema) -> Callable[[bytes, int], Any]:
    """Compile `read(payload, start)`, which decodes the value at offset `start` or raises Misfit."""
    read = _compile(schema, {})
    if schema.type == "bytes" and (mapping := json_mapping_of(schema)):
        return lambda data, start: mapping.to_json(
            data[start:]
        )  # Confluent writes these without their length

    def read_whole(data: bytes, start: int) -> Any:
        cursor = _Cursor(data, start)
        try:
            value = read(cursor)
        except RecursionError:
            raise Misfit("is nested too deeply") from None
        if cursor.position < len(data):
            raise Misfit(f"is followed by {len(data) - cursor.position:,} more bytes")
        return value

    return read_whole


def _long(cursor: _Cursor) -> int:
    data, position = cursor.data, cursor.position
    try:
        number = byte = data[position]
        if byte > 127:
            number, shift = byte & 127, 7
            while byte > 127 and shift < 70:
                position += 1
                byte = data[position]
                number |= (byte & 127) << shift
                shift += 7
            if byte > 127 or number >> 64:
                raise Misfit("is a number of more than 64 bits")
    except IndexError:
        raise Misfit(_TRUNCATED) from None
    cursor.position = position + 1
    return (number >> 1) ^ -(number & 1)


def _int(cursor: _Cursor) -> int:
    if -(2**31) <= (number := _long(cursor)) < 2**31:
        return number
    raise Misfit("is an int of more than 32 bits")


def _read_bytes(cursor: _Cursor, size: int) -> bytes:
    start = cursor.position
    cursor.position = end = start + size
    if len(chunk := cursor.data[start:end]) != size:
        raise Misfit(_TRUNCATED)
    return chunk


def _string(cursor: _Cursor) -> str:
    try:
        return _read_bytes(cursor, _long(cursor)).decode()
    except UnicodeDecodeError:
        raise Misfit("is not UTF-8") from None


def _boolean(cursor: _Cursor) -> bool:
    if (byte := _read_bytes(cursor, 1)[0]) > 1:
        raise Misfit("is neither true nor false")
    return byte == 1


_PRIMITIVES: dict[str, Read] = {
    "null": lambda _: None,
    "boolean": _boolean,
    "int": _int,
    "long": _long,
    "float": lambda cursor: struct.unpack("<f", _read_bytes(cursor, 4))[0],
    "double": lambda cursor: struct.unpack("<d", _read_bytes(cursor, 8))[0],
    "bytes": lambda cursor: _read_bytes(cursor, _long(cursor)),
    "string": _string,
}


def _compile(schema: AvroSchema, records: dict[AvroSchema, Read]) -> Read:
    """Compile a reader. `records` holds the record readers begun so far, because a record may be recursive."""
    match schema.type:
        case "record":
            return records.get(schema) or _record(schema, records)
        case "union":
            return _union(schema, [_compile(branch, records) for branch in schema.children])
        case "array" | "map":
            return _collection(_compile(schema.children[0], records), is_map=schema.type == "map")
        case "enum":
            return _enum(schema.symbols)
    size = schema.size
    read = _PRIMITIVES.get(schema.type) or (lambda cursor: _read_bytes(cursor, size))
    if mapping := json_mapping_of(schema):
        to_json = mapping.to_json
        return lambda cursor: to_json(read(cursor))
    return read


def _record(schema: AvroSchema, records: dict[AvroSchema, Read]) -> Read:
    fields: list[tuple[str, Read]] = []

    def read(cursor: _Cursor) -> dict[str, Any]:
        cursor.depth += 1
        cursor.spend(len(fields))
        value = {}
        try:
            for name, read_field in fields:
                value[name] = read_field(cursor)
        except Misfit as error:
            raise error.prepend_path(name) from None
        cursor.depth -= 1
        return value

    records[schema] = read
    fields.extend((field.name, _compile(field.schema, records)) for field in schema.fields)
    return read


def _collection(read_item: Read, *, is_map: bool) -> Read:
    def read(cursor: _Cursor) -> Any:
        cursor.depth += 1
        items: list[Any] = []
        names: list[str] = []
        while count := _long(cursor):
            if count < 0:
                _long(cursor)  # the block's size in bytes, for readers that skip it
            cursor.spend(abs(count))
            for _ in range(abs(count)):
                if is_map:
                    names.append(_string(cursor))
                try:
                    items.append(read_item(cursor))
                except Misfit as error:
                    raise error.prepend_path(names[-1] if is_map else len(items)) from None
        cursor.depth -= 1
        return dict(zip(names, items)) if is_map else items

    return read


def _enum(symbols: list[str]) -> Read:
    def read(cursor: _Cursor) -> str:
        if 0 <= (index := _long(cursor)) < len(symbols):
            return symbols[index]
        raise Misfit(f"is symbol {index} of an enum that has {len(symbols)}")

    return read


def _union(schema: AvroSchema, branches: list[Read]) -> Read:
    by_type, names = branch_by_json_type(schema), [branch.name for branch in schema.children]

    def read(cursor: _Cursor) -> Any:
        if not 0 <= (index := _long(cursor)) < len(branches):
            raise Misfit(f"is branch {index} of a union that has {len(branches)}")
        value = branches[index](cursor)
        if by_type is None:
            return None if value is None else {names[index]: value}
        if (other := by_type.get(type(value), index)) != index:
            raise Misfit(f"is the {names[index]} {value}, which would pass for the union's {names[other]}")
        return value

    return read
