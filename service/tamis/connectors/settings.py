"""What a dataflow says about a file or a database. Readers and drivers are imported only by `open`."""

import importlib.util
from pathlib import Path, PurePath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from tamis.coercion import Coercion
from tamis.connectors.contract import Lookup, Reader, Writer
from tamis.errors import ConfigError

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


def _distinct(names: list[str]) -> list[str]:
    if repeated := [name for index, name in enumerate(names) if name in names[:index]]:
        raise ValueError(f"{repeated[0]!r} is listed twice")
    return names


Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], Field(min_length=1), AfterValidator(_distinct)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class _File(_Settings):
    type: Literal["file"] = Field(description="A file.")
    path: Name = Field(description="Relative to the dataflow file. `-` is standard input or output.")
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


class FileInput(_File):
    """What sources and lookups have in common."""

    schema_: dict[str, Coercion] = Field(
        default_factory=dict,
        alias="schema",
        description="Types for the listed columns, as in `coerce`. Other columns stay as they are.",
    )

    @model_validator(mode="after")
    def _schema_needs_columns(self) -> Self:
        if self.schema_ and self.file_format == "lines":
            raise ValueError("`schema` types columns, and the format `lines` has none")
        return self


class FileSourceSettings(FileInput):
    """Reads a file's rows."""

    def open(self, home: Path) -> Reader:
        from tamis.connectors.files.reader import FileReader

        return FileReader(self, home)


class FileLookup(FileInput):
    """A file whose rows are held in memory."""

    @model_validator(mode="after")
    def _has_columns(self) -> Self:
        if self.file_format == "lines":
            raise ValueError("a lookup needs columns, and the format `lines` has none")
        return self

    def open(self, home: Path) -> Lookup:
        from tamis.connectors.files.lookup import LoadedFile

        return LoadedFile(self, home)


class FileSinkSettings(_File):
    """Writes records to a file."""

    columns: Names | None = Field(None, description="The fields to write, in order. Default: all of them.")
    escape_formulas: bool = Field(
        True, description="In a CSV, put `'` before text that a spreadsheet could run as a formula."
    )

    @model_validator(mode="after")
    def _columns_need_fields(self) -> Self:
        if self.columns and self.file_format == "lines":
            raise ValueError("the format `lines` has no `columns`")
        return self

    def check_appendable(self) -> None:
        """Raises ConfigError if this sink cannot be fed from a topic."""
        if self.file_format == "json":
            raise ConfigError(f"{self.path}: a topic never ends, so it cannot fill a JSON array; use `jsonl`")

    def open(self, home: Path, *, append: bool) -> Writer:
        """`append` is for a sink that is fed from a topic."""
        from tamis.connectors.files.writer import open_writer

        if append:
            self.check_appendable()
        return open_writer(self, home, append=append)


class _Sql(_Settings):
    type: Literal["sql"] = Field(description="A SQL database.")
    url: Name = Field(
        repr=False,
        description="`sqlite:///shop.db` (relative to the dataflow file) or `postgresql://user@host/shop`.",
    )


class SqlInput(_Sql):
    """What sources and lookups have in common."""

    table: Name | None = Field(None, description="A table or view, as `name` or `schema.name`.")
    query: Name | None = Field(None, description="A SELECT statement, in place of `table`.")

    @model_validator(mode="after")
    def _table_or_query(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("give one of `table` and `query`")
        return self


class SqlSourceSettings(SqlInput):
    """Reads the rows of a table or a query, once."""

    def open(self, home: Path) -> Reader:
        _require_sqlalchemy()
        from tamis.connectors.sql.reader import SqlReader

        return SqlReader(self, home)


class SqlLookup(SqlInput):
    """A table or a query that is asked once per batch."""

    def open(self, home: Path) -> Lookup:
        _require_sqlalchemy()
        from tamis.connectors.sql.lookup import TableLookup

        return TableLookup(self, home)


class SqlSinkSettings(_Sql):
    """Writes records to a table, which is created if it is missing."""

    table: Name = Field(description="As `name` or `schema.name`.")
    key: Names | None = Field(
        None, description="The columns that identify a row: records are upserted, and tombstones delete."
    )
    columns: Names | None = Field(None, description="The fields to write. Default: all of them.")

    @model_validator(mode="after")
    def _key_is_written(self) -> Self:
        if self.columns and (missing := [name for name in self.key or () if name not in self.columns]):
            raise ValueError(f"`columns` must include the key {missing[0]!r}")
        return self

    def check_appendable(self) -> None:
        """Raises ConfigError if this sink cannot be fed from a topic."""
        if not self.key:
            raise ConfigError(
                f"table {self.table} needs `key`: from a topic, a record can come again after a crash"
            )

    def open(self, home: Path, *, append: bool) -> Writer:
        """`append` is for a sink that is fed from a topic."""
        _require_sqlalchemy()
        from tamis.connectors.sql.writer import SqlWriter

        if append:
            self.check_appendable()
        return SqlWriter(self, home, append=append)


def _require_sqlalchemy() -> None:
    if importlib.util.find_spec("sqlalchemy") is None:
        raise ConfigError("SQL needs an extra: pip install 'tamis[sql]' ('tamis[postgres]' for PostgreSQL)")
