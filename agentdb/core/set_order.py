"""Building a set that is walked in a given order.

Python walks a set by the slots of its table. A member's slot depends on its hash, on the table's
size, and on which of two colliding members was added first. So a set that is filled in the order
of another is often walked in a different one. A *recipe* says how to fill it instead. It is found
by trial with real sets, and assumes nothing about how a collision is resolved.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Final, NamedTuple

MOST_TRIALS: Final = 300
MOST_INSERTIONS: Final = 300_000  # in all the trials for one set
_SLOT_BYTES: Final = 2 * tuple.__itemsize__  # a pointer and a hash


class Recipe(NamedTuple):
    # The table is made ready for this many members. With 0 it grows as they are added.
    room: int
    # The members' positions, in the order in which to add them.
    order: list[int]


def follow(recipe: Recipe, members: Sequence[Any], cls: Any) -> Any:
    """Return an instance of `cls`, which is `set`, `frozenset` or a subclass."""
    if issubclass(cls, frozenset):
        ordered = [members[position] for position in recipe.order]
        # Python sizes the table in one go for a dict, whose length it trusts.
        return frozenset.__new__(cls, dict.fromkeys(ordered) if recipe.room else ordered)
    made = set.__new__(cls)
    fill(made, recipe, members)
    return made


def fill(empty: set[Any], recipe: Recipe, members: Sequence[Any]) -> None:
    if recipe.room and members:
        _make_room(empty, recipe.room, hash(members[recipe.order[0]]))
    set.update(empty, [members[position] for position in recipe.order])


class _Full(Exception):
    pass


class _Stopper:
    """Raises when a set compares it with another, which ends an update there."""

    def __init__(self, code: int) -> None:
        self._code = code

    def __hash__(self) -> int:
        return self._code

    def __eq__(self, other: object) -> bool:
        if type(other) is _Stopper:
            raise _Full
        return False


def _make_room(empty: set[Any], room: int, first_hash: int) -> None:
    """Grow the table and leave it empty, for which Python has no call.

    An update from a dict grows the table first, so one is begun and then broken off. The one slot
    that this uses is the one that the first member will take.
    """
    stopper = _Stopper(first_hash)
    set.add(empty, stopper)
    with suppress(_Full):
        set.update(empty, dict.fromkeys([_Stopper(first_hash), *range(room - 1)]))
    set.discard(empty, stopper)


def find_recipe(original: Any, base: Any) -> Recipe | None:
    """Return a recipe for a set like `original`, or None if none is found.

    Its table is as large as the original's, so that members which the program adds later fall
    into the same order too.
    """
    members, slots = list(base.__iter__(original)), _slots_of(original, base)
    # For a set, Python takes the next power of two above twice the room.
    rooms = [len(members), 0] if base is frozenset else [slots * 3 // 8]
    for room in rooms:
        recipe = Recipe(room, list(range(len(members))))
        if _slots_of(follow(recipe, members, base), base) != slots:
            continue
        if found := _improved(recipe, members, base):
            return found
    return None


def _slots_of(value: Any, base: Any) -> int:
    """The size of a set's table, or 0 for the smallest, which is part of the set itself."""
    return int(base.__sizeof__(value) - type(value).__basicsize__) // _SLOT_BYTES


def _improved(recipe: Recipe, members: Sequence[Any], base: Any) -> Recipe | None:
    """Give the members that are out of place other ranks in the order of adding, until none is."""
    wanted = recipe.order
    position_of = {id(member): position for position, member in enumerate(members)}
    ranks = list(wanted)
    for trial in range(min(MOST_TRIALS, MOST_INSERTIONS // len(members)) + 1):
        walked = [position_of[id(member)] for member in follow(recipe, members, base)]
        if walked == wanted:
            return recipe
        for position in _out_of_place(walked, trial):
            ranks[position] = _another_rank(position, trial, len(members))
        recipe = Recipe(recipe.room, sorted(wanted, key=ranks.__getitem__))
    return None


def _out_of_place(walked: list[int], trial: int) -> Iterator[int]:
    # The cause may be a neighbour that is in order itself, so now and then those move too.
    with_neighbours = trial % 4 == 3
    for before, after in pairwise(walked):
        if before > after or (with_neighbours and before + 1 != after):
            yield from (before, after)


def _another_rank(position: int, trial: int, count: int) -> int:
    """Its own rank, or any other, by a chance that is the same in every execution."""
    chance = hash((position, trial, position * trial)) % 1_000_003
    return position if chance % 2 else chance % (2 * count)
