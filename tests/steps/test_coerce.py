import pytest

from tamis.errors import ConfigError
from tests.support.offline import through


def coerce(fields, records):
    return through([{"operator": "coerce", "fields": fields}], records)


@pytest.mark.parametrize(
    ("kind", "given", "right"),
    [
        ("price", "1.234,56", 1234.56),
        ("price", "12,99 €", 12.99),
        ("price", "12€99", 12.99),
        ("price", "1 234,56", 1234.56),
        ("price", "1.234.567", 1234567),
        ("price", "19,- €", 19),
        ("price", "Rs. 499", 499),
        ("price", "Rs. 1,299.00", 1299),
        ({"type": "price", "decimal": ","}, "1.299 €", 1299),
        ({"type": "price", "decimal": "."}, "1.299 €", 1.299),
        ("price", "(12.50)", -12.5),
        ("price", "\u22125.00", -5),
        ("price", "12.50-", -12.5),
        ("price", None, None),
        ("int", "007", 7),
        ("int", "4.0", 4),
        ({"type": "int", "decimal": "."}, "1,234", 1234),
        ("int", "12345678901234567890", 12345678901234567890),
        ("float", "1.5e3", 1500),
        ("bool", "No", False),
        ("text", "007", "007"),
        ("text", 7, "7"),
        ("date", "2024-03-05", "2024-03-05"),
        ({"type": "date", "format": "dd/MM/yyyy"}, "05/03/2024", "2024-03-05"),
        ("datetime", "2024-03-05T10:00:00Z", "2024-03-05T10:00:00Z"),
        ("datetime", "2024-03-05T10:00:00+02:00", "2024-03-05T10:00:00+02:00"),
        ({"type": "datetime", "timezone": "Europe/Paris"}, "2024-03-05 10:00", "2024-03-05T10:00:00+01:00"),
    ],
)
def test_values_as_people_write_them(kind, given, right):
    assert coerce({"x": kind}, [{"x": given, "y": " as it is "}]).values == [{"x": right, "y": " as it is "}]


@pytest.mark.parametrize(
    ("kind", "given", "reason"),
    [
        ("price", "1.299 €", "`decimal`"),
        ("price", "2 for $5", "more than one number"),
        ("price", "Was $20 now $15", "more than one number"),
        ("price", "1.2K", "1.2K"),
        ("int", "4.5", "whole"),
        ("date", "2024-02-30", "no such date"),
        ("date", "2024-13-01", "no such date"),
        ("date", "24-03-05", "`format`"),
        ("date", "05/03/2024", "ambiguous"),
        ("int", [1], "one value"),
    ],
)
def test_what_is_unreadable_or_ambiguous_fails_alone_and_unchanged(kind, given, reason):
    outcome = coerce({"n": "int", "x": kind}, [{"n": "1"}, {"n": "2", "x": given}, {"n": "3"}])
    assert outcome.values == [{"n": 1}, {"n": 3}]
    (letter,) = outcome.letters
    assert letter.error.startswith("x: ") and reason in letter.error
    assert letter.message.value.startswith(b'{"n": "2"')


def test_a_path_reaches_a_nested_field_unless_a_column_has_that_name():
    records = [{"offer": {"price": "5 €"}}, {"offer.price": "6 €"}, {"offer": None}]
    assert coerce({"offer.price": "price"}, records).values == [
        {"offer": {"price": 5}},
        {"offer.price": 6},
        {"offer": None},
    ]


def test_a_field_in_another_letter_case_does_not_pass_untyped():
    assert coerce({"price": "price"}, [{"Price": "5 €"}, [1]]).errors == [
        "the record has no field 'price', but one that is spelt 'Price'",
        "price: the record is an array, which has no fields",
    ]


def test_tax_on_a_null_price_is_null():
    steps = [
        {"operator": "coerce", "fields": {"price": "price"}},
        {"operator": "map", "set": {"taxed": "round($.price * 1.1, 2)"}},
    ]
    assert [each["taxed"] for each in through(steps, [{"price": ""}, {"price": "0,95 €"}]).values] == [
        None,
        1.05,
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x": "flaot"}, "did you mean 'float'"),
        ({"x": {"type": "int", "format": "dd"}}, "is for date"),
        ({}, "empty"),
    ],
)
def test_wrong_settings_are_refused_at_load(fields, message):
    with pytest.raises(ConfigError, match=message):
        coerce(fields, [])
