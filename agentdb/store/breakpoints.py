"""Breakpoints. They belong to the store, not to a run, and are added and removed by events.

The store is append-only, so the current breakpoints are found by going through those events. An id
is never used twice, because recorded hits refer to it.
"""

import ast
import operator
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from agentdb.core.errors import UNPARSABLE, BadInput
from agentdb.core.events import BREAKPOINT_ADDED, BREAKPOINT_REMOVED
from agentdb.core.records.looking import BreakpointAdded, BreakpointRemoved
from agentdb.core.templates import parse_template
from agentdb.source.lines import split_lines
from agentdb.store.store import Store

# Their events need a run_id, and no run can have this one.
OWNER: Final = "breakpoints"

_OTHER_SOURCE: Final = re.compile(
    r"\.(?:[ch](?:c|h|pp|xx)?|mm?|rs|go|[cm]?[jt]sx?|swift|zig|java|kt|cs|rb|php|lua|dart|f90)$"
)

_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "": operator.eq,
    "=": operator.eq,
    "==": operator.eq,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "%": lambda hit, every: hit % every == 0,
}


@dataclass(frozen=True)
class Breakpoint:
    """On a line of a file, or at the start of a function."""

    file: str | None = None  # relative to the project
    line: int | None = None
    function: str | None = None
    condition: str | None = None
    hits: str | None = None
    log: str | None = None
    # What the line said, so that the breakpoint can follow it when the file is edited.
    text: str | None = None
    id: int = 0

    @property
    def place(self) -> str:
        if self.function:
            return f"{self.file}:{self.function}" if self.file else self.function
        return f"{self.file}:{self.line}"

    @property
    def is_python(self) -> bool:
        """Otherwise its expressions are in the language of its file, for an adapter."""
        return is_python_source(self.file or "")

    def is_called(self, name: str) -> bool:
        """By its id, its function, or its place with as much of the path as is given."""
        return name in (str(self.id), self.function) or f"/{self.place}".endswith(f"/{name}")

    def line_in(self, source: str) -> int | None:
        """The nearest line that says the same, or failing that the one with its number."""
        if self.line is None or not self.text:
            return self.line
        lines = enumerate(split_lines(source), 1)
        same = [number for number, text in lines if text.strip() == self.text]
        return min(same, key=lambda number: abs(number - (self.line or 0)), default=self.line)


def is_python_source(path: str) -> bool:
    return not _OTHER_SOURCE.search(path)


def hit_test(hits: str | None) -> Callable[[int], bool]:
    """From a hit count such as `3`, `>5` or `%10`, a test of whether the nth hit counts."""
    if hits is None:
        return lambda _: True
    found = re.fullmatch(r"\s*(==|>=|<=|[=<>%]|)\s*(\d{1,18})\s*", hits, re.ASCII)
    if not found or (found[1] == "%" and not int(found[2])):
        raise BadInput(f"{hits!r} is not a hit count.", "For example: 3, '>5', '<=2' or '%10'.")
    compare, number = _COMPARISONS[found[1]], int(found[2])
    return lambda hit: compare(hit, number)


def check_breakpoint(wanted: Breakpoint) -> None:
    hit_test(wanted.hits)
    if not wanted.is_python:
        return
    if wanted.log is not None:
        parse_template(wanted.log)
    try:
        if wanted.condition is not None:
            ast.parse(wanted.condition.strip(), mode="eval")
    except UNPARSABLE as error:
        raise BadInput(
            f"The condition {wanted.condition!r} is not an expression: "
            f"{str(error) or 'it is nested too deeply'}"
        ) from None


def list_breakpoints(store: Store) -> list[Breakpoint]:
    found: dict[int | None, Breakpoint] = {}
    for event in store.events(OWNER):
        if event.kind == BREAKPOINT_ADDED:
            added = BreakpointAdded.from_event(event)
            found[added.number] = Breakpoint(
                added.file,
                added.line,
                added.function,
                condition=added.condition,
                hits=added.hits,
                log=added.log,
                text=added.text,
                id=added.number,
            )
        elif event.kind == BREAKPOINT_REMOVED:
            found.pop(event.number, None)
    return list(found.values())


def latest_hits(store: Store) -> dict[int, int]:
    """How many hits each breakpoint recorded in the newest run."""
    sql = """
        SELECT number, count(*) FROM events WHERE kind IN ('checkpoint', 'log') AND run_id = (
            SELECT run_id FROM events WHERE kind = 'run.started' ORDER BY position DESC LIMIT 1)
        GROUP BY number"""
    return dict(store.rows(sql))


def add_breakpoint(store: Store, wanted: Breakpoint) -> Breakpoint:
    """Adding one that is already there changes nothing."""
    check_breakpoint(wanted)
    with store.transaction():
        for known in list_breakpoints(store):
            if replace(known, id=0) == replace(wanted, id=0):
                return known
        number = len(store.events(OWNER, BREAKPOINT_ADDED)) + 1
        added = BreakpointAdded(
            at=time.time(),
            number=number,
            file=wanted.file,
            line=wanted.line,
            function=wanted.function,
            condition=wanted.condition,
            hits=wanted.hits,
            log=wanted.log,
            text=wanted.text,
        )
        store.append(OWNER, [added.to_event()])
    return replace(wanted, id=number)


def remove_breakpoints(store: Store, *breakpoints: Breakpoint) -> None:
    removals = (BreakpointRemoved(at=time.time(), number=each.id) for each in breakpoints)
    store.append(OWNER, [removal.to_event() for removal in removals])
