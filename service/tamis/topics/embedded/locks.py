"""File locks that allow one running member per group. The OS releases a lock when its process dies."""

import asyncio
import fcntl
import hashlib
from pathlib import Path
from typing import TextIO

from tamis.errors import RunError

_ATTEMPTS = 10


def lock_folder(data_folder: Path) -> Path:
    return data_folder / "running"


def lock_file(data_folder: Path, group: str) -> Path:
    return lock_folder(data_folder) / hashlib.sha256(group.encode()).hexdigest()[:32]


def try_lock(path: Path, kind: int) -> TextIO | None:
    """Return an open file that holds the lock until it is closed, or None if the lock is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a")
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(data_folder: Path, group: str) -> bool:
    if file := try_lock(lock_file(data_folder, group), fcntl.LOCK_SH):
        file.close()
    return file is None


async def lock(data_folder: Path, group: str) -> TextIO:
    """Take a group's exclusive lock. Retries a few times, because `is_locked` holds the lock briefly."""
    for _ in range(_ATTEMPTS):
        if file := try_lock(lock_file(data_folder, group), fcntl.LOCK_EX):
            file.truncate(0)
            print(group, end="", file=file, flush=True)
            return file
        await asyncio.sleep(0.02)
    raise RunError(
        f"group {group} is already running on the embedded topics in {data_folder}; stop it first "
        "(several workers need Kafka: set TAMIS_BROKERS)"
    )
