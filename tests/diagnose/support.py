"""The command line in this process, which saves a second for each call."""

import importlib
import logging
import os
import sys
from contextlib import chdir
from typing import NamedTuple
from unittest import mock

from click.testing import CliRunner

from tamis import secrets
from tamis.cli import main


class Done(NamedTuple):
    out: str
    err: str

    @property
    def lines(self):
        """With each run of spaces as one, as columns move with the longest name."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


def call(job, *arguments, input="", code=0, **env):
    """As `Job.tamis`."""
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
        CliRunner().isolation(input) as (out, err, _),
    ):
        try:
            main()
        except SystemExit as end:
            exited = int(end.code or 0)
        sys.stdout.flush()
        sys.stderr.flush()
        done = Done(*(each.getvalue().decode().replace(job.prefix, "@") for each in (out, err)))
    assert code in (None, exited), f"exit {exited}\n{done.out}\n{done.err}"
    return done
