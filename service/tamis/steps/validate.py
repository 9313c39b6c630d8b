"""The `validate` operator."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo

from tamis.batch.batch import Batch
from tamis.declarations import parsed_by, scope_of
from tamis.errors import RecordError
from tamis.steps.base import Operator, OperatorContext, Step
from tamis.steps.json_schema import JsonSchema


def _schema(given: Any, info: ValidationInfo) -> JsonSchema:
    try:
        return JsonSchema(given, scope_of(info).home)
    except RecordError as error:
        raise ValueError(f"not a usable JSON Schema: {error}") from None


class Validate(Operator):
    """Checks each record against a JSON Schema. One that passes goes on unchanged; any other is an error.

    The error names the field and the rule. `format` is enforced, and `uri` means http(s) with a host. Patterns
    run in linear time, so they have no look-around or back-references. A `$ref` may name a file, never a URL.
    """

    operator: Literal["validate"] = "validate"
    schema_: Annotated[JsonSchema, *parsed_by(_schema, "object", "string")] = Field(
        alias="schema", description="The schema itself, or the path of a JSON or YAML file that holds it"
    )

    changes_value: ClassVar = False

    def build(self, ctx: OperatorContext) -> Step:
        return _Validate(self.schema_)


class _Validate(Step):
    def __init__(self, schema: JsonSchema) -> None:
        self.schema = schema

    def process(self, batch: Batch) -> None:
        batch.each(self.schema.check, batch.plain_values())
