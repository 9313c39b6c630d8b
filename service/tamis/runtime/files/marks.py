"""How far a service's files have been read into its topics, and where the next run goes on."""

import logging
from collections.abc import Mapping

import msgspec

from tamis.connectors.contract import Reader
from tamis.errors import RunError

log = logging.getLogger(__name__)


class FileMark(msgspec.Struct):
    fingerprint: str | None
    size: int | None
    row: int = 0
    """The last one whose output is committed."""


class Mark(msgspec.Struct):
    """One record of the progress topic."""

    files: dict[str, FileMark]
    """By the source's name in the counters."""
    releases: int = 0
    """1 once what state lets go at the end has been sent."""
    letters: int = 0
    """This service's lines in its dead-letter file. Any beyond them are of rows that will be read again."""
    rejected: int = 0
    """Dead letters that no exit code has told of yet."""
    done: bool = False
    commit: str = ""
    """Unique, so that a commit whose outcome was not heard can be recognised."""


def next_mark(old: Mark | None, readers: Mapping[str, Reader]) -> Mark:
    """What this run starts from. It is `done` if there is nothing to do."""
    new = Mark({name: FileMark(reader.fingerprint(), reader.size) for name, reader in readers.items()})
    if old is None:
        return new
    same = 0
    for name, file in new.files.items():
        before, reader = old.files.get(name), readers[name]
        if before is None or not (before.fingerprint and file.fingerprint):
            continue
        same += before.fingerprint == file.fingerprint
        if before.fingerprint == file.fingerprint or before.fingerprint == reader.fingerprint(before.size):
            file.row = before.row
        elif before.row and not old.done:
            raise RunError(
                f"{reader.name} has changed since a run stopped after its row {before.row:,}, so that run "
                "cannot be resumed. Put the file back, or send all of the new one with --again"
            )
        elif before.row:
            log.warning("%s is not the file that was read before, so all of it is sent", reader.name)
    if same == len(new.files):
        new.releases, new.done = old.releases, old.done
    if any(file.row for file in new.files.values()):
        new.letters, new.rejected = old.letters, 0 if old.done else old.rejected
    return new
