"""Letting generated code call Python objects without giving them names.

An object goes into the syntax tree as a marker string, and takes the marker's place among the
code's constants after compiling. The program's globals, locals and builtins stay as they were.
"""

import ast
from types import CodeType
from typing import Any

_MARKER = "\0agentdb site "


class Sites:
    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}

    def add(self, site: Any) -> "Site":
        marker = f"{_MARKER}{len(self._objects)}"
        self._objects[marker] = site
        return Site(marker)

    def link(self, code: CodeType) -> CodeType:
        return code.replace(co_consts=tuple(map(self._linked, code.co_consts)))

    def _linked(self, constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return self.link(constant)
        return self._objects.get(constant, constant) if type(constant) is str else constant


class Site:
    """Builds the expressions that reach one object."""

    def __init__(self, marker: str) -> None:
        self._marker = marker

    def itself(self) -> ast.expr:
        return ast.Constant(self._marker)

    def get(self, name: str) -> ast.expr:
        return ast.Attribute(self.itself(), name, ast.Load())

    def call(self, name: str, *args: ast.expr) -> ast.expr:
        return ast.Call(self.get(name), list(args), [])

    def around(self, name: str, value: ast.expr) -> ast.expr:
        """`site.name(value)`, standing where `value` stood."""
        return ast.copy_location(self.call(name, value), value)


def on_line(node: ast.stmt, line: int) -> ast.stmt:
    """Place a generated statement. Its parts follow when missing locations are filled in."""
    node.lineno = node.end_lineno = line
    node.col_offset = node.end_col_offset = -1  # no columns, so a traceback draws no carets
    return node
