"""Deep copies of values, so that no function can edit what another record or call holds."""

import copy
from typing import Any

from tamis.errors import RecordError
from tamis.records import Tombstone

IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None), Tombstone})


def _copied(value: Any) -> Any:
    """Quick for JSON's types. What cannot be copied is given as it is."""
    try:
        if type(value) is dict:
            if IMMUTABLE.issuperset(map(type, value.values())):
                return value.copy()
            return {name: item if type(item) in IMMUTABLE else _copied(item) for name, item in value.items()}
        if type(value) is list:
            return [item if type(item) in IMMUTABLE else _copied(item) for item in value]
        return value if type(value) in IMMUTABLE else copy.deepcopy(value)
    except RecursionError:
        raise
    except Exception:
        return value


def own_copy(value: Any) -> Any:
    try:
        return _copied(value)
    except RecursionError:
        raise RecordError("the value holds itself, or is nested too deeply") from None
