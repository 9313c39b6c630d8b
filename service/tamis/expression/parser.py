"""Parses source text into a syntax tree. Importing this module loads Lark and builds the parser."""

import math
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from tamis.expression.hints import syntax_error
from tamis.expression.limits import MAX_LENGTH, MAX_NESTING
from tamis.expression.syntax import COMPARISONS, ExpressionError, Kind, Node

# The precedence values of Symfony's ExpressionLanguage. Higher binds tighter.
_PRECEDENCE = {
    "??": 5,
    "or": 10,
    "xor": 12,
    "and": 15,
    "|": 16,
    "^": 17,
    "&": 18,
    **dict.fromkeys(COMPARISONS, 20),
    "..": 25,
    "<<": 25,
    ">>": 25,
    "+": 30,
    "-": 30,
    "~": 40,
    "*": 60,
    "/": 60,
    "%": 60,
    "**": 200,
}
_PREFIX_PRECEDENCE = {"not": 50, "-": 500, "+": 500, "~": 500}
_SYNONYMS = {"&&": "and", "||": "or", "!": "not"}
_CONSTANTS = {"true": True, "TRUE": True, "false": False, "FALSE": False, "null": None, "NULL": None}
_ESCAPES = {"\\": "\\", '"': '"', "'": "'", "n": "\n", "r": "\r", "t": "\t"}
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))", re.DOTALL)
_MAX_DIGITS = 100

Parts = Sequence[Any]
"""The children of a matched grammar rule: its tokens and the nodes of its subrules."""


class _ParseError(Exception):
    """An error found while building the tree. `parse_tree` converts it to an ExpressionError."""

    def __init__(self, message: str, *parts: Token | Node) -> None:
        self.message = message
        self.span = _span(parts)


def parse_tree(text: str) -> Node:
    """Parse text into a syntax tree whose names are not yet resolved. Raises ExpressionError."""
    if len(text) > MAX_LENGTH:
        message = f"an expression has at most {MAX_LENGTH:,} characters; put long lists in the context"
        raise ExpressionError(message, text, MAX_LENGTH, len(text))
    if surrogate := re.search("[\ud800-\udfff]", text):
        readable = text.encode(errors="replace").decode()
        raise ExpressionError("this is not a Unicode character", readable, *surrogate.span())
    try:
        tree: Any = _PARSER.parse(text)
    except _ParseError as error:
        raise ExpressionError(error.message, text, *error.span) from None
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        position = None if ended else error.pos_in_stream
        raise syntax_error(text, position, _expected_terminals(error)) from None
    assert isinstance(tree, Node)
    return tree


def _expected_terminals(error: Any) -> set[str]:
    """Return the names of the terminals that could have come next."""
    stack, table = error.state.state_stack, error.state.parse_conf.states
    names = {name for name in table[stack[-1]] if name.isupper()}
    closers = {"RPAR", "RSQB", "RBRACE"}
    opened = [part for part in error.state.value_stack if isinstance(part, Token) and part in "([{"]
    innermost = {"(": {"RPAR"}, "[": {"RSQB"}, "{": {"RBRACE"}}[opened[-1]] if opened else set()
    return names - (closers - innermost)


def _span(parts: Parts) -> tuple[int, int]:
    first, last = parts[0], parts[-1]
    return (
        first.start if isinstance(first, Node) else first.start_pos,
        last.end if isinstance(last, Node) else last.end_pos,
    )


def _nodes(parts: Parts) -> list[Node]:
    return [part for part in parts if isinstance(part, Node)]


def _node(kind: Kind, value: Any, parts: Parts, children: list[Node] | None = None) -> Node:
    children = _nodes(parts) if children is None else children
    node = Node(kind, value, *_span(parts), children)
    return _set_height(node, max((child.height for child in children), default=0) + 1)


def _set_height(node: Node, height: int) -> Node:
    if height > MAX_NESTING:
        raise _ParseError(f"an expression nests at most {MAX_NESTING} levels; split it over two steps", node)
    node.height = height
    return node


def _unescape(escape: re.Match[str]) -> str:
    """Decode one escape sequence. An unknown one keeps its backslash, so that \\d works in a regex."""
    return chr(int(escape[1], 16)) if escape[1] else _ESCAPES.get(escape[2], escape[0])


def _operator(token: Token) -> str:
    return _SYNONYMS.get(token) or " ".join(token.split())


def _precedence(token: Token) -> int:
    return (_PREFIX_PRECEDENCE if token.type == "PREFIX" else _PRECEDENCE)[_operator(token)]


def _is_unparenthesized(node: Node, kinds: Sequence[Kind], operators: Any) -> bool:
    return node.kind in kinds and node.value in operators and not node.parenthesized


