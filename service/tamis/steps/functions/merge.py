"""Keeps what a model does not declare: a three-way merge of JSON values."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tamis.formats import json


@dataclass(frozen=True)
class Merge:
    renamed: Mapping[str, str]
    """The fields that the model reads under one name and writes under another."""

    def of(self, original: Any, before: Any, after: Any) -> Any:
        """`before` is `original` as the model saw it, and `after` is what the function returned.

        Whatever the function left alone comes from the original, to the last digit.
        """
        if type(original) is type(before) is type(after) is dict:
            return self._objects(original, before, after)
        if type(original) is type(before) is type(after) is list:
            return self._lists(original, before, after)
        if type(before) is type(after) and before == after:
            return original
        if type(original) is str and _is_number(before) and _is_number(after):
            return json.encode(after).decode()  # a Decimal that came as text stays text
        return after

    def _objects(self, original: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> Any:
        if moved := {old: new for old, new in self.renamed.items() if old not in before and new in before}:
            original = {moved.get(name, name): value for name, value in original.items()}
        merged = {**original, **after}
        for name, seen in before.items():
            if name not in after:
                merged.pop(name, None)
            elif name in original:
                is_same_text = type(seen) is str and seen == after[name]  # the usual case, spared a call
                merged[name] = original[name] if is_same_text else self.of(original[name], seen, after[name])
        return merged

    def _lists(self, original: list[Any], before: list[Any], after: list[Any]) -> Any:
        """The model may have sorted the list or made a set of it, so not even `before` is paired by position."""
        if not any(type(item) in (dict, list) for item in before) and repr(before) == repr(after):
            return original
        in_place = len(original) == len(before) and all(map(_agree, original, before))
        sources = range(len(before)) if in_place else _origins(original, before)
        merged = []
        for item, index in zip(after, _origins(before, after)):
            source = None if index is None else sources[index]
            is_sure = source is not None and (type(item) is dict or original[source] == before[index or 0])
            merged.append(self.of(original[source or 0], before[index or 0], item) if is_sure else item)
        return merged


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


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
