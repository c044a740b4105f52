"""What a person can do from a file, as lenses and, for editors without them, as code actions."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

from lsprotocol import types

from agentdb.analysis.annotations.page import Annotations
from agentdb.analysis.annotations.selection import Choice
from agentdb_lsp.documents import Document

SELECT_RUN: Final = "agentdb.selectRun"
SELECT_POSITION: Final = "agentdb.selectPosition"
COMPARE_WITH: Final = "agentdb.compareWith"
TOGGLE_BREAKPOINT: Final = "agentdb.toggleBreakpoint"
FORK_HERE: Final = "agentdb.forkHere"

_SPELLED_OUT: Final = 5


def _command(document: Document, title: str, name: str, *arguments: Any) -> types.Command:
    return types.Command(title=title, command=name, arguments=[document.uri, *arguments])


def lenses(document: Document, found: Annotations) -> Iterator[types.CodeLens]:
    def lens(line: int, title: str, name: str, *arguments: Any) -> types.CodeLens:
        return types.CodeLens(document.range_of(line), _command(document, title, name, *arguments))

    if heading := found.heading:
        title = f"agentdb: {heading.summary}" + " · pinned" * heading.pinned
        yield lens(1, title + " · did not execute this file" * (not heading.executed), SELECT_RUN)
        yield lens(1, heading.position or "at the end", SELECT_POSITION)
        against = f"compared with {heading.comparison}" if heading.comparison else "compare…"
        yield lens(1, against, COMPARE_WITH)
    for line in sorted(found.step_lines | found.breakpoint_lines):
        if line in found.step_lines:
            yield lens(line, "fork here", FORK_HERE, line - 1)
            yield lens(line, "rewind here", SELECT_POSITION, {"line": line - 1})
        verb = "remove" if line in found.breakpoint_lines else "add"
        yield lens(line, f"{verb} breakpoint", TOGGLE_BREAKPOINT, line - 1)


def code_actions(
    document: Document,
    found: Annotations,
    line: int,
    steps: Sequence[Choice],
    runs: Sequence[Choice] | None,
) -> Iterator[types.Command]:
    """`runs` is given for a client that may be unable to ask, which gets a few of each choice."""

    # Bare commands, which every client takes.
    def action(title: str, name: str, *arguments: Any) -> types.Command:
        return _command(document, f"agentdb: {title}", name, *arguments)

    verb = "Remove" if line in found.breakpoint_lines else "Add"
    yield action(f"{verb} breakpoint", TOGGLE_BREAKPOINT, line - 1)
    heading = found.heading
    if heading is None:
        return
    asks = "…" * (len(steps) > 1)
    if heading.executed:
        yield action(f"Fork here{asks}", FORK_HERE, line - 1)
    if steps:
        yield action(f"Rewind here{asks}", SELECT_POSITION, {"line": line - 1})
    yield action("Select a run…", SELECT_RUN)
    yield action("Select a position…", SELECT_POSITION)
    yield action("Compare with a run…", COMPARE_WITH)
    if heading.pinned:
        yield action("Follow the newest run", SELECT_RUN, None)
    if heading.position:
        yield action("Go to the end of the run", SELECT_POSITION, None)
    if heading.comparison:
        yield action("Stop comparing", COMPARE_WITH, None)
    if runs is None:
        return
    for step in steps[:_SPELLED_OUT] if asks else ():
        yield action(f"Fork at {step.title}", FORK_HERE, line - 1, step.value)
        yield action(f"Rewind to {step.title}", SELECT_POSITION, step.value)
    for run in [run for run in runs if run.value != heading.run_id][:_SPELLED_OUT]:
        yield action(f"Show {run.title}", SELECT_RUN, run.value)
        yield action(f"Compare with {run.title}", COMPARE_WITH, run.value)
