"""A field's type, as a file's `schema` and the `coerce` operator declare it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Coercion(BaseModel):
    """A type, alone (`int`) or with its options (`{type: price, decimal: ","}`)."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: Literal["int", "float", "bool", "price", "date", "datetime", "text"]

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"type": given} if isinstance(given, str) else given
