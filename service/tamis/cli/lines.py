"""Standard input as records."""

import codecs
import sys
from collections.abc import Iterator

import click


def input_lines() -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers, as they come."""
    if sys.stdin.isatty():
        click.echo("One record for each line; Ctrl-D ends.", err=True)
    for number, line in enumerate(sys.stdin.buffer, 1):
        if (line := line.removeprefix(codecs.BOM_UTF8) if number == 1 else line).strip():
            yield number, line.removesuffix(b"\n").removesuffix(b"\r")
