"""Formats with one record a line. No line is parsed here."""

import re
from collections.abc import Iterator

from tamis.connectors.files.source import ROW_LIMIT, InputFile, LineTooLong, is_utf8
from tamis.connectors.rows import Fault, Rows
from tamis.errors import RunError

_DOCUMENT = re.compile(rb'\s*(?:\[[ \t\r]*\n\s*[\[{"]|\{[ \t\r]*\n\s*")')
"""Matches the start of multi-line JSON, some of whose lines would be valid alone and pass as records."""


def numbered_blocks(
    source: InputFile, *, if_document: str | None
) -> Iterator[tuple[bytes, range, list[bytes]]]:
    """Yield each block with its line numbers and lines.

    If `if_document` is set, multi-line JSON is refused with that hint.
    """
    first = 1
    try:
        for block in source.blocks():
            if first == 1 and if_document and _DOCUMENT.match(block):
                raise RunError(f"{source.name} is JSON spread over lines, not JSON Lines; {if_document}")
            lines = _split(block)
            yield block, range(first, first + len(lines)), lines
            first += len(lines)
    except LineTooLong:
        raise RunError(f"{source.name}: line {first} is longer than {ROW_LIMIT}") from None


def read_lines(source: InputFile, *, keep_blank: bool) -> Iterator[Rows]:
    for block, numbers, lines in numbered_blocks(
        source, if_document=None if keep_blank else "set `format: json`"
    ):
        if is_utf8(block) and (keep_blank or not _may_have_blank(lines)):
            yield Rows(lines, numbers)
        else:
            yield _checked_rows(source, lines, numbers, keep_blank)


def _split(block: bytes) -> list[bytes]:
    """Split into lines: a faster `splitlines`."""
    if b"\r" in block:
        return block.splitlines()
    lines = block.split(b"\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _may_have_blank(lines: list[bytes]) -> bool:
    return not all(lines) or any(map(bytes.isspace, lines))


def _checked_rows(source: InputFile, lines: list[bytes], numbers: range, keep_blank: bool) -> Rows:
    kept: list[int] = []
    rows = Rows(numbers=kept)
    for number, line in zip(numbers, lines):
        if not is_utf8(line):
            rows.faults.append(Fault(number, line, source.wrong_encoding))
        elif keep_blank or line.strip():
            rows.payloads.append(line)
            kept.append(number)
    return rows
