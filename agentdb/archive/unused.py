"""What a run's program held but did not use, such as the other rows of a table.

Something counts as used if each of its words went into a step, or came out of one.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Final

from agentdb.core.events import CHECKPOINT, LINES, SOURCE, Event
from agentdb.core.records.looking import LineValues
from agentdb.core.values import to_json
from agentdb.source.gaps import without_data

# In a preview, this marks whatever is left out.
WHOLLY_CUT: Final = "…"

# An address such as ann@example.com is one word. A cut one ends in an ellipsis.
_WORD = re.compile(r"\w+(?:[@.+-]\w+)*…?")
_ESCAPE = re.compile(r"\\[nrt]")
# The parts of a preview that are no data: `Order(`, `usd=`, `<list of 3>`, `…2 more`, 0 to 99.
_FRAME = re.compile(
    r"""('(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?)"""
    r"|<[^<>]*>|…[\d,]+ more|\bb(?=['\"])|\b[A-Za-z_][\w.]*|(?<![\w.])\d{1,2}(?![\w.])"
)


def _words(text: str) -> list[str]:
    return _WORD.findall(_ESCAPE.sub(" ", text))


def _texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):
        yield from tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for item in tree:
            yield from _texts(item)
    elif tree is not None:
        yield str(tree)


class Unused:
    """Takes it out of events, and counts what it took."""

    def __init__(self, used: Iterable[Any]) -> None:
        """`used` are the inputs, results and messages of the run's steps."""
        self._used = {word for tree in used for text in _texts(tree) for word in _words(text)}
        self.values = 0
        self.sources: list[str] = []  # the files that have lost data

    @cached_property
    def _in_order(self) -> list[str]:
        return sorted(self._used)

    def _is_used(self, text: str) -> bool:
        return all(word in self._used or self._starts_a_used_word(word) for word in _words(text))

    def _starts_a_used_word(self, word: str) -> bool:
        if not word.endswith("…"):
            return False
        at = bisect_left(self._in_order, word[:-1])
        return any(each.startswith(word[:-1]) for each in self._in_order[at : at + 1])

    def take_from(self, event: Event) -> None:
        if event.kind == LINES:
            lines = LineValues.from_event(event)
            lines.values = [[*row[:3], self._preview(row[3]), *row[4:]] for row in lines.values]
        elif event.kind == CHECKPOINT and event.value:
            keep = self._whole_value if event.type == "breakpoint" else self._preview
            variables = json.loads(event.value)
            if isinstance(variables, dict):
                event.value = to_json({name: keep(value) for name, value in variables.items()})
        elif event.kind == SOURCE and event.value:
            source = json.loads(event.value)
            kept = without_data(source, self._is_used) if isinstance(source, str) else source
            if kept != source:
                event.value = to_json(kept)
                self.sources.append(event.file or "")

    def _preview(self, shown: Any) -> Any:
        data = _FRAME.sub(lambda part: f" {part[1] or ''} ", str(shown))
        if self._is_used(data):
            return shown
        self.values += 1
        return WHOLLY_CUT

    def _whole_value(self, tree: Any) -> Any:
        if all(map(self._is_used, _texts(tree))):
            return tree
        self.values += 1
        return WHOLLY_CUT
