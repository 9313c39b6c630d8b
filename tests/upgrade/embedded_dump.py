"""The SQLite file of embedded topics as a gzipped SQL dump, and back."""

import gzip
import sqlite3
from contextlib import closing

DATABASE = ".tamis/topics.sqlite"
DUMP = "topics.sql.gz"


def save(home, folder):
    with closing(sqlite3.connect(home / DATABASE)) as database:
        pragmas = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("journal_mode", "user_version")
        ]
        script = "\n".join([*pragmas, *database.iterdump(), ""])
    (folder / DUMP).write_bytes(gzip.compress(script.encode(), mtime=0))


def restore(home, folder):
    (home / DATABASE).parent.mkdir()
    with closing(sqlite3.connect(home / DATABASE)) as database:
        database.executescript(gzip.decompress((folder / DUMP).read_bytes()).decode())
