"""Telling from a function's code which fields it reads. A wrong answer would hide a field from it."""

import functools

import pytest

from tamis.functions.reads import fields_read

MODULE = """
import inspect, re, sys
other = {"a"}
def helper(*values, key=None): return values and helper(*values[1:])
def spy(): return sys._getframe(1).f_locals
def indirect(look=spy): return look()
"""


def compiled(body, parameters="it, context=None"):
    names = {}
    exec(f"{MODULE}def keep({parameters}):\n    {body}", names)
    return names["keep"]


@pytest.mark.parametrize(
    ("body", "fields"),
    [
        ("return True", ""),
        ("return it['a'] > 1 and it['b']['deep'].startswith('x')", "ab"),
        (
            "return it.get('a') or it.get('b', 0) or it.get('c', 'text') or it.get('d', {}).get('deep')",
            "abcd",
        ),
        ("return 'a' in it and 'b' not in it", "ab"),
        ("return helper(other, it['a'], key=it['b'])", "ab"),
        ("return any(each > 0 for each in it['a'])", "a"),
        ("return re.match(context['b'], str(it['a']))", "a"),
        ("return (other if other else it)['a']", "a"),
        ("found = it['a']; return it['b'] == found", "ab"),
    ],
)
def test_fields_that_are_named_outright(body, fields):
    assert fields_read(compiled(body)) == set(fields)


@pytest.mark.parametrize(
    "body",
    [
        "return it",
        "return bool(it) and it['a']",
        "return helper(it)",
        "return helper(it, 'a')",
        "return helper('a', it)",
        "return it[other]",
        "return it[0]",
        "return it['a' + other]",
        "return it['a' if other else 'b']",
        "return it.get(other)",
        "return it.get('a' + other)",
        "return it.get('a', it)",
        "return helper(it.get, 'a')",
        "return it.pop('a')",
        "return it.keys()",
        "return other in it",
        "return (other if other else 'a') in it",
        "return (other or 'a') in it",
        "return it in other",
        "return it in 'a'",
        "return other < 'a' in it is None",
        "return any(it[name] for name in other)",
        "return [it[name] for name in other]",
        "return (lambda: it['a'])()",
        "return f'{it}'",
        "return {**it}",
        "alias = it; return alias['a']",
        "it = other; return it['a']",
        "it['a'] = 1",
        "it['a'] += 1",
        "del it['a']",
        "return locals()['it']['a']",
        "return eval('it')",
        "return spy()['it']['b'] and it['a']",
        "return indirect()",
        "return any(spy() for _ in it['a'])",
        "return inspect.getargvalues(inspect.currentframe())",
        "import duckdb; return duckdb.sql('from it')",
        "return defined_later(it['a'])",
        "return '{it[a]}'.format_map(vars())",
        "match it:\n        case {'a': 1}: return True",
    ],
)
def test_any_other_use_may_read_them_all(body):
    assert fields_read(compiled(body)) is None


def test_a_resource_may_look_anywhere():
    assert fields_read(compiled("return database.ask(it['a'])", "it, database")) is None


def test_only_the_code_that_is_really_called_counts():
    inner = compiled("return it['a']")

    @functools.wraps(inner)
    def wrapper(record):
        return record["b"] and inner(record)

    class Rules:
        def keep(self, record):
            return record["a"]

    for call in wrapper, Rules().keep, functools.partial(inner), lambda *records: records[0]["a"], len:
        assert fields_read(call) is None
