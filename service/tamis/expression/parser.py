"""Text to a syntax tree. Importing this module loads Lark and builds the parser."""

import math
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, UnexpectedToken

from tamis.expression.hints import syntax_error
from tamis.expression.limits import MAX_LENGTH, MAX_NESTING
from tamis.expression.syntax import COMPARISONS, ExpressionError, Kind, Node

# Symfony's own numbers. Higher binds tighter.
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
"""What a rule matched: its tokens and the nodes of its inner rules."""


class _Refusal(Exception):
    def __init__(self, message: str, *parts: Token | Node) -> None:
        self.message = message
        self.span = _span(parts)


def parse_tree(text: str) -> Node:
    """Raises ExpressionError. Names are not checked yet."""
    if len(text) > MAX_LENGTH:
        message = f"an expression has at most {MAX_LENGTH:,} characters; put long lists in the context"
        raise ExpressionError(message, text, MAX_LENGTH, len(text))
    if broken := re.search("[\ud800-\udfff]", text):
        readable = text.encode(errors="replace").decode()
        raise ExpressionError("this is not a Unicode character", readable, *broken.span())
    try:
        tree: Any = _PARSER.parse(text)
    except _Refusal as refusal:
        raise ExpressionError(refusal.message, text, *refusal.span) from None
    except UnexpectedInput as error:
        ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
        place = None if ended else error.pos_in_stream
        raise syntax_error(text, place, _acceptable(error)) from None
    assert isinstance(tree, Node)
    return tree


def _acceptable(error: Any) -> set[str]:
    """The names of the tokens that could have come next."""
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
    return _raised(node, max((child.height for child in children), default=0) + 1)


def _raised(node: Node, height: int) -> Node:
    if height > MAX_NESTING:
        raise _Refusal(f"an expression nests at most {MAX_NESTING} levels; split it over two steps", node)
    node.height = height
    return node


def _unescaped(escape: re.Match[str]) -> str:
    """An unknown escape keeps its backslash, so that \\d reaches a regular expression."""
    return chr(int(escape[1], 16)) if escape[1] else _ESCAPES.get(escape[2], escape[0])


def _operator(token: Token) -> str:
    return _SYNONYMS.get(token) or " ".join(token.split())


def _precedence(token: Token) -> int:
    return (_PREFIX_PRECEDENCE if token.type == "PREFIX" else _PRECEDENCE)[_operator(token)]


def _is_bare(node: Node, kinds: Sequence[Kind], operators: Any) -> bool:
    return node.kind in kinds and node.value in operators and not node.grouped


def _check_grouping(left: Node, token: Token, right: Node) -> None:
    """Refuses the mixes that readers and Symfony group differently."""
    operator = _operator(token)
    if operator in COMPARISONS and _is_bare(left, [Kind.PREFIX], ["not"]):
        raise _Refusal(f"add parentheses: not (a {operator} b), or (not a) {operator} b", left, right)
    if operator in COMPARISONS and _is_bare(left, [Kind.BINARY], COMPARISONS):
        raise _Refusal("comparisons do not chain: write a < b and b < c, or add parentheses", left, right)
    if operator == "**" and _is_bare(left, [Kind.PREFIX], ["-"]):
        raise _Refusal("add parentheses: (-a) ** b, or -(a ** b)", left, right)
    for side in (left, right) if operator == "??" else ():
        if _is_bare(side, [Kind.BINARY, Kind.RUN], COMPARISONS | {"and", "or", "xor"}):
            example = f"(a ?? b) {side.value} c" if side is right else f"a {side.value} (b ?? c)"
            raise _Refusal(f"add parentheses to show what ?? applies to, as in {example}", left, right)


def _apply(token: Token, operands: list[Node]) -> None:
    """Replaces the last one or two operands with the operator's node."""
    operator, right = _operator(token), operands.pop()
    if token.type == "PREFIX":
        operands.append(_node(Kind.PREFIX, operator, [token, right]))
        return
    left = operands.pop()
    _check_grouping(left, token, right)
    if _is_bare(left, [Kind.RUN], [operator]):
        left.children.append(right)
        left.end = right.end
        operands.append(_raised(left, max(left.height, right.height + 1)))
    else:
        kind = Kind.RUN if operator in ("and", "or", "??") else Kind.BINARY
        operands.append(_node(kind, operator, [left, right]))


class _Builder(Transformer[Token, Node]):
    """One method for each rule of the grammar. The parser calls them as it goes, so nothing recurses."""

    def number(self, parts: Parts) -> Node:
        digits = parts[0].replace("_", "")
        if len(digits) > _MAX_DIGITS or math.isinf(float(digits)):
            raise _Refusal("this number is too large; write it as text", *parts)
        return _node(Kind.LITERAL, int(digits) if digits.isdigit() else float(digits), parts)

    def string(self, parts: Parts) -> Node:
        units = _ESCAPE.sub(_unescaped, parts[0][1:-1]).encode("utf-16", "surrogatepass")
        try:
            return _node(Kind.LITERAL, units.decode("utf-16"), parts)
        except UnicodeDecodeError:
            raise _Refusal("a \\u escape here is half of a pair; add the other half", *parts) from None

    def name(self, parts: Parts) -> Node:
        if parts[0] in _CONSTANTS:
            return _node(Kind.LITERAL, _CONSTANTS[parts[0]], parts)
        return _node(Kind.NAME, str(parts[0]), parts)

    def word_key(self, parts: Parts) -> Node:
        return _node(Kind.LITERAL, "".join(map(str, parts)), parts)

    def group(self, parts: Parts) -> Node:
        node: Node = parts[1]
        node.start, node.end = _span(parts)
        node.grouped = True
        return _raised(node, node.height + 1)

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
        if not branches or not _is_bare(last, [Kind.NAME], ["_"]):
            raise _Refusal("case needs a condition and, last, a default: case(a > 1 => x, _ => y)", *parts)
        return _node(Kind.CASE, None, parts, [*branches, default])

    def conditional(self, parts: Parts) -> Node:
        children = _nodes(parts)
        if len(children) == 2:
            children.append(Node(Kind.LITERAL, None, children[1].end, children[1].end))
        return _node(Kind.CASE, None, parts, children)

    def fallback(self, parts: Parts) -> Node:
        return _node(Kind.RUN, "?:", parts)

    def operand(self, parts: Parts) -> Parts:
        return parts

    def chain(self, parts: Parts) -> Node:
        """Groups operands and operators by precedence, as a shunting yard does."""
        operands: list[Node] = []
        waiting: list[Token] = []
        for part in parts:
            if isinstance(part, Token):
                floor = _precedence(part) + (part == "**")  # ** alone groups to the right
                while waiting and _precedence(waiting[-1]) >= floor:
                    _apply(waiting.pop(), operands)
                waiting.append(part)
            else:
                waiting += part[:-1]
                operands.append(part[-1])
        while waiting:
            _apply(waiting.pop(), operands)
        return operands[0]


_PARSER = Lark(
    files("tamis.expression").joinpath("grammar.lark").read_text(encoding="utf-8"),
    start="expression",
    parser="lalr",
    transformer=_Builder(),
    keep_all_tokens=True,
    maybe_placeholders=False,
)
