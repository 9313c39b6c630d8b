"""Counts the values in JSON text without parsing it, since a parsed value takes up to 25 times its bytes."""

MAX_VALUES = 5_000_000
"""Objects, arrays and scalars, at any depth. An object's keys do not count."""
FEW_VALUES_BYTES = 2 * MAX_VALUES
"""Valid JSON needs two bytes a value, so none that is this short has too many."""
_CHUNK_BYTES = 1 << 18


def has_too_many_values(payload: bytes) -> bool:
    if len(payload) <= FEW_VALUES_BYTES:
        return False
    marks = 0  # in strings too, so this is an upper bound
    for start in range(0, len(payload), _CHUNK_BYTES):
        chunk = payload[start : start + _CHUNK_BYTES]
        marks += sum(chunk.count(mark) for mark in b",[{" if mark in chunk)
        if marks >= MAX_VALUES:
            return exceeds(payload, MAX_VALUES)
    return False


def exceeds(payload: bytes, limit: int, chunk_bytes: int = _CHUNK_BYTES) -> bool:
    """Each value but the outermost follows a comma or an opening bracket. This stops at the limit."""
    values, in_string, escape, last = 1, False, b"", b""
    for start in range(0, len(payload), chunk_bytes):
        chunk = (escape + payload[start : start + chunk_bytes]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if chunk.endswith(b"\\") else b""
        pieces = chunk.split(b'"')
        outside = b'"'.join(pieces[in_string::2]).translate(None, b" \t\r\n")
        in_string ^= len(pieces) % 2 == 0
        outside += b'"' * in_string
        joined = last + outside
        values += sum(map(outside.count, b",[{")) - joined.count(b"[]") - joined.count(b"{}")
        last = joined[-1:]
        if values - (last in (b"[", b"{")) > limit:  # the next chunk may close it as empty
            return True
    return False
