"""Callables other than plain functions as steps, and functions from `operators/` in other processes."""

import functools
import operator
import pickle
import subprocess
import sys

import pytest

import tamis
from tamis.dataflow.modules import load_operators
from tamis.decorators import facts_of
from tests.support.offline import through


class Scorer:
    __slots__ = ("factor",)

    def __init__(self):
        self.factor = 2

    def __call__(self, n: "Number"):
        return n * self.factor

    def score(self, n: "Number", extra=0):
        return n * self.factor + extra

    async def later(self, n, extra=0):
        return n * self.factor + extra

    @classmethod
    async def triple(cls, n):
        return n * 3

    def twice(self, n):
        yield from (n, n)


Number = int


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (Scorer().score, -6),
        (Scorer().later, -6),
        (Scorer.triple, -9),
        (Scorer(), -6),
        (functools.partial(Scorer().score, extra=1), -5),
        (functools.partial(Scorer().later, extra=1), -5),
        (functools.partial(operator.mul, 5), -15),
        (abs, 3),
        (int, -3),
        (operator.attrgetter("real"), -3),
    ],
)
def test_any_callable_can_be_a_step(function, expected):
    assert through([{"operator": "map", "uses": tamis.map(function)}], [-3]).values == [expected]


def test_a_method_runs_in_a_flow():
    assert tamis.Flow().map(tamis.map(Scorer().score, timeout="5s")).apply([1, 2]) == [2, 4]


def test_a_method_may_yield():
    assert through([{"operator": "flat-map", "uses": tamis.flat_map(Scorer().twice)}], [1]).values == [1, 1]


def test_a_decorated_object_is_still_usable_and_may_serve_two_steps():
    scorer = Scorer()
    as_map, as_filter = tamis.map(scorer), tamis.filter(scorer)
    assert (as_map(2), as_map.factor, pickle.loads(pickle.dumps(as_map))(2)) == (4, 2, 4)
    assert [facts_of(as_map).kind, facts_of(as_filter).kind, facts_of(scorer)] == ["map", "filter", None]


def test_two_builtins_of_one_name_are_reported(tmp_path):
    for module, builtin in (("a", "len"), ("b", "abs")):
        (tmp_path / f"{module}.py").write_text(f"import tamis\nsize = tamis.map({builtin})")
    (problem,) = load_operators(tmp_path).problems
    assert (
        str(problem) == f"{tmp_path}/b.py:1:1: size is also defined at {tmp_path}/a.py:1; rename one of them"
    )


def test_a_method_runs_from_operators(local):
    local.operators(
        """
        import tamis

        class Model:
            def score(self, n: int):
                return n * 2

        score = tamis.map(Model().score)
        """
    )
    local.write("in.jsonl", "1\n2\n")
    local.service(
        [{"operator": "map", "uses": "score"}],
        sources=[{"type": "file", "path": "in.jsonl"}],
        sinks=[{"type": "file", "path": "-"}],
    )
    assert local.tamis("run").stdout.split() == ["2", "4"]


POOL = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tamis.dataflow.modules import load_operators

load_operators(Path("my-steps"))
import helpers, operators.work

with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as pool:
    print(pool.submit(eval, "__import__('helpers').__name__").result())
    print(pool.submit(helpers.double, 2).result(), pool.submit(operators.work.same_module).result())
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_process_pool_runs_functions_from_a_folder_of_any_name(tmp_path, method):
    (folder := tmp_path / "my-steps").mkdir()
    (folder / "helpers.py").write_text("def double(n): return 2 * n")
    (folder / "work.py").write_text(
        "import helpers, operators.helpers\ndef same_module(): return helpers is operators.helpers"
    )
    printed = subprocess.check_output([sys.executable, "-c", POOL, method], cwd=tmp_path, text=True)
    assert printed.split() == ["operators.helpers", "4", "True"]
