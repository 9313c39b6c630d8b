"""A faulty dataflow or module: every problem, with its line and column."""

import textwrap

import pytest

from tamis.dataflow.project import load_project
from tamis.errors import ConfigError
from tamis.settings import Settings

HEAD = """\
apiVersion: 0.5.0
meta: {name: shop}
topics: {orders: {}, out: {}}
services:
  main:
    sources: [{type: topic, id: orders}]
    sinks: [{type: topic, id: out}]
    transforms:
"""
FUNCTIONS = """\
import tamis

@tamis.filter
def is_paid(order: dict) -> bool:
    return True
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(flow, modules=None, **settings):
        (tmp_path / "dataflow.yaml").write_bytes(flow if isinstance(flow, bytes) else flow.encode())
        (tmp_path / "operators").mkdir(exist_ok=True)
        for name, code in (modules or {"mine": FUNCTIONS}).items():
            (tmp_path / f"operators/{name}.py").write_text(textwrap.dedent(code))
        return load_project(Settings(**settings))

    return load


@pytest.fixture
def problems(load):
    def problems(*arguments, **settings):
        with pytest.raises(ConfigError) as caught:
            load(*arguments, **settings)
        return [str(problem).removeprefix("dataflow.yaml:") for problem in caught.value.problems]

    return problems


def with_steps(steps):
    return HEAD + textwrap.indent(textwrap.dedent(steps).strip("\n"), "      ") + "\n"


def test_every_problem_is_reported_in_order_with_a_suggestion(problems):
    flow = with_steps("""
        - operator: fliter
        - {operator: filter, uses: is_payed, negat: true}
        - {operator: map, uses: is_paid}
        - {operator: filter}
        - {operator: filter, uses: is_paid, on_error: skipp}
        - {operater: filter}
    """).replace("id: orders", "id: order")
    assert problems(flow) == [
        "6:33: no topic 'order' under `topics`; did you mean 'orders'?",
        "9:19: no operator 'fliter'; did you mean 'filter'?",
        "10:34: no function 'is_payed' in operators/; did you mean 'is_paid'?",
        "10:44: unknown key 'negat'; did you mean 'negate'?",
        "11:9: is_paid is a @tamis.filter, so it cannot be this step's map",
        "12:9: this step needs exactly one of uses, run, expression, field; it has none",
        "13:53: `on_error` should be 'dead-letter', 'skip' or 'stop'; did you mean 'skip'?",
        "14:9: this step needs `operator`, not `operater`",
    ]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("- operator: filter\n  run: |\n    def f(x):\n        return x +", "12:25: not valid Python"),
        ("- operator: filter\n  run: |\n    import nope\n    def f(x): ...", "11:11: ModuleNotFoundError"),
        ("- operator: filter\n  run: |\n    fn f(input: String) -> Result<bool> {}", "11:11: this is Rust"),
        ("- operator: filter\n  run: 'def f(x, htp): ...'", "10:14: f has a parameter 'htp'"),
        ("- operator: filter\n  expression: $.a > rond($.b)", "10:27: unknown function 'rond'"),
        ("- {operator: filter, expression: context.nope}", "9:40: `context` has no 'nope'"),
        ("- {operator: filter, uses: is_paid, concurrency: 4}", "9:9: `concurrency` needs an async function"),
        ("- {operator: filter, uses: is_paid, timeout: soon}", "9:52: 'soon' is not a duration"),
        ("- {operator: filter, uses: is_paid, timeout: 0s}", "9:52: `timeout` should be greater than 0"),
        ("- {operator: filter, uses: is_paid, retry: {on: [Nope]}}", "9:56: cannot find the exception Nope"),
        ("- {operator: filter, uses: '${NOT_SET}'}", "9:34: the variable NOT_SET is not set"),
        ("- {operator: filter, uses: is_paid, uses: is_paid}", "9:43: 'uses' stands twice"),
        (
            "- {operator: filter, uses: is_paid, dependencies: []}",
            "9:43: unknown key 'dependencies'; install Python",
        ),
        ("- operator: filter\n  expression: !$.a", "10:21: YAML reads !$.a as a tag"),
        ("- operator: filter\n  expression: ! $.a", "10:21: YAML reads ! as a tag"),
        ("- operator: filter\n  expression: $.a > ${MIN}", "10:21: ${MIN} is not replaced in an expression"),
        ("- operator: filter\n  run: 'def f(x): yield False'", "9:9: f yields, which only a flat-map"),
        ("- operator: filter\n  expression: $.a ? 1 : 2", "10:29: not valid YAML"),
        ("- {operator: dedupe, key: key, within: 1h}", "9:9: a step with state needs a `name`"),
        ("- {operator: dedupe, key: key, name: d}", "9:9: on a topic, dedupe needs `within`"),
        (
            "- {operator: aggregate, name: a, values: {n: 'average($.a)'}}",
            "9:52: no aggregate function 'average'",
        ),
        (
            "- {operator: filter, name: a, field: a}\n- {operator: filter, name: a, field: a}",
            "10:34: another step",
        ),
    ],
)
def test_a_faulty_step(problems, steps, expected):
    (problem,) = problems(with_steps(steps))
    assert problem.startswith(expected)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("sources:", "source:", "6:5: unknown key 'source'; did you mean 'sources'?"),
        ("0.5.0", "0.4.0", "1:13: `apiVersion` should be '0.5.0' or '0.6.0'"),
        ("meta: {name: shop}\n", "", "1:1: the file needs `meta`"),
        (
            "id: out}",
            "id: orders}",
            "7:13: this service reads orders, so its records would go round for ever",
        ),
        ("out: {}", "out: {name: a b}", "3:34: 'a b' cannot name a topic"),
        ("out: {}", "out: {pattern: 'a('}", "3:37: not a valid regular expression"),
        ("out: {}", "out: {pattern: a.*}", "7:13: a sink has a `route` exactly when"),
        (
            "out: {}",
            "out: {schema: {value: {type: strnig}}}",
            "3:51: no type 'strnig'; did you mean 'string'?",
        ),
        (
            "topics:",
            "types: {a: {type: b}, b: {type: i8, items: {}}}\ntopics:",
            "3:23: `type: list` and `items` go",
        ),
        ("topics:", "types: {a: {type: list, items: {type: a}}}\ntopics:", "3:9: the type a contains itself"),
        ("    sinks:", "    dead_letters: out\n    sinks:", "7:19: out is a sink of this service"),
        ("  main:", "\tmain:", "5:1: not valid YAML"),
        ("topics:", "schedule: {}\ntopics:", "3:1: unknown key 'schedule'; tamis has no scheduled sources"),
    ],
)
def test_a_faulty_dataflow(problems, old, new, expected):
    (problem,) = problems(HEAD.replace(old, new))
    assert problem.startswith(expected)


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGES = "m0: &m0 {a: 1}\n" + "".join(f"m{n + 1}: &m{n + 1} {{<<: [{f'*m{n},' * 15}]}}\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "the file is empty"),
        ("- a", "the file should be a mapping"),
        (b"meta: caf\xe9", "not UTF-8"),
        ("#" * 2_000_000, "larger than the limit"),
        ("[" * 5000, "not valid YAML"),
        (ALIASES, "more than 100,000 values"),
        (MERGES, "more than 100,000 values"),
        ("a: &a [*a]", "more than 64 levels"),
        ("a: &a {<<: *a}", "more than 64 levels"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_dataflow(problems, text, expected):
    assert expected in problems(text)[0]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def broken(:\n    pass", "operators/bad.py:1:12: not valid Python"),
        (
            "import tamis\n\n@tamis.fliter\ndef f(x): ...",
            "operators/bad.py:3:2: AttributeError: module 'tamis' has no",
        ),
        (
            "@tamis.filter\ndef f(x): ...",
            "operators/bad.py:1:2: NameError: name 'tamis' is not defined; add `import",
        ),
        ("import sys\nsys.exit(3)", "operators/bad.py:2:1: SystemExit: 3"),
        (
            "import tamis\n@tamis.map(timout=1)\ndef f(x): ...",
            "operators/bad.py:2:1: f's decorator has no option 'timout'",
        ),
        ("import tamis\n@tamis.map\ndef f(): ...", "operators/bad.py:2:1: f needs a first parameter"),
        (
            "import tamis\n@tamis.map\ndef f(key, value): ...",
            "operators/bad.py:2:1: f has a parameter 'value'",
        ),
        (
            "import tamis\n@tamis.map\ndef f(x: 'Nope'): ...",
            "operators/bad.py:2:1: the annotation of f's first",
        ),
        (
            "import tamis\nclass A: ...\n@tamis.map\ndef f(x: A): ...",
            "operators/bad.py:3:1: f cannot be given what",
        ),
        (FUNCTIONS, "operators/mine.py:3:1: is_paid is also defined at operators/bad.py:3"),
    ],
)
def test_a_faulty_module_is_reported_once_beside_the_dataflows_problems(problems, code, expected):
    flow = with_steps("- {operator: map, uses: f}\n- {operator: filter, field: a, negate: maybe}")
    first, second = problems(flow, {"mine": FUNCTIONS, "bad": code})
    assert first.startswith(expected)
    assert second == "10:46: `negate` should be true or false"


def test_a_chain_names_its_unknown_function(problems):
    chain = {"chain": "is_paid, is_payd", "input_topic": "a", "output_topic": "b"}
    assert problems("not read", **chain) == [
        "TAMIS_CHAIN: no function 'is_payd' in operators/; did you mean 'is_paid'?"
    ]


def test_modules_import_each_other_and_hide_no_other_module(load):
    modules = {
        "a": "import email.utils\nfrom helpers import loads\nfrom .helpers import loads as b\nassert loads is b",
        "email": FUNCTIONS,
        "helpers": "loads = []",
        "z": "from operators.helpers import loads\nimport helpers\nassert loads is helpers.loads",
    }
    assert "is_paid" in load(HEAD, modules).functions


def test_yaml_as_people_write_it(load, monkeypatch):
    monkeypatch.setenv("PARTS", "6")
    monkeypatch.setenv("EMPTY", "")
    context = (
        "context: {country: NO, switch: on, zip: 01234, day: 2026-01-02, note: '${EMPTY:-a: b} $${PARTS}'}\n"
    )
    steps = "- &s {operator: filter, uses: is_paid}\n- *s\n- {<<: *s, negate: true}\n- {operator: filter, field: a}"
    text = context + with_steps(steps).replace("out: {}", "out: {partitions: '${PARTS}'}, unused: ")
    flow = load(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()).flow
    assert flow.context == {
        "country": "NO",
        "switch": "on",
        "zip": "01234",
        "day": "2026-01-02",
        "note": "a: b ${PARTS}",
    }
    assert flow.topics["out"].partitions == 6
    assert [step.name for step in flow.services["main"].steps()] == [
        "is_paid",
        "is_paid-2",
        "is_paid-3",
        "filter-4",
    ]
    assert flow.services["main"].group == "shop.main"


def test_the_command_exits_2_and_shows_no_secret(local):
    local.service([], sinks=[{"type": "sql", "url": "${DB_URL}", "table": "t", "key": "${DB_URL}"}])
    error = local.tamis("check", code=2, DB_URL="postgresql://me:s3cr3t@db/shop").stderr
    assert error.startswith("dataflow.yaml:")
    assert "s3cr3t" not in error
