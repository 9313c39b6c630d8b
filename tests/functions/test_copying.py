"""Both forms of `own_copy`."""

import copy
import random
import threading

import pytest

from tamis.errors import RecordError
from tamis.functions import copying as imported
from tamis.records import TOMBSTONE
from tests.codec import forms


@pytest.fixture(scope="module", params=["imported", "uncompiled"])
def copying(request):
    source = forms.SOURCE.parent / "functions/copying.py"
    return imported if request.param == "imported" else forms.load("uncompiled_copying", source)


@pytest.fixture
def own_copy(copying):
    return copying.own_copy


def random_value(draw, depth):
    if not depth or draw.random() < 0.3:
        return draw.choice([None, True, 1, 0.5, "é", b"x", bytearray(b"y"), {1}])
    items = [random_value(draw, depth - 1) for _ in range(draw.randrange(4))]
    return draw.choice([items, tuple(items), dict(zip(["a", 2, None], items))])


def empty(value):
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            empty(item)
    if hasattr(value, "clear"):
        value.clear()


def test_a_copy_is_equal_and_shares_nothing_mutable(own_copy):
    draw = random.Random(1)
    for _ in range(1000):
        value = random_value(draw, 4)
        expected, copied = copy.deepcopy(value), own_copy(value)
        empty(value)
        assert repr(copied) == repr(expected)


def test_what_cannot_be_copied_is_given_as_it_is(own_copy):
    lock = threading.Lock()
    assert own_copy({"lock": lock})["lock"] is lock and own_copy(TOMBSTONE) is TOMBSTONE


def test_a_value_that_holds_itself_is_refused(own_copy):
    value = {}
    value["a"] = value["b"] = [value]
    with pytest.raises(RecordError, match="holds itself"):
        own_copy(value)


def test_only_a_large_value_is_reported(copying):
    sizes, text = [], "x" * 10_000
    for value in {"a": 1}, text, {"a": [text.encode()]}, {text: 1}, [0] * 1250, (text,), bytearray(10_000):
        copying.Copier(sizes.append).copy(value)
    assert len(sizes) == 6 and all(10_000 <= size < 10_200 for size in sizes)


@pytest.mark.parametrize("member", [[], {}, (), bytearray()])
def test_a_copier_remembers_a_nested_value(copying, member):
    copier, flat = copying.Copier(), {"a": 1, "b": "c", "d": None}
    copier.copy(flat)
    assert not copier.has_nested
    copier.copy({"a": member})
    copier.copy(flat)
    assert copier.has_nested
