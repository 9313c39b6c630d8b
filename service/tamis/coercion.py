"""A field's type, as a file's `schema` and the `coerce` operator declare it."""

from collections.abc import Callable, Mapping
from datetime import UTC, tzinfo
from functools import partial
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, model_validator

from tamis.errors import RecordError
from tamis.expression.dates import DateFormat
from tamis.formats.values import dates, numbers
from tamis.formats.values.price import to_price
from tamis.formats.values.text import clean_text, to_text

MAX_LENGTH = 1000
"""Characters of a text that is read as a number, a boolean or a date."""

Converter = Callable[[Any], Any]
_NUMBERS: dict[str, Callable[[str, str | None], float]] = {
    "int": numbers.to_int,
    "float": numbers.to_float,
    "price": to_price,
}
_DATES = {"date": dates.iso_date, "datetime": dates.iso_datetime}
_BEFORE_VALUE = " (got "


class Coercion(BaseModel):
    """A type, alone (`int`) or with its options (`{type: price, decimal: ","}`)."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["int", "float", "bool", "price", "date", "datetime", "text"] = Field(
        description="A `price` is a number; a `date` or `datetime` is ISO 8601 text."
    )
    format: str | None = Field(None, min_length=1, description="How dates are written, such as `dd/MM/yyyy`.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark of numbers in text.")
    timezone: str | None = Field(
        None, description="Of times that have no offset, such as `Europe/Paris`. Default: UTC."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"type": given} if isinstance(given, str) else given

    @classmethod
    def __get_pydantic_json_schema__(cls, core: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        full = dict(handler.resolve_ref_schema(handler(core)))
        return {"anyOf": [full["properties"]["type"], full]} if "properties" in full else full

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        for option, types in (("decimal", _NUMBERS), ("format", _DATES), ("timezone", _DATES)):
            if getattr(self, option) is not None and self.type not in types:
                raise ValueError(f"`{option}` is for {', '.join(types)}, not for {self.type}")
        self.converter()
        return self

    def converter(self) -> Converter:
        """A function from a JSON value to this type, which raises RecordError.

        Null passes, and blank text becomes null, unless the type is `text`.
        """
        if self.type == "text":
            return lambda value: None if value is None else to_text(value)
        if self.type == "bool":
            return partial(_convert, numbers.to_bool, numbers.to_bool)
        if self.type in _DATES:
            read = self._date_reader()
            return partial(_convert, read, read)
        number, decimal = _NUMBERS[self.type], self.decimal
        return partial(_convert, lambda text: number(text, decimal), lambda text: number(text, "."))

    def _date_reader(self) -> Callable[[str], str]:
        zone, write = self._zone(), _DATES[self.type]
        if self.format is None:
            return lambda text: write(dates.read_moment(text), zone)
        # A pattern ignores text after its end. That suits a date, but a time would lose its PM or offset.
        end = "\0" if self.type == "datetime" else ""
        pattern = DateFormat(self.format + end)

        def read(text: str) -> str:
            try:
                moment = pattern.parse(text + end, zone or UTC)
            except RecordError:
                clocks = f" that the clocks of {zone} show exactly once" if zone and end else ""
                raise RecordError(f"not a real {self.type} in the format {self.format}{clocks}") from None
            return write(dates.Moment(moment), zone)

        return read

    def _zone(self) -> tzinfo | None:
        try:
            return None if self.timezone is None else ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"no time zone {self.timezone!r}; use a name such as Europe/Paris") from None


def _convert(from_text: Callable[[str], Any], from_json: Callable[[str], Any], value: Any) -> Any:
    """A number that JSON gave is read from its JSON text, where `decimal` has no say."""
    if value is None:
        return None
    text = to_text(value)
    if len(text) > MAX_LENGTH:
        raise RecordError(f"longer than {MAX_LENGTH} characters")
    try:
        if not isinstance(value, str):
            return from_json(text)
        cleaned = clean_text(text)
        return None if cleaned is None else from_text(cleaned)
    except RecordError as error:
        raise RecordError(with_value(str(error), repr(text[:80]))) from None


def convert_fields(row: dict[str, Any], converters: Mapping[str, Converter]) -> None:
    """Convert in place those of the fields that the row has. The RecordError names the field."""
    for name, convert in converters.items():
        if name in row:
            try:
                row[name] = convert(row[name])
            except RecordError as error:
                raise RecordError(f"{name}: {error}") from None


def with_value(reason: str, shown: str) -> str:
    return f"{reason}{_BEFORE_VALUE}{shown})"


def without_value(reason: str) -> str:
    """A converter's reason without the value that it quotes, and so fit for a log."""
    return reason.partition(_BEFORE_VALUE)[0]
