"""The settings of the four operators that can call a Python function."""

import pkgutil
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ValidationError, ValidationInfo, model_validator

from tamis.decorators import facts_of
from tamis.errors import suggestion
from tamis.steps.base import Duration, Model, OnError, Operator, Scope, as_written, parsed_by, scope_of
from tamis.steps.expressions import Expr
from tamis.steps.functions.function import Function, describe
from tamis.steps.functions.inline import compile_function


class Excused(ValueError):
    """A consequence of a problem that is reported elsewhere."""


def _exception_class(name: Any) -> type[BaseException]:
    found = name
    if isinstance(name, str):
        try:
            found = pkgutil.resolve_name(name if "." in name else f"builtins.{name}")
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(f"cannot find the exception {name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, BaseException)):
        raise ValueError(f"{name} is not an exception class")
    return found


class Retries(Model):
    attempts: int = Field(3, ge=1, le=100, description="Calls in all, the first included")
    backoff: Duration = Field(0.1, description="The pause before the second call; it doubles, up to 30s")
    on: list[Annotated[Any, *parsed_by(_exception_class)]] = Field(
        [], description="Exceptions to try again, beside timeouts and `ConnectionError`"
    )


class Calling(Model):
    """The settings that a decorator may give too."""

    concurrency: int = Field(1, ge=1, le=10_000, description="Calls at once, of an async function")
    timeout: Annotated[Duration, Field(gt=0)] = Field(30.0, description="The longest that a call may take")
    retry: Retries = Field(default_factory=Retries, description="`attempts`, `backoff` and `on`")
    batch: bool = Field(False, description="The function takes a list and returns one of the same length")
    rekeys: bool = Field(
        False, description="The function changes keys, as through a helper in another module"
    )
    on_error: OnError | None = Field(None, description="What a failing record does. Default: the service's")


def decorator_settings(function: Function) -> Calling:
    """Raises ValueError."""
    try:
        return Calling.model_validate(function.facts.options if function.facts else {})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = ".".join(map(str, error["loc"]))
        if error["type"] == "extra_forbidden":
            hint = suggestion(str(error["loc"][-1]), [*Calling.model_fields, *Retries.model_fields])
            raise ValueError(f"{function}'s decorator has no option {name!r}{hint}") from None
        raise ValueError(f"{function}'s {name}: {error['msg'].removeprefix('Value error, ')}") from None


def resources_in(scope: Scope) -> list[str] | None:
    kinds = {name: facts_of(function) for name, function in scope.functions.items()}
    return (
        [name for name, facts in kinds.items() if facts and facts.kind == "resource"]
        if scope.complete
        else None
    )


def find_function(name: Any, info: ValidationInfo) -> Function:
    scope = scope_of(info)
    if not (isinstance(name, str) or callable(name)):
        raise ValueError("should be the name of a function in operators/")
    if isinstance(name, str) and name not in scope.functions:
        if not scope.complete:
            raise Excused
        hint = (
            suggestion(name, scope.functions) or f"; it has {', '.join(list(scope.functions)[:10]) or 'none'}"
        )
        raise ValueError(f"no function {name!r} in operators/{hint}")
    return describe(scope.functions[name] if isinstance(name, str) else name, resources_in(scope))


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
