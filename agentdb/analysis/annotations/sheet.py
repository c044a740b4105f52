"""One file in one run. Its line numbers are those of the text that ran."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from agentdb.analysis.annotations.source import Source
from agentdb.analysis.annotations.trace import Call, Trace, Values
from agentdb.core.events import Event


class Sheet:
    def __init__(
        self, trace: Trace, name: str, source: Source, values: Values, other: "Sheet | None" = None
    ) -> None:
        """`other` is the same file in the run to compare with."""
        self.trace, self.name, self.source, self.values = trace, name, source, values
        self.other = other
        self.calls: dict[int, list[Call]] = dict(trace.calls_at.get(name, {}))
        self.guards = self._by_line(trace.guards.values())
        self.marks = self._by_line(trace.marks)

    def _by_line(self, events: Iterable[Event]) -> dict[int, list[Event]]:
        found = defaultdict(list)
        for event in events:
            if event.file == self.name and event.line:
                found[event.line].append(event)
        return dict(found)

    @cached_property
    def from_other(self) -> dict[int, int]:
        """The other run's lines to these. The two may have executed different versions."""
        return self.other.source.lines_in(self.source.text) if self.other else {}

    @cached_property
    def to_other(self) -> dict[int, int]:
        return {ours: theirs for theirs, ours in self.from_other.items()}

    @property
    def other_label(self) -> str:
        if self.other is None:
            return ""
        theirs = self.other.trace
        return theirs.run_id[:6] if theirs.name == self.trace.name else theirs.short_label

    def own_calls(self, line: int) -> list[Call]:
        """The steps that a line started itself, and not through a function of the project."""
        calls = self.calls.get(line, ())
        return [call for call in calls if call.line == line and call.file == self.name]
