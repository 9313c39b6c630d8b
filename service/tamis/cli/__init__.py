"""The command line. Each module here adds its commands, and imports the engine only when one runs."""

import importlib
import os
import pkgutil
import sys

from tamis.cli.base import cli
from tamis.errors import ConfigError, TamisError
from tamis.secrets import scrub


def main() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    try:
        cli(prog_name="tamis")
    except TamisError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # as in `tamis run | head`
            os._exit(1)
        located = isinstance(error, ConfigError) and error.problems and error.problems[0].file
        print(scrub(str(error) if located else f"tamis: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
