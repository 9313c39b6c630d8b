"""Values to and from bytes, with fastavro as the other party."""

import math
import struct
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tamis.formats import json
from tamis.formats.avro.reader import reader
from tamis.formats.avro.schema import Misfit, parse
from tamis.formats.avro.writer import writer
from tests.support.registry import decoded, encoded, record


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


def array(items):
    return {"type": "array", "items": items}


def fixed(size):
    return {"type": "fixed", "name": f"Fixed{size}", "size": size}


def read(schema, data):
    return reader(parse(schema, {}))(data, 0)


def write(schema, value):
    return writer(parse(schema, {}))(value)


MONEY = logical("bytes", "decimal", precision=30, scale=2)
MILLIS, MICROS = logical("long", "timestamp-millis"), logical("long", "timestamp-micros")
LOCAL, DATE = logical("long", "local-timestamp-millis"), logical("int", "date")
COLOUR = {"type": "enum", "name": "Colour", "symbols": ["RED", "GREEN"]}
EVENT = ["null", record("shop.Paid", id="int"), record("shop.Refunded", id="int")]
LIST = record("Node", next=["null", "Node"])
NOON = datetime(2024, 3, 1, 12, 30, 0, 250_000, UTC)


@pytest.mark.parametrize(
    ("schema", "native", "seen"),
    [
        ("long", -(2**63), "-9223372036854775808"),
        ("float", 0.1, "0.1"),
        ("float", 16777216.0, "16777216.0"),
        ("double", -0.0, "-0.0"),
        ("double", math.nan, '"NaN"'),
        (["null", "float"], -math.inf, '"-Infinity"'),
        ("bytes", b"\0\xff", '"AP8="'),
        (fixed(2), b"\0\xff", '"AP8="'),
        (COLOUR, "GREEN", '"GREEN"'),
        (MONEY, Decimal("-0.05"), "-0.05"),
        (MONEY, Decimal("12345678901234567890123.89"), "12345678901234567890123.89"),
        (logical("bytes", "decimal", precision=5), Decimal(12000), "12000"),
        (fixed(8) | {"logicalType": "decimal", "precision": 9, "scale": 3}, Decimal("-1.5"), "-1.5"),
        (logical("string", "uuid"), uuid.UUID(int=1), '"00000000-0000-0000-0000-000000000001"'),
        (fixed(16) | {"logicalType": "uuid"}, bytes(15) + b"\1", '"00000000-0000-0000-0000-000000000001"'),
        (DATE, date(1, 1, 1), '"0001-01-01"'),
        (logical("int", "time-millis"), time(12, 30, 0, 250_000), '"12:30:00.250"'),
        (logical("long", "time-micros"), time(0, 0), '"00:00:00.000000"'),
        (MILLIS, NOON, '"2024-03-01T12:30:00.250Z"'),
        (MICROS, -1, '"1969-12-31T23:59:59.999999Z"'),
        (logical("long", "timestamp-nanos"), 1, '"1970-01-01T00:00:00.000000001Z"'),
        (LOCAL, NOON.replace(tzinfo=None), '"2024-03-01T12:30:00.250"'),
        (["null", MICROS], 2**63 - 1, "9223372036854775807"),
        (logical("string", "made-up"), "x", '"x"'),
        (["null", "string", "long", "double"], 3, "3"),
        (["null", "string", "long", "double"], 3.0, "3.0"),
        (["string", "bytes"], b"abc", '{"bytes":"YWJj"}'),
        (EVENT, ("shop.Refunded", {"id": 1}), '{"shop.Refunded":{"id":1}}'),
        (EVENT, None, "null"),
        (LIST, {"next": {"next": None}}, '{"next":{"next":null}}'),
    ],
)
def test_how_steps_see_a_value_and_that_it_returns_from_json(schema, native, seen):
    schema = record(v=schema)
    data = encoded(schema, {"v": native})
    assert json.encode(read(schema, data)).decode() == f'{{"v":{seen}}}'
    assert write(schema, json.decode(f'{{"v":{seen}}}'.encode())) == data


EVERYTHING = record(
    whole="long",
    small=["null", "int"],
    single="float",
    double="double",
    text="string",
    data="bytes",
    flag="boolean",
    money=MONEY,
    times=array(MICROS),
    days={"type": "map", "values": DATE},
    colour=COLOUR,
)
LONGS, INTS = st.integers(-(2**63), 2**63 - 1), st.integers(-(2**31), 2**31 - 1)
ANYTHING = st.fixed_dictionaries(
    {
        "whole": LONGS,
        "small": st.none() | INTS,
        "single": st.floats(width=32, allow_nan=False),
        "double": st.floats(allow_nan=False),
        "text": st.text(),
        "data": st.binary(),
        "flag": st.booleans(),
        # fastavro gives a byte too many to -128 and its like
        "money": st.integers(1 - 10**30, 10**30 - 1)
        .filter(lambda n: n >= 0 or -n & (-n - 1))
        .map(lambda n: Decimal(f"{n}e-2")),
        "times": st.lists(LONGS, max_size=3),
        "days": st.dictionaries(st.text(), INTS, max_size=3),
        "colour": st.sampled_from(COLOUR["symbols"]),
    }
)


@settings(max_examples=150)
@given(ANYTHING)
def test_any_value_gives_the_same_bytes_after_a_fork(value):
    data = encoded(EVERYTHING, value)
    assert write(EVERYTHING, json.decode(json.encode(read(EVERYTHING, data)))) == data


@settings(max_examples=150)
@given(ANYTHING, st.integers(0), st.binary(max_size=12))
def test_damaged_bytes_are_refused_or_give_json(value, place, damage):
    data = encoded(EVERYTHING, value)
    place %= len(data)
    with suppress(Misfit):
        json.encode(read(EVERYTHING, data[:place] + damage + data[place + 1 :]))


