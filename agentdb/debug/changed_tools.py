"""Served tools whose source is not what it was, so that their results may not be either."""

import ast
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from agentdb.core.errors import StoreError
from agentdb.core.events import TOOL_FOUND
from agentdb.runtime.instrument.prologue import functions_in
from agentdb.runtime.instrument.sites import split_docstring
from agentdb.store.recording import Recording, Step
from agentdb.store.sources import Sources, recorded_sources


def changed_tools(
    recording: Recording, sources: Sources, served: Iterable[Step], redact: Callable[[str], str]
) -> Iterator[str]:
    """A warning for each. `served` are the steps whose bodies will not run."""
    first: dict[tuple[str, int], Step] = {}
    for step in served:
        if step.kind == "tool" and not (step.end and step.end.data.get("served")):
            first.setdefault((step.name, step.start.inherited), step)
    told = set()
    for step in first.values():
        origin = _performer(recording, step)
        if origin is None or step.name in told:
            continue
        then = sources.recorded if origin is recording else recorded_sources(origin)
        for found in origin.events(TOOL_FOUND):
            file, function = found.file or "", found.data["function"]
            today = redact(sources.today(file))  # as the recorded text was
            if found.name != step.name or file not in then or not today or today == then[file]:
                continue
            if _meaning(then[file], function) != _meaning(today, function):
                told.add(step.name)
                line = sources.forward(file).nearest(found.line or 1)
                yield (
                    f"The source of the tool {step.name} ({file}:{line}) has changed, but it is "
                    "served as it was recorded. To run today's: "
                    f"agentdb fork {recording.run_id} --at {step.number}"
                )
                break


def _performer(recording: Recording, step: Step) -> Recording | None:
    """The run in which a step was really performed, if it is still in the store."""
    with suppress(KeyError, ValueError, StoreError):
        while recording.steps[step.number].start.inherited:
            recording = Recording(recording.store, recording.run.parent_run_id or "")
        return recording
    return None


@lru_cache(maxsize=64)
def _parsed(source: str) -> ast.Module:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])
    for function, _ in functions_in(tree):
        function.body = split_docstring(function.body)[1]
    return tree


def _meaning(source: str, function: str) -> set[str]:
    """A function, with the functions and constants of its file that it uses, without layout."""
    tree = _parsed(source)
    defined: dict[str, list[ast.AST]] = {}
    pending: list[ast.AST] = []
    for node, name in functions_in(tree):
        defined.setdefault(node.name if "." not in name else f".{node.name}", []).append(node)
        pending += [node] * (name == function)
    for statement in tree.body:
        for target in getattr(statement, "targets", None) or [getattr(statement, "target", None)]:
            if isinstance(target, ast.Name):
                defined.setdefault(target.id, []).append(statement)
    reached = set()
    while pending:
        reached.add(ast.dump(current := pending.pop()))
        for part in ast.walk(current):
            if isinstance(part, ast.Name):
                pending += defined.pop(part.id, ())
            elif isinstance(part, ast.Attribute) and getattr(part.value, "id", "") == "self":
                pending += defined.pop(f".{part.attr}", ())
    return reached
