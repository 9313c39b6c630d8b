"""The `validate` operator."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationInfo

from tamis.batch.batch import Batch
from tamis.declarations import parsed_by, scope_of
from tamis.errors import RecordError
from tamis.steps.base import Example, Operator, OperatorContext, Step
from tamis.steps.json_schema import JsonSchema
from tamis.steps.traits import Traits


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
    schema_: Annotated[
        JsonSchema, *parsed_by(_schema, "object", "string", python="Mapping[str, Any] | str | PathLike[str]")
    ] = Field(
        alias="schema", description="The schema itself, or the path of a JSON or YAML file that holds it"
    )

    positional: ClassVar = ("schema",)
    example: ClassVar = Example(
        "schema:\n  required: [email]\n  properties:\n    email: {type: string, format: email}",
        given=[{"email": "ana@example.com"}, {"email": "ana"}],
        expected=[{"email": "ana@example.com"}],
        dead_letters=1,
    )

    @cached_property
    def traits(self) -> Traits:
        return Traits(changes_value=False, has_maskable_errors=True)

    def build(self, ctx: OperatorContext) -> Step:
        return _Validate(self.schema_)


class _Validate(Step):
    def __init__(self, schema: JsonSchema) -> None:
        self.schema = schema

    def process(self, batch: Batch) -> None:
        batch.try_map(self.schema.check, batch.plain_values())
