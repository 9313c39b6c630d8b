"""Makes a folder importable as the package `operators`, in this process and in those that it spawns."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

PACKAGE = "operators"


class _ShortNames(MetaPathFinder, Loader):
    """Makes `helpers` the same module as `operators.helpers`. It is asked last, so that an
    `operators/email.py` cannot hide Python's own module."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if "." in name or not ((self.folder / f"{name}.py").is_file() or (self.folder / name).is_dir()):
            return None
        importlib.import_module(f"{PACKAGE}.{name}")
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = sys.modules[f"{PACKAGE}.{module.__name__}"]


class _PathEntry(str):
    """An entry of `sys.path` that makes the folder importable in the process that unpickles it.

    Under `spawn` and `forkserver`, multiprocessing sends a child the pickled `sys.path` before anything else, and
    none of the parent's import hooks. The entry names nothing on disk: the folder itself on `sys.path` would let
    each module be imported twice, under two names.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[Callable[[Path], str], tuple[Path]]:
        return _inherit, (Path(self).parent,)


def _inherit(folder: Path) -> str:
    entry = _PathEntry(folder / "<tamis>")
    if entry not in sys.path:  # else `sys.path` is being copied within the process
        make_importable(folder)
    return entry


def make_importable(folder: Path) -> None:
    """Let the folder's modules be imported as `helpers`, `.helpers` or `operators.helpers`. Those of a folder
    that was loaded before are forgotten, as `diff` loads two."""
    folder = folder.absolute()
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _ShortNames)]
    sys.path[:] = [entry for entry in sys.path if not isinstance(entry, _PathEntry)]
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType) and str(vars(module).get("__name__")).partition(".")[0] == PACKAGE:
            del sys.modules[name]
    spec = ModuleSpec(PACKAGE, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    sys.meta_path.append(_ShortNames(folder))
    sys.path.append(_PathEntry(folder / "<tamis>"))
    importlib.invalidate_caches()
