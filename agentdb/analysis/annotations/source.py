"""A file's text: its functions and statements, and where its lines are after an edit."""

import ast
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import Self

from agentdb.analysis.annotations.files import Execution
from agentdb.core.events import SOURCE
from agentdb.core.redaction import PLACEHOLDER
from agentdb.source.lines import LineMap, split_lines
from agentdb.store.store import Store


@dataclass(frozen=True)
class Scope:
    """A function or a class."""

    name: str  # qualified
    lines: range
    is_class: bool


def read_source_file(file: Path) -> str | None:
    try:
        return decode_source(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = split_lines(text)

    @classmethod
    def read(cls, store: Store, execution: Execution) -> Self:
        events = store.events(execution.run_id, SOURCE)
        return cls(str(store.value([e for e in events if e.file == execution.name][-1])))

    def lines_in(self, text: str) -> dict[int, int]:
        """Where each line is in `text`. The lines of a statement that changed are left out."""
        numbers = range(1, len(self.lines) + 1)
        if text == self.text:
            return {line: line for line in numbers}
        lines = LineMap(self.text, self._with_placeholders(text))
        moved = {line: now for line in numbers if (now := lines.exact(line))}
        for span in self._long_statements:
            if len({moved[line] - line if line in moved else None for line in span}) > 1:
                for line in span:
                    moved.pop(line, None)
        return moved

    def _with_placeholders(self, text: str) -> str:
        """A line that holds a secret was recorded without it, and has not changed for that."""
        lines = split_lines(text)
        for recorded in filter(PLACEHOLDER.search, self.lines):
            pieces = PLACEHOLDER.split(recorded.strip())[:: PLACEHOLDER.groups + 1]
            pattern = re.compile(f"{re.escape(pieces[0])}.+{re.escape(pieces[-1])}")
            if pieces[0] or pieces[-1]:
                lines = [
                    recorded
                    if pattern.fullmatch(line.strip()) and all(piece in line for piece in pieces)
                    else line
                    for line in lines
                ]
        return "\n".join(lines)

    @cached_property
    def _tree(self) -> ast.Module:
        try:
            return ast.parse("\n".join(self.lines))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])

    @cached_property
    def _long_statements(self) -> list[range]:
        """The lines of each statement, or of each block's head, that takes more than one."""
        spans = []
        for node in ast.walk(self._tree):
            if isinstance(node, ast.stmt):
                last = _last_line_of_head(node)
                spans += [range(node.lineno, last + 1)] * (last > node.lineno)
        return spans

    @cached_property
    def scopes(self) -> list[Scope]:
        """Each comes after those that enclose it."""
        found = []
        pending: list[tuple[ast.AST, str]] = [(self._tree, "")]
        for node, prefix in pending:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                found.append(Scope(prefix + node.name, lines, isinstance(node, ast.ClassDef)))
                prefix += f"{node.name}."
            children = ast.iter_child_nodes(node)
            pending += [(child, prefix) for child in children if not isinstance(child, ast.expr)]
        return found

    def scopes_at(self, line: int) -> list[Scope]:
        """Innermost first."""
        return [scope for scope in reversed(self.scopes) if line in scope.lines]


def _last_line_of_head(statement: ast.stmt) -> int:
    if not hasattr(statement, "body") and not isinstance(statement, ast.Match):
        return statement.end_lineno or statement.lineno
    blocks = ast.stmt | ast.ExceptHandler | ast.match_case
    head = (child for child in ast.iter_child_nodes(statement) if not isinstance(child, blocks))
    return max((getattr(n, "end_lineno", 0) for part in head for n in ast.walk(part)), default=0)
