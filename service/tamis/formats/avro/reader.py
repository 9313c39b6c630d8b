"""Avro's binary encoding, read in time and memory that the payload's size bounds."""

import struct
from collections.abc import Callable
from typing import Any

from tamis.formats.avro.forms import branch_by_kind, form_of
from tamis.formats.avro.schema import Misfit, Schema
from tamis.formats.json import MAX_DEPTH

FREE_ITEMS, ITEMS_PER_BYTE = 1000, 16
"""Nulls and empty records take no bytes, so five bytes could otherwise claim billions of them."""
_CUT_SHORT = "is cut short"


class _Cursor:
    __slots__ = ("at", "data", "depth", "items")

    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at, self.depth = data, at, 0
        self.items = FREE_ITEMS + ITEMS_PER_BYTE * len(data)

    def spend(self, items: int) -> None:
        self.items -= items
        if self.items < 0:
            raise Misfit("claims more items than its bytes can hold")
        if self.depth > MAX_DEPTH:
            raise Misfit(f"is nested more than {MAX_DEPTH} levels deep")


Read = Callable[[_Cursor], Any]


def reader(schema: Schema) -> Callable[[bytes, int], Any]:
    """Gives a function of a payload and of where its value starts, which raises Misfit."""
    read = _compile(schema, {})
    if schema.type == "bytes" and (form := form_of(schema)):
        return lambda data, start: form.show(data[start:])  # Confluent writes these without their length

    def read_whole(data: bytes, start: int) -> Any:
        cursor = _Cursor(data, start)
        try:
            value = read(cursor)
        except RecursionError:
            raise Misfit("is nested too deeply") from None
        if cursor.at < len(data):
            raise Misfit(f"is followed by {len(data) - cursor.at:,} more bytes")
        return value

    return read_whole


def _long(cursor: _Cursor) -> int:
    data, at = cursor.data, cursor.at
    try:
        number = byte = data[at]
        if byte > 127:
            number, shift = byte & 127, 7
            while byte > 127 and shift < 70:
                at += 1
                byte = data[at]
                number |= (byte & 127) << shift
                shift += 7
            if byte > 127 or number >> 64:
                raise Misfit("is a number of more than 64 bits")
    except IndexError:
        raise Misfit(_CUT_SHORT) from None
    cursor.at = at + 1
    return (number >> 1) ^ -(number & 1)


def _int(cursor: _Cursor) -> int:
    if -(2**31) <= (number := _long(cursor)) < 2**31:
        return number
    raise Misfit("is an int of more than 32 bits")


def _take(cursor: _Cursor, size: int) -> bytes:
    start = cursor.at
    cursor.at = end = start + size
    if len(taken := cursor.data[start:end]) != size:
        raise Misfit(_CUT_SHORT)
    return taken


def _string(cursor: _Cursor) -> str:
    try:
        return _take(cursor, _long(cursor)).decode()
    except UnicodeDecodeError:
        raise Misfit("is not UTF-8") from None


def _boolean(cursor: _Cursor) -> bool:
    if (byte := _take(cursor, 1)[0]) > 1:
        raise Misfit("is neither true nor false")
    return byte == 1


_PRIMITIVES: dict[str, Read] = {
    "null": lambda _: None,
    "boolean": _boolean,
    "int": _int,
    "long": _long,
    "float": lambda cursor: struct.unpack("<f", _take(cursor, 4))[0],
    "double": lambda cursor: struct.unpack("<d", _take(cursor, 8))[0],
    "bytes": lambda cursor: _take(cursor, _long(cursor)),
    "string": _string,
}


def _compile(schema: Schema, records: dict[Schema, Read]) -> Read:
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
    size = schema.size
    read = _PRIMITIVES.get(schema.type) or (lambda cursor: _take(cursor, size))
    if form := form_of(schema):
        show = form.show
        return lambda cursor: show(read(cursor))
    return read


def _record(schema: Schema, records: dict[Schema, Read]) -> Read:
    fields: list[tuple[str, Read]] = []

    def read(cursor: _Cursor) -> dict[str, Any]:
        cursor.depth += 1
        cursor.spend(len(fields))
        value = {}
        try:
            for name, read_field in fields:
                value[name] = read_field(cursor)
        except Misfit as error:
            raise error.under(name) from None
        cursor.depth -= 1
        return value

    records[schema] = read
    fields.extend((each.name, _compile(each.schema, records)) for each in schema.fields)
    return read


def _collection(read_item: Read, *, named: bool) -> Read:
    def read(cursor: _Cursor) -> Any:
        cursor.depth += 1
        items: list[Any] = []
        names: list[str] = []
        while count := _long(cursor):
            if count < 0:
                _long(cursor)  # the block's size in bytes, for readers that skip it
            cursor.spend(abs(count))
            for _ in range(abs(count)):
                if named:
                    names.append(_string(cursor))
                try:
                    items.append(read_item(cursor))
                except Misfit as error:
                    raise error.under(names[-1] if named else len(items)) from None
        cursor.depth -= 1
        return dict(zip(names, items)) if named else items

    return read


def _enum(symbols: list[str]) -> Read:
    def read(cursor: _Cursor) -> str:
        if 0 <= (index := _long(cursor)) < len(symbols):
            return symbols[index]
        raise Misfit(f"is symbol {index} of an enum that has {len(symbols)}")

    return read


def _union(schema: Schema, branches: list[Read]) -> Read:
    by_kind, names = branch_by_kind(schema), [each.name for each in schema.parts]

    def read(cursor: _Cursor) -> Any:
        if not 0 <= (index := _long(cursor)) < len(branches):
            raise Misfit(f"is branch {index} of a union that has {len(branches)}")
        value = branches[index](cursor)
        if by_kind is None:
            return None if value is None else {names[index]: value}
        if (other := by_kind.get(type(value), index)) != index:
            raise Misfit(f"is the {names[index]} {value}, which would pass for the union's {names[other]}")
        return value

    return read
