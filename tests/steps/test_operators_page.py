"""docs/operators.md follows the declarations, and its examples run. UPDATE_DOCS=1 rewrites it."""

import inspect
import json
import os
import textwrap
import typing

import pytest
from pydantic import BaseModel

from tamis.steps import operators
from tamis.steps.base import Operator
from tamis.steps.calling.operator import FunctionOperator
from tests.diagnose.support import call
from tests.support.machine import ROOT

PAGE = ROOT / "docs/operators.md"
INTRODUCTION = """\
<!-- Made from the operators' declarations: UPDATE_DOCS=1 pytest tests/steps/test_operators_page.py -->

# Operators

Each step under `transforms` names an `operator` and gives its settings. [Expressions](expressions.md) have a page of
their own. A duration is a number of seconds, or text such as `250ms`, `5s`, `1h30m` or `7d`."""
LOOKUP = [{"sku": "A1", "title": "Kettle"}]
EXAMPLES = {
    "filter": (
        'expression: $.status == "paid" and $.amount > 10',
        [{"status": "paid", "amount": 25}, {"status": "open", "amount": 40}],
        [{"status": "paid", "amount": 25}],
    ),
    "map": (
        "set:\n  total: $.price * $.count\n  buyer.name: upper($.name)\nremove: [name, price]",
        [{"name": "Ana", "price": 2.5, "count": 3}],
        [{"count": 3, "total": 7.5, "buyer": {"name": "ANA"}}],
    ),
    "filter-map": (
        "expression: $.shipping.address",
        [{"shipping": {"address": {"city": "Oslo"}}}, {"pickup": True}],
        [{"city": "Oslo"}],
    ),
    "flat-map": (
        "expression: 'arr_foreach($.items, sku, {order: $.id, sku: sku})'",
        [{"id": 1, "items": ["A1", "B2"]}],
        [{"order": 1, "sku": "A1"}, {"order": 1, "sku": "B2"}],
    ),
    "assert": (
        "expression: $.amount > 0\nmessage: not positive",
        [{"amount": 5}, {"amount": -5}],
        [{"amount": 5}],
        1,
    ),
    "clean": ("", [{"name": "  Ana   Lind ", "note": " "}], [{"name": "Ana Lind", "note": None}]),
    "coerce": (
        "fields:\n  price: price\n  day: {type: date, format: dd/MM/yyyy}",
        [{"price": "1.234,56 €", "day": "05/03/2024"}],
        [{"price": 1234.56, "day": "2024-03-05"}],
    ),
    "validate": (
        "schema:\n  required: [email]\n  properties:\n    email: {type: string, format: email}",
        [{"email": "ana@example.com"}, {"email": "ana"}],
        [{"email": "ana@example.com"}],
        1,
    ),
    "join": (
        f"lookup: products  # it holds {json.dumps(LOOKUP[0])}\non: {{sku: sku}}",
        [{"sku": "A1"}, {"sku": "B2"}],
        [{"sku": "A1", "title": "Kettle"}, {"sku": "B2", "title": None}],
    ),
    "dedupe": (
        "name: once\nkey: $.id\nwithin: 1h",
        [{"id": 1, "try": 1}, {"id": 2, "try": 1}, {"id": 1, "try": 2}],
        [{"id": 1, "try": 1}, {"id": 2, "try": 1}],
    ),
    "aggregate": (
        "name: sales\ngroup_by: {shop: $.shop}\nvalues: {total: sum($.amount)}\nwindow: {tumbling: 1m, time: $.at}",
        [{"shop": "web", "amount": 0.1, "at": 1000}, {"shop": "web", "amount": 0.2, "at": 2000}],
        [{"shop": "web", "total": 0.3, "window_start": 0, "window_end": 60000}],
    ),
}


def step_of(name):
    return f"- operator: {name}\n{textwrap.indent(EXAMPLES[name][0], '  ')}".rstrip()


def models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        yield annotation
    for each in typing.get_args(annotation):
        yield from models_in(each)


def rows(fields, prefix=""):
    """A block of settings is followed by its own, where they are described."""
    for name, field in fields.items():
        text, _, default = (field.description or "").partition(". Default: ")
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if typing.get_origin(kind) is typing.Literal:
                text = f"{text.rstrip('.')}. One of " + ", ".join(f"`{it}`" for it in typing.get_args(kind))
        if field.is_required():
            default = "required"
        elif isinstance(field.default, float):
            default = f"`{field.default:g}s`"
        elif field.default_factory is None and field.default not in (None, "", [], {}):
            default = f"`{json.dumps(field.default).strip(chr(34))}`"
        if field.description:
            name = prefix + (field.alias or name)
            yield f"| `{name}` | {text.rstrip('.')} | {default.rstrip('.')} |"
            for model in models_in(field.annotation):
                is_mapping = typing.get_origin(field.annotation) is dict
                yield from rows(model.model_fields, f"{name}.{'*.' * is_mapping}")


def settings_of(model, *but):
    left_out = {"operator", *(name for each in but for name in each.model_fields)}
    fields = {name: field for name, field in model.model_fields.items() if name not in left_out}
    fields = dict(sorted(fields.items(), key=lambda each: each[0] not in ("uses", "run")))
    assert all(field.description for field in fields.values())
    return "\n".join(["| Setting | Means | Default |", "|---|---|---|", *rows(fields)])


def section(name, operator):
    _, given, expected, *dead = EXAMPLES[name]
    calls = issubclass(operator, FunctionOperator)
    records = [
        *(f"in   {json.dumps(each, ensure_ascii=False)}" for each in given),
        *(f"out  {json.dumps(each, ensure_ascii=False)}" for each in expected),
        *(f"and  {count} dead letter" for count in dead),
    ]
    yield f"## {name}"
    yield inspect.cleandoc(operator.__doc__)
    yield settings_of(operator, FunctionOperator if calls else Operator)
    yield from ["It can also [call a function](#settings-for-a-function)."] * calls
    yield f"```yaml\n{step_of(name)}\n```"
    yield "\n".join(["```text", *records, "```"])


def test_the_page_is_current():
    assert EXAMPLES.keys() == operators().keys()
    parts = [
        INTRODUCTION,
        " · ".join(f"[{name}](#{name})" for name in EXAMPLES),
        "## Settings of every step",
        settings_of(Operator),
        *(part for name in EXAMPLES for part in section(name, operators()[name])),
        "## Settings for a function",
        "The function's decorator may give `concurrency`, `timeout`, `retry`, `batch`, `rekeys` and `on_error` too.\n"
        "The step's own settings win.",
        settings_of(FunctionOperator, Operator),
    ]
    fresh = "\n\n".join(parts) + "\n"
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(fresh, encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == fresh, "run this test with UPDATE_DOCS=1"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example(local, name):
    _, given, expected, *dead = EXAMPLES[name]
    local.write("products.json", json.dumps(LOOKUP))
    local.write(
        "dataflow.yaml",
        "apiVersion: 0.5.0\nmeta: {name: x}\ntopics: {in: {}, out: {}}\n"
        "lookups: {products: {type: file, path: products.json}}\n"
        "services:\n main:\n  sources: [{type: topic, id: in}]\n  sinks: [{type: topic, id: out}]\n  transforms:\n"
        + textwrap.indent(step_of(name), "  "),
    )
    case = {"name": name, "given": given, "expect": {"out": expected}, "dead_letters": sum(dead)}
    local.write("dataflow.test.yaml", json.dumps({"cases": [case]}))
    assert call(local, "test").lines[-1] == "1 case: 1 passed"
