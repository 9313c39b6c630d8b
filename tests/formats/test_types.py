"""Fluvio SDF's types and converters, on sources and sinks."""

import struct

import pytest

import tamis
from tests.support.job import Seen
from tests.support.offline import through

TYPES = {
    "user": {
        "type": "object",
        "properties": {
            "age": {"type": "u8"},
            "image-url": {"type": "string", "optional": True},
            "tags": {"type": "list", "items": {"type": "f64"}, "optional": True},
            "role": {
                "type": "enum",
                "type-name": "role",
                "optional": True,
                "oneOf": {"super-admin": {"type": None}, "guest": {"type": "i32"}},
            },
        },
    }
}


def typed(topic, **parts):
    return {"topics": {topic: {"schema": parts}}, "top": {"types": TYPES}}


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({"age": 30, "other": "kept", "image_url": None, "role": "SuperAdmin", "tags": [1, 2.5]}, None),
        ({"age": 30, "role": {"Guest": -1}}, None),
        ({"age": "30"}, "$.age should be u8, but is text"),
        ({"age": True}, "$.age should be u8, but is a boolean"),
        ({"age": 256}, "$.age is outside the range of u8"),
        ({}, "$ lacks the field 'age'"),
        ({"age": 1, "image_url": 5}, "$.image_url should be string"),
        ({"age": 1, "tags": [1, "2"]}, "$.tags[1] should be f64"),
        ({"age": 1, "role": "boss"}, "$.role is none of the variants SuperAdmin, Guest"),
        ([], "$ should be an object, but is an array"),
    ],
)
@pytest.mark.parametrize(("topic", "step"), [("in", "source:in"), ("out", "sink:out")])
@pytest.mark.parametrize("transforms", [[], [{"operator": "map", "uses": lambda value: value}]])
def test_a_schema_is_checked_on_the_way_in_and_out(value, problem, topic, step, transforms):
    outcome = through(transforms, [value], **typed(topic, value={"type": "user"}))
    assert outcome.values == ([] if problem else [value])
    assert [(letter.step, problem in letter.error) for letter in outcome.letters] == [(step, True)] * bool(
        problem
    )


def test_renames_apply_to_reading_and_writing():
    name = {"type": "string", "deserialize": {"rename": "userName"}, "serialize": {"rename": "user_name"}}
    schema = {"schema": {"value": {"type": "object", "properties": {"name": name}}}}
    step = {"operator": "filter", "uses": lambda user: user["name"] == "Ada"}
    outcome = through([step], [{"userName": "Ada", "x": 1}], topics={"in": schema, "out": schema})
    assert outcome.values == [{"user_name": "Ada", "x": 1}]


def test_raw_numbers_are_big_endian():
    schema = {"schema": {"value": {"type": "i32", "converter": "raw"}}}
    records = [struct.pack(">i", -4), b"12", struct.pack(">i", 2**30)]
    outcome = through(
        [{"operator": "map", "uses": lambda n: n * 2}], records, topics={"in": schema, "out": schema}
    )
    assert outcome.raw == [struct.pack(">i", -8)]
    assert "for a number written in digits use `converter: json`" in outcome.errors[0]
    assert "wanted i32" in outcome.errors[1]


def test_text_that_is_not_utf8_fails_alone():
    outcome = through([], [b"ok", b"caf\xe9"], **typed("in", value={"type": "string"}))
    assert (outcome.raw, outcome.errors) == ([b"ok"], ["not UTF-8 text: byte 3 is 0xe9"])


def test_a_raw_source_is_written_to_a_json_sink_as_a_string():
    topics = {
        "in": {"schema": {"value": {"type": "string"}}},
        "out": {"schema": {"value": {"converter": "json"}}},
    }
    assert through([], [b'say "hi"'], topics=topics).values == ['say "hi"']


def test_json_keys_are_read_checked_and_written():
    def next_id(record: tamis.Record):
        return record.replace(key={"id": record.key["id"] + 1}) if record.value else record

    records = [Seen(1, b'{"id": 1}'), Seen(0, b'{"id":  5}'), Seen(1, b"{")]
    outcome = through(
        [{"operator": "map", "uses": next_id}], records, **typed("in", key={"converter": "json"})
    )
    assert [record.key for record in outcome.out] == [b'{"id":2}', b'{"id":  5}']
    assert outcome.errors[0].startswith("the key: not valid JSON")


def test_a_new_key_takes_the_form_that_the_sink_declares():
    step = {"operator": "map", "uses": lambda n: tamis.Record(n, key=n)}
    outcome = through([step], [7, -1], **typed("out", key={"type": "u16"}))
    assert [record.key for record in outcome.out] == [b"\x00\x07"]
    assert outcome.errors[0].startswith("the key: wanted u16")
