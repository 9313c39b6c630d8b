"""Notes, before a function runs, which part of a record's JSON each object in its argument came from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from tamis.functions import spelling
from tamis.functions.models import Key, Layout, Serialized, layout_of, members, unwrapped
from tamis.functions.tracing import trace

ABSENT: Any = object()
"""In place of JSON: the record has nothing that the value must keep."""
UNKNOWN: Any = object()
"""In place of JSON: the value may have undeclared fields, but it cannot be told which."""
_PLAIN = (str, int, float, bool, type(None))


@dataclass(slots=True)
class Origin:
    """What the record says of one object, beyond what the model writes for it."""

    value: Any
    """The object. Holding it keeps its `id` from being used again."""
    original: Any
    written: Any
    """Its JSON before the call."""
    is_respelled: bool = False
    """Whether it is a scalar that keeps `original` for as long as it is unchanged."""
    undeclared: dict[Key, Any] = field(default_factory=dict)
    renamed: dict[Key, Key] = field(default_factory=dict)
    """The written key for each that is read under another."""
    members: dict[Key, "Origin"] = field(default_factory=dict)
    is_unknown: bool = False


@dataclass(frozen=True)
class Schema:
    """What is known of all the types in an annotation."""

    typed_dicts: Sequence[Set[str]]
    """Each one's keys."""
    unwritten: Set[Key]
    """Declared keys that a model may not write under the same name."""


class Origins:
    """The origins of one argument and of the objects inside it."""

    def __init__(self, schema: Schema, argument: Any, original: Any, written: Any) -> None:
        self.by_id: dict[int, Origin] = {}
        self._schema = schema
        self._traced: dict[int, Any] = {}
        self.root = self._note(argument, original, written, in_place=True)

    def _note(self, value: Any, original: Any, written: Any, *, in_place: bool) -> Origin:
        """`in_place`: nothing around the value can have moved what is inside it."""
        value = unwrapped(value)
        origin = Origin(value, self._traced.get(id(value), original), written)
        inside = members(value, written)
        if inside is not None:
            self.by_id[id(value)] = origin
            self._note_members(origin, inside, in_place=in_place)
        elif type(written) in (dict, list):
            declared = value.own_json if type(value) is Serialized else written
            origin.is_unknown = self._unpaired(original, declared) is UNKNOWN
            self.by_id.setdefault(id(value.value if type(value) is Serialized else value), origin)
        elif not spelling.is_same(original, written) and spelling.is_spelling(original, value, written):
            origin.is_respelled = True
            if type(value) is not int:  # equal integers may be one object
                self.by_id[id(value)] = origin
        return origin

    def _note_members(self, origin: Origin, inside: Mapping[Key, Any], *, in_place: bool) -> None:
        value, original, written = origin.value, origin.original, origin.written
        layout = layout_of(value.__class__)
        sources: Mapping[Key, Any]
        if type(original) is not type(written):
            source = self._unpaired(original, written)
            origin.is_unknown = source is UNKNOWN and bool(layout or self._typed_dict_keys(written))
            sources = dict.fromkeys(inside, source)
        elif layout:
            if (
                layout.may_rearrange
                and id(value) not in self._traced
                and any(map(_is_nested, inside.values()))
            ):
                self._traced |= trace(value, original)
            in_place = in_place and not layout.may_rearrange
            sources = self._fields(origin, layout, keeps_defaults=in_place)
        elif type(written) is dict:
            sources = self._entries(origin, in_place=in_place)
        elif len(original) == len(written) and (
            (in_place and not isinstance(value, Set)) or original == written
        ):
            sources, in_place = dict(enumerate(original)), in_place or original == written
        else:
            sources = dict(enumerate(self._matched(list(inside.values()), original, written)))
        for key, member in inside.items():
            source = sources.get(key, ABSENT)
            if type(member) in (str, bool) or member is None:
                continue
            if (
                not in_place
                and type(source) is dict is type(written)
                and self._needs_match(member, written[key])
            ):
                (source,) = self._matched([member], [source], [written[key]])
            origin.members[key] = self._note(member, source, written[key], in_place=in_place)

    def _needs_match(self, value: Any, written: Any) -> bool:
        if type(written) is not dict or id(value) in self._traced:
            return False
        return bool(layout_of(value.__class__) or self._typed_dict_keys(written))

    def _fields(self, origin: Origin, layout: Layout, *, keeps_defaults: bool) -> dict[Key, Any]:
        """Note a model's undeclared fields, and give the JSON of its declared ones."""
        original, written = _keyed(origin.original), _keyed(origin.written)
        origin.undeclared = {
            key: member
            for key, member in original.items()
            if key not in layout.read_keys and key not in written
        }
        omits_defaults = getattr(getattr(origin.value, "__struct_config__", None), "omit_defaults", False)
        sources = {key: original[key] for key in original.keys() - layout.read_keys}  # pydantic's extras
        for declared in layout.fields:
            for key in declared.read_as:
                if key in original:
                    sources[declared.written_as] = original[key]
                    if key != declared.written_as:
                        origin.renamed[key] = declared.written_as
                    if omits_defaults and keeps_defaults and key not in written and type(key) is str:
                        origin.undeclared[key] = original[key]
                    break
        return sources

    def _entries(self, origin: Origin, *, in_place: bool) -> Mapping[Key, Any]:
        """The same for a dict, which has undeclared fields only if it is a TypedDict."""
        original, written = origin.original, origin.written
        if written.keys() <= original.keys() or not in_place:
            dropped = original.keys() - written.keys()
            if dropped and (declared := self._typed_dict_keys(written)):
                origin.undeclared = {key: original[key] for key in dropped - declared}
            rest = (
                self._unpaired([original[key] for key in dropped], list(written.values()))
                if dropped
                else ABSENT
            )
            return {key: original.get(key, rest) for key in written}
        if len(original) == len(written):  # the keys are parsed, and written in another spelling
            return dict(zip(written, original.values()))
        return dict.fromkeys(written, self._unpaired(list(original.values()), list(written.values())))

    def _typed_dict_keys(self, written: Any) -> set[str]:
        """The keys of the TypedDicts that this may be an instance of."""
        if type(written) is not dict:
            return set()
        return {key for keys in self._schema.typed_dicts if written.keys() <= keys for key in keys}

    def _matched(self, values: list[Any], originals: list[Any], written: list[Any]) -> list[Any]:
        """For items that may have moved: the one original that each is equal to in its declared scalars."""
        if not any(type(item) in (dict, list) for item in written):
            return _matched_scalars(values, originals, written)
        if all(id(value) in self._traced for value in values):
            return [ABSENT] * len(values)
        unpaired = self._unpaired(originals, written)
        objects = [item for item in originals if type(item) is dict]
        insides = [
            members(unwrapped(value), item) or {}
            for value, item in zip(values, written)
            if type(item) is dict
        ]
        keys = [
            key
            for key in (insides[0] if insides else ())
            if all(isinstance(inside.get(key, ABSENT), _PLAIN) for inside in insides)
            and all(isinstance(item.get(key, ABSENT), _PLAIN) for item in objects)
        ]
        candidates: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)
        for item in objects:
            if item not in (group := candidates[tuple(item[key] for key in keys)])[:2]:
                group.append(item)
        groups = (
            candidates[tuple(inside[key] for key in keys)] if type(item) is dict else []
            for item, inside in _with_objects(written, insides)
        )
        return [group[0] if len(group) == 1 else unpaired for group in groups]

    def _unpaired(self, original: Any, written: Any) -> Any:
        """UNKNOWN if there are undeclared fields anywhere in `original`, else ABSENT."""
        if original is UNKNOWN or original is ABSENT:
            return original
        dropped = set(_paths(original)) - set(_paths(written))
        return UNKNOWN if any(self._schema.unwritten.isdisjoint(path) for path in dropped) else ABSENT


