"""docs/operators.md follows the declarations, and its examples run. UPDATE_DOCS=1 rewrites it."""

import inspect
import json
import os
import textwrap
import typing

import pytest
from pydantic import BaseModel

from tamis.steps.base import Operator
from tamis.steps.calling.operator import FunctionOperator
from tamis.steps.registry import operators
from tests.diagnose.support import call
from tests.support.machine import ROOT

PAGE = ROOT / "docs/operators.md"
INTRODUCTION = """\
<!-- Made from the operators' declarations: UPDATE_DOCS=1 pytest tests/steps/test_operators_page.py -->

# Operators

Each step under `transforms` names an `operator` and gives its settings. [Expressions](expressions.md) have a page of
their own. A duration is a number of seconds, or text such as `250ms`, `5s`, `1h30m` or `7d`."""


def step_of(name):
    return f"- operator: {name}\n{textwrap.indent(operators()[name].example.settings, '  ')}".rstrip()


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
    _, given, expected, dead, lookups = operator.example
    calls = issubclass(operator, FunctionOperator)
    records = [
        *(f"row  {json.dumps(row)}  (of {lookup})" for lookup, held in lookups.items() for row in held),
        *(f"in   {json.dumps(each, ensure_ascii=False)}" for each in given),
        *(f"out  {json.dumps(each, ensure_ascii=False)}" for each in expected),
        *[f"and  {dead} dead letter"] * bool(dead),
    ]
    yield f"## {name}"
    yield inspect.cleandoc(operator.__doc__)
    yield settings_of(operator, FunctionOperator if calls else Operator)
    yield from ["It can also [call a function](#settings-for-a-function)."] * calls
    yield f"```yaml\n{step_of(name)}\n```"
    yield "\n".join(["```text", *records, "```"])


def test_the_page_is_current():
    parts = [
        INTRODUCTION,
        " · ".join(f"[{name}](#{name})" for name in operators()),
        "## Settings of every step",
        settings_of(Operator),
        *(part for name in operators() for part in section(name, operators()[name])),
        "## Settings for a function",
        "The function's decorator may give `concurrency`, `timeout`, `retry`, `batch`, `rekeys` and `on_error` too.\n"
        "The step's own settings win.",
        settings_of(FunctionOperator, Operator),
    ]
    fresh = "\n\n".join(parts) + "\n"
    if os.environ.get("UPDATE_DOCS"):
        PAGE.write_text(fresh, encoding="utf-8")
    assert PAGE.read_text(encoding="utf-8") == fresh, "run this test with UPDATE_DOCS=1"


@pytest.mark.parametrize("name", operators())
def test_the_example(local, name):
    _, given, expected, dead, lookups = operators()[name].example
    for lookup, held in lookups.items():
        local.write(f"{lookup}.json", json.dumps(held))
    files = {lookup: {"type": "file", "path": f"{lookup}.json"} for lookup in lookups}
    local.write(
        "dataflow.yaml",
        "apiVersion: 0.5.0\nmeta: {name: x}\ntopics: {in: {}, out: {}}\n"
        f"lookups: {json.dumps(files)}\n"
        "services:\n main:\n  sources: [{type: topic, id: in}]\n  sinks: [{type: topic, id: out}]\n  transforms:\n"
        + textwrap.indent(step_of(name), "  "),
    )
    case = {"name": name, "given": given, "expect": {"out": expected}, "dead_letters": dead}
    local.write("dataflow.test.yaml", json.dumps({"cases": [case]}))
    assert call(local, "test").lines[-1] == "1 case: 1 passed"
