"""What a source file says about its lines: which function and statement each belongs to."""

import ast
from dataclasses import dataclass, field
from functools import lru_cache

from agentdb.source.parsing import tree_of
from agentdb.source.syntax import Function, functions_in, own_nodes

MODULE = "<module>"
_HEADERS = (ast.For, ast.AsyncFor, ast.FunctionDef, ast.AsyncFunctionDef, ast.ExceptHandler)


@dataclass(frozen=True, slots=True)
class Line:
    function: str = MODULE
    last: int = 0  # of the statement that begins on it
    is_entry: bool = False
    # Whether a stop on it comes after its names are bound, as in a loop's or a function's.
    binds_first: bool = False
    # Whether its probes are hit exactly once each time that it runs.
    is_countable: bool = False


@dataclass
class Outline:
    lines: dict[int, Line] = field(default_factory=dict)
    # For each function, the lines on which it uses each name.
    uses: dict[str, dict[str, list[int]]] = field(default_factory=dict)

    def at(self, line: int) -> Line:
        return self.lines.get(line) or Line()


@lru_cache(maxsize=256)
def outline_of(source: str) -> Outline:
    """Return a file's outline. It is cached and shared, so nobody may change it."""
    outline, tree = Outline(), tree_of(source)
    # Outer functions go first, so that an inner one has the last word on its own lines.
    _add_body(outline, MODULE, tree)
    for function, name in reversed(list(functions_in(tree))):
        _add_body(outline, name, function)
        outline.lines[function.lineno] = Line(
            name, last=function.lineno, is_entry=True, binds_first=True, is_countable=True
        )
    return outline


def _add_body(outline: Outline, name: str, owner: ast.Module | Function) -> None:
    uses = outline.uses[name] = {}
    nodes = list(own_nodes(owner))
    # A `:=` has a probe of its own, which may be hit any number of times as its line runs once.
    uncountable = {node.lineno for node in nodes if isinstance(node, ast.NamedExpr)}
    for node in nodes:
        number = getattr(node, "lineno", 0)
        if used := getattr(node, "id", None) or getattr(node, "attr", None):
            uses.setdefault(used, []).append(number)
        if isinstance(node, ast.stmt | ast.ExceptHandler):
            outline.lines[number] = Line(
                name,
                last=number if hasattr(node, "body") else node.end_lineno or number,
                binds_first=isinstance(node, _HEADERS),
                is_countable=number not in uncountable,
            )
    for node in nodes:
        outline.lines.setdefault(getattr(node, "lineno", 0), Line(name))
