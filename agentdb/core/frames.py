"""A place in the project's code, as stacks are made of."""

from collections.abc import Iterable
from typing import NamedTuple


class Frame(NamedTuple):
    file: str  # relative to the project's root
    line: int
    function: str


def stack_text(stack: Iterable[Frame]) -> list[str]:
    """Return a stack as it is stored, innermost first."""
    return [f"{file}:{line} {function}" for file, line, function in stack]


def parse_stack(texts: Iterable[str]) -> list[Frame]:
    """Read back what `stack_text` made. A line that is not a number reads as 0."""
    frames = []
    for text in texts:
        place, _, function = text.rpartition(" ")
        file, _, line = place.rpartition(":")
        frames.append(Frame(file, int(line) if line.isdecimal() else 0, function))
    return frames
