"""Explains a condition's result by finding the subexpressions that decided it."""

from collections.abc import Callable
from typing import Any

from tamis.errors import RecordError
from tamis.expression.functions import FUNCTIONS
from tamis.expression.syntax import Kind, Node
from tamis.expression.values import preview, type_name

Evaluate = Callable[[Node], Any]


def reasons(node: Node, text: str, evaluate: Evaluate) -> list[str]:
    """Return one sentence per deciding subexpression. Raises RecordError if evaluation fails."""
    result = evaluate(node)
    if node.kind is Kind.SHORT_CIRCUIT and node.value in ("and", "or"):
        short_circuit_value = node.value == "or"
        decisive = (child for child in node.children if (evaluate(child) is True) is short_circuit_value)
        parts = [next(decisive)] if result is short_circuit_value else node.children
    elif node.kind in (Kind.PREFIX, Kind.BINARY) and node.value in ("not", "xor"):
        parts = node.children
    elif node.kind is Kind.CASE:
        parts = _taken_branch(node, evaluate)
    else:
        return [_describe_result(node, result, text, evaluate)]
    parts = [part for part in parts if part.kind is not Kind.LITERAL] or parts
    return [reason for part in parts for reason in reasons(part, text, evaluate)]


def _taken_branch(case: Node, evaluate: Evaluate) -> list[Node]:
    """Return the first true condition and its result, or else all conditions and the default."""
    *branches, default = case.children
    for condition, result in zip(branches[::2], branches[1::2]):
        if evaluate(condition):
            return [condition, result]
    return [*branches[::2], default]


def _describe_result(node: Node, result: Any, text: str, evaluate: Evaluate) -> str:
    source = node.quoted(text)
    if not (result is None or isinstance(result, bool)):
        quoted = "" if _reads(node, Kind.CONTEXT) else f": {preview(result)}"
        return f"{source} was {type_name(result)}, not true or false{quoted}"
    inputs = []
    for operand in _operands(node):
        try:
            inputs.append(preview(evaluate(operand)))
        except RecordError:  # the result did not need this operand's value, as with exists($.text.name)
            continue
    return f"{source} was {preview(result)}" + (f": {' and '.join(inputs)}" if inputs else "")


def _operands(node: Node) -> list[Node]:
    """Return the operands whose values are worth showing.

    Literals are already visible in the source, and the context may hold secrets.
    """
    if node.kind not in (Kind.BINARY, Kind.CALL):
        return []
    operands = node.children[:1] if node.kind is Kind.CALL and FUNCTIONS[node.value].loop else node.children
    varying = (operand for operand in operands if _reads(operand, Kind.VALUE, Kind.VARIABLE, Kind.CALL))
    return [operand for operand in varying if not _reads(operand, Kind.CONTEXT)]


def _reads(node: Node, *kinds: Kind) -> bool:
    return any(descendant.kind in kinds for descendant in node.walk())
