"""A file's text: its functions and statements, and where its lines are after an edit."""

import re
from importlib.util import decode_source
from pathlib import Path
from typing import Self

from agentdb.analysis.annotations.files import Execution
from agentdb.core.records.looking import SourceText
from agentdb.core.redaction import PLACEHOLDER
from agentdb.source.blocks import Definition, definitions_around, definitions_in, long_statements_in
from agentdb.source.lines import LineMap, split_lines
from agentdb.store.reading import records_of
from agentdb.store.store import Store


def read_source_file(file: Path) -> str | None:
    try:
        return decode_source(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = split_lines(text)
        self._code = "\n".join(self.lines)  # without the byte order mark that an editor may keep

    @classmethod
    def read(cls, store: Store, execution: Execution) -> Self:
        sources = records_of(store, execution.run_id, SourceText)
        latest = [each for each in sources if each.file == execution.name][-1]
        return cls(str(store.value(latest)))

    def lines_in(self, text: str) -> dict[int, int]:
        """Where each line is in `text`. The lines of a statement that changed are left out."""
        numbers = range(1, len(self.lines) + 1)
        if text == self.text:
            return {line: line for line in numbers}
        lines = LineMap(self.text, self._with_placeholders(text))
        moved = {line: now for line in numbers if (now := lines.exact(line))}
        for span in long_statements_in(self._code):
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

    @property
    def definitions(self) -> tuple[Definition, ...]:
        return definitions_in(self._code)

    def definitions_at(self, line: int) -> list[Definition]:
        """Return the functions and classes that hold a line, innermost first."""
        return definitions_around(self._code, line)
