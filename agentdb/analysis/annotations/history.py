"""The values that one name had at one line, and how they read in a few characters."""

from collections import deque
from itertools import groupby
from typing import Final, NamedTuple

from agentdb.analysis.diff.lines import previews_differ
from agentdb.core.text import printable

KEPT: Final = 12  # from each end
GAP: Final = "…"


class Value(NamedTuple):
    hit: int
    preview: str
    step: int | None  # the latest that had started


class History:
    __slots__ = ("_first", "_last", "count")

    def __init__(self) -> None:
        self.count = 0
        self._first: list[Value] = []
        self._last: deque[Value] | None = None  # most lines never need one

    def add(self, value: Value) -> None:
        if value.hit > self.count:
            self.count = value.hit
        if len(self._first) < KEPT:
            self._first.append(value)
        elif self._last is None:
            self._last = deque([value], KEPT)
        else:
            self._last.append(value)

    @property
    def values(self) -> list[Value]:
        return sorted([*self._first, *(self._last or ())])

    def summary(self, width: int) -> str:
        """`0 → 75 → 9`. What does not fit goes from the middle, and a count then follows."""
        changes = self._changes()
        forms = [changes] if len(changes) <= 5 else []
        forms += [
            _distinct([*changes[:kept], GAP, *changes[-kept:]])
            for kept in (2, 1)
            if 2 * kept < len(changes)
        ]
        for form in forms:
            text = " → ".join(form)
            if len(text) <= width or len(form) == 1:
                hides_some = self.count > len(form) or GAP in form
                return cut(text, width) + (times(self.count) if hides_some else "")
        return f"{cut(changes[-1], width)} (last of {self.count:,})"

    def _changes(self) -> list[str]:
        parts, previous = [], 0
        for value in self.values:
            parts += [GAP, value.preview] if value.hit > previous + 1 else [value.preview]
            previous = value.hit
        return _distinct(parts)

    def parting(self, other: "History") -> tuple[Value, Value] | None:
        """The first hit that both have kept, and at which they differ."""
        theirs = {value.hit: value for value in other.values}
        pairs = ((value, theirs.get(value.hit, value)) for value in self.values)
        return next(((a, b) for a, b in pairs if previews_differ("", a.preview, b.preview)), None)


def _distinct(parts: list[str]) -> list[str]:
    return [part for part, _ in groupby(parts)]


def times(count: int) -> str:
    return f" (×{count:,})" if count > 1 else ""


def cut(text: str, width: int) -> str:
    """On one line. Unlike `shorten`, it leaves the spaces inside a string as they are."""
    text = text if len(text) <= width else text[: width - 1] + GAP
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def where_they_part(a: str, b: str, width: int) -> tuple[str, str]:
    parted = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    shared = next(parted, min(len(a), len(b)))
    if shared > width // 2 and max(len(a), len(b)) > width:
        # From the start of an item, or failing that of a word, if one is near.
        near = shared - width // 2
        starts = (a.find(mark, near, shared) + len(mark) for mark in (", ", " "))
        start = next((each for each in starts if each > near), near)
        a, b = GAP + a[start:], GAP + b[start:]
    return cut(a, width), cut(b, width)
