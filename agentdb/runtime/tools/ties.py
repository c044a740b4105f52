"""What ties a tool that changes nothing to the program all the same, and must when it is served.

Its result may be the program's own object, such as an order in a table, which the caller goes on
to change. And it may have drawn from a seeded generator, which must not give those numbers again.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Final

from agentdb.core.records.steps import StateChange
from agentdb.runtime.state.contents import MOST_REFERENCES
from agentdb.runtime.state.kinds import ATOMS, SEQUENCES, Kind
from agentdb.runtime.state.reach import Reach

MOST_SHARED: Final = 200  # parts of one result that are tied again
_DEEPEST_PATH: Final = 4  # from a result to such a part
_MOST_TWISTS: Final = 1000  # of a generator, each of which is good for this many words:
_WORDS: Final = 624

Path = tuple[int, ...]
# For an object of the program's: the name that leads to it, and its place among what is there.
Places = dict[int, tuple[str, int]]


def note_shared_parts(state: StateChange, result: Any, reach: Reach) -> None:
    """Note which parts of a result the program holds too."""
    if reach.roots and type(result) not in ATOMS:
        with suppress(RuntimeError):  # another thread is changing the result
            _find_shared_parts(state, result, reach)


def note_draws(state: StateChange, drawn: dict[Any, list[int]]) -> None:
    """`drawn` has the generators that a body drew from, and where each stood before."""
    state.draws = [[before, state_of(each)] for each, before in list(drawn.items())]


def tie_again(
    result: Any, state: StateChange, reach: Reach | None, dump: Callable[[Any], str]
) -> Any:
    """Move the generators on, and return the served result as the program is to get it."""
    if state.draws:
        _move_generators(state.draws, reach)
    if reach is None:
        return result
    return _with_shared(result, state.shared, reach, dump)


def _mutables(reach: Reach, roots: Iterable[Any], ends_at: Places | None = None) -> Iterator[Any]:
    """The objects behind some values that can be changed, nearest first, in an order that repeats.

    The rows of a table that the arguments name come first, which spares a lookup the rest.
    """
    level, seen, room = list(roots), set(), MOST_REFERENCES
    tables = (root for root in level if type(root) is dict)
    level += [table.get(key) for table in tables for key in reach.keys]
    is_data = dict.fromkeys(ATOMS, False) | dict.fromkeys((dict, *SEQUENCES), True)
    while level and room > 0:
        opened = []
        for value in level:
            cls = type(value)
            if cls not in is_data:
                is_data[cls] = reach.survey.kind(cls) in (Kind.OPEN, Kind.CLOSED)
            if is_data[cls] and id(value) not in seen:
                seen.add(id(value))
                if not issubclass(cls, tuple | frozenset | str | int):
                    yield value
                if not (ends_at and id(value) in ends_at):
                    opened.append(value)
        level = gc.get_referents(*opened)
        room -= len(level)


def _roots_by_label(reach: Reach) -> dict[str, list[Any]]:
    roots: dict[str, list[Any]] = {}
    for label, value in reach.roots:
        roots.setdefault(label, []).append(value)
    return roots


def _find_shared_parts(state: StateChange, result: Any, reach: Reach) -> None:
    """For each part that the program holds too, note its path and its place in the program.

    A part that no path leads to, as inside an object, cannot be put back, and so is a doubt.
    """
    parts = {id(part): part for part in _mutables(reach, [result])}
    if not parts:
        return
    held: Places = {}
    for label, roots in _roots_by_label(reach).items():
        for nth, value in enumerate(_mutables(reach, roots)):
            if id(value) in parts:
                held.setdefault(id(value), (label, nth))
                if value is result:
                    state.shared = [[[], *held[id(value)]]]
                    return
    if not held:
        return

    found = ((path, part) for path, part in _parts(result, (), held) if id(part) in held)
    tied = list(islice(found, MOST_SHARED))
    outermost = {id(part) for part in _mutables(reach, [result], held)} & held.keys()
    loose = outermost - {id(part) for _, part in tied}
    if loose:
        state.doubt, _ = min(held[each] for each in loose)
        state.is_minor = True
    else:
        state.shared = [[list(path), *held[id(part)]] for path, part in tied]


def _parts(value: Any, path: Path, ends_at: Places) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if id(value) not in ends_at and len(path) < _DEEPEST_PATH:
        for nth, part in enumerate(_inside(value)):
            if type(part) not in ATOMS:
                yield from _parts(part, (*path, nth), ends_at)


def _inside(value: Any) -> Any:
    if type(value) is dict:
        return value.values()
    return value if type(value) in (list, tuple) else ()


def _with_shared(
    result: Any, parts: Sequence[list[Any]], reach: Reach, dump: Callable[[Any], str]
) -> Any:
    """The program's own objects in place of their copies, where those are still what they were."""
    roots = _roots_by_label(reach)
    walks = {label: _mutables(reach, roots.get(label, ())) for _, label, _ in parts}
    walked: dict[str, list[Any]] = {label: [] for label in walks}

    def candidates(label: str, nth: int) -> Iterator[Any]:
        walked[label] += islice(walks[label], max(nth + 1 - len(walked[label]), 0))
        yield from walked[label][nth : nth + 1]
        yield from _mutables(reach, roots.get(label) or chain.from_iterable(roots.values()))

    def own(copy: Any, path: list[int], label: str, nth: int) -> Any:
        if not path:
            alike, text = candidates(label, nth), dump(copy)
            return next((v for v in alike if type(v) is type(copy) and dump(v) == text), copy)
        items = list(_inside(copy))
        if path[0] >= len(items):
            return copy
        items[path[0]] = own(items[path[0]], path[1:], label, nth)
        return dict(zip(copy, items, strict=True)) if type(copy) is dict else type(copy)(items)

    for part in parts:
        result = own(result, *part)
    return result


def state_of(generator: Any) -> list[int]:
    """A hash of its words, and how many of them it has used."""
    *words, used = generator.getstate()[1]
    return [hash(tuple(words)), used]


def _move_generators(draws: Sequence[list[list[int]]], reach: Reach | None) -> None:
    """Each that stands where one did before the tool drew from it is moved to where that ended."""
    if (random := sys.modules.get("random")) is None:
        return
    found = reach.survey.generators if reach else []
    for generator in (random._inst, *(each for each in found if type(each) is random.Random)):
        for before, after in draws:
            if state_of(generator) == before:
                _move(generator, before[1], after)


def _move(generator: Any, used: int, goal: list[int]) -> None:
    began = generator.getstate()
    generator.getrandbits(32 * ((goal[1] - used) % _WORDS))
    for _ in range(_MOST_TWISTS):
        if state_of(generator) == goal:
            return
        generator.getrandbits(32 * _WORDS)
    generator.setstate(began)  # the tool seeded it anew
