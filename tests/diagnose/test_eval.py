import json
import subprocess
import sys

import pytest

from tests.diagnose.support import call
from tests.support.machine import shared


def test_each_line_gets_its_value_and_a_failure_does_not_stop_the_rest(local):
    lines = '\ufeff{"a": 2}\r\n\n{"a": "x"}\n{oops\n{}\n{"a": 12345678901234567.89}'
    done = call(local, "eval", "[$.a * 1 > 1, $.a]", input=lines, code=1)
    first, wrong_type, malformed, absent, exact = done.out.splitlines()
    assert (first, absent, exact) == ("[true,2]", "[null,null]", "[true,12345678901234567.89]")
    assert "text" in json.loads(wrong_type)["error"]
    assert json.loads(malformed)["error"].startswith("not valid JSON")


def test_an_expression_may_start_with_a_minus(local):
    assert call(local, "eval", "-$.height", input='{"height": 3}').out == "-3\n"


def test_the_context_is_given_or_else_the_dataflows(local):
    assert call(local, "eval", "context.n", input="{}").out == "null\n"
    local.service([], top={"context": {"n": 1, "token": "hush-hush"}})
    assert call(local, "eval", "[context.n, context.token]", input="{}").out == '[1,"***"]\n'
    assert (
        call(local, "eval", "[context.n, key]", "--context", '{"n": 2}', "--key", "k", input="{}").out
        == '[2,"k"]\n'
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rond($.a)"], "did you mean 'round'?\nrond($.a)\n^^^^"),
        (["1", "--context", "{a: 1}"], "--context is not valid JSON"),
        (["1", "--context", "[]"], "--context should be a JSON object, not an array"),
    ],
)
def test_a_wrong_call_is_refused_before_any_line(local, arguments, message):
    done = call(local, "eval", *arguments, input="{}", code=2)
    assert message in done.err
    assert done.out == ""


def test_controls_in_a_value_are_escaped(local):
    assert call(local, "eval", "$", input='"\\u001b[2J\\u009b"').out == '"\\u001b[2J\\u009b"\n'


def test_the_answers_of_zephflow_and_symfony(local):
    for case in map(json.loads, shared("cases/expressions.jsonl").read_text().splitlines()):
        context, record = json.dumps(case.get("context", {})), json.dumps(case.get("record", {}))
        done = call(local, "eval", case["expr"], "--context", context, input=record, code=None)
        if case.get("error"):
            assert done.err or json.loads(done.out).keys() == {"error"}, case
        else:
            assert json.loads(done.out) == case["expect"], case


def test_help_and_import_do_not_load_the_runtime():
    code = (
        "import sys, tamis.cli\nsys.argv[1:] = ['--help']\ntry: tamis.cli.main()\n"
        "finally: print({'pydantic', 'msgspec', 'tamis.flow'} & sys.modules.keys())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")
    assert all(f"  {name} " in done.stdout for name in ("eval", "explain", "test", "diff"))
