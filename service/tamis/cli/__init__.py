"""The command line. Each module here adds its commands, and imports the runtime only when one runs."""

import importlib
import os
import pkgutil
import signal
import sys

from tamis import logs
from tamis.cli.base import cli
from tamis.errors import ConfigError, TamisError


def main() -> None:
    if os.getpid() == 1:  # as in a container, where a signal that has no handler is ignored
        signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    try:
        cli(prog_name="tamis")
    except TamisError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # as in `tamis run | head`
            os._exit(1)
        located = isinstance(error, ConfigError) and error.problems and error.problems[0].file
        logs.last_words(str(error), prefix="" if located else "tamis: ")
        sys.exit(2 if isinstance(error, ConfigError) else 1)
