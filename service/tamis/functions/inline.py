"""Turns the text of a step's `run` into a function."""

import ast
import itertools
import linecache
import re
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tamis.declarations import InnerError

_RUST = re.compile(r"^\s*(?:pub\s+)?(?:async\s+)?fn\s+(\w+)\s*\(\s*(?:mut\s+)?(\w*)\s*:?\s*&?(\w*)", re.M)
_PYTHON_TYPES = {"String": "str", "str": "str", "Vec": "bytes", "Bytes": "bytes", "bool": "bool"}
_numbers = itertools.count(1)


def compile_function(code: str, kind: str) -> Callable[..., Any]:
    """Raises InnerError."""
    module = ModuleType(f"tamis_run_{next(_numbers)}")
    file = f"<{module.__name__}>"
    try:
        tree = ast.parse(code, file)
        compiled = compile(tree, file, "exec", dont_inherit=True)
    except SyntaxError as error:
        if rust := _RUST.search(code):
            raise InnerError(_python_form(rust, kind), 1, 1) from None
        raise InnerError(f"not valid Python: {error.msg}", error.lineno or 1, error.offset or 1) from None
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    if len(functions) != 1:
        line = functions[1].lineno if functions else 1
        message = f"`run` holds imports and one function, but this has {len(functions)}"
        raise InnerError(message + ("; put helpers in operators/" if functions else ""), line, 1)
    linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
    sys.modules[module.__name__] = module  # dataclasses and models look their module up
    try:
        exec(compiled, module.__dict__)
    except (Exception, SystemExit) as error:
        frame = [entry for entry in traceback.extract_tb(error.__traceback__) if entry.filename == file][-1]
        raise InnerError(
            f"{type(error).__name__}: {error}", frame.lineno or 1, (frame.colno or 0) + 1
        ) from None
    function: Callable[..., Any] = getattr(module, functions[0].name)
    return function


def _python_form(rust: re.Match[str], kind: str) -> str:
    name, parameter, rust_type = rust.groups()
    number = {"u": "int", "i": "int", "f": "float"}.get(rust_type[:1]) if rust_type[1:].isdigit() else None
    takes = _PYTHON_TYPES.get(rust_type) or number or "dict"
    parameter = parameter or "value"
    gives, example = {
        "filter": ("bool", f'"?" in {parameter}' if takes == "str" else "True"),
        "map": (takes, parameter),
        "filter-map": (f"{takes} | None", parameter),
        "flat-map": (f"list[{takes}]", f"[{parameter}]"),
    }[kind]
    return (
        "this is Rust, and tamis runs Python. Write it in this form, and raise where Rust returns Err:\n"
        f"    run: |\n      def {name}({parameter}: {takes}) -> {gives}:\n          return {example}"
    )
