"""Passing references that may be to the clock, `random` or `uuid` through a `ReadingSite`.

    time.time()                     SITE.of(time.time)()
    field(default_factory=uuid4)    field(default_factory=SITE.of(uuid4))

Only a reference that is called, kept or handed on is passed, and not one that is compared, say.
"""

import ast

from agentdb.runtime.hooks.timing.readings import MODULES, NAMES, ReadingSite
from agentdb.runtime.probes.sites import Sites
from agentdb.source.syntax import Function, is_compiled

_HOLDS_A_REFERENCE: dict[type[ast.AST], tuple[str, ...]] = {
    ast.Call: ("func", "args"),
    ast.keyword: ("value",),
    ast.Assign: ("value",),
    ast.AnnAssign: ("value",),
    ast.Return: ("value",),
    ast.BoolOp: ("values",),
    ast.IfExp: ("body", "orelse"),
    ast.Dict: ("values",),
    ast.arguments: ("defaults", "kw_defaults"),
}
# Under `from __future__ import annotations` these are kept as text.
_ANNOTATIONS = ("annotation", "returns")


def add_readings(tree: ast.Module, sites: Sites, names: frozenset[str] = NAMES) -> list[str]:
    """Pass each reference with one of these names. Returns the function that each stands in."""
    adder = _Adder(sites, names)
    adder.visit(tree)
    return adder.functions


class _Adder:
    def __init__(self, sites: Sites, names: frozenset[str]) -> None:
        self._sites = sites
        self._names = names
        self.functions: list[str] = []
        self._imported: set[str] = set()

    def visit(self, tree: ast.Module) -> None:
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    if alias.name == "*" and node.module in MODULES:
                        self._imported |= self._names
                    elif alias.name in self._names:
                        self._imported.add(alias.asname or alias.name)
        pending: list[tuple[ast.AST, str]] = [(tree, "")]
        while pending:
            node, function = pending.pop()
            if isinstance(node, Function) and is_compiled(node):
                continue
            if isinstance(node, Function | ast.ClassDef):
                function = f"{function}.{node.name}".lstrip(".")
            for name, value in ast.iter_fields(node):
                if name not in _ANNOTATIONS:
                    children = value if isinstance(value, list) else [value]
                    pending += ((each, function) for each in children if isinstance(each, ast.AST))
            for field in _HOLDS_A_REFERENCE.get(type(node), ()):
                if isinstance(held := getattr(node, field), list):
                    held[:] = [self._passed(each, function) for each in held]
                else:
                    setattr(node, field, self._passed(held, function))

    def _passed(self, node: ast.expr, function: str) -> ast.expr:
        # A method call over several lines is reported at its last, which must not change.
        if (
            isinstance(node, ast.Attribute)
            and node.attr in self._names
            and node.lineno == node.end_lineno
        ) or (isinstance(node, ast.Name) and node.id in self._imported):
            self.functions.append(function)
            return self._sites.add(ReadingSite(function)).around("of", node)
        return node
