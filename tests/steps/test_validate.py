import json
import socket
import subprocess
import sys

import pytest

from tamis.errors import ConfigError
from tests.support.offline import through

PRODUCT = {
    "type": "object",
    "required": ["name", "url"],
    "properties": {
        "name": {"type": "string", "minLength": 1},
        "price": {"type": "number", "exclusiveMinimum": 0, "multipleOf": 0.01},
        "url": {"type": "string", "format": "uri"},
        "mail": {"format": "email"},
        "day": {"format": "date"},
        "at": {"format": "date-time"},
        "tags": {"items": {"pattern": "^[a-z]+$"}},
    },
}
GOOD = {"name": "Mug", "url": "https://shop.example/mug"}


def validate(schema, records):
    return through([{"operator": "validate", "schema": schema}], records)


@pytest.mark.parametrize(
    "fields",
    [
        {"price": 20},
        {"price": 19.99},
        {"name": "0"},
        {"url": "https://shop.example/café"},
        {"mail": "a@b.example"},
    ],
)
def test_a_valid_record_goes_on_as_its_own_bytes(fields):
    record = json.dumps(GOOD | fields, indent=1).encode()
    assert validate(PRODUCT, [record]).raw == [record]


@pytest.mark.parametrize(
    ("fields", "field", "rule"),
    [
        ({"url": "foo://bar"}, "url", "format"),
        ({"url": "mailto:a@b.example"}, "url", "format"),
        ({"url": "https://"}, "url", "format"),
        ({"mail": "a@b"}, "mail", "format"),
        ({"day": "2024-02-30"}, "day", "format"),
        ({"at": "yesterday"}, "at", "format"),
        ({"price": 0}, "price", "exclusiveMinimum"),
        ({"price": "20"}, "price", "type"),
        ({"tags": ["a", "B"]}, "tags[1]", "pattern"),
    ],
)
def test_the_error_names_the_field_and_the_rule(fields, field, rule):
    outcome = validate(PRODUCT, [GOOD, GOOD | fields, GOOD])
    (error,) = outcome.errors
    assert error.startswith(f"{field}: ") and f"(`{rule}`)" in error and len(outcome.out) == 2


def test_several_faults_are_told_at_once():
    assert validate(PRODUCT, [{}]).errors == ["name: is missing (`required`); url: is missing (`required`)"]


def test_every_digit_of_a_number_counts():
    outcome = validate({"items": {"maximum": 1}}, [b"[1.00000000000000000001]", b"[0.99999999999999999999]"])
    assert outcome.raw == [b"[0.99999999999999999999]"] and "1.00000000000000000001" in outcome.errors[0]


def test_patterns_that_would_backtrack_for_ever_end():
    text, pattern = "a" * 200 + "!", "^(a+)+$"
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "properties": {"x": {"pattern": pattern}, "inner": {"$ref": "#"}},
        "patternProperties": {pattern: True},
        "unevaluatedProperties": False,
    }
    assert len(validate(schema, [{"x": text}, {"inner": {"x": text}}, {text: 1}]).errors) == 3


def test_a_schema_in_a_file_may_refer_to_files_beside_it(tmp_path):
    (tmp_path / "order.json").write_text('{"properties": {"n": {"$ref": "my%20parts/count.yaml"}}}')
    (tmp_path / "my parts").mkdir()
    (tmp_path / "my parts/count.yaml").write_text("minimum: 1")
    outcome = validate(str(tmp_path / "order.json"), [{"n": 1}, {"n": 0}])
    assert outcome.values == [{"n": 1}] and outcome.errors == [
        "n: is less than the minimum of 1 (`minimum`) (got 0)"
    ]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"properties": {"a": {"type": "strng"}}}, 'properties.a.type: "strng" is not allowed'),
        ({"properties": {"types": {"items": {"requried": ["a"]}}}}, "'requried'; did you mean 'required'"),
        ({"pattern": "(?=a)"}, "linear time"),
        ({"format": "emial"}, "Unknown format: 'emial'"),
        ({"$ref": "#/$defs/none"}, "does not exist"),
        ("absent.json", "cannot read the schema absent.json"),
        (5, "should be a JSON Schema"),
    ],
)
def test_a_faulty_schema_is_refused_at_load(schema, message):
    with pytest.raises(ConfigError, match=message):
        validate(schema, [])


@pytest.mark.parametrize(("keyword", "message"), [("$ref", "fetches nothing"), ("$schema", "meta-schema")])
def test_nothing_is_fetched(keyword, message):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(ConfigError, match=message):
            validate({keyword: f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"}, [])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_validator_is_not_loaded_without_a_schema():
    code = "import sys, tamis.dataflow.project; sys.exit('jsonschema_rs' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
