"""A checked expression, and the ways to get one from text."""

from collections.abc import Callable, Mapping
from typing import Any

from tamis.errors import RecordError
from tamis.expression import checker, explain
from tamis.expression.compiler import compile_tree, is_boolean
from tamis.expression.syntax import ExpressionError, Kind, Node


class Expression:
    """Made by `parse`. It holds no state, and its functions may be called from any thread."""

    def __init__(self, tree: Node, source: str) -> None:
        checker.check(tree, source)
        self.tree = tree
        self.text = source
        self.variables = frozenset(node.value for node in tree.walk() if node.kind is Kind.VARIABLE)
        """Which of key, headers, topic, partition, offset and timestamp it reads."""
        self.variable: str | None = tree.value if tree.kind is Kind.VARIABLE else None
        """The name, if the whole expression is one of those."""
        self.context_names = frozenset(checker.literal_keys(tree, Kind.CONTEXT))
        self.fields = checker.fields_read(tree)
        """The top-level fields of the value that it reads; None if it needs the whole value."""
        self.is_boolean = is_boolean(tree)
        """It can give nothing but true, false or null."""

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def bind(self, context: Mapping[str, Any]) -> Callable[..., Any]:
        """Compiles `f(value, record)`, which raises only RecordError. Only `variables` need the record.

        A result may share parts with the value, but never with the context or another call's result.
        """
        return compile_tree(self.tree, self.text, context)

    def bind_fields(
        self, context: Mapping[str, Any], attributes: Mapping[str, str], *, looping: bool = False
    ) -> Callable[..., Any]:
        """As `bind`, for a value that has each of `fields` as the attribute `attributes[field]`.

        `looping` compiles `f(values)`, which gives a list and saves a call for each. It raises any Exception.
        """
        if self.fields is None:
            raise ValueError("this expression needs the whole value")
        return compile_tree(self.tree, self.text, context, attributes, looping=looping)

    def explain(self, value: Any, record: Any, context: Mapping[str, Any]) -> str:
        """The parts that decided a filter's verdict, with their values; or why the expression fails."""
        results: dict[Node, Any] = {}

        def evaluate(node: Node) -> Any:
            if node not in results:
                results[node] = compile_tree(node, self.text, context)(value, record)
            return results[node]

        try:
            return "; ".join(explain.reasons(self.tree, self.text, evaluate))
        except RecordError as error:
            return str(error)


def _tree(text: str) -> Node:
    from tamis.expression.parser import parse_tree  # a dataflow without expressions never loads Lark

    return parse_tree(text)


def parse(text: str) -> Expression:
    """Raises ExpressionError."""
    return Expression(_tree(text), text)


def parse_call(text: str) -> tuple[str, Expression | None]:
    """`avg($.price)` as the outer name, unchecked, and its argument. Raises ExpressionError."""
    call = _tree(text)
    if call.kind is not Kind.CALL or len(call.children) > 1:
        message = "wanted one call with at most one argument, such as avg($.price) or count()"
        raise ExpressionError(message, text, call.start, call.end)
    if not call.children:
        return call.value, None
    argument = call.children[0]
    checker.check(argument, text)  # first within the whole text, where the user will look for a fault
    return call.value, parse(text[argument.start : argument.end])