@pytest.mark.parametrize(
    ("schema", "value", "native"),
    [
        ("int", 3.0, 3),
        (["null", "double"], 3, 3.0),
        ("double", json.number("0.10000000000000001"), 0.1),
        (MONEY, "12.50", Decimal("12.5")),
        (MONEY, 1e20, Decimal(10**20)),
        (MONEY, -1.28, Decimal("-1.28")),
        (["null", MILLIS], 1709296200250, NOON),
        (MILLIS, "2024-03-01 14:30:00.250000+02:00", NOON),
    ],
)
def test_other_spellings_that_are_written(schema, value, native):
    schema = record(v=schema)
    assert decoded(schema, write(schema, {"v": value})) == {"v": native}


@pytest.mark.parametrize(
    ("schema", "value", "problem"),
    [
        ("int", 2**31, "$.v is outside the range of its type, int"),
        ("long", 1.5, "$.v should be an integer, but is a number"),
        ("long", True, "$.v should be an integer, but is a boolean"),
        ("string", None, "$.v should be text, but is null"),
        ("float", 0.123456789012, "$.v would be rounded by its type, float"),
        ("float", 1e300, "$.v would be rounded by its type, float"),
        ("double", 2**53 + 1, "$.v would be rounded by its type, double"),
        ("double", 10**400, "$.v would be rounded by its type, double"),
        ("double", json.number("12345678901234567.89"), "$.v would be rounded by its type, double"),
        (MONEY, 1.005, "$.v would be rounded by its type, a decimal with 2 places"),
        (MONEY, json.number("1e999999999"), "$.v is too large for its type, decimal(30, 2)"),
        (MILLIS, "2024-03-01T12:30:00.0001Z", "$.v would be rounded by its type, which holds 3 places"),
        (MILLIS, "2024-03-01T12:30:00", "$.v needs a time zone"),
        (LOCAL, "2024-03-01T12:30:00Z", "$.v has a time zone"),
        (MICROS, 1709296200250, "$.v should be a timestamp-micros such as 1970-01-01T00:00:00.000000Z"),
        (DATE, "2024-03-01T12:30:00Z", "$.v should be a date such as 1970-01-01"),
        ("bytes", "not base64", "$.v should be bytes or their Base64"),
        (fixed(4), "AP8=", "$.v should have 4 bytes, but has 2"),
        (COLOUR, "BLUE", "$.v is none of the symbols RED, GREEN"),
        (["null", array(record("Item", n="int"))], [{"n": 1}, {}], "$.v[1].n is missing, and has no default"),
        (
            record("Item", total=("int", 0)),
            {"totl": 1},
            "$.v.totl is not a field of Item; did you mean 'total'",
        ),
        (["null", "int", "boolean"], "x", "$.v should be one of null, int, boolean, but is text"),
        (EVENT, {"id": 1}, "$.v should be {branch: value}, with one of the branches null, shop.Paid"),
    ],
)
def test_nothing_is_rounded_or_left_out(schema, value, problem):
    with pytest.raises(Misfit) as caught:
        write(record(v=schema), {"v": value})
    assert str(caught.value).startswith(problem)


def test_defaults_and_aliases():
    schema = record(
        name="string",
        note=["string", "null"],
        data=("bytes", "\xff"),
        day=(DATE, 1),
        money=(MONEY, "\x01"),
        rate=(["float", "null"], 1),
        inner=(record("Inner", tags=(array(COLOUR), ["RED"])), {}),
    )
    schema["fields"][0]["aliases"] = ["title"]
    assert decoded(schema, write(schema, {"title": "x"})) == {
        "name": "x",
        "note": None,
        "data": b"\xff",
        "day": date(1970, 1, 2),
        "money": Decimal("0.01"),
        "rate": 1.0,
        "inner": {"tags": ["RED"]},
    }
    with pytest.raises(Misfit, match=r"\$\.name is there under two of its names"):
        write(schema, {"title": "x", "name": "y"})


def long(number):
    return encoded("long", number)


@pytest.mark.parametrize(
    ("schema", "data", "problem"),
    [
        (array("null"), long(2**60), "claims more items"),
        (array(record("Empty")), long(-(2**40)) + long(0), "claims more items"),
        (array(array("null")), long(500) + (long(900) + long(0)) * 500 + long(0), "claims more items"),
        ("string", long(2**60), r"\$\.v is cut short"),
        ("string", long(-1) + b"abc", "is cut short"),
        ("string", long(1) + b"\xff", "is not UTF-8"),
        ("long", b"\xff" * 5000, "more than 64 bits"),
        (MONEY, long(5000) + b"\1" * 5000, "a decimal of more than"),
        (LIST, long(1) * 5000, "nested more than 200 levels"),
        (EVENT, long(-1), "is branch -1 of a union that has 3"),
        (COLOUR, long(2), "is symbol 2 of an enum that has 2"),
        ("int", long(1) + b"xy", "is followed by 2 more bytes"),
        (["string", "double"], long(1) + struct.pack("<d", math.nan), "would pass for the union's string"),
    ],
    ids=lambda parameter: parameter if isinstance(parameter, str) else "",
)
def test_a_corrupt_payload_is_refused(schema, data, problem):
    with pytest.raises(Misfit, match=problem):
        read(record(v=schema), data)


def test_a_whole_value_of_bytes_has_no_length():
    assert read("bytes", b"\0\xff") == "AP8="
    assert write("bytes", "AP8=") == write("bytes", b"\0\xff") == b"\0\xff"


def test_blocks_that_state_their_size():
    assert read(array("int"), long(-2) + long(2) + long(1) + long(2) + long(1) + long(3) + long(0)) == [
        1,
        2,
        3,
    ]
