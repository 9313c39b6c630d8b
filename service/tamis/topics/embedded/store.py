"""The SQLite file: its schema, and the threads that keep its I/O off the event loop."""

import asyncio
import contextlib
import fcntl
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tamis.errors import RunError, Unavailable
from tamis.topics.embedded import locks

P = ParamSpec("P")
T = TypeVar("T")

FORMAT_VERSION = 1
FILE_NAME = "topics.sqlite"
_BUSY_SECONDS = 30
_TABLES = (
    "CREATE TABLE topics (name TEXT PRIMARY KEY, config TEXT NOT NULL)",
    # `next` is the offset counter. The other numbers belong to compaction.
    """CREATE TABLE partitions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL REFERENCES topics ON DELETE CASCADE,
        number INTEGER NOT NULL, next INTEGER NOT NULL DEFAULT 0, compact_at INTEGER NOT NULL DEFAULT 0,
        horizon INTEGER NOT NULL DEFAULT 0, horizon_time INTEGER NOT NULL DEFAULT 0,
        UNIQUE (topic, number))""",
    """CREATE TABLE records (
        part INTEGER NOT NULL REFERENCES partitions ON DELETE CASCADE, position INTEGER NOT NULL,
        timestamp INTEGER NOT NULL, key BLOB, headers BLOB, value BLOB, UNIQUE (part, position))""",
    """CREATE TABLE offsets (
        part INTEGER NOT NULL REFERENCES partitions ON DELETE CASCADE, group_name TEXT NOT NULL,
        position INTEGER NOT NULL, PRIMARY KEY (part, group_name))""",
)


class SqliteStore:
    """Runs each call as one SQLite transaction. Reads have their own thread, so they never wait for a write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._reader = _ConnectionThread(folder / FILE_NAME, "BEGIN")
        self._writer = _ConnectionThread(folder / FILE_NAME, "BEGIN IMMEDIATE")
        self._written = asyncio.Event()

    async def read(
        self, work: Callable[Concatenate[sqlite3.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._reader.run(lambda db: work(db, *args, **kwargs))

    async def write(
        self, work: Callable[Concatenate[sqlite3.Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run a write transaction, in call order. Once begun, it completes even if the caller is cancelled."""
        result = await self._writer.run(lambda db: work(db, *args, **kwargs))
        self._written.set()
        self._written = asyncio.Event()
        return result

    async def flush(self) -> None:
        """Wait for the pending writes."""
        await self._writer.in_thread(lambda: None)

    async def wait_for_write(self, seconds: float) -> None:
        """Wait until this store writes, or for `seconds` at most."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._written.wait()

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()


class _ConnectionThread:
    """A SQLite connection and the thread that uses it."""

    def __init__(self, path: Path, begin: str) -> None:
        self._path = path
        self._begin = begin
        self._thread = ThreadPoolExecutor(1, "tamis-topics")
        self._db: sqlite3.Connection | None = None

    async def in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await self.in_thread(lambda: self._transact(work))
        except (sqlite3.DatabaseError, OSError) as error:
            retriable = getattr(error, "sqlite_errorcode", 0) & 0xFF in (
                sqlite3.SQLITE_BUSY,
                sqlite3.SQLITE_FULL,
            )
            kind = Unavailable if retriable else RunError
            raise kind(f"cannot use the embedded topics in {self._path}: {error}") from error

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        if self._db is None:
            self._db = _connect(self._path)
        with self._db:
            self._db.execute(self._begin)
            return work(self._db)

    async def close(self) -> None:
        if db := self._db:
            self._db = None
            await self.in_thread(db.close)
        self._thread.shutdown(wait=False)


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    try:
        # SQLite does not wait for a busy file while it changes the journal mode, so opening takes a lock.
        with path.with_suffix(".lock").open("a") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            _prepare(db, path)
    except BaseException:
        db.close()
        raise
    return db


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version == 0:
        db.execute("PRAGMA journal_mode = WAL")
        db.executescript(f"BEGIN; {';'.join(_TABLES)}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT")
    elif version != FORMAT_VERSION:
        raise RunError(
            f"the embedded topics in {path} have format version {version}, and this tamis reads version "
            f"{FORMAT_VERSION}; use the tamis that wrote them, or remove them with `tamis clean --force`"
        )
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA foreign_keys = ON")


def remove(data_folder: Path) -> None:
    """Delete every embedded topic and offset. Raises RunError while a group is running."""
    with contextlib.ExitStack() as held:
        for path in locks.lock_folder(data_folder).glob("*"):
            if not (file := locks.try_lock(path, fcntl.LOCK_EX)):
                raise RunError(f"group {path.read_text()} is running in {data_folder}; stop it first")
            held.enter_context(file)
        for suffix in ("", "-wal", "-shm"):
            (data_folder / (FILE_NAME + suffix)).unlink(missing_ok=True)
