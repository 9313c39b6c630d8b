"""Finds the JSON object that each nested model was decoded from, where validators may have moved the models.

The model is built a second time, innermost objects first, so that the origin of each is known before the
validators around it run. They then move these objects as they moved those of the first copy.
"""

import types
import typing
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import msgspec

from tamis.formats import json
from tamis.functions.models import COLLECTIONS, is_pydantic, layout_of
from tamis.functions.spelling import PARSED

_COMPARED = {str, int, float, bool, type(None)} | PARSED - {Decimal}
"""A long Decimal loses digits on its way into the second copy."""


def trace(model: Any, original: Any) -> dict[int, Any]:
    """The origins of the models inside this one, by `id`. Empty if the second copy does not come out the same."""
    tracer = _Tracer()
    try:
        tracer.compare(tracer.build(type(model), original), model)
    except Exception:  # validators may raise anything, as one does that expects dicts and is given models
        return {}
    return tracer.origins


class _Tracer:
    def __init__(self) -> None:
        self.origins: dict[int, Any] = {}
        self._built: dict[int, tuple[Any, Any]] = {}
        """Each object is held beside its origin, so that its `id` is not used again."""

    def build(self, annotation: Any, original: Any) -> Any:
        """A copy of the JSON value, with models in place of the objects that the annotation has a class for."""
        base, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if type(original) not in (dict, list):
            return float(original) if isinstance(original, float) else original
        if base is typing.Annotated:
            return self.build(arguments[0], original)
        if base in (typing.Union, types.UnionType):
            choices = [choice for choice in arguments if choice is not type(None)]
            return self.build(choices[0] if len(choices) == 1 else Any, original)
        if isinstance(base, type) and (layout := layout_of(base)):
            if getattr(base, "__pydantic_root_model__", False):
                content = self.build(layout.fields[0].annotation, original)
            else:
                hints = {key: field.annotation for field in layout.fields for key in field.read_as}
                content = self._build_members(original, hints, Any)
            if is_pydantic(base):
                model = typing.cast(Any, base).__pydantic_validator__.validate_python(content, strict=False)
            else:
                model = msgspec.convert(content, annotation, str_keys=True)
            self._built[id(model)] = model, original
            return model
        if base is tuple and ... not in arguments:
            return self._build_members(original, dict(enumerate(arguments)), Any)
        item = arguments[-1 if type(original) is dict else 0] if arguments else Any
        return self._build_members(original, {}, item)

    def _build_members(self, original: Any, hints: Mapping[Any, Any], default: Any) -> Any:
        if type(original) is dict:
            return {key: self.build(hints.get(key, default), member) for key, member in original.items()}
        return [self.build(hints.get(index, default), item) for index, item in enumerate(original)]

    def compare(self, copy: Any, value: Any) -> None:
        """Give the value's models the origins of the copy's. Raises ValueError where the two differ."""
        if type(value) is json.ExactFloat:
            return
        if type(copy) is not type(value):
            raise ValueError
        if layout := layout_of(value.__class__):
            original = self._built[id(copy)][1] if id(copy) in self._built else None
            if original is not None:
                self.origins[id(value)] = original
            for field in layout.fields:
                ours, theirs = getattr(copy, field.attribute), getattr(value, field.attribute)
                is_given = type(original) is dict and any(key in original for key in field.read_as)
                if type(theirs) not in _COMPARED or is_given:  # a default may be a new UUID, or the time
                    self.compare(ours, theirs)
        elif isinstance(value, dict):
            self.compare(list(copy.items()), list(value.items()))
        elif isinstance(value, COLLECTIONS):
            for ours, theirs in zip(copy, value, strict=True):
                self.compare(ours, theirs)
        elif type(value) in _COMPARED and copy != value:
            raise ValueError
