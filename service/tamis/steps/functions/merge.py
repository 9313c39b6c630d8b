"""Keeps what a model does not declare: a three-way merge of JSON values."""

from collections import Counter, defaultdict, deque
from typing import Any

from tamis.formats import json


def merge(original: Any, before: Any, after: Any) -> Any:
    """`before` is `original` as the model saw it, and `after` is what the function returned.

    Whatever the function left alone comes from the original, to the last digit.
    """
    if type(original) is type(before) is type(after) is dict:
        return _merge_objects(original, before, after)
    if type(original) is type(before) is type(after) is list and len(original) == len(before):
        if not any(type(item) in (dict, list) for item in before) and repr(before) == repr(after):
            return original
        return [
            item if index is None else merge(original[index], before[index], item)
            for item, index in zip(after, _origins(before, after))
        ]
    return original if type(before) is type(after) and before == after else after


def _merge_objects(original: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> Any:
    merged = {**original, **after}
    for name, seen in before.items():
        if name not in after:
            merged.pop(name, None)
        elif name in original:
            if (kind := type(seen)) is dict or kind is list:
                merged[name] = merge(original[name], seen, after[name])
            elif kind is type(new := after[name]) and new == seen:
                merged[name] = original[name]
    return merged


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
