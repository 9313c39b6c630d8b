"""Which fields a function reads from the dict that it is given, where its byte code leaves no doubt."""

import dis
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

_SEES_ITS_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "f_locals"}
_NO_EFFECT = {"PRECALL", "EXTENDED_ARG"}


def fields_read(function: Callable[..., Any]) -> frozenset[str] | None:
    """None unless each use of its first parameter is `it["name"]`, `"name" in it` or `it.get("name")`, the last
    perhaps with a constant default. An instruction that this does not know counts as any other use."""
    if not isinstance(function, FunctionType):
        return None
    code = function.__code__
    if not code.co_argcount or (parameter := code.co_varnames[0]) in code.co_cellvars:
        return None
    if not _SEES_ITS_LOCALS.isdisjoint(code.co_names):
        return None
    every = list(dis.get_instructions(code))
    found = set()
    for index, each in enumerate(every):
        names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
        if each.opcode not in dis.haslocal or parameter not in names:
            continue
        # From Python 3.13 on, one instruction may deal with two variables.
        is_on_top = "LOAD_FAST" in each.opname and parameter not in names[:-1]
        after = [one for one in every[index + 1 : index + 9] if one.opname not in _NO_EFFECT]
        before = None if each.is_jump_target or len(names) > 1 else every[index - 1]
        if not is_on_top or (field := _field(before, after)) is None:
            return None
        found.add(field)
    return frozenset(found)


def _field(before: dis.Instruction | None, after: Sequence[dis.Instruction]) -> str | None:
    """The name that the instructions around a load of the parameter look up in it."""
    match [_meaning(each) for each in after]:
        case ["constant", "subscript", *_]:
            name = after[0].argval
        case ["get", "constant", "call 1", *_] | ["get", "constant", "constant" | "empty", "call 2", *_]:
            name = after[1].argval
        case ["in", *_] if before and _meaning(before) == "constant":
            name = before.argval
        case _:
            return None
    return name if type(name) is str else None


def _meaning(instruction: dis.Instruction) -> str:
    match instruction.opname, instruction.argval, instruction.argrepr:
        case "LOAD_CONST" | "LOAD_SMALL_INT", _, _:
            return "constant"
        case "BUILD_MAP" | "BUILD_LIST", 0, _:
            return "empty"
        case ("BINARY_SUBSCR", _, _) | ("BINARY_OP", _, "[]"):
            return "subscript"
        case "LOAD_METHOD" | "LOAD_ATTR", "get", _:
            return "get"
        case "CALL", count, _:
            return f"call {count}"
        case "CONTAINS_OP", _, _:
            return "in"
    return "other"
