"""The programs that check a deployment. `.ci/tools` installs them."""

import os
import subprocess

import pytest

from tests.support.machine import CACHE, ROOT, require

QUICK_CFLAGS = "-O0 -g0"
"""Optimising the codec takes several times as long as the rest of an install."""
_HOW = "run .ci/tools, on Debian"


def program(name):
    installed = CACHE / "tools/bin" / name
    return installed if installed.exists() else require(name, _HOW)


def require_tool(is_there, what):
    """Like `require`, for what is not a program."""
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what}: {_HOW}")


def attempt(*command, **options):
    return subprocess.run(command, **{"cwd": ROOT, "input": ""} | options, capture_output=True, text=True)


def output(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout.strip()
