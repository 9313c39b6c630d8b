"""The command line in this process, which saves a second for each call, and the examples of a page."""

import importlib
import logging
import os
import re
import shlex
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
        mock.patch.object(secrets, "_known", set()),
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


def play(page, job):
    """Writes each block that follows a line "`NAME`:", and runs each console block. Gives the commands' count."""
    count = 0
    for name, kind, body in re.findall(
        r"(?:`([\w./]+)`:\n\n)?```(\w+)\n(.*?)```", page.read_text(), re.DOTALL
    ):
        if name:
            job.write(name, body)
        for command, printed in re.findall(r"\$ (.*)\n((?:(?!\$ ).*\n)*)", body) if kind == "console" else ():
            assert _output(command, job) == printed, command
            count += 1
    return count


def _output(command, job):
    words, given = shlex.split(command), ""
    if words[0] == "echo":
        given, words = words[1] + "\n", words[3:]
    if words[-2] == "<":
        given, words = (job.folder / words[-1]).read_text(), words[:-2]
    assert words[0] == "tamis"
    if words[1] == "run":
        return job.tamis(*words[1:]).stdout
    return call(job, *words[1:], input=given, code=None).out
