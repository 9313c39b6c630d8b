"""The settings of a function call, and finding the function that a setting names."""

import pkgutil
from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidationInfo

from tamis.declarations import Duration, Excused, Model, OnError, Scope, parsed_by, scope_of
from tamis.decorators import facts_of
from tamis.errors import suggestion
from tamis.functions.signature import Function, describe


def _exception_class(name: Any, info: ValidationInfo) -> type[BaseException]:
    found = Exception if scope_of(info).is_declared_only else name
    if isinstance(found, str):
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
    on: list[Annotated[Any, *parsed_by(_exception_class, python="type[BaseException] | str")]] = Field(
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
    if isinstance(name, str) and name in scope.described:
        return scope.described[name]  # type: ignore[no-any-return]
    if not (isinstance(name, str) or callable(name)):
        raise ValueError("should be the name of a function in operators/")
    if isinstance(name, str) and name not in scope.functions:
        if not scope.complete:
            raise Excused
        hint = (
            suggestion(name, scope.functions) or f"; it has {', '.join(list(scope.functions)[:10]) or 'none'}"
        )
        raise ValueError(f"no function {name!r} in operators/{hint}")
    if not isinstance(name, str):
        return describe(name, resources_in(scope))
    scope.described[str(name)] = function = describe(scope.functions[name], resources_in(scope))
    return function


Uses = Annotated[Function, *parsed_by(find_function, python="Callable[..., Any] | str")]
"""A setting that names a function in `operators/`."""
