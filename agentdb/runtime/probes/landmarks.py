"""Telling one arrival at a statement from the others, when nobody was counting them.

A debugger may attach in the middle of a loop. Which iteration that is shows in the variables that
the loop changes, so a replay looks for the arrival at which they are the same again.
"""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from types import FrameType
from typing import Any

from agentdb.core.events import digest
from agentdb.core.preview import ABSENT, attribute_at
from agentdb.core.redaction import Redactor
from agentdb.core.secret_labels import without_keyed_labels
from agentdb.source.blocks import loops_in
from agentdb.source.changes import changed_paths

_SIZED = (list, tuple, set, dict, deque)


@lru_cache(maxsize=32)
def _loops(source: str) -> list[tuple[int, int, set[str]]]:
    """Each loop's first and last line, and the names that it changes."""
    return [
        (loop.lineno, loop.end_lineno or 0, set(map(".".join, changed_paths(loop))))
        for loop in loops_in(source)
    ]


def _mark(frame: FrameType, name: str, redactor: Redactor) -> str | None:
    first, *path = name.split(".")
    value: Any = frame.f_locals.get(first, frame.f_globals.get(first, ABSENT))
    with suppress(Exception):
        value = attribute_at(value, path)
        if type(value) in _SIZED:
            return f"{len(value)} items"
        if type(value) in (int, bool, type(None)):
            return digest(str(value))[:8]
        if type(value) is str:
            [text] = redactor.tree({name.rpartition(".")[2]: value}).values()
            return digest(without_keyed_labels(text).encode(errors="replace"))[:8]
    return None


def landmarks(frames: Sequence[tuple[FrameType, str]], redactor: Redactor) -> list[list[Any]]:
    """`frames` are this lane's own, innermost first, each with its file's source."""
    found = []
    for depth, (frame, source) in enumerate(frames):
        code, line = frame.f_code, frame.f_lineno or 0
        around = (names for first, last, names in _loops(source) if first <= line <= last)
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        for name in sorted(set(parameters).union(*around)):
            if mark := _mark(frame, name, redactor):
                found.append([depth, code.co_qualname, name, mark])
        found.append([depth, code.co_qualname, "", None])
    return found


def shows(frames: Sequence[FrameType], wanted: Sequence[Sequence[Any]], redactor: Redactor) -> bool:
    return all(
        depth < len(frames)
        and frames[depth].f_code.co_qualname == function
        and (not name or _mark(frames[depth], name, redactor) == mark)
        for depth, function, name, mark in wanted
    )
