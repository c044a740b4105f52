"""The stretches of lines that a file's functions, classes, loops and statements take up."""

import ast
from functools import lru_cache
from typing import NamedTuple

from agentdb.source.parsing import tree_of

Loop = ast.For | ast.AsyncFor | ast.While


class Definition(NamedTuple):
    """A function or a class."""

    name: str  # qualified, as in `Shop.refund`
    lines: range
    is_class: bool


def lines_of(statement: ast.stmt) -> range:
    """Return the numbers of a statement's lines, with its body but without its decorators."""
    return range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)


@lru_cache(maxsize=32)
def definitions_in(source: str) -> tuple[Definition, ...]:
    """Return a file's functions and classes, each after those that enclose it."""
    found = []
    pending: list[tuple[ast.AST, str]] = [(tree_of(source), "")]
    for node, prefix in pending:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            is_class = isinstance(node, ast.ClassDef)
            found.append(Definition(prefix + node.name, lines_of(node), is_class))
            prefix += f"{node.name}."
        children = ast.iter_child_nodes(node)
        pending += [(child, prefix) for child in children if not isinstance(child, ast.expr)]
    return tuple(found)


def definitions_around(source: str, line: int) -> list[Definition]:
    """Return the functions and classes that hold a line, innermost first."""
    return [each for each in reversed(definitions_in(source)) if line in each.lines]


@lru_cache(maxsize=32)
def loops_in(source: str) -> tuple[Loop, ...]:
    """Return a file's loops, each after those that enclose it."""
    return tuple(node for node in ast.walk(tree_of(source)) if isinstance(node, Loop))


@lru_cache(maxsize=32)
def long_statements_in(source: str) -> tuple[range, ...]:
    """Return the lines of each statement, or of each block's head, that takes more than one."""
    statements = (node for node in ast.walk(tree_of(source)) if isinstance(node, ast.stmt))
    heads = (range(each.lineno, _last_line_of_head(each) + 1) for each in statements)
    return tuple(lines for lines in heads if len(lines) > 1)


def _last_line_of_head(statement: ast.stmt) -> int:
    if not hasattr(statement, "body") and not isinstance(statement, ast.Match):
        return statement.end_lineno or statement.lineno
    blocks = ast.stmt | ast.ExceptHandler | ast.match_case
    head = (child for child in ast.iter_child_nodes(statement) if not isinstance(child, blocks))
    nodes = (node for part in head for node in ast.walk(part))
    return max((getattr(node, "end_lineno", 0) for node in nodes), default=0)
