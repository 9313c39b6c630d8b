"""The settings of a table or a query."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tamis.connectors.settings import Names, Text
from tamis.declarations import Model


class _Sql(Model):
    type: Literal["sql"] = Field(description="A SQL database.")
    url: Text = Field(
        repr=False,
        description="`sqlite:///shop.db` (relative to the dataflow file) or `postgresql://user@host/shop`.",
    )


class SqlInput(_Sql):
    """The settings of a table or query that is read."""

    table: Text | None = Field(None, description="A table or view, as `name` or `schema.name`.")
    query: Text | None = Field(None, description="A SELECT statement, in place of `table`.")

    @model_validator(mode="after")
    def _table_or_query(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("give one of `table` and `query`")
        return self


class SqlOutput(_Sql):
    """The settings of a table that is written."""

    table: Text = Field(description="As `name` or `schema.name`.")
    key: Names | None = Field(
        None, description="The columns that identify a row: records are upserted, and tombstones delete."
    )
    columns: Names | None = Field(None, description="The fields to write. Default: all of them.")

    @model_validator(mode="after")
    def _key_is_written(self) -> Self:
        if self.columns and (missing := [name for name in self.key or () if name not in self.columns]):
            raise ValueError(f"`columns` must include the key {missing[0]!r}")
        return self
