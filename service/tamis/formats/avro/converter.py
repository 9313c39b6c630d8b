"""Confluent's wire format: a zero, the schema's id in four bytes, and the value."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tamis.errors import RecordError
from tamis.formats import json
from tamis.formats.avro.registry import Registered, Registry
from tamis.formats.avro.schema import Misfit
from tamis.formats.converters import KEY, Converter

_HEADER_BYTES = 5


@dataclass(frozen=True)
class Avro(Converter):
    """Reads each record with the schema that it names, and writes with the latest one of `subject`."""

    needs_server = True

    registry: Registry
    subject: str | None
    """None for a pattern of topics that is only read."""

    def decode(self, payload: bytes) -> Any:
        schema = self._schema_of(payload)
        try:
            return schema.read(payload, _HEADER_BYTES)
        except Misfit as error:
            raise RecordError(f"not valid Avro for schema id {schema.id}: {error}") from None

    def _schema_of(self, payload: bytes) -> Registered:
        if len(payload) < _HEADER_BYTES or payload[0]:
            raise RecordError(
                "not Avro in the Confluent wire format, which starts with a zero and a schema id"
            )
        return self.registry.schema(int.from_bytes(payload[1:_HEADER_BYTES], signed=True), self.subject)

    def encode(self, value: Any) -> bytes:
        assert self.subject
        with suppress(Misfit, RecursionError):
            return _framed(self.registry.latest(self.subject), value)
        # What a function gave counts as its JSON form, as it would after a fork. And the subject may have moved on.
        plain = value if type(value) is bytes else json.decode(json.encode(value))
        schema = self.registry.latest(self.subject, recheck=True)
        try:
            return _framed(schema, plain)
        except (Misfit, RecursionError) as error:
            raise RecordError(
                f"does not fit the subject {self.subject} (schema id {schema.id}): {error}"
            ) from None

    def adopter(self, other: Converter) -> Callable[[bytes], bytes] | None:
        if other == KEY:  # a key of no declared type: Avro already, or text
            return lambda key: self._adopted(key) if key.startswith(b"\0") else self.encode(KEY.decode(key))
        return self._adopted if isinstance(other, Avro) else None

    def _adopted(self, payload: bytes) -> bytes:
        """Its own bytes if its schema is a version of the subject; else its value in the latest version."""
        assert self.subject
        if self.registry.holds(self.subject, self._schema_of(payload)):
            return payload
        return self.encode(self.decode(payload))


def _framed(schema: Registered, value: Any) -> bytes:
    return schema.id.to_bytes(_HEADER_BYTES) + schema.write(value)