def _check_grouping(left: Node, token: Token, right: Node) -> None:
    """Reject operator combinations that a reader is likely to group differently from Symfony."""
    operator = _operator(token)
    if operator in COMPARISONS and _is_unparenthesized(left, [Kind.PREFIX], ["not"]):
        raise _ParseError(f"add parentheses: not (a {operator} b), or (not a) {operator} b", left, right)
    if operator in COMPARISONS and _is_unparenthesized(left, [Kind.BINARY], COMPARISONS):
        raise _ParseError("comparisons do not chain: write a < b and b < c, or add parentheses", left, right)
    if operator == "**" and _is_unparenthesized(left, [Kind.PREFIX], ["-"]):
        raise _ParseError("add parentheses: (-a) ** b, or -(a ** b)", left, right)
    for side in (left, right) if operator == "??" else ():
        if _is_unparenthesized(side, [Kind.BINARY, Kind.SHORT_CIRCUIT], COMPARISONS | {"and", "or", "xor"}):
            example = f"(a ?? b) {side.value} c" if side is right else f"a {side.value} (b ?? c)"
            raise _ParseError(f"add parentheses to show what ?? applies to, as in {example}", left, right)


def _reduce(token: Token, operands: list[Node]) -> None:
    """Replace the last one or two operands on the stack with the operator's node."""
    operator, right = _operator(token), operands.pop()
    if token.type == "PREFIX":
        operands.append(_node(Kind.PREFIX, operator, [token, right]))
        return
    left = operands.pop()
    _check_grouping(left, token, right)
    if _is_unparenthesized(left, [Kind.SHORT_CIRCUIT], [operator]):
        left.children.append(right)
        left.end = right.end
        operands.append(_set_height(left, max(left.height, right.height + 1)))
    else:
        kind = Kind.SHORT_CIRCUIT if operator in ("and", "or", "??") else Kind.BINARY
        operands.append(_node(kind, operator, [left, right]))


class _TreeBuilder(Transformer[Token, Node]):
    """Builds the syntax tree, with one method per grammar rule.

    The LALR parser calls the methods as it reduces, so there is no recursion.
    """

    def number(self, parts: Parts) -> Node:
        digits = parts[0].replace("_", "")
        if len(digits) > _MAX_DIGITS or math.isinf(float(digits)):
            raise _ParseError("this number is too large; write it as text", *parts)
        return _node(Kind.LITERAL, int(digits) if digits.isdigit() else float(digits), parts)

    def string(self, parts: Parts) -> Node:
        units = _ESCAPE.sub(_unescape, parts[0][1:-1]).encode("utf-16", "surrogatepass")
        try:
            return _node(Kind.LITERAL, units.decode("utf-16"), parts)
        except UnicodeDecodeError:
            raise _ParseError("a \\u escape here is half of a pair; add the other half", *parts) from None

    def name(self, parts: Parts) -> Node:
        if parts[0] in _CONSTANTS:
            return _node(Kind.LITERAL, _CONSTANTS[parts[0]], parts)
        return _node(Kind.NAME, str(parts[0]), parts)

    def word_key(self, parts: Parts) -> Node:
        return _node(Kind.LITERAL, "".join(map(str, parts)), parts)

    def group(self, parts: Parts) -> Node:
        node: Node = parts[1]
        node.start, node.end = _span(parts)
        node.parenthesized = True
        return _set_height(node, node.height + 1)

    def member(self, parts: Parts) -> Node:
        return _node(Kind.ACCESS, None, [parts[0], self.word_key(parts[2:])])

    def index(self, parts: Parts) -> Node:
        return _node(Kind.ACCESS, None, parts)

    def call(self, parts: Parts) -> Node:
        return _node(Kind.CALL, str(parts[0]), parts)

    def array(self, parts: Parts) -> Node:
        return _node(Kind.ARRAY, None, parts)

    def object(self, parts: Parts) -> Node:
        return _node(Kind.OBJECT, None, parts)

    def case(self, parts: Parts) -> Node:
        *branches, last, default = _nodes(parts)
        if not branches or not _is_unparenthesized(last, [Kind.NAME], ["_"]):
            raise _ParseError("case needs a condition and, last, a default: case(a > 1 => x, _ => y)", *parts)
        return _node(Kind.CASE, None, parts, [*branches, default])

    def conditional(self, parts: Parts) -> Node:
        children = _nodes(parts)
        if len(children) == 2:
            children.append(Node(Kind.LITERAL, None, children[1].end, children[1].end))
        return _node(Kind.CASE, None, parts, children)

    def fallback(self, parts: Parts) -> Node:
        return _node(Kind.SHORT_CIRCUIT, "?:", parts)

    def operand(self, parts: Parts) -> Parts:
        return parts

    def chain(self, parts: Parts) -> Node:
        """Group operands and operators by precedence, with the shunting-yard algorithm."""
        operands: list[Node] = []
        operator_stack: list[Token] = []
        for part in parts:
            if isinstance(part, Token):
                threshold = _precedence(part) + (part == "**")  # only ** is right-associative
                while operator_stack and _precedence(operator_stack[-1]) >= threshold:
                    _reduce(operator_stack.pop(), operands)
                operator_stack.append(part)
            else:
                operator_stack += part[:-1]
                operands.append(part[-1])
        while operator_stack:
            _reduce(operator_stack.pop(), operands)
        return operands[0]


_PARSER = Lark(
    files("tamis.expression").joinpath("grammar.lark").read_text(encoding="utf-8"),
    start="expression",
    parser="lalr",
    transformer=_TreeBuilder(),
    keep_all_tokens=True,
    maybe_placeholders=False,
)
