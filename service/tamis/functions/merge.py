"""Keeps what a model does not declare: a three-way merge of JSON values."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tamis.formats import json
from tamis.functions.models import Names


@dataclass(frozen=True)
class Merge:
    names: Sequence[Names]
    """Of the models that rename or leave out some field."""
    has_decimals: bool

    def of(self, original: Any, before: Any, after: Any) -> Any:
        """`before` is `original` as the model saw it, and `after` is what the function returned.

        What the model declares comes from `after`, since its validators may have changed it too. But where
        that is still the original's number or instant, the original's spelling stays, to the last digit.
        """
        if type(original) is type(before) is type(after) is dict:
            return self._objects(original, before, after)
        if type(original) is type(before) is type(after) is list:
            return self._lists(original, before, after)
        if type(original) is type(after) is str:
            return original if original == after or _same_instant(original, after) else after
        if _is_number(after) and type(original) is str and self.has_decimals and _is_number(before):
            return original if _same_digits(before, after) and _reads_as(original, after) else _digits(after)
        if _is_number(after) and _is_number(original) and _is_number(before):
            return original if _same_digits(before, after) and _reads_as(original, after) else after
        return after

    def _objects(self, original: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> Any:
        for names in (each for each in self.names if before.keys() <= each.written):
            original = {
                names.moved.get(old, old): value
                for old, value in original.items()
                if old not in names.left_out
            }
        merged = {**original, **after}
        for name, seen in before.items():
            if name not in after:
                merged.pop(name, None)
            elif (
                name in original
                and type(seen) is not bool
                and not (type(seen) is str and original[name] == after[name])
            ):
                merged[name] = self.of(original[name], seen, after[name])
        return merged

    def _lists(self, original: list[Any], before: list[Any], after: list[Any]) -> Any:
        """The model may have sorted the list or made a set of it, so not even `before` is paired by position."""
        in_place = len(original) == len(before) and all(map(_agree, original, before))
        sources = range(len(before)) if in_place else _origins(original, before)
        origins = range(len(after)) if before == after else _origins(before, after)
        return [
            item
            if index is None or (source := sources[index]) is None
            else self.of(original[source], before[index], item)
            for item, index in zip(after, origins)
        ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _digits(number: Any) -> str:
    return json.encode_unchecked(number).decode()


def _same_digits(one: Any, other: Any) -> bool:
    return bool(one == other) and getattr(one, "text", None) == getattr(other, "text", None)


def _reads_as(original: Any, number: Any) -> bool:
    try:
        return bool(original == number or float(original) == number)
    except (ValueError, OverflowError):
        return False


def _same_instant(original: str, other: str) -> bool:
    try:
        one, two = datetime.fromisoformat(original), datetime.fromisoformat(other)
    except ValueError:
        return False
    return (one, one.utcoffset(), len(original) > 10) == (two, two.utcoffset(), len(other) > 10)


def _agree(original: Any, seen: Any) -> bool:
    if type(original) is type(seen) is dict:
        return all(seen.get(name, value) == value for name, value in original.items())
    return bool(original == seen)


def _origins(before: list[Any], after: list[Any]) -> list[int | None]:
    """Which old item each new one is. The function may have sorted, removed, added or edited some."""
    waiting: defaultdict[bytes, deque[int]] = defaultdict(deque)
    for index, item in enumerate(before):
        waiting[json.encode(item)].append(index)
    origins = [same.popleft() if (same := waiting.get(json.encode(item))) else None for item in after]
    free = {index for indexes in waiting.values() for index in indexes}
    holders = defaultdict(list)
    for index in free:
        for field in _fields(before[index]):
            holders[field].append(index)
    for position, item in enumerate(after):
        if origins[position] is None:
            stays = position if len(before) == len(after) else None
            votes = Counter(only[0] for field in _fields(item) if len(only := holders[field]) == 1)
            best = [index for index, count in votes.items() if count == max(votes.values())]
            origin = best[0] if len(best) == 1 else stays if stays in best or not best else None
            origins[position] = origin if origin in free else None
    return origins


def _fields(item: Any) -> list[tuple[str, bytes]]:
    return [(name, json.encode(value)) for name, value in item.items()] if type(item) is dict else []
