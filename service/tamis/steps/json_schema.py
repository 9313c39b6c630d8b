"""A JSON Schema, ready to check records. The validator is imported with the first schema."""

import difflib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from tamis.coercion import with_value
from tamis.errors import RecordError
from tamis.expression.functions.network import is_email, is_url
from tamis.formats import json
from tamis.formats.values.keys import exact

_MASK = "\0"
"""Stands for the value in the validator's messages."""
_MAX_FAULTS = 5
_NAMED = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NESTED = (
    "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "additionalProperties",
    "unevaluatedProperties", "propertyNames", "allOf", "anyOf", "oneOf", "not", "if", "then", "else",
)  # fmt: skip
_RULES = (
    "type", "enum", "const", "required", "format", "pattern", "minimum", "maximum", "exclusiveMinimum",
    "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems",
    "minContains", "maxContains", "minProperties", "maxProperties", "dependentRequired", "dependencies",
)  # fmt: skip


def _is_web_address(text: str) -> bool:
    return text[:8].lower().startswith(("http://", "https://")) and is_url(text)


_FORMATS = dict.fromkeys(("uri", "iri", "url"), _is_web_address) | {"email": is_email, "idn-email": is_email}


class JsonSchema:
    """A compiled JSON Schema validator."""

    def __init__(self, given: Any, home: Path) -> None:
        """Compile `given`, which is the schema or its file's path. Raises ValueError."""
        import jsonschema_rs

        if not isinstance(given, str | dict):
            raise ValueError("should be a JSON Schema, or the path of a file that holds one")
        path = home / (given if isinstance(given, str) else "dataflow.yaml")
        schema = _read(path) if isinstance(given, str) else _for_validator(json.decode(json.encode(given)))
        _check_spelling(schema)
        try:
            self._validator = jsonschema_rs.validator_for(
                schema,
                formats=_FORMATS,
                validate_formats=True,
                ignore_unknown_formats=False,
                pattern_options=jsonschema_rs.RegexOptions(),
                base_uri=path.absolute().as_uri(),
                retriever=_resolve_ref,
                mask=_MASK,
            )
        except jsonschema_rs.ValidationError as error:
            raise ValueError(f"not a usable JSON Schema: {_schema_fault(error)}") from None

    def check(self, value: Any) -> None:
        """Validate a value. Raises RecordError, which names each field at fault and its rule."""
        if isinstance(value, bytes):
            raise RecordError("a schema checks JSON or text, and the record is bytes")
        try:
            faults = self._faults(value)
        except ValueError:  # it holds a number with more digits than a float
            faults = self._faults(_for_validator(value))
        if faults:
            text, first = "; ".join(map(_record_fault, faults)), faults[0].instance
            shows = len(faults) == 1 and not isinstance(first, dict | list)
            raise RecordError(with_value(text, _shown(first)) if shows else text)

    def _faults(self, value: Any) -> list[Any]:
        if self._validator.is_valid(value):
            return []
        return list(islice(self._validator.iter_errors(value), _MAX_FAULTS))


def _check_spelling(schema: Any) -> None:
    """Refuse misspelt keywords.

    The standard ignores an unknown keyword, so such a rule would check nothing.
    """
    known = [*_NAMED, *_NESTED, *_RULES]
    for name, inner in schema.items() if isinstance(schema, dict) else ():
        if name not in known and (close := difflib.get_close_matches(name, known, n=1, cutoff=0.85)):
            raise ValueError(f"JSON Schema has no keyword {name!r}; did you mean {close[0]!r}?")
        if name in _NAMED and isinstance(inner, dict):
            inner = list(inner.values())
        for subschema in (
            (inner if isinstance(inner, list) else [inner]) if name in (*_NAMED, *_NESTED) else ()
        ):
            _check_spelling(subschema)


def _shown(value: Any) -> str:
    return json.encode(value).decode()[:80]


def _for_validator(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _for_validator(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_for_validator, value))
    return exact(value) if isinstance(value, json.ExactFloat) else value


def _read(path: Path) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        data = path.read_text(encoding="utf-8-sig").encode()
        if path.suffix.lower() in (".yaml", ".yml"):
            data = json.encode(YAML(typ="safe", pure=True).load(data))
        schema = json.decode(data)
    except OSError as error:
        raise ValueError(f"cannot read the schema {path}: {error.strerror}") from None
    except (RecordError, YAMLError, UnicodeError) as error:
        raise ValueError(f"cannot read the schema {path}: {error}") from None
    if not isinstance(schema, dict | bool):
        raise ValueError(f"the schema {path} should be an object, not {json.kind_of(schema)}")
    return _for_validator(schema)


def _resolve_ref(uri: str) -> Any:
    parts = urlsplit(uri)
    if parts.scheme != "file" or parts.netloc:
        raise ValueError(f"`$ref` names {uri}, and tamis fetches nothing; save it as a file and name that")
    return _read(Path(unquote(parts.path)))


def _path(steps: Sequence[str | int]) -> str:
    return "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in steps).removeprefix(".")


def _record_fault(error: Any) -> str:
    rule, where = error.kind.name, error.instance_path
    if rule == "required":
        return f"{_path([*where, error.kind.property])}: is missing (`required`)"
    text = error.message.removeprefix(f"{_MASK} ").replace(_MASK, "it")[:300]
    if rule == "format" and _FORMATS.get(error.kind.format) is _is_web_address:
        text += " with http(s) and a host"
    return f"{_path(where) or 'the record'}: {text} (`{rule}`)"


def _schema_fault(error: Any) -> str:
    text: str = error.message.rpartition("ValueError: ")[2].partition(". Adjust configuration")[0]
    if text.endswith('is not a "regex"'):
        text = "not a regular expression that runs in linear time (no look-around, no back-references)"
    elif _MASK in text:
        text = f"{_shown(error.instance)} is not allowed here"
    return f"{_path(error.instance_path)}: {text}".removeprefix(": ")