def _with_objects(written: list[Any], insides: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    remaining = iter(insides)
    return ((item, next(remaining) if type(item) is dict else None) for item in written)


def _matched_scalars(values: list[Any], originals: list[Any], written: list[Any]) -> list[Any]:
    kinds = {type(value) for value in values} - {str, bool, type(None)}
    if len(values) == len(originals) and all(
        original == item or spelling.is_spelling(original, value, item)
        for value, original, item in zip(values, originals, written)
    ):
        return originals
    texts: defaultdict[Any, dict[str, Any]] = defaultdict(dict)
    for kind in kinds:
        for original in originals:
            for reading in spelling.readings(original, kind):
                texts[reading][spelling.digits(original)] = original
    groups = (texts[spelling.comparable(value)] if value.__hash__ else {} for value in values)
    return [next(iter(group.values())) if len(group) == 1 else ABSENT for group in groups]


def _is_nested(value: Any) -> bool:
    return not isinstance(value, _PLAIN) and type(value) not in spelling.PARSED


def _keyed(value: Any) -> Mapping[Key, Any]:
    return value if type(value) is dict else dict(enumerate(value))


def _paths(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The paths of all the fields in a JSON value, without array indexes."""
    if type(value) is dict:
        for key, member in value.items():
            yield (*path, key)
            yield from _paths(member, (*path, key))
    elif type(value) is list:
        for item in value:
            yield from _paths(item, path)
