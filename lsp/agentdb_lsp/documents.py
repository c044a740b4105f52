"""A document at one moment, and LSP's way of counting in it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lsprotocol import types
from pygls.workspace import PositionCodec

from agentdb.source.lines import split_lines


@dataclass(frozen=True)
class Document:
    """Its methods take the library's lines, which count from 1."""

    uri: str
    path: Path
    text: str
    version: int | None
    codec: PositionCodec

    @cached_property
    def lines(self) -> list[str]:
        # Not pygls's lines, which also end at a form feed or U+2028.
        return split_lines(self.text)

    def end_of(self, line: int) -> types.Position:
        return types.Position(line - 1, self.codec.client_num_units(self.lines[line - 1]))

    def range_of(self, line: int) -> types.Range:
        """Without its indentation."""
        text = self.lines[line - 1]
        indent = self.codec.client_num_units(text.removesuffix(text.lstrip()))
        return types.Range(types.Position(line - 1, indent), self.end_of(line))

    def column_of(self, position: types.Position) -> int:
        """In characters, from 0."""
        text = self.lines[position.line] if position.line < len(self.lines) else ""
        if position.character >= self.codec.client_num_units(text):
            return len(text)
        return self.codec.position_from_client_units(self.lines, position).character
