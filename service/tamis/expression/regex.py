"""Regular expressions in RE2, whose time is linear in the text. RE2 is loaded with the first pattern."""

import re
from functools import lru_cache
from typing import Any

from tamis.expression.limits import MAX_PATTERN, MAX_PATTERN_SIZE
from tamis.expression.values import Fault, want_text

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}
_PIECE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\u[0-9a-fA-F]{4}|\\.|\[:\^?[a-z]{1,6}:\]|.", re.DOTALL)
_UNICODE_CLASSES = {r"\w": r"\pL\pN\p{Mn}_", r"\d": r"\p{Nd}", r"\s": r"\s\v\x85\pZ"}
_NOT_LINEAR = re.compile(r"\(\?(?:<?[=!]|>)|\\[1-9k]|[*+?}]\+")


class Regex:
    """Raises Fault for a bad pattern."""

    def __init__(self, pattern: str, *, capture: bool = False) -> None:
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_capture = not capture
        options.max_mem = 2 << 20
        try:
            # On bytes the binding skips its slow conversion of offsets; the matching is by code point still.
            self.compiled = re2.compile(pattern.encode(), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")[:100]
            if _NOT_LINEAR.search(reason):
                reason += " (no look-around, back-references or possessive repeats: join two tests with and)"
            raise Fault("a valid regular expression", fix=reason) from None
        self.size: int = self.compiled.programsize
        if self.size > MAX_PATTERN_SIZE:
            wanted = f"a regular expression of at most {MAX_PATTERN_SIZE:,} instructions"
            raise Fault(wanted, fix="lower its {n} counts, or test the length with size_of(...)")

    def found_in(self, text: str) -> bool:
        return self.compiled.search(text.encode()) is not None

    def covers(self, text: str) -> bool:
        return self.compiled.fullmatch(text.encode()) is not None


def want_pattern(value: Any) -> str:
    pattern = want_text(value)
    if len(pattern) > MAX_PATTERN:
        raise Fault(f"a pattern of at most {MAX_PATTERN:,} characters", pattern, fix="split it in two tests")
    return pattern


def bare(pattern: Any) -> Regex:
    """A pattern as FEEL's functions take it."""
    return _bare(want_pattern(pattern))


def delimited(pattern: Any) -> Regex:
    """A pattern as `matches` takes it: /body/flags."""
    return _delimited(want_pattern(pattern))


@lru_cache(maxsize=64)
def _bare(pattern: str) -> Regex:
    return Regex(translated(pattern))


@lru_cache(maxsize=64)
def _delimited(pattern: str) -> Regex:
    opening, rest = pattern.lstrip()[:1], pattern.lstrip()[1:]
    body, closing, flags = rest.rpartition(_CLOSING.get(opening, opening) or "/")
    if not closing or opening.isalnum() or opening == "\\":
        raise Fault("a pattern between delimiters", pattern, fix='write it as "/pattern/"')
    if set(flags) - set("imsxu"):
        raise Fault("only the flags i, m, s, x and u after the pattern", pattern, fix='write "/pattern/i"')
    modes = "".join(flag for flag in "ims" if flag in flags)
    body = translated(body, spaced="x" in flags, unicode="u" in flags)
    return Regex(f"(?{modes}){body}" if modes else body)


def translated(pattern: str, *, spaced: bool = False, unicode: bool = False) -> str:
    """Spells out what RE2 lacks: Java's \\uXXXX, and PHP's flags x (`spaced`) and u (`unicode`)."""
    pieces: list[str] = []
    class_start: int | None = None
    in_comment = False
    for piece in _PIECE.findall(pattern):
        if in_comment or (spaced and class_start is None and (piece == "#" or piece.isspace())):
            in_comment = (in_comment or piece == "#") and piece != "\n"
            continue
        if piece == "[" and class_start is None:
            class_start = len(pieces) + 1
        elif piece == "]" and class_start is not None and pieces[class_start:] not in ([], ["^"]):
            class_start = None
        elif piece.startswith("\\u") and len(piece) == 6:
            piece = f"\\x{{{piece[2:]}}}"
        elif unicode and piece.lower() in _UNICODE_CLASSES:
            piece = _unicode_class(piece, inside=class_start is not None)
        pieces.append(piece)
    return "".join(pieces)


def _unicode_class(escape: str, *, inside: bool) -> str:
    members = _UNICODE_CLASSES[escape.lower()]
    if escape.islower():
        return members if inside else f"[{members}]"
    return escape if inside else f"[^{members}]"  # RE2 cannot negate a part of a class
