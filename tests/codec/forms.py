"""The codec's two forms, side by side in one process."""

import importlib.util
import sys
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "service/tamis/codec.py"


def load(name, path):
    """The module in this file, source or compiled. Pickle finds it under `name`."""
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def uncompiled(path=SOURCE):
    return sys.modules.get("uncompiled_codec") or load("uncompiled_codec", path)
