"""Helpers that build Python AST nodes and compile them into a function.

User text enters the generated code only as constants. Every identifier in that code is generated, and it has
no access to builtins.
"""

import ast
from collections.abc import Callable
from types import TracebackType
from typing import Any

from tamis.expression.syntax import Node

_FILENAME = "<expression>"


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def attribute(owner: ast.expr, name: str) -> ast.Attribute:
    return ast.Attribute(owner, name, ast.Load())


def invoke(function: ast.expr, *arguments: ast.expr) -> ast.Call:
    return ast.Call(function, list(arguments), [])


def compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.Compare:
    return ast.Compare(left, [operator], [right])


def negated(test: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test)


def all_of(*tests: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.And(), list(tests)) if len(tests) > 1 else tests[0]


def any_of(*tests: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.Or(), list(tests)) if len(tests) > 1 else tests[0]


def first_true(branches: list[tuple[ast.expr, ast.expr]], default: ast.expr) -> ast.expr:
    """Build code that gives the result of the first true test, or else `default`.

    It is a flat `or` chain, because a long list of nested conditionals would overflow Python's compiler.
    """
    if len(branches) == 1:
        return ast.IfExp(*branches[0], default)
    wrapped_results = [all_of(test, ast.Tuple([result], ast.Load())) for test, result in branches]
    return ast.Subscript(
        any_of(*wrapped_results, ast.Tuple([default], ast.Load())), ast.Constant(0), ast.Load()
    )


def closure(parameters: list[str], body: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], list(map(ast.arg, parameters)), None, [], [], None, []), body)


class FunctionBuilder:
    """Builds one generated function, and holds its globals and its map from line numbers to nodes.

    Each call that can fail gets its own line number. A traceback then identifies the failing subexpression,
    at no cost when nothing fails.
    """

    def __init__(self, root: Node) -> None:
        self._globals: dict[str, Any] = {"__builtins__": {}}
        self._nodes_by_line = [root]
        self._temporaries = 0

    def constant(self, value: Any) -> ast.expr:
        if value is None or value.__class__ in (bool, int, float, str):
            return ast.Constant(value)
        name = f"global_{id(value)}"
        self._globals[name] = value
        return load(name)

    def call(self, node: Node, function: Any, *arguments: ast.expr) -> ast.expr:
        self._nodes_by_line.append(node)
        call = invoke(self.constant(function), *arguments)
        call.lineno = call.end_lineno = len(self._nodes_by_line)
        return call

    def evaluate_once(self, value: ast.expr) -> tuple[ast.expr, ast.expr]:
        """Return code that evaluates `value` and stores it, and code that reloads the stored result."""
        if isinstance(value, ast.Name | ast.Constant):
            return value, value
        self._temporaries += 1
        name = f"kept_{self._temporaries}"
        return ast.NamedExpr(ast.Name(name, ast.Store()), value), load(name)

    def function(
        self, result: ast.expr, setup: dict[str, ast.expr], wrap_error: Callable[[Exception, Node], Exception]
    ) -> Callable[..., Any]:
        """Compile `def evaluate(value, record=None)`, which raises only the errors that `wrap_error` returns."""
        nodes_by_line = self._nodes_by_line

        def locate_error(error: Exception) -> Exception:
            return wrap_error(error, nodes_by_line[_last_line(error.__traceback__) - 1])

        failure = ast.Raise(invoke(self.constant(locate_error), load("error")), ast.Constant(None))
        handler = ast.ExceptHandler(self.constant(Exception), "error", [failure])
        module: Any = ast.parse("def evaluate(value, record=None): pass")  # AST fields vary by version
        module.body[0].body = [ast.Try([*_assignments(setup), ast.Return(result)], [handler], [], [])]
        return self._compile(module)

    def loop(self, result: ast.expr, setup: dict[str, ast.expr]) -> Callable[..., Any]:
        """Compile `def evaluate(values)`, which returns a list of results and does not wrap errors."""
        module: Any = ast.parse(
            "def evaluate(values):\n found = []\n for value in values: pass\n return found"
        )
        append_result = ast.Expr(invoke(attribute(load("found"), "append"), result))
        module.body[0].body[1].body = [*_assignments(setup), append_result]
        return self._compile(module)

    def _compile(self, module: ast.Module) -> Callable[..., Any]:
        exec(compile(ast.fix_missing_locations(module), _FILENAME, "exec"), self._globals)
        function: Callable[..., Any] = self._globals.pop("evaluate")
        return function


def _assignments(setup: dict[str, ast.expr]) -> list[ast.stmt]:
    return [ast.Assign([ast.Name(name, ast.Store())], value) for name, value in setup.items()]


def _last_line(traceback: TracebackType | None) -> int:
    line = 1
    while traceback:
        if traceback.tb_frame.f_code.co_filename == _FILENAME:
            line = traceback.tb_lineno or 1
        traceback = traceback.tb_next
    return line
