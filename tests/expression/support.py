"""Running one expression, and comparing results as the language does."""

from tamis.errors import RecordError
from tamis.expression import parse
from tamis.records import Record


class Fails:
    """Stands for a per-record error whose message holds these words."""

    def __init__(self, *words):
        self.words = words

    def __repr__(self):
        return f"Fails{self.words}"


def evaluate(text, value=None, context=None, **metadata):
    return parse(text).bind(context or {})(value, Record(value, **metadata))


def typed(value):
    """A form in which true differs from 1, and 1 from 1.0."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [typed(item) for item in value]
    return type(value).__name__, repr(value)


def outcome(function, *arguments):
    try:
        return "gave", typed(function(*arguments))
    except RecordError as error:
        return "failed", str(error)


def check(text, expected, value=None, context=None, **metadata):
    verdict, result = outcome(lambda: evaluate(text, value, context, **metadata))
    if isinstance(expected, Fails):
        assert verdict == "failed", result
        assert "cannot work with" not in result
        assert [word for word in expected.words if word not in result] == [], result
    else:
        assert (verdict, result) == ("gave", typed(expected))
