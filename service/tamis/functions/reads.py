"""Which fields a function reads from the dict that it is given, where its byte code leaves no doubt."""

import builtins
import dis
import math
import re
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

_NO_EFFECT = {"PRECALL", "EXTENDED_ARG"}
_DATA = {str, bytes, int, float, bool, type(None), tuple, list, set, frozenset, dict, range, re.Pattern}
_BLIND_BUILTINS = (
    "abs all any bool dict float int isinstance len list max min range round set sorted str sum tuple"
)
_BLIND = {id(item) for item in (math, re, *map(vars(builtins).get, _BLIND_BUILTINS.split()))}


def fields_read(function: Callable[..., Any]) -> frozenset[str] | None:
    """None unless each use of its first parameter is `it["name"]`, `"name" in it` or `it.get("name")`, the last
    perhaps with a constant default. An instruction that this does not know counts as any other use."""
    if not isinstance(function, FunctionType):
        return None
    code = function.__code__
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if not code.co_argcount or (parameter := parameters[0]) in code.co_cellvars:
        return None
    if set(parameters[1:]) - {"context"} or not _is_blind(function, set()):
        return None
    every = list(dis.get_instructions(code))
    found = set()
    for index, item in enumerate(every):
        names = item.argval if isinstance(item.argval, tuple) else (item.argval,)
        if item.opcode not in dis.haslocal or parameter not in names:
            continue
        # From Python 3.13 on, one instruction may deal with two variables.
        is_on_top = "LOAD_FAST" in item.opname and parameter not in names[:-1]
        after = [one for one in every[index + 1 : index + 9] if one.opname not in _NO_EFFECT]
        before = None if item.is_jump_target or len(names) > 1 else every[index - 1]
        if not is_on_top or (field := _field(before, after)) is None:
            return None
        found.add(field)
    return frozenset(found)


def _is_blind(function: FunctionType, seen: set[FunctionType]) -> bool:
    """Whether it names nothing that could read a variable out of a frame, as `locals`, pandas and DuckDB do."""
    seen.add(function)
    if function.__closure__:
        return False
    named = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for item in _instructions(function.__code__):
        if item.opname == "IMPORT_NAME" or item.argval == "f_locals":
            return False
        if item.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            named.append(function.__globals__.get(item.argval, vars(builtins).get(item.argval, ...)))
    return all(
        type(item) in _DATA
        or id(item) in _BLIND
        or (type(item) is FunctionType and (item in seen or _is_blind(item, seen)))
        for item in named
    )


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        yield from _instructions(constant) if isinstance(constant, CodeType) else ()


def _field(before: dis.Instruction | None, after: Sequence[dis.Instruction]) -> str | None:
    """The name that the instructions around a load of the parameter look up in it."""
    match [_meaning(item) for item in after]:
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
