"""Follows a page of the manual as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)
_FILE_NAME = re.compile(r"# ([\w/.-]+\.\w+)\n")
_COMMAND = re.compile(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ ).*\n)*)", re.M)


def follow(page, job):
    """Save each block that starts with a comment naming a file, and run each `$` line of the console blocks.

    What a command prints must be what the page shows. Gives the number of commands.
    """
    env = job.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    count = 0
    for language, text in _BLOCK.findall(page.read_text()):
        if named := _FILE_NAME.match(text):
            job.write(named[1], text)
        for command, shown in _COMMAND.findall(text) if language == "console" else ():
            script = command.replace("\n> ", "\n")
            done = subprocess.run(
                ["bash", "-c", script], cwd=job.folder, env=env, capture_output=True, text=True
            )
            assert (done.returncode, done.stdout) == (0, shown), f"{script}{done.stderr}"
            count += 1
    return count


def hold_generated(page, name, text):
    """The part of a page between `<!-- name -->` and `<!-- end -->` is this text. UPDATE_DOCS=1 writes it."""
    old = page.read_text()
    new, found = re.subn(
        f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", lambda part: part[1] + text + part[2], old
    )
    assert found == 1
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(new)
    assert page.read_text() == new, f"{page.name} is stale: run this test with UPDATE_DOCS=1"
