"""Grok patterns: regular expressions built from named patterns, as in %{IP:client}."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from tamis.errors import suggestion
from tamis.expression.limits import MAX_CAPTURES
from tamis.expression.numerals import parse_finite_float, parse_integer
from tamis.expression.regex import Regex, require_pattern, translate
from tamis.expression.values import EvaluationError

_HEX = "[0-9A-Fa-f]"
_GROUP = _HEX + "{1,4}"
_OCTET = "(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
_GROUPS = f"{_GROUP}(?::{_GROUP}){{0,6}}"

PATTERNS = {
    "WORD": r"\b\w+\b",
    "NOTSPACE": r"\S+",
    "SPACE": r"\s*",
    "DATA": r".*?",
    "GREEDYDATA": r".*",
    "QUOTEDSTRING": r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""",
    "QS": "%{QUOTEDSTRING}",
    "INT": r"[+-]?\d+",
    "POSINT": r"\b[1-9]\d*\b",
    "NONNEGINT": r"\b\d+\b",
    "NUMBER": r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)",
    "BASE10NUM": "%{NUMBER}",
    "BASE16NUM": f"[+-]?(?:0x)?{_HEX}+",
    "UUID": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "USERNAME": r"[\w.-]+",
    "USER": "%{USERNAME}",
    "EMAILADDRESS": r"[\w.+=-]+@%{HOSTNAME}",
    "MAC": f"{_HEX}{{2}}(?:[:-]{_HEX}{{2}}){{5}}|{_HEX}{{4}}(?:\\.{_HEX}{{4}}){{2}}",
    "IPV4": rf"\b{_OCTET}(?:\.{_OCTET}){{3}}\b",
    "IPV6": f"(?:{_GROUP}:){{6}}(?:%{{IPV4}}|{_GROUP}:{_GROUP})"
    f"|(?:{_GROUPS})?::(?:(?:{_GROUP}:){{0,5}}%{{IPV4}}|{_GROUPS})?",
    "IP": "%{IPV6}|%{IPV4}",
    "HOSTNAME": r"\b[0-9A-Za-z][0-9A-Za-z-]*(?:\.[0-9A-Za-z][0-9A-Za-z-]*)*",
    "IPORHOST": "%{IP}|%{HOSTNAME}",
    "HOSTPORT": "%{IPORHOST}:%{POSINT}",
    "UNIXPATH": r"(?:/[\w%!$@:.,+~-]*)+",
    "URIPATH": r"/[^\s?\x22]*",
    "URIPARAM": r"\?[^\s\x22]*",
    "URIPATHPARAM": "%{URIPATH}%{URIPARAM}?",
    "URI": r"[A-Za-z][A-Za-z0-9+.-]*://[^\s\x22]+",
    "YEAR": r"\d{4}|\d{2}",
    "MONTH": r"\b(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b",
    "MONTHNUM": "1[0-2]|0?[1-9]",
    "MONTHDAY": r"3[01]|[12]\d|0?[1-9]",
    "DAY": "(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun",
    "HOUR": r"2[0-3]|[01]?\d",
    "MINUTE": r"[0-5]\d",
    "SECOND": r"(?:60|[0-5]?\d)(?:[.,:]\d+)?",
    "TIME": "%{HOUR}:%{MINUTE}(?::%{SECOND})?",
    "ISO8601_TIMEZONE": "Z|[+-]%{HOUR}(?::?%{MINUTE})?",
    "TIMESTAMP_ISO8601": "%{YEAR}-%{MONTHNUM}-%{MONTHDAY}[T ]%{TIME}%{ISO8601_TIMEZONE}?",
    "HTTPDATE": "%{MONTHDAY}/%{MONTH}/%{YEAR}:%{TIME} %{INT}",
    "SYSLOGTIMESTAMP": "%{MONTH} +%{MONTHDAY} %{TIME}",
    "LOGLEVEL": "(?i:trace|debug|info|notice|warn(?:ing)?|err(?:or)?|crit(?:ical)?|alert|fatal|severe"
    "|emerg(?:ency)?)",
}
_REFERENCE = re.compile(r"%\{([A-Za-z]\w*)(?::([^:{}]+))?(?::(\w+))?\}")
_TOKEN = re.compile(rf"\\.|{_REFERENCE.pattern}|\(\?P?<([^\W\d][\w.@-]*)>", re.DOTALL)
_PARSERS: dict[str | None, Callable[[str], Any]] = {
    None: str,
    "string": str,
    "int": parse_integer,
    "long": parse_integer,
    "float": parse_finite_float,
    "double": parse_finite_float,
}


class Grok(Regex):
    """A compiled grok pattern, with the name and the parser of each capture."""

    def __init__(self, pattern: str) -> None:
        self._fields: list[tuple[str, Callable[[str], Any]]] = []
        super().__init__(_TOKEN.sub(self._expand, translate(pattern)), capture=True)
        if self.compiled.groups > MAX_CAPTURES:
            raise EvaluationError(f"at most {MAX_CAPTURES} captures", fix="write (?:...) for a plain group")
        self._groups = self.compiled.groupindex

    def captures(self, text: str) -> dict[str, Any] | None:
        if not (match := self.compiled.search(text.encode())):
            return None
        found: dict[str, Any] = {}
        for index, (name, parse) in enumerate(self._fields):
            group = self._groups.get(b"field%d" % index)  # missing if the capture was inside [...]
            raw = group and match[group]
            if found.get(name) is None:  # a name may occur in several alternatives
                found[name] = None if raw is None else parse(raw.decode(errors="replace"))
        return found

    def _expand(self, token: re.Match[str]) -> str:
        pattern_name, name, type_, group_name = token.groups()
        if group_name:
            return self._capture(group_name, None)
        if not pattern_name:
            return token[0]
        if pattern_name not in PATTERNS:
            fix = f"there is no {pattern_name}" + (
                suggestion(pattern_name, PATTERNS) or "; write it as (?<name>...)"
            )
            raise EvaluationError("a known grok pattern", fix=fix)
        opening = self._capture(name, type_) if name else "(?:"
        return f"{opening}{_REFERENCE.sub(_expand_reference, PATTERNS[pattern_name])})"

    def _capture(self, name: str, type_: str | None) -> str:
        """Register a capture and return the opening of its group.

        Groups are numbered, because RE2 allows neither dots nor duplicates in group names.
        """
        if type_ not in _PARSERS:
            raise EvaluationError("int or float as a capture's type", type_, fix="leave it out for text")
        self._fields.append((name, _PARSERS[type_]))
        return f"(?P<field{len(self._fields) - 1}>"


def _expand_reference(reference: re.Match[str]) -> str:
    return f"(?:{_REFERENCE.sub(_expand_reference, PATTERNS[reference[1]])})"


_cached = lru_cache(maxsize=64)(Grok)


def compile_grok(pattern: Any) -> Grok:
    return _cached(require_pattern(pattern))
