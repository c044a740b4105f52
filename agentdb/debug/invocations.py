"""Working out which invocation of a function a recorded value belongs to.

Only steps and checkpoints have a stack. Between them it is inferred from the source.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from agentdb.core.frames import Frame
from agentdb.source.outline import MODULE, Outline


@dataclass(eq=False, slots=True)
class Invocation:
    """One execution of a function, or of a module's body."""

    # Each name's previews in order, with how many values had been recorded before each.
    values: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    # The lines that are part of a step's stack, until their own values arrive.
    under_way: set[int] = field(default_factory=set)
    # Those of the statement that it finished last.
    done: set[int] = field(default_factory=set)

    def known_at(self, known: int) -> Iterator[tuple[str, str]]:
        for name, values in self.values.items():
            if nth := bisect_left(values, known, key=lambda value: value[0]):
                yield name, values[nth - 1][1]


class Level(NamedTuple):
    frame: Frame
    invocation: Invocation


Levels = tuple[Level, ...]  # innermost first


class Stacks:
    """Steps run side by side, so each has a stack of its own, and its caller's is put by."""

    def __init__(self, outline: Callable[[str], Outline]) -> None:
        self._outline = outline
        self.stack: Levels = ()
        self._inside: int | None = None
        self._stacks: dict[int | None, Levels] = {}
        self._callers: dict[int | None, tuple[int | None, Levels]] = {}
        self._latest: dict[tuple[str, str], Invocation] = {}

    def module(self, file: str) -> Invocation:
        return self._latest_of(Frame(file, 0, MODULE))

    def _latest_of(self, frame: Frame) -> Invocation:
        key = frame.file, frame.function
        return self._latest.get(key) or self._latest.setdefault(key, Invocation())

    def go_inside(self, step: int | None) -> None:
        self._stacks[self._inside] = self.stack
        self._inside, self.stack = step, self._stacks.get(step, self.stack)

    def stand(self, inside: int | None, frames: Sequence[Frame]) -> None:
        """At a stack that was recorded."""
        self.go_inside(inside)
        inferred, levels = list(self.stack), []
        for frame in frames:
            same = next((each for each in inferred if each.frame[::2] == frame[::2]), None)
            if same:
                inferred.remove(same)
            levels.append(Level(frame, same.invocation if same else self._latest_of(frame)))
        self.stack = tuple(levels)

    def start_step(self, step: int | None, inside: int | None, frames: Sequence[Frame]) -> None:
        self.stand(inside, frames)
        self._stacks[step], self._callers[step] = self.stack, (inside, self.stack)
        for frame, invocation in self.stack:
            invocation.under_way.add(frame.line)

    def end_step(self, step: int | None) -> None:
        """Whoever was waiting for it goes on."""
        if step in self._callers:
            inside, stack = self._callers[step]
            self.go_inside(inside)
            self.stack = stack

    def find_caller(self, frame: Frame) -> bool:
        """Returns are not recorded, so it is the nearest function that names this one."""
        name = frame.function.rpartition(".")[2]
        if self._inside in self._callers and self.stack is self._callers[self._inside][1]:
            return False  # the step's own function
        stack = self.stack or (Level(Frame(frame.file, 0, MODULE), self.module(frame.file)),)
        for depth, (outer, invocation) in enumerate(stack):
            if lines := self._outline(outer.file).uses.get(outer.function, {}).get(name):
                line = min((each for each in lines if each >= outer.line), default=min(lines))
                self.stack = (Level(outer._replace(line=line), invocation), *stack[depth + 1 :])
                return True
        self.stack = tuple(each for each in self.stack if each.frame[::2] != frame[::2])
        return False

    def enter(self, frame: Frame) -> Invocation:
        self._latest[frame.file, frame.function] = invocation = Invocation()
        self.stack = (Level(frame, invocation), *self.stack)
        return invocation

    def reach(self, frame: Frame) -> Invocation:
        """Go to a line of an invocation that has begun."""
        for depth, (outer, invocation) in enumerate(self.stack):
            if outer[::2] == frame[::2]:
                self.stack = (Level(frame, invocation), *self.stack[depth + 1 :])
                return invocation
        if frame.function == MODULE:
            self.stack = ()
        else:
            self.find_caller(frame)
        self.stack = (Level(frame, invocation := self._latest_of(frame)), *self.stack)
        return invocation
