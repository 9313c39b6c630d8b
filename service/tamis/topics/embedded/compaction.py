"""Keeps a compacted partition near the size of its live keys."""

from collections.abc import Mapping
from sqlite3 import Connection

from tamis.durations import now_ms

RECENT = 10_000
"""The last records of a partition stay as they are, so that a reader who keeps up sees every one."""
_TOMBSTONE_MS = 60_000


def compact(db: Connection, part: int, config: Mapping[str, str]) -> None:
    """Drop replaced values and old tombstones, but nothing that a group has yet to read.

    A pass reads the whole partition, so the next is due only once it has grown by a quarter. Tombstones go
    when they lie below the horizon, which an earlier pass set at least `delete.retention.ms` ago.
    """
    query = "SELECT next, compact_at, horizon, horizon_time FROM partitions WHERE id = ?"
    end, due, horizon, horizon_time = db.execute(query, (part,)).fetchone()
    if end < max(due, 2 * RECENT):
        return
    (slowest,) = db.execute("SELECT min(position) FROM offsets WHERE part = ?", (part,)).fetchone()
    below = end - RECENT if slowest is None else min(end - RECENT, slowest)
    db.execute(
        """DELETE FROM records WHERE part = :part AND position < :below AND position NOT IN
            (SELECT max(position) FROM records WHERE part = :part AND position < :below GROUP BY key)""",
        {"part": part, "below": below},
    )
    now = now_ms()
    if now - horizon_time >= int(config.get("delete.retention.ms", _TOMBSTONE_MS)):
        query = "DELETE FROM records WHERE part = ? AND position < ? AND value IS NULL"
        db.execute(query, (part, min(horizon, below)))
        horizon, horizon_time = below, now
    (kept,) = db.execute("SELECT count(*) FROM records WHERE part = ?", (part,)).fetchone()
    db.execute(
        "UPDATE partitions SET compact_at = ?, horizon = ?, horizon_time = ? WHERE id = ?",
        (end + max(kept // 4, RECENT), horizon, horizon_time, part),
    )
