"""A checked syntax tree to a Python function."""

import ast
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tamis.errors import RecordError
from tamis.expression import access, code, operators, values
from tamis.expression.budget import Budget
from tamis.expression.checker import preparations
from tamis.expression.functions import FUNCTIONS, Function, Loop
from tamis.expression.inline import Shortcuts
from tamis.expression.syntax import COMPARISONS, Kind, Node

_UNKNOWN: Any = object()
_MAX_INLINE_HEIGHT = 16
"""A shortcut is several levels of Python's own tree, whose compiler recurses."""


def compile_tree(
    tree: Node,
    text: str,
    context: Mapping[str, Any],
    attributes: Mapping[str, str] | None = None,
    *,
    inline: bool = True,
    looping: bool = False,
) -> Callable[..., Any]:
    """`f(value, record=None)`. With `attributes`, the value's fields are read from those attributes.

    Without `inline` there are no shortcuts: that is the plain way, which tests hold the quick one to. With
    `looping` it is `f(values)`, see `Module.loop`.
    """
    compiler = _Compiler(tree, context, attributes, inline)
    result = compiler.result(tree)
    setup: dict[str, ast.expr] = {}
    if compiler.heavy:
        setup["budget"] = code.invoke(compiler.module.constant(Budget))
    if looping:
        return compiler.module.loop(result, setup)
    return compiler.module.function(result, setup, partial(_record_error, tree, text))


def _record_error(tree: Node, text: str, error: Exception, place: Node) -> RecordError:
    if isinstance(error, values.Fault):
        reason = error.message(quote=not _may_hold_context(place, tree))
    elif isinstance(error, RecordError):
        reason = str(error)
    elif isinstance(error, RecursionError):
        reason = "the value holds itself, or is nested too deeply"
    else:  # from a Python object in the record, or text with half a surrogate pair
        reason = f"cannot work with this value ({type(error).__name__})"
    return RecordError(f"{place.quoted(text)}: {reason}")


def _may_hold_context(node: Node, tree: Node) -> bool:
    """The context may hold secrets, so a message never quotes what may have come from it."""
    kinds = {each.kind for each in node.walk()}
    return Kind.CONTEXT in kinds or (Kind.ITEM in kinds and any(n.kind is Kind.CONTEXT for n in tree.walk()))


def is_boolean(node: Node) -> bool:
    """It gives true, false or null, so Python's own test of truth is right for it."""
    if node.kind is Kind.CALL:
        return FUNCTIONS[node.value].boolean
    is_operator = node.kind in (Kind.BINARY, Kind.RUN, Kind.PREFIX)
    return is_operator and (node.value in COMPARISONS or node.value in ("and", "or", "xor", "not"))


def _is_range(node: Node) -> bool:
    return node.kind is Kind.BINARY and node.value == ".."


def _is_headers(node: Node) -> bool:
    return node.kind is Kind.VARIABLE and node.value == "headers"


def _find_heavy(node: Node, heavy: set[Node], in_loop: bool = False) -> None:
    """Adds the nodes whose work must be counted: those that loop or grow, are in a loop, or take from one.

    The rest run once on what the record holds, so their time is linear in its size.
    """
    function = FUNCTIONS[node.value] if node.kind is Kind.CALL else None
    children = node.children
    if node.kind is Kind.BINARY and node.value in ("in", "not in") and _is_range(children[1]):
        children = [children[0], *children[1].children]  # that range is never built
    for position, child in enumerate(children):
        _find_heavy(child, heavy, in_loop or bool(function and function.loop and position))
    grows = _is_range(node) or (function and (function.grows or function.loop))
    if in_loop or grows or not heavy.isdisjoint(children):
        heavy.add(node)


