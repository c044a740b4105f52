"""Served tools whose source is not what it was, so that their results may not be either."""

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache

from agentdb.core.errors import StoreError
from agentdb.core.events import TOOL_FOUND
from agentdb.runtime.instrument.sites import split_docstring
from agentdb.runtime.instrument.syntax import functions_in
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
    told, now = set(), dict[str, dict[str, str]]()
    for step in first.values():
        origin = _performer(recording, step)
        if origin is None or step.name in told:
            continue
        then = sources.recorded if origin is recording else recorded_sources(origin)
        if origin.run_id not in now:  # redacted, as the recorded text was
            now[origin.run_id] = {file: redact(sources.today(file)) or then[file] for file in then}
        today = now[origin.run_id]
        for found in origin.events(TOOL_FOUND):
            file, function = found.file or "", found.data["function"]
            if found.name != step.name or file not in then or today == then:
                continue
            if _meaning(then, file, function) != _meaning(today, file, function):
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


@lru_cache(maxsize=64)
def _definitions(source: str) -> dict[str, list[ast.AST]]:
    """What gives each name its meaning. A class's members are under `.name`."""
    tree = _parsed(source)
    defined: dict[str, list[ast.AST]] = {}
    for function, name in functions_in(tree):
        defined.setdefault("." * ("." in name) + function.name, []).append(function)
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    for node in classes:
        defined.setdefault(node.name, []).append(node)
    for dot, body in (("", tree.body), *((".", node.body) for node in classes)):
        for each in body:
            for target in getattr(each, "targets", None) or [getattr(each, "target", None)]:
                if isinstance(target, ast.Name):
                    defined.setdefault(dot + target.id, []).append(each)
    return defined


@lru_cache(maxsize=64)
def _imports(source: str) -> dict[str, str]:
    """The dotted path behind each imported name."""
    return {
        alias.asname or alias.name: f"{getattr(node, 'module', '') or ''}.{alias.name}".lstrip(".")
        for node in ast.walk(_parsed(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }


def _meaning(files: Mapping[str, str], file: str, function: str) -> set[str]:
    """A function, with the project's functions, classes and constants that it names."""
    pending: list[tuple[str, ast.AST]] = [
        (file, node) for node, name in functions_in(_parsed(files[file])) if name == function
    ]
    modules = {f: "." + f.removesuffix(".py").replace("/", ".") for f in files}
    reached, followed = set(), set()

    def follow(file: str, name: str) -> None:
        if (file, name) in followed:
            return
        followed.add((file, name))
        pending.extend((file, node) for node in _definitions(files[file]).get(name, ()))
        owner, _, attribute = name.rpartition(".")
        if path := _imports(files[file]).get(owner or name):
            module, _, member = (f"{path}.{attribute}" if owner else path).rpartition(".")
            for other, dotted in modules.items():
                if dotted.removesuffix(".__init__").endswith(f".{module}"):
                    follow(other, member)

    while pending:
        file, current = pending.pop()
        reached.add(ast.dump(current))
        for part in ast.walk(current):
            if isinstance(part, ast.Name):
                follow(file, part.id)
            elif isinstance(part, ast.Attribute) and isinstance(owner := part.value, ast.Name):
                follow(file, f"{'' if owner.id in ('self', 'cls') else owner.id}.{part.attr}")
    return reached
