"""Finds the parts of a condition that decided its verdict."""

from collections.abc import Callable
from typing import Any

from tamis.errors import RecordError
from tamis.expression.functions import FUNCTIONS
from tamis.expression.syntax import Kind, Node
from tamis.expression.values import shown, type_name

Evaluate = Callable[[Node], Any]


def reasons(node: Node, text: str, evaluate: Evaluate) -> list[str]:
    """One sentence for each deciding part. Raises RecordError if the node fails."""
    result = evaluate(node)
    if node.kind is Kind.RUN and node.value in ("and", "or"):
        stops_at = node.value == "or"
        decisive = (child for child in node.children if (evaluate(child) is True) is stops_at)
        parts = [next(decisive)] if result is stops_at else node.children
    elif node.kind in (Kind.PREFIX, Kind.BINARY) and node.value in ("not", "xor"):
        parts = node.children
    elif node.kind is Kind.CASE:
        parts = _taken(node, evaluate)
    else:
        return [_sentence(node, result, text, evaluate)]
    parts = [part for part in parts if part.kind is not Kind.LITERAL] or parts
    return [reason for part in parts for reason in reasons(part, text, evaluate)]


def _taken(case: Node, evaluate: Evaluate) -> list[Node]:
    """The condition that held and its result, or every condition and the default."""
    *branches, default = case.children
    for condition, result in zip(branches[::2], branches[1::2]):
        if evaluate(condition):
            return [condition, result]
    return [*branches[::2], default]


def _sentence(node: Node, result: Any, text: str, evaluate: Evaluate) -> str:
    source = node.quoted(text)
    if not (result is None or isinstance(result, bool)):
        quoted = "" if _reads(node, Kind.CONTEXT) else f": {shown(result)}"
        return f"{source} was {type_name(result)}, not true or false{quoted}"
    inputs = []
    for operand in _operands(node):
        try:
            inputs.append(shown(evaluate(operand)))
        except RecordError:  # the verdict did not need it, as with exists($.text.name)
            continue
    return f"{source} was {shown(result)}" + (f": {' and '.join(inputs)}" if inputs else "")


def _operands(node: Node) -> list[Node]:
    """Those worth showing. Literals are in the source already, and the context may hold secrets."""
    if node.kind not in (Kind.BINARY, Kind.CALL):
        return []
    operands = node.children[:1] if node.kind is Kind.CALL and FUNCTIONS[node.value].loop else node.children
    varying = (each for each in operands if _reads(each, Kind.VALUE, Kind.VARIABLE, Kind.CALL))
    return [each for each in varying if not _reads(each, Kind.CONTEXT)]


def _reads(node: Node, *kinds: Kind) -> bool:
    return any(each.kind in kinds for each in node.walk())