class _Compiler:
    def __init__(
        self, tree: Node, context: Mapping[str, Any], attributes: Mapping[str, str] | None, inline: bool
    ) -> None:
        self.module = code.Module(tree)
        self.heavy: set[Node] = set()
        _find_heavy(tree, self.heavy)
        self._context = dict(context)
        self._attributes = attributes
        self._inline = inline
        self._shortcuts = Shortcuts(self.module)
        self._item_names: dict[str, str] = {}
        self._known: dict[Node, Any] = {}
        self._shares_constants = False

    def result(self, tree: Node) -> ast.expr:
        result = self.value(tree)
        if is_boolean(tree):
            return result
        if any(node.kind is Kind.ITEM for node in tree.walk()):  # a loop can repeat one part many times
            result = self.module.call(tree, Budget.weighed, code.load("budget"), result)
        return self.module.call(tree, values.detached, result) if self._shares_constants else result

    def value(self, node: Node) -> ast.expr:
        if (known := self._constant(node)) is not _UNKNOWN:
            self._shares_constants |= isinstance(known, list | dict)
            return self.module.constant(known)
        emit: Callable[[Node], ast.expr] = getattr(self, f"_emit_{node.kind.name.lower()}")
        return emit(node)

    def test(self, node: Node) -> ast.expr:
        """Code that is true or false to Python as the node is to `and`."""
        if node.kind is Kind.RUN and node.value in ("and", "or"):
            return (code.all_of if node.value == "and" else code.any_of)(*map(self.test, node.children))
        if is_boolean(node):
            return self.value(node)
        checked = partial(self.module.call, node, operators.condition)
        value = self.value(node)
        return self._shortcuts.condition(value, checked) if self._may_inline(node) else checked(value)

    def _constant(self, node: Node) -> Any:
        """The node's value if the text and the context settle it, else _UNKNOWN."""
        if node not in self._known:
            self._known[node] = _UNKNOWN
            with suppress(RecordError):  # it is left to fail for each record that reaches it
                self._known[node] = self._fold(node)
        return self._known[node]

    def _fold(self, node: Node) -> Any:
        if node.kind is Kind.LITERAL:
            return node.value
        if node.kind is Kind.CONTEXT:
            return self._context
        if node.kind not in (Kind.ARRAY, Kind.ACCESS, Kind.PREFIX) or node.value == "not":
            return _UNKNOWN
        parts = list(map(self._constant, node.children))
        if any(part is _UNKNOWN for part in parts):
            return _UNKNOWN
        if node.kind is Kind.ARRAY:
            return parts
        return access.member(*parts) if node.kind is Kind.ACCESS else operators.PREFIX[node.value](*parts)

    def _may_inline(self, node: Node) -> bool:
        return self._inline and node.height <= _MAX_INLINE_HEIGHT

    def _apply(self, node: Node, run: Callable[..., Any], *operands: ast.expr, effort: int = 1) -> ast.expr:
        if node not in self.heavy or not effort:
            return self.module.call(node, run, *operands)
        counted = code.load("budget"), ast.Constant(effort), self.module.constant(run)
        return self.module.call(node, Budget.call, *counted, *operands)

    def _operands(self, node: Node) -> list[ast.expr]:
        prepare = preparations(node)
        return [
            self._prepared(node, child, prepare[position]) if position in prepare else self.value(child)
            for position, child in enumerate(node.children)
        ]

    def _prepared(self, node: Node, operand: Node, prepare: Callable[[Any], Any]) -> ast.expr:
        if (known := self._constant(operand)) is not _UNKNOWN:
            with suppress(RecordError):
                return self.module.constant(prepare(known))
        return self._apply(node, prepare, self.value(operand), effort=100)

    def _key(self, node: Node) -> ast.expr:
        """Looking a text up takes time in its length."""
        key = self.value(node)
        if node in self.heavy and not isinstance(key, ast.Constant):
            return self.module.call(node, Budget.weighed, code.load("budget"), key)
        return key

    def _emit_value(self, node: Node) -> ast.expr:
        return code.load("value")

    def _emit_item(self, node: Node) -> ast.expr:
        return code.load(self._item_names.setdefault(node.value, f"item_{len(self._item_names)}"))

    def _emit_variable(self, node: Node) -> ast.expr:
        raw = code.attribute(code.load("record"), node.value)
        if node.value == "key":
            return self.module.call(node, access.key_of, raw)
        return self._apply(node, access.all_headers, raw) if node.value == "headers" else raw

    def _emit_access(self, node: Node) -> ast.expr:
        container, key = node.children
        if container.kind is Kind.VALUE and self._attributes is not None:
            return code.attribute(code.load("value"), self._attributes[key.value])
        if _is_headers(container):
            raw = code.attribute(code.load("record"), "headers")
            return self._apply(node, access.header, raw, self.value(key))
        member = partial(self.module.call, node, access.member)
        if key.is_text() and self._may_inline(node):
            return self._shortcuts.member(self.value(container), key.value, member)
        return member(self.value(container), self._key(key))

    def _emit_array(self, node: Node) -> ast.expr:
        return ast.List(list(map(self.value, node.children)), ast.Load())

    def _emit_object(self, node: Node) -> ast.expr:
        keys: list[ast.expr | None] = [
            self.value(key) if key.is_text() else self.module.call(key, values.want_text, self._key(key))
            for key in node.children[::2]
        ]
        return ast.Dict(keys, list(map(self.value, node.children[1::2])))

    def _emit_prefix(self, node: Node) -> ast.expr:
        if node.value == "not":
            return code.negated(self.test(node.children[0]))
        return self.module.call(node, operators.PREFIX[node.value], self.value(node.children[0]))

    def _emit_run(self, node: Node) -> ast.expr:
        if node.value in ("and", "or"):
            return ast.IfExp(self.test(node), ast.Constant(True), ast.Constant(False))
        *candidates, default = map(self.value, node.children)
        branches = []
        for first, again in map(self.module.kept, candidates):
            if node.value == "?:":
                branches.append((self.module.call(node, values.truthy, first), again))
            elif not isinstance(first, ast.Constant):
                branches.append((code.compare(first, ast.IsNot(), ast.Constant(None)), again))
            else:  # Python warns of `is` with a literal
                branches.append((ast.Constant(first.value is not None), again))
        return code.first_true(branches, default)

    def _emit_case(self, node: Node) -> ast.expr:
        *branches, default = node.children
        pairs = zip(map(self.test, branches[::2]), map(self.value, branches[1::2]))
        return code.first_true(list(pairs), self.value(default))

    def _emit_binary(self, node: Node) -> ast.expr:
        if node.value == "xor":
            left, right = (code.negated(self.test(child)) for child in node.children)
            return code.compare(left, ast.NotEq(), right)
        if node.value in ("in", "not in"):
            return self._membership(node) if node.value == "in" else code.negated(self._membership(node))
        return self._operator(node, node.value)

    def _operator(self, node: Node, operator: str) -> ast.expr:
        left, right = self._operands(node)
        plain = partial(self._apply, node, operators.BINARY[operator], effort=4)
        if self._may_inline(node):
            unmetered = node not in self.heavy
            return self._shortcuts.binary(operator, left, right, plain, unmetered=unmetered) or plain(
                left, right
            )
        return plain(left, right)

    def _membership(self, node: Node) -> ast.expr:
        left, right = node.children
        value = self.value(left)
        if _is_range(right):
            numbers = self.module.call(right, operators.through, *map(self.value, right.children))
            return self.module.call(node, operators.is_in_range, value, numbers)
        plain = partial(self._apply, node, operators.is_in, effort=2)
        quick = self._may_inline(node) and self._shortcuts.membership(value, self._constant(right), plain)
        return quick or plain(value, self.value(right))

    def _emit_call(self, node: Node) -> ast.expr:
        function = FUNCTIONS[node.value]
        if function.loop:
            return self._loop(node, function)
        if function.lazy:
            return self.module.call(
                node, function.run, *(code.closure([], each) for each in self._operands(node))
            )
        if node.value == "exists":
            return self._exists(node, function)
        if node.value == "str_contains":
            return self._operator(node, "contains")
        return self._apply(node, function.run, *self._operands(node), effort=function.effort)

    def _loop(self, node: Node, function: Function) -> ast.expr:
        source, name, *bodies = node.children
        steps = ast.Constant(1 + sum(1 for body in bodies for _ in body.walk()))
        items = self.module.call(node, Budget.looped, code.load("budget"), self.value(source), steps)
        item = self._emit_item(name)
        assert isinstance(item, ast.Name)
        emit = self.test if function.loop is Loop.CONDITION else self.value
        return self.module.call(
            node, function.run, items, *(code.closure([item.id], emit(b)) for b in bodies)
        )

    def _exists(self, node: Node, function: Function) -> ast.expr:
        root, keys = node.children[0].path()
        container: ast.expr
        if root.kind is Kind.VALUE and self._attributes is not None:
            container = code.attribute(code.load("value"), self._attributes[keys.pop(0).value])
        elif _is_headers(root):
            container = self._apply(node, access.header_names, code.attribute(code.load("record"), "headers"))
        else:
            container = self.value(root)
        return self.module.call(node, function.run, container, *map(self._key, keys))
