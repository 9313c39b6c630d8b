"""Regular expressions on RE2, which matches in linear time. RE2 is imported on first use."""

import re
from functools import lru_cache
from typing import Any

from tamis.expression.limits import MAX_PATTERN, MAX_PATTERN_SIZE
from tamis.expression.values import EvaluationError, require_text

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}
_TOKEN = re.compile(r"\\Q.*?(?:\\E|\Z)|\\u[0-9a-fA-F]{4}|\\.|\[:\^?[a-z]{1,6}:\]|.", re.DOTALL)
_UNICODE_CLASSES = {r"\w": r"\pL\pN\p{Mn}_", r"\d": r"\p{Nd}", r"\s": r"\s\v\x85\pZ"}
_NOT_LINEAR = re.compile(r"\(\?(?:<?[=!]|>)|\\[1-9k]|[*+?}]\+")


class Regex:
    """A compiled RE2 pattern. The constructor raises EvaluationError if it is invalid or too large."""

    def __init__(self, pattern: str, *, capture: bool = False) -> None:
        import re2

        options = re2.Options()
        options.log_errors = False
        options.never_capture = not capture
        options.max_mem = 2 << 20
        try:
            # With bytes, the binding skips its slow offset conversion. Matching is still by code point.
            self.compiled = re2.compile(pattern.encode(), options)
        except re2.error as error:
            reason = error.args[0].decode(errors="replace")[:100]
            if _NOT_LINEAR.search(reason):
                reason += " (no look-around, back-references or possessive repeats: join two tests with and)"
            raise EvaluationError("a valid regular expression", fix=reason) from None
        self.size: int = self.compiled.programsize
        if self.size > MAX_PATTERN_SIZE:
            wanted = f"a regular expression of at most {MAX_PATTERN_SIZE:,} instructions"
            raise EvaluationError(wanted, fix="lower its {n} counts, or test the length with size_of(...)")

    def search(self, text: str) -> bool:
        return self.compiled.search(text.encode()) is not None

    def fullmatch(self, text: str) -> bool:
        return self.compiled.fullmatch(text.encode()) is not None


def require_pattern(value: Any) -> str:
    pattern = require_text(value)
    if len(pattern) > MAX_PATTERN:
        raise EvaluationError(
            f"a pattern of at most {MAX_PATTERN:,} characters", pattern, fix="split it in two tests"
        )
    return pattern


def compile_bare(pattern: Any) -> Regex:
    """Compile a pattern without delimiters, as FEEL's functions take it."""
    return _compile_bare(require_pattern(pattern))


def compile_delimited(pattern: Any) -> Regex:
    """Compile a pattern of the form /body/flags, as the `matches` operator takes it."""
    return _compile_delimited(require_pattern(pattern))


@lru_cache(maxsize=64)
def _compile_bare(pattern: str) -> Regex:
    return Regex(translate(pattern))


@lru_cache(maxsize=64)
def _compile_delimited(pattern: str) -> Regex:
    opening, rest = pattern.lstrip()[:1], pattern.lstrip()[1:]
    body, closing, flags = rest.rpartition(_CLOSING.get(opening, opening) or "/")
    if not closing or opening.isalnum() or opening == "\\":
        raise EvaluationError("a pattern between delimiters", pattern, fix='write it as "/pattern/"')
    if set(flags) - set("imsxu"):
        raise EvaluationError(
            "only the flags i, m, s, x and u after the pattern", pattern, fix='write "/pattern/i"'
        )
    modes = "".join(flag for flag in "ims" if flag in flags)
    body = translate(body, verbose="x" in flags, unicode="u" in flags)
    return Regex(f"(?{modes}){body}" if modes else body)


def translate(pattern: str, *, verbose: bool = False, unicode: bool = False) -> str:
    """Rewrite syntax that RE2 lacks: Java's \\uXXXX, and PHP's flags x (`verbose`) and u (`unicode`)."""
    tokens: list[str] = []
    class_start: int | None = None
    in_comment = False
    for token in _TOKEN.findall(pattern):
        if in_comment or (verbose and class_start is None and (token == "#" or token.isspace())):
            in_comment = (in_comment or token == "#") and token != "\n"
            continue
        if token == "[" and class_start is None:
            class_start = len(tokens) + 1
        elif token == "]" and class_start is not None and tokens[class_start:] not in ([], ["^"]):
            class_start = None
        elif token.startswith("\\u") and len(token) == 6:
            token = f"\\x{{{token[2:]}}}"
        elif unicode and token.lower() in _UNICODE_CLASSES:
            token = _unicode_class(token, in_class=class_start is not None)
        tokens.append(token)
    return "".join(tokens)


def _unicode_class(escape: str, *, in_class: bool) -> str:
    members = _UNICODE_CLASSES[escape.lower()]
    if escape.islower():
        return members if in_class else f"[{members}]"
    return escape if in_class else f"[^{members}]"  # RE2 cannot negate part of a character class
