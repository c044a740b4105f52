"""Which line of the source each variable's value belongs beside."""

import ast
from collections.abc import Iterator, Mapping
from functools import lru_cache

from agentdb.source.blocks import lines_of, loops_in
from agentdb.source.parsing import tree_of

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def values_by_line(source: str, line: int, values: Mapping[str, str]) -> dict[int, list[str]]:
    """For the function around `line`: each `name = value`, beside its nearest assignment."""
    scopes = [bound for first, last, bound in _scopes(source) if first <= line <= last]
    loops = [lines for lines in map(lines_of, loops_in(source)) if line in lines]
    found: dict[int, list[str]] = {}
    bound = scopes[-1] if scopes else {}
    for name, lines in bound.items():
        if name in values:
            # What a loop's previous iteration assigned is newer than what precedes the loop.
            inside = ([each for each in lines if each in loop] for loop in reversed(loops))
            near = next(filter(None, inside), lines)
            nearest = max((each for each in near if each < line), default=max(near))
            found.setdefault(nearest, []).append(f"{name} = {values[name]}")
    return found


@lru_cache(maxsize=16)
def _scopes(source: str) -> list[tuple[int, int, dict[str, list[int]]]]:
    """The module and its functions, outermost first, with the lines that bind each name."""
    scopes = []
    for node in ast.walk(tree_of(source)):
        if isinstance(node, (ast.Module, *_FUNCTIONS)):
            bound: dict[str, list[int]] = {}
            for name, line in _bindings(node):
                bound.setdefault(name, []).append(line)
            scopes.append((getattr(node, "lineno", 1), getattr(node, "end_lineno", 2**31), bound))
    return scopes


def _bindings(scope: ast.AST) -> Iterator[tuple[str, int]]:
    waiting = list(ast.iter_child_nodes(scope))[::-1]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.arg):
            yield node.arg, node.lineno
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node.lineno
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Lambda, ast.comprehension)):
            waiting += list(ast.iter_child_nodes(node))[::-1]
