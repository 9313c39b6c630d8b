# cython: language_level=3, auto_pickle=False
"""Deep copies of values, so that no function can edit what another record or call holds.

Cython compiles this module at build time, and it also runs as it is.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

import cython

from tamis.compiled import prefer_changed_source
from tamis.errors import RecordError
from tamis.records import Tombstone

_COMPILED_FROM = None

_MAX_DEPTH = cython.declare(cython.int, 500)
"""Python's recursion limit does not count compiled calls."""
_SMALL_BYTES = cython.declare(cython.int, 400)
_ITEM_BYTES = cython.declare(cython.int, 8)
_NONE_TYPE = cython.declare(object, type(None))


@cython.final
@cython.cclass
class _Copier:
    """Copies one value, and adds up its approximate bytes in `size`."""

    size: cython.longlong

    @cython.cfunc
    @cython.inline
    def is_immutable(self, value: Any) -> cython.bint:
        """Also counts the bytes of one that is."""
        kind: object = type(value)
        if kind is str or kind is bytes:
            self.size += len(value)
            return True
        return kind is int or kind is float or kind is bool or kind is _NONE_TYPE

    @cython.cfunc
    def copy(self, value: Any, depth: cython.int) -> Any:
        """For a value that is not `is_immutable`. Quick for JSON's types."""
        members: dict
        items: list
        index: cython.Py_ssize_t
        if depth > _MAX_DEPTH:
            raise RecursionError
        if type(value) is dict:
            members = value
            members = members.copy()
            self.size += _ITEM_BYTES * len(members)
            for name, item in members.items():
                if type(name) is str:
                    self.size += len(name)
                if not self.is_immutable(item):
                    members[name] = self.copy(item, depth + 1)
            return members
        if type(value) is list:
            items = list(value)
            self.size += _ITEM_BYTES * len(items)
            for index, item in enumerate(items):
                if not self.is_immutable(item):
                    items[index] = self.copy(item, depth + 1)
            return items
        return value if type(value) is Tombstone else self.copy_other(value)

    @cython.cfunc
    def copy_other(self, value: Any) -> Any:
        """What cannot be copied is given as it is."""
        try:
            value = copy.deepcopy(value)
            self.size += sys.getsizeof(value)
            if isinstance(value, (tuple, list, set, frozenset, dict)):
                self.size += sum(map(sys.getsizeof, value.values() if isinstance(value, dict) else value))
        except RecursionError:
            raise
        except Exception:
            pass
        return value


def own_copy(value: Any, on_large: Callable[[int], None] | None = None) -> Any:
    """`on_large` is told the approximate bytes of a value that has more than `_SMALL_BYTES`."""
    copier: _Copier = _Copier.__new__(_Copier)
    copier.size = 0
    try:
        if not copier.is_immutable(value):
            value = copier.copy(value, 1)
    except RecursionError:
        raise RecordError("the value holds itself, or is nested too deeply") from None
    if on_large is not None and copier.size > _SMALL_BYTES:
        on_large(copier.size)
    return value


if _COMPILED_FROM is not None:
    prefer_changed_source(globals())
