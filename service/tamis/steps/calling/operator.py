"""The declaration that the four operators which can call a Python function share."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationInfo, model_validator

from tamis.declarations import Duration, Model, OnError, as_written, parsed_by, scope_of
from tamis.functions.inline import compile_function
from tamis.functions.settings import Calling, decorator_settings, find_function, resources_in
from tamis.functions.signature import Function, describe
from tamis.steps.base import Operator
from tamis.steps.expressions import Expr


def _inline(code: Any, info: ValidationInfo) -> Function:
    if not isinstance(code, str):
        raise ValueError("should be Python code, after `run: |`")
    return describe(compile_function(as_written(code), info.data["operator"]), resources_in(scope_of(info)))


class KeyedState(Model):
    key: Expr = Field(description="Records with the same key share one state")
    ttl: Annotated[Duration, Field(gt=0)] | None = Field(
        None, description="How long after its last `set` a state is forgotten. Default: never"
    )


class FunctionOperator(Calling, Operator):
    uses: Annotated[Function, *parsed_by(find_function)] | None = Field(
        None, description="The name of a function in `operators/`"
    )
    run: Annotated[Function, *parsed_by(_inline)] | None = Field(
        None, description="Python code: imports and one function"
    )
    state: KeyedState | None = Field(None, description="`key` and `ttl`, for a function that takes `state`")

    alternatives: ClassVar[tuple[str, ...]] = ()
    """The settings that can stand in for a function."""

    @property
    def function(self) -> Function | None:
        return self.uses or self.run

    @cached_property
    def calling(self) -> Calling:
        """The step's settings over the decorator's."""
        own = {name: getattr(self, name) for name in self.model_fields_set & Calling.model_fields.keys()}
        return (decorator_settings(self.function) if self.function else Calling()).model_copy(update=own)

    @model_validator(mode="after")
    def _check_function(self) -> Self:
        self.check_choice()
        function = self.function
        if function is None:
            if unused := self.model_fields_set & {*Calling.model_fields, "state"} - {"on_error"}:
                raise ValueError(f"`{min(unused)}` is for a function: it needs `uses` or `run`")
            return self
        if function.facts and function.facts.kind != self.operator:
            decorator = function.facts.kind.replace("-", "_")
            raise ValueError(
                f"{function} is a @tamis.{decorator}, so it cannot be this step's {self.operator}"
            )
        if self.calling.rekeys and not self.changes_value:
            raise ValueError("a filter cannot change keys, so it takes no `rekeys`")
        if function.yields and (self.calling.batch or not self.multiplies):
            raise ValueError(f"{function} yields, which only a flat-map for one record at a time may do")
        if self.calling.concurrency > 1 and not function.is_async:
            raise ValueError(f"`concurrency` needs an async function, and {function} is a plain one")
        if function.state_parameter and not self.state:
            raise ValueError(f"{function} takes state, so its step needs `state: {{key: ...}}`")
        if self.state and not function.state_parameter:
            raise ValueError(f"the step has `state`, but {function} has no parameter `state: tamis.State`")
        if self.state and (self.calling.batch or self.calling.concurrency > 1):
            raise ValueError("a function with state takes one record at a time: no `batch`, no `concurrency`")
        function.argument(self.calling.batch)
        return self

    def check_choice(self) -> None:
        self.one_of("uses", "run", *self.alternatives)

    @property
    def keeps_state(self) -> bool:
        return self.state is not None

    @property
    def follows_key(self) -> bool:
        return self.state is not None and self.state.key.variable == "key"

    @property
    def state_settings(self) -> object:
        return {"key": self.state.key.text.strip(), "ttl": self.state.ttl} if self.state else None

    @property
    def changes_keys(self) -> bool:
        return (
            self.changes_value
            and self.function is not None
            and (self.calling.rekeys or self.function.sets_keys)
        )

    @property
    def may_rekey(self) -> bool:
        return self.changes_keys or (
            self.changes_value and self.function is not None and self.function.knows_record
        )

    @property
    def default_name(self) -> str | None:
        return self.function.name if self.function and self.function.name.isidentifier() else None

    @property
    def error_policy(self) -> OnError | None:
        return self.calling.on_error

    @property
    def takes(self) -> type | None:
        kind = self.function.argument(self.calling.batch)[0].kind if self.function else None
        return kind if kind in (str, bytes) else None

    @property
    def gives(self) -> type | None:
        kind = self.function.result(self.calling.batch + self.multiplies) if self.function else None
        return kind if kind in (str, bytes) else None
