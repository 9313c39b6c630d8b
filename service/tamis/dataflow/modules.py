"""Loads the user's modules from `operators/`."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from tamis.decorators import facts_of
from tamis.errors import Problem, suggestion
from tamis.functions.settings import decorator_settings
from tamis.functions.signature import describe

_PACKAGE = "operators"


@dataclass
class Operators:
    """Functions by name: the decorated ones, and the modules' other public ones where the name is unique."""

    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def load_operators(folder: Path) -> Operators:
    found = Operators()
    if not folder.is_dir():
        return found
    make_importable(folder)
    files = [
        each for each in folder.rglob("*.py") if not any(p[0] == "." for p in each.relative_to(folder).parts)
    ]
    modules = []
    for file in sorted(files):
        try:
            modules.append(_import(folder, file))
        except (Exception, SystemExit) as error:
            found.problems.append(_load_problem(error, folder, file))
    found.problems = list(dict.fromkeys(found.problems))
    _collect(modules, found, folder)
    if not found.problems:
        _check_signatures(found, folder)
    return found


class _ShortNames(MetaPathFinder, Loader):
    """Makes `helpers` the same module as `operators.helpers`. It is asked last, so that an
    `operators/email.py` cannot hide Python's own module."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if "." in name or not ((self.folder / f"{name}.py").is_file() or (self.folder / name).is_dir()):
            return None
        importlib.import_module(f"{_PACKAGE}.{name}")
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = sys.modules[f"{_PACKAGE}.{module.__name__}"]


def make_importable(folder: Path) -> None:
    """Its modules can then be imported as `helpers`, `.helpers` or `operators.helpers`. Those of a folder
    that was loaded before are forgotten, as `diff` loads two."""
    sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, _ShortNames)]
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and str(vars(module).get("__name__")).partition(".")[0] == _PACKAGE:
            del sys.modules[name]
    spec = ModuleSpec(_PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [str(folder.absolute())]
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    sys.meta_path.append(_ShortNames(folder.absolute()))
    importlib.invalidate_caches()


def _import(folder: Path, file: Path) -> ModuleType:
    parts = file.relative_to(folder).with_suffix("").parts
    return importlib.import_module(".".join((_PACKAGE, *parts)).removesuffix(".__init__"))


def _load_problem(error: BaseException, folder: Path, file: Path) -> Problem:
    if isinstance(error, SyntaxError) and error.filename:
        return Problem(
            f"not valid Python: {error.msg}", _shown(error.filename, folder), error.lineno, error.offset
        )
    message = f"{type(error).__name__}: {error}"
    if isinstance(error, AttributeError | NameError) and error.name:
        message += _name_hint(error)
    frames = [each for each in traceback.extract_tb(error.__traceback__) if _is_inside(each.filename, folder)]
    if not frames:
        return Problem(message, str(file), 1, 1)
    return Problem(
        message, _shown(frames[-1].filename, folder), frames[-1].lineno, (frames[-1].colno or 0) + 1
    )


def _name_hint(error: AttributeError | NameError) -> str:
    if isinstance(error, AttributeError):
        return suggestion(str(error.name), dir(error.obj))
    if error.name == "tamis":
        return "; add `import tamis`"
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return suggestion(str(error.name), frame.f_globals)


def _is_inside(file: str, folder: Path) -> bool:
    return Path(file).is_relative_to(folder.absolute())


def _shown(file: str, folder: Path) -> str:
    return str(folder / Path(file).relative_to(folder.absolute())) if _is_inside(file, folder) else file


def _at(function: Callable[..., Any], folder: Path, message: str) -> Problem:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (
        Problem(message, _shown(code.co_filename, folder), code.co_firstlineno, 1)
        if code
        else Problem(message)
    )


def _collect(modules: list[ModuleType], found: Operators, folder: Path) -> None:
    plain: dict[str, list[Callable[..., Any]]] = {}
    for module in modules:
        for name, each in vars(module).items():
            if callable(each) and facts_of(each):
                first = found.functions.setdefault(name, each)
                if (where := _at(first, folder, "")) != _at(each, folder, ""):
                    message = f"{name} is also defined at {where.file}:{where.line}; rename one of them"
                    found.problems.append(_at(each, folder, message))
            elif inspect.isfunction(each) and each.__module__ == module.__name__ and not name.startswith("_"):
                plain.setdefault(name, []).append(each)
    found.functions = {name: only[0] for name, only in plain.items() if len(only) == 1} | found.functions


def _check_signatures(found: Operators, folder: Path) -> None:
    """A faulty function is reported where it is defined, and not again at each step that uses it."""
    kinds = {name: facts.kind for name, each in found.functions.items() if (facts := facts_of(each))}
    resources = [name for name, kind in kinds.items() if kind == "resource"]
    for name, kind in kinds.items():
        try:
            if kind == "resource":
                _check_resource(name, found.functions[name], resources)
            else:
                function = describe(found.functions[name], resources)
                function.argument(decorator_settings(function).batch)
        except ValueError as error:
            found.problems.append(_at(found.functions.pop(name), folder, str(error)))


def _check_resource(name: str, function: Callable[..., Any], resources: list[str]) -> None:
    for each in inspect.signature(function).parameters.values():
        if each.default is each.empty and each.name not in {"context", *resources} - {name}:
            raise ValueError(
                f"the resource {name} may take `context` and other resources, but not {each.name!r}"
            )
