"""Whether each part of a result would be rebuilt as it is, and the notes that it needs for that.

Serving a result that differs from the real one would make a replay go wrong without a sign. So a
part is either given a note that makes it exact (see notes.py), or listed as unfaithful, and then
its step is not simply served.
"""

from enum import Enum
from typing import Any

from agentdb.core.classes import (
    NotRebuildable,
    class_name,
    describe_type,
    is_found_by_name,
    is_parametrised,
)
from agentdb.core.notes import Note, Notes
from agentdb.core.objects import hashes_without_program
from agentdb.core.set_order import find_recipe

PYDANTIC_ZONE = "pydantic_core._pydantic_core:TzInfo"
_STANDARD_ZONES = ("datetime:timezone", "zoneinfo:ZoneInfo")
# It makes no difference to a program whether two of these are one object.
_IMMUTABLE = (tuple, frozenset, bytes, range, complex)
_IMMUTABLE_MODULES = ("datetime", "decimal", "fractions", "uuid", "pathlib")


class Fidelity:
    """The encoder tells it of each part, with the node that it made of that part."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        # By the id of a class: what to note of its instances, or None if it cannot be found again.
        self._classes: dict[int, Note | None] = {}
        self._arrays: dict[int, Any] = {}

    def lose(self, value: Any) -> None:
        self._notes.unfaithful.add(class_name(type(value)))

    def of_part(self, value: Any, node: Any) -> None:
        cls = type(value)
        if cls is dict or cls is list or not _is_immutable(cls):
            self._notes.meet(value, node)

    def of_instance(self, value: Any, node: Any) -> None:
        cls = type(value)
        if id(cls) not in self._classes:
            is_missed = self._notes.is_newly_imported(cls.__module__)
            self._classes[id(cls)] = None if is_missed else _note_of_class(cls)
        note = self._classes[id(cls)]
        if note is None:
            self.lose(value)
        elif note:
            self._notes.add(node, note)

    def of_set(self, value: Any, base: Any, node: Any) -> None:
        count = base.__len__(value)
        if count < 2:
            return
        can_try = all(map(hashes_without_program, base.__iter__(value)))
        recipe = find_recipe(value, base) if can_try else None
        if recipe is None:
            self.lose(value)
        elif recipe.order != list(range(count)):
            self._notes.add(node, {"room": recipe.room, "order": recipe.order})
        elif recipe.room:
            self._notes.add(node, {"room": recipe.room})

    def of_zone(self, zone: Any, node: Any) -> None:
        kind = class_name(type(zone))
        if kind == PYDANTIC_ZONE:
            self._notes.add(node, {"zone": kind})
        elif kind not in _STANDARD_ZONES:
            self.lose(zone)

    def of_array(self, array: Any, node: Any) -> None:
        if not self._arrays and self._notes.is_newly_imported("numpy"):
            self.lose(array)
        if not array.flags.writeable:
            self._notes.add(node, {"read_only": True})
        self._arrays[id(array)] = array

    def finish(self, tree: Any) -> None:
        for array in self._arrays.values():
            if id(array.base) in self._arrays:  # a view, which changes along with the other
                self.lose(array)
        self._notes.place(tree)


def _is_immutable(cls: type) -> bool:
    if any(cls is each for each in _IMMUTABLE) or issubclass(cls, Enum):
        return True
    return cls.__module__.partition(".")[0] in _IMMUTABLE_MODULES


def _note_of_class(cls: type) -> Note | None:
    if not is_parametrised(cls):
        return {} if is_found_by_name(cls) else None
    try:
        return {"generic": describe_type(cls)}
    except NotRebuildable:
        return None
