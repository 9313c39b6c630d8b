"""The settings of a file."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tamis.coercion import Coercion
from tamis.connectors.settings import Names, Text
from tamis.declarations import Model, PythonType

Format = Literal["csv", "json", "jsonl", "lines"]
STANDARD_STREAM = "-"
_FORMAT_OF_EXTENSION: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "csv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".txt": "lines",
    ".log": "lines",
}


class FileSettings(Model):
    type: Literal["file"] = Field(description="A file.")
    path: Annotated[Text, PythonType("str | PathLike[str]")] = Field(
        description="Relative to the dataflow file. `-` is standard input or output."
    )
    format: Format | None = Field(None, description="Default: what the extension says; `jsonl` for `-`.")
    delimiter: str | None = Field(
        None,
        description="Between a CSV's cells. Default: found from the file; in a sink a comma (`.tsv`: a tab).",
    )
    encoding: str = Field("utf-8", description="Such as `utf-16`, `latin-1` or `cp1252`.")

    @property
    def file_format(self) -> Format:
        """The format that is set, or else implied."""
        if self.path == STANDARD_STREAM:
            return self.format or "jsonl"
        if found := self.format or _FORMAT_OF_EXTENSION.get(PurePath(self.path).suffix.lower()):
            return found
        raise ValueError(f"the name {self.path!r} implies no format; set `format`: csv, json, jsonl or lines")

    @property
    def label(self) -> str:
        return self.path

    @property
    def is_text(self) -> bool:
        return self.file_format == "lines"

    @property
    def is_standard_stream(self) -> bool:
        return self.path == STANDARD_STREAM

    def location(self, home: Path) -> Path | None:
        """None for standard input or output."""
        return None if self.path == STANDARD_STREAM else home / self.path

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter == "\\t":  # as YAML reads it outside double quotes
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError("a delimiter is one character, other than a quote or a line break")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except (LookupError, ValueError):
            raise ValueError(f"no encoding {encoding!r}; try utf-8, utf-16, latin-1 or cp1252") from None
        return encoding

    @model_validator(mode="after")
    def _delimiter_needs_csv(self) -> Self:
        if self.file_format != "csv" and self.delimiter:
            raise ValueError(f"`delimiter` is for CSV, and this file is {self.file_format}")
        return self


class FileInput(FileSettings):
    """The settings of a file that is read."""

    schema_: dict[str, Coercion] = Field(
        default_factory=dict,
        alias="schema",
        description="Types for the listed columns, as in `coerce`. Other columns stay as they are.",
    )

    @cached_property
    def converters(self) -> dict[str, Callable[[Any], Any]]:
        return {name: coercion.converter() for name, coercion in self.schema_.items()}

    @model_validator(mode="after")
    def _schema_needs_columns(self) -> Self:
        if self.schema_ and self.file_format == "lines":
            raise ValueError("`schema` types columns, and the format `lines` has none")
        return self


class FileOutput(FileSettings):
    """The settings of a file that is written."""

    columns: Names | None = Field(None, description="The fields to write, in order. Default: all of them.")
    escape_formulas: bool = Field(
        True, description="In a CSV, put `'` before text that a spreadsheet could run as a formula."
    )

    @model_validator(mode="after")
    def _columns_need_fields(self) -> Self:
        if self.columns and self.file_format == "lines":
            raise ValueError("the format `lines` has no `columns`")
        return self
