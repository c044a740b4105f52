"""What a source file says about its lines: which function and statement each belongs to."""

import ast
from dataclasses import dataclass, field

from agentdb.source.syntax import functions_in, own_nodes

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


def outline_of(source: str) -> Outline:
    outline = Outline()
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return outline
    # Outer functions go first, so that an inner one has the last word on its own lines.
    for node, name in [(tree, MODULE), *reversed(list(functions_in(tree)))]:
        uses = outline.uses[name] = {}
        nodes = list(own_nodes(node))  # type: ignore[arg-type]
        counted = {each.lineno for each in nodes if isinstance(each, ast.NamedExpr)}
        for each in nodes:
            number = getattr(each, "lineno", 0)
            if used := getattr(each, "id", None) or getattr(each, "attr", None):
                uses.setdefault(used, []).append(number)
            if isinstance(each, ast.stmt | ast.ExceptHandler):
                last = number if hasattr(each, "body") else each.end_lineno or number
                is_header = isinstance(each, _HEADERS)
                outline.lines[number] = Line(name, last, False, is_header, number not in counted)
        for each in nodes:
            outline.lines.setdefault(getattr(each, "lineno", 0), Line(name))
        if not isinstance(node, ast.Module):
            outline.lines[node.lineno] = Line(name, node.lineno, True, True, True)
    return outline
