"""The limit on the number of values in a record."""

import json as standard
import tracemalloc

import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tamis.formats import json, json_size
from tests.support.offline import through

TEXTS = st.text('a,[]{}" \\', max_size=5)
VALUES = st.recursive(
    st.none() | TEXTS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3)
)


def count(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(count, inner))


@given(VALUES, st.integers(1, 12), st.sampled_from([None, 1]))
def test_the_count_is_exact_wherever_the_chunks_end(value, chunk_bytes, indent):
    payload = standard.dumps(value, indent=indent).encode()
    assert not json_size.exceeds(payload, count(value), chunk_bytes)
    assert json_size.exceeds(payload, count(value) - 1, chunk_bytes)


class AsStruct(msgspec.Struct):
    items: list[dict]


class AsPydantic(pydantic.BaseModel):
    items: list[dict]


def taking(annotation):
    def keep(value: annotation):
        return True

    return {"uses": keep}


@pytest.mark.parametrize("step", [*map(taking, (dict, AsStruct, AsPydantic)), {"expression": "$.id == 1"}])
def test_a_record_of_empty_objects_is_refused_in_little_memory(step):
    payload = b'{"id":1,"items":[' + b"{}," * 30_000_000 + b"{}]}"
    tracemalloc.start()
    try:
        outcome = through([{"operator": "filter", **step}], [payload, b'{"id":1,"items":[]}'])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert outcome.errors == ["the JSON has more than the limit of 5,000,000 values"]
    assert len(outcome.out) == 1
    assert peak < 20 << 20


def test_the_limit_is_exact():
    assert not json_size.has_too_many_values(b"[" + b"0, " * (json_size.MAX_VALUES - 2) + b"0]")
    assert json_size.has_too_many_values(b"[" + b"0," * (json_size.MAX_VALUES - 1) + b"0]")


def test_commas_and_brackets_in_text_do_not_count():
    text = 'a,b,c,d,e,f,g,h,"i",{},' * 600_000
    assert json.decode(json.encode({"text": text})) == {"text": text}
