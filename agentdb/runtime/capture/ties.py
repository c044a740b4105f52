"""What ties a tool that changes nothing to the program all the same, and must when it is served.

Its result may be the program's own object, such as an order in a table, which the caller goes on
to change. And it may have drawn from a seeded generator, which must not give those numbers again.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Final

from agentdb.runtime.capture.state import ATOMS, Watch

MOST_SHARED: Final = 200  # parts of one result that are looked at
_MOST_TWISTS: Final = 1000  # of a generator, each of which is good for this many words:
_WORDS: Final = 624

Path = tuple[int, ...]


def may_be_shared(result: Any) -> bool:
    return type(result) not in ATOMS


def ties_of(result: Any, reach: Watch | None, drawn: dict[Any, list[int]]) -> dict[str, Any]:
    """For the `data` of the step's end."""
    ties: dict[str, Any] = {}
    if reach:
        with suppress(RuntimeError):  # another thread is changing the result
            if shared := _shared_parts(result, reach):
                ties["shared"] = shared
    if drawn:
        ties["draws"] = [[before, state_of(each)] for each, before in list(drawn.items())]
    return ties


def has_ties(data: dict[str, Any]) -> bool:
    return "shared" in data or "draws" in data


def tie_again(
    result: Any, data: dict[str, Any], reach: Watch | None, dump: Callable[[Any], str]
) -> Any:
    """Returns the result that the program is to get."""
    if "draws" in data:
        _move_generators(data["draws"], reach)
    return _with_shared(result, data.get("shared", []), reach, dump) if reach else result


def _shared_parts(result: Any, watch: Watch) -> list[list[Any]]:
    """For each part that the program holds too: its path, its holder, and its place in the walk."""
    held = {id(value): [label, nth] for nth, (label, value) in enumerate(watch.mutables())}
    parts = islice(_parts(result, (), lambda part: id(part) in held), MOST_SHARED)
    return [[list(path), *held[id(part)]] for path, part in parts if id(part) in held]


def _parts(value: Any, path: Path, is_whole: Callable[[Any], bool]) -> Iterator[tuple[Path, Any]]:
    yield path, value
    if not is_whole(value) and len(path) < 4:
        for nth, part in enumerate(islice(_inside(value), MOST_SHARED)):
            if may_be_shared(part):
                yield from _parts(part, (*path, nth), is_whole)


def _inside(value: Any) -> Any:
    return value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()


def _with_shared(
    result: Any, parts: list[list[Any]], watch: Watch, dump: Callable[[Any], str]
) -> Any:
    """The program's own objects in place of their copies, where those are still what they were."""
    held = watch.mutables()

    def own(copy: Any, path: list[int], label: str, nth: int) -> Any:
        if not path:
            alike = (v for name, v in (*held[nth : nth + 1], *held) if name == label)
            text = dump(copy)
            return next((v for v in alike if type(v) is type(copy) and dump(v) == text), copy)
        if path[0] >= len(items := list(_inside(copy))):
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


def _move_generators(draws: list[list[list[int]]], watch: Watch | None) -> None:
    """Each that stands where one did before the tool drew from it is moved to where that ended."""
    if (random := sys.modules.get("random")) is None:
        return
    found = (value for _, value in watch.mutables()) if watch else ()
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
