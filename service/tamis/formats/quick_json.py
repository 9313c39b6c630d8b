"""Decoders that do less than `json.decode`, and the checks that make them give the same."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict

import msgspec

from tamis import scans
from tamis.errors import RecordError
from tamis.formats.json import MAX_DEPTH, SHALLOW_BYTES, check_limits, decode, encode_unchecked, number
from tamis.formats.json_size import FEW_VALUES_BYTES

_MAX_DIGITS = 4299  # Python reads no longer integer


def is_shallow(payloads: Sequence[bytes], *, skipping: bool) -> bool:
    """Whether a bare decoder may be trusted with these: none is nested too deeply or has too many values. A decoder
    that is `skipping` fields checks less of them, so all must be UTF-8 too, with no integer that is too long."""
    try:
        for payload in scans.suspects(payloads, MAX_DEPTH, FEW_VALUES_BYTES, _MAX_DIGITS if skipping else 0):
            if len(payload) > SHALLOW_BYTES:
                check_limits(payload)
                if skipping and scans.has_digit_run(payload, _MAX_DIGITS):
                    decode(payload)  # the digits may be in a string
            if skipping:
                payload.decode()
    except (RecordError, UnicodeDecodeError):
        return False
    return True


def decode_parts(
    decoder: Callable[[bytes], Any],
    payloads: Sequence[bytes],
    then: Callable[[Iterable[Any]], list[Any]] | None = None,
) -> list[Any]:
    """Decode with a typed decoder. Raises some Exception unless `decode` would take every payload too.

    With `then`, gives what that makes of the parts, each of which is freed while it is still in the cache.
    """
    if not is_shallow(payloads, skipping=True):
        raise ValueError
    return (then or list)(map(decoder, payloads))


def fields_decoder(names: Iterable[str]) -> Callable[[bytes], Any]:
    """A decoder of objects that skips all fields but these, whose names are `is_plain_name`."""
    annotations = dict.fromkeys(names, Any)
    cache_utf8(annotations)
    fields = TypedDict("fields", annotations, total=False)  # type: ignore[misc]
    return msgspec.json.Decoder(fields, float_hook=number).decode


def cache_utf8(names: Iterable[str]) -> None:
    """Make these field names of a TypedDict or dataclass visible to msgspec's decoder.

    The decoder compares keys with the UTF-8 form that CPython caches in a `str`, and takes a non-ASCII name
    with an empty cache for another name. msgspec's encoder fills that cache.
    """
    encode_unchecked(list(names))


def is_plain_name(name: str) -> bool:
    """msgspec cannot match a name that JSON has to escape."""
    return name.isprintable() and '"' not in name and "\\" not in name
