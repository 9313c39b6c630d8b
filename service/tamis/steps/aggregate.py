"""The `aggregate` operator."""

from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from tamis.declarations import Duration, Model, as_written, parsed_by
from tamis.errors import suggestion
from tamis.expression import parse_call
from tamis.steps.base import Example, Operator, OperatorContext, Step
from tamis.steps.expressions import Expr, checked
from tamis.steps.stateful.groups import Groups, Measure
from tamis.steps.stateful.totals import TOTALS
from tamis.steps.stateful.windows import FixedWindows, Sessions, Timing, Unwindowed
from tamis.steps.traits import StateTraits, Traits

MAX_OVERLAP = 1000
"""The most sliding windows that one record may belong to."""
Length = Annotated[Duration, Field(ge=0.001, le=1e10)]


def _measure(text: Any, info: ValidationInfo) -> Measure:
    written = str(as_written(text))
    name, argument = parse_call(written)
    if name.lower() not in TOTALS:
        hint = suggestion(name, TOTALS) or f"; there are {', '.join(TOTALS)}"
        raise ValueError(f"no aggregate function {name!r}{hint}")
    if argument is None and name.lower() != "count":
        raise ValueError(f"{name} needs an expression, as in {name}($.price)")
    return Measure(written.strip(), TOTALS[name.lower()], argument and checked(argument, info))


class Sliding(Model):
    duration: Length
    slide: Length

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 1 <= self.duration / self.slide <= MAX_OVERLAP:
            raise ValueError(f"`duration` must be from 1 to {MAX_OVERLAP} times `slide`")
        return self


class Window(Model):
    tumbling: Length | None = Field(None, description="Windows of this length, one after another")
    sliding: Sliding | None = Field(None, description="Windows of `duration`, one starting every `slide`")
    session: Length | None = Field(None, description="A window that ends after a gap of this length")
    time: Expr | None = Field(None, description="The record's time. Default: its timestamp")
    grace: Duration = Field(10.0, description="How long after its end a window still takes records")
    idle: Length = Field(60.0, description="After this much silence a partition holds no window back")

    @model_validator(mode="before")
    @classmethod
    def _sdf_form(cls, data: Any) -> Any:
        """Accept SDF's form, `tumbling: {duration: 1m}`."""
        if (
            isinstance(data, dict)
            and isinstance(inner := data.get("tumbling"), dict)
            and [*inner] == ["duration"]
        ):
            data["tumbling"] = inner["duration"]
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.one_of("tumbling", "sliding", "session")
        return self

    @property
    def timing(self) -> Timing:
        length = self.sliding.duration if self.sliding else self.tumbling or self.session or 0
        slide = self.sliding.slide if self.sliding else length
        return Timing(
            round(length * 1000), round(slide * 1000), round(self.grace * 1000), self.idle, self.time
        )


class Aggregate(Operator):
    """Counts, sums and the like for each group, and for each window if there is one.

    A result holds the groups, the values, `window_start` and `window_end` (epoch milliseconds, the end
    excluded). Its key is its group, or with no groups the step's name. With no window a file gives one result
    for each group at its end, and a topic gives the running totals after each record. Nulls are left out, as
    in SQL, and sums are decimal: 0.1 and 0.2 make 0.3.
    """

    operator: Literal["aggregate"] = "aggregate"
    group_by: dict[str, Expr] = Field({}, description="The groups, by the name that the result gives each")
    values: dict[str, Annotated[Measure, *parsed_by(_measure)]] = Field(
        min_length=1,
        description="By name: `count()`, or `count`, `sum`, `avg`, `min` or `max` of an expression",
    )
    window: Window | None = Field(
        None, description="One of `tumbling`, `sliding` and `session`, with `time`, `grace` and `idle`"
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*self.group_by, *self.values, *(["window_start", "window_end"] if self.window else [])]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"the result would have two fields called {twice[0]!r}")
        return self

    positional: ClassVar = ("values",)
    example: ClassVar = Example(
        "name: sales\ngroup_by: {shop: $.shop}\nvalues: {total: sum($.amount)}\nwindow: {tumbling: 1m, time: $.at}",
        given=[{"shop": "web", "amount": 0.1, "at": 1000}, {"shop": "web", "amount": 0.2, "at": 2000}],
        expected=[{"shop": "web", "total": 0.3, "window_start": 0, "window_end": 60000}],
    )

    @cached_property
    def traits(self) -> Traits:
        window, groups = self.window, self.group_by.values()
        settings = {
            "group_by": [group.text.strip() for group in groups],
            "values": [measure.text for measure in self.values.values()],
            "window": window and [bool(window.session), *window.timing[:2], window.time and window.time.text],
        }
        by_key = any(group.variable == "key" for group in groups)
        state = StateTraits(settings, by_record_key=by_key, holds=window is not None, aggregates=True)
        return Traits(changes_keys=True, state=state)

    def build(self, ctx: OperatorContext) -> Step:
        groups = Groups(self.group_by, self.values, self.window.time if self.window else None, ctx)
        if self.window is None:
            return Unwindowed(groups, ctx)
        return (Sessions if self.window.session else FixedWindows)(groups, self.window.timing, ctx)
