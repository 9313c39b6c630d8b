"""The commands in the examples' READMEs and in the manual's page print what they show."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.files.support import read_lines
from tests.support.machine import ROOT

BLOCK = re.compile(r"^```(\w+)(?: title=\"(.+?)\")?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def follow(page, job):
    """Save each block that has a title as that file, and run each `console` block. Gives the commands' count."""
    env = job.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    count = 0
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            (job.folder / title).parent.mkdir(exist_ok=True)
            (job.folder / title).write_text(text)
        for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
            command, _, shown = entry.partition("\n")
            done = subprocess.run(
                ["sh", "-c", command], cwd=job.folder, env=env, capture_output=True, text=True
            )
            assert (done.returncode, done.stdout) == (0, shown), f"{command}\n{done.stderr}"
            count += 1
    return count


def example(name, job):
    leftovers = shutil.ignore_patterns("out", "*.dead-letters.jsonl")
    shutil.copytree(ROOT / "examples" / name, job.folder, ignore=leftovers, dirs_exist_ok=True)
    assert follow(job.folder / "README.md", job)


@pytest.mark.parametrize("name", ["customers", "join-each", "reviews"])
def test_example(local, name):
    example(name, local)


def test_the_products_are_alike_in_every_export_also_after_a_second_run(local, here):
    example("products", local)
    assert here() == 3
    rows = read_lines(local, "out/products.jsonl")
    assert json.loads((local.folder / "out/products.json").read_text()) == rows
    with closing(sqlite3.connect(local.folder / "out/shop.db")) as db:
        stored = db.execute("SELECT source_url, price, scraped_date FROM products").fetchall()
    assert sorted(stored) == sorted((row["source_url"], row["price"], row["scraped_date"]) for row in rows)
    assert len(rows) == 4


def test_the_manual(local):
    assert follow(ROOT / "docs/files.md", local) >= 4
