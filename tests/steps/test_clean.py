import pytest

from tests.support.offline import through


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ("\u00a0Mug\u00a0", "Mug"),
        ("\u00a0", None),
        ("", None),
        ("big \t\n mug", "big mug"),
        ("\ufeffMu\u200bg", "Mug"),
        ("cafe\u0301", "caf\u00e9"),
        (5, 5),
        (False, False),
        ([" a ", 1, {" k ": " "}], ["a", 1, {" k ": None}]),
    ],
)
def test_text_is_tidied_at_any_depth_and_nothing_else_is(given, right):
    assert through([{"operator": "clean"}], [{"x": given}]).values == [{"x": right}]


def test_only_the_listed_fields_are_cleaned():
    step = {"operator": "clean", "fields": ["a", "No. of items", "offer.title", "tags[0]", "absent"]}
    record = {
        "a": " 1 ",
        "b": " 2 ",
        "No. of items": " 3 ",
        "offer": {"title": " 4 "},
        "tags": [" 5 ", " 6 "],
    }
    assert through([step], [record]).values == [
        {"a": "1", "b": " 2 ", "No. of items": "3", "offer": {"title": "4"}, "tags": ["5", " 6 "]}
    ]


def test_numbers_keep_their_digits_and_tombstones_pass():
    record = b'{"id":12345678901234567890,"x":0.12345678901234567891,"a":" b"}'
    assert through([{"operator": "clean"}], [record, None]).raw == [record.replace(b" ", b""), None]


def test_a_blank_line_does_not_become_a_delete():
    outcome = through([{"operator": "clean"}], [b" a  b ", b"  "], top={"config": {"converter": "raw"}})
    assert outcome.raw == [b"a b", b""]


def test_a_sink_does_not_see_what_another_has_cleaned():
    tidy = {"type": "topic", "id": "tidy", "transforms": [{"operator": "clean", "fields": ["a"]}]}
    outcome = through([], [{"a": " x "}], topics={"tidy": {}}, sinks=[tidy, {"type": "topic", "id": "out"}])
    assert (outcome.sink("tidy")[0].json, outcome.values) == ({"a": "x"}, [{"a": " x "}])
