"""A run's source files as they were, beside the same files as they are now.

Recorded steps and values refer to the lines of the old text. The file may have been edited since,
so a line is mapped from one text to the other before it is used.
"""

from functools import cache
from importlib.util import decode_source
from pathlib import Path

from agentdb.core.events import SOURCE
from agentdb.source.lines import LineMap
from agentdb.store.recording import Recording


def recorded_sources(recording: Recording) -> dict[str, str]:
    return {event.file or "": recording.store.value(event) for event in recording.events(SOURCE)}


class Sources:
    def __init__(self, recording: Recording, root: Path) -> None:
        self.root = root
        self.recorded = recorded_sources(recording)
        self.today = cache(self._today)
        self.forward = cache(self._forward)

    def _today(self, file: str) -> str:
        """Empty if the file is gone."""
        try:
            return decode_source((self.root / file).read_bytes())
        except (OSError, SyntaxError, ValueError):
            return ""

    def _forward(self, file: str) -> LineMap:
        """From a file's recorded lines to today's."""
        return LineMap(self.recorded.get(file, self.today(file)), self.today(file))

    def line_then(self, file: str, line: int) -> int:
        return LineMap(self.today(file), self.recorded.get(file, "")).nearest(line)
