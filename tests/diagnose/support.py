"""Runs the command line in this process, which saves a second for each call."""

import importlib
import logging
import os
import sys
import tempfile
from contextlib import chdir, contextmanager
from typing import NamedTuple
from unittest import mock

from click.testing import CliRunner

from tamis import secrets
from tamis.cli import main


class CliResult(NamedTuple):
    """A command's exit code and output."""

    out: str
    err: str

    @property
    def lines(self):
        """The lines, with runs of spaces collapsed, as column widths follow the longest name."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


@contextmanager
def standard_input(text):
    """Replace the real standard input, which the commands read by its descriptor."""
    own = os.dup(0)
    with tempfile.TemporaryFile() as file:
        file.write((text or "").encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)
    try:
        yield
    finally:
        os.dup2(own, 0)
        os.close(own)


def call(job, *arguments, input="", code=0, **env):
    """Run a command in this process, with the interface of `Job.tamis`."""
    importlib.invalidate_caches()
    with (
        chdir(job.folder),
        mock.patch.dict(os.environ, job.env | env, clear=True),
        mock.patch.object(
            sys, "argv", ["tamis", *(job.name(it) if it[0] == "@" else it for it in arguments)]
        ),
        mock.patch.object(sys, "dont_write_bytecode", True),
        mock.patch.object(secrets, "_known", []),
        mock.patch.object(logging.root, "handlers", []),
        standard_input(input),
        CliRunner().isolation() as (out, err, _),
    ):
        try:
            main()
        except SystemExit as end:
            exited = int(end.code or 0)
        sys.stdout.flush()
        sys.stderr.flush()
        done = CliResult(*(stream.getvalue().decode().replace(job.prefix, "@") for stream in (out, err)))
    assert code in (None, exited), f"exit {exited}\n{done.out}\n{done.err}"
    return done
