# cython: language_level=3, auto_pickle=False
"""Deep copies of values, so that no function can edit what another record or call holds.

Cython compiles this module at build time, and it also runs as it is.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from operator import length_hint
from typing import Any

import cython

from tamis.compiled import prefer_changed_source
from tamis.errors import RecordError
from tamis.records import Tombstone

if cython.compiled:
    from cython.cimports.cpython.dict import PyDict_Next
    from cython.cimports.cpython.object import PyObject
    from cython.cimports.cpython.unicode import PyUnicode_GET_LENGTH

_COMPILED_FROM = None

_MAX_DEPTH = cython.declare(cython.int, 500)
"""Python's recursion limit does not count compiled calls."""
_SMALL_BYTES = cython.declare(cython.int, 400)
_ITEM_BYTES = cython.declare(cython.int, 8)
_IMMUTABLE = frozenset({str, bytes, int, float, bool, type(None)})
"""What `is_immutable` takes, for the uncompiled form."""


@cython.final
@cython.cclass
class Copier:
    """Copies values, and notes their sizes and whether any of them is nested."""

    on_large: Any
    size: cython.longlong
    has_nested = cython.declare(cython.bint, visibility="readonly")
    """False while it has copied only immutable values, and plain dicts and lists of such."""

    def __init__(self, on_large: Callable[[int], None] | None = None) -> None:
        """`on_large` is told the approximate bytes of each value that has more than `_SMALL_BYTES`."""
        self.on_large, self.size, self.has_nested = on_large, 0, False

    @cython.ccall
    def copy(self, value: Any) -> Any:
        self.size = 0
        try:
            if not self.is_immutable(value):
                value = self.copy_mutable(value, 1)
        except RecursionError:
            raise RecordError("the value holds itself, or is nested too deeply") from None
        if self.size > _SMALL_BYTES and self.on_large is not None:
            self.on_large(self.size)
        return value

    @cython.cfunc
    @cython.inline
    def is_immutable(self, value: Any) -> cython.bint:
        """Also counts the bytes of one that is."""
        if type(value) is str:
            self.size += PyUnicode_GET_LENGTH(value) if cython.compiled else len(value)
            return True
        if type(value) is bytes:
            self.size += len(value)
            return True
        return type(value) is int or type(value) is float or value is None or type(value) is bool

    @cython.cfunc
    @cython.inline
    def copy_member(self, members: dict, name: Any, item: Any, depth: cython.int) -> cython.int:
        self.is_immutable(name)  # to count it
        if not self.is_immutable(item):
            members[name] = self.copy_mutable(item, depth + 1)
        return 0

    @cython.cfunc
    def copy_mutable(self, value: Any, depth: cython.int) -> Any:
        """For a value that is not `is_immutable`. Quick for JSON's types."""
        members: dict
        items: list
        index: cython.Py_ssize_t
        if depth > _MAX_DEPTH:
            raise RecursionError
        if depth > 1:
            self.has_nested = True
        if type(value) is dict:
            members = value
            members = members.copy()
            self.size += _ITEM_BYTES * len(members)
            if cython.compiled:  # borrows the references; only this call can reach the dict
                key = cython.declare(cython.pointer(PyObject))
                member = cython.declare(cython.pointer(PyObject))
                index = 0
                while PyDict_Next(
                    members, cython.address(index), cython.address(key), cython.address(member)
                ):
                    self.copy_member(members, cython.cast(object, key), cython.cast(object, member), depth)
            elif _IMMUTABLE.issuperset(map(type, members.values())):  # spares two calls for each member
                self.size += sum(map(length_hint, [*members, *members.values()]))
            else:
                for name, item in members.items():
                    self.copy_member(members, name, item, depth)
            return members
        if type(value) is list:
            items = list(value)
            self.size += _ITEM_BYTES * len(items)
            for index, item in enumerate(items):
                if not self.is_immutable(item):
                    items[index] = self.copy_mutable(item, depth + 1)
            return items
        return value if type(value) is Tombstone else self.copy_other(value)

    @cython.cfunc
    def copy_other(self, value: Any) -> Any:
        """What cannot be copied is given as it is."""
        self.has_nested = True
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


_COPIER = cython.declare(Copier, Copier())


def own_copy(value: Any) -> Any:
    return _COPIER.copy(value)


if _COMPILED_FROM is not None:
    prefer_changed_source(globals())
