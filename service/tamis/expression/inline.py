"""Shortcuts for the common types: `quick if the classes fit else the operator's own function`.

A shortcut gives exactly what the function gives, and cannot fail. Its time does not grow with the record,
unless `unmetered` allows that.
"""

import ast
from collections.abc import Callable
from typing import Any

from tamis.expression.code import Module, all_of, any_of, attribute, compare, invoke, negated
from tamis.expression.limits import MAX_INTEGER, MIN_INTEGER

Fallback = Callable[..., ast.expr]
"""Makes the call of the operator's own function from its operands."""

_EQUALITIES: dict[str, ast.cmpop] = {"==": ast.Eq(), "===": ast.Eq(), "!=": ast.NotEq(), "!==": ast.NotEq()}
_COMPARISONS = {**_EQUALITIES, "<": ast.Lt(), "<=": ast.LtE(), ">": ast.Gt(), ">=": ast.GtE()}
_ARITHMETIC: dict[str, ast.operator] = {"+": ast.Add(), "-": ast.Sub(), "*": ast.Mult()}
_METHODS = {"starts with": "startswith", "ends with": "endswith"}
_NUMBERS = (int, float)


class Shortcuts:
    def __init__(self, module: Module) -> None:
        self._module = module

    def member(self, container: ast.expr, name: str, fallback: Fallback) -> ast.expr:
        first, again = self._module.kept(container)
        key = ast.Constant(name)
        return ast.IfExp(
            self._is(first, again, dict), invoke(attribute(again, "get"), key), fallback(again, key)
        )

    def condition(self, value: ast.expr, fallback: Fallback) -> ast.expr:
        first, again = self._module.kept(value)
        return ast.IfExp(self._is(first, again, bool), again, fallback(again))

    def membership(self, value: ast.expr, items: Any, fallback: Fallback) -> ast.expr | None:
        """For a constant array of only texts or only numbers."""
        found = set(map(type, items)) if isinstance(items, list) else set()
        if not found or not (found == {str} or found <= set(_NUMBERS)):
            return None
        first, again = self._module.kept(value)
        fits = self._is(first, again, *((str,) if str in found else _NUMBERS))
        quick = compare(again, ast.In(), self._module.constant(frozenset(items)))
        return ast.IfExp(fits, quick, fallback(again, self._module.constant(items)))

    def binary(
        self, operator: str, left: ast.expr, right: ast.expr, fallback: Fallback, *, unmetered: bool
    ) -> ast.expr | None:
        if isinstance(left, ast.Constant) and isinstance(right, ast.Constant):
            return None
        if operator in _COMPARISONS:
            return self._comparison(operator, left, right, fallback, unmetered)
        if operator in _ARITHMETIC:
            return self._arithmetic(_ARITHMETIC[operator], left, right, fallback)
        if operator in _METHODS or (operator == "contains" and unmetered):
            return self._text_test(operator, left, right, fallback)
        return None

    def _comparison(
        self, operator: str, left: ast.expr, right: ast.expr, fallback: Fallback, unmetered: bool
    ) -> ast.expr | None:
        constants = [side.value for side in (left, right) if isinstance(side, ast.Constant)]
        if constants and constants[0] is None and operator in _EQUALITIES:
            is_null = compare(right if isinstance(left, ast.Constant) else left, ast.Is(), ast.Constant(None))
            return is_null if isinstance(_EQUALITIES[operator], ast.Eq) else negated(is_null)
        (left, a), (right, b) = self._module.kept(left), self._module.kept(right)
        if not constants:
            classes = (str, *_NUMBERS) if unmetered else _NUMBERS
            alike = compare(attribute(left, "__class__"), ast.Is(), attribute(right, "__class__"))
            fits = all_of(alike, self._is(a, a, *classes))
        else:
            known = type(constants[0])
            if known not in (str, *_NUMBERS) and not (known is bool and operator in _EQUALITIES):
                return None
            unknown = (right, b) if isinstance(left, ast.Constant) else (left, a)
            fits = self._is(*unknown, *(_NUMBERS if known in _NUMBERS else [known]))
        return ast.IfExp(fits, compare(a, _COMPARISONS[operator], b), fallback(a, b))

    def _arithmetic(
        self, operator: ast.operator, left: ast.expr, right: ast.expr, fallback: Fallback
    ) -> ast.expr | None:
        if any(isinstance(side, ast.Constant) and not _is_small(side.value) for side in (left, right)):
            return None
        (left, a), (right, b) = self._module.kept(left), self._module.kept(right)
        result, again = self._module.kept(ast.BinOp(a, operator, b))
        # Both sides must be evaluated before either is tested, for the fallback needs both.
        evaluated = ast.Tuple([left, right], ast.Load())
        # The bounds on the operands keep a huge integer from overflowing as it becomes a float.
        unknown = (side for side in (a, b) if not isinstance(side, ast.Constant))
        small = [all_of(self._is(side, side, *_NUMBERS), _in_bounds(side)) for side in unknown]
        return ast.IfExp(all_of(evaluated, *small, _in_bounds(result)), again, fallback(a, b))

    def _text_test(
        self, operator: str, text: ast.expr, part: ast.expr, fallback: Fallback
    ) -> ast.expr | None:
        if not (isinstance(part, ast.Constant) and isinstance(part.value, str)):
            return None
        first, again = self._module.kept(text)
        method = _METHODS.get(operator)
        quick = invoke(attribute(again, method), part) if method else compare(part, ast.In(), again)
        return ast.IfExp(self._is(first, again, str), quick, fallback(again, part))

    def _is(self, first: ast.expr, again: ast.expr, *classes: type) -> ast.expr:
        """Exact classes, so that true is not a number and subclasses take the plain way."""
        sides = [first, *[again] * (len(classes) - 1)]
        tests = zip(sides, map(self._module.constant, classes))
        return any_of(*(compare(attribute(side, "__class__"), ast.Is(), each) for side, each in tests))


def _is_small(value: Any) -> bool:
    return type(value) in _NUMBERS and MIN_INTEGER <= value <= MAX_INTEGER


def _in_bounds(number: ast.expr) -> ast.expr:
    return ast.Compare(ast.Constant(MIN_INTEGER), [ast.LtE(), ast.LtE()], [number, ast.Constant(MAX_INTEGER)])
