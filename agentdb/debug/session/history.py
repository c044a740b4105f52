"""A recorded run as a sequence of points to stand at, read from the store alone.

A point is the moment before a step, before a statement whose values were recorded, or a checkpoint.
"""

import json
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any

from agentdb.core import events as kinds
from agentdb.core.events import Event
from agentdb.debug.session.outline import MODULE, Outline, outline_of
from agentdb.runtime.scope import Frame
from agentdb.store.recording import Recording
from agentdb.store.sources import recorded_sources

Stack = tuple[Frame, ...]


@dataclass(slots=True)
class Point:
    kind: str  # line, raise, step, label, breakpoint, stop or end
    stack: Stack  # innermost first
    # As `fork --at` would take it, with a line as it was recorded. None if nothing names it.
    position: str | None
    latest: int  # the latest step that had started
    seq: int  # the events before this one had been written
    known: int  # how many values had been recorded
    is_entry: bool = False  # of a function


def parse_stack(event: Event) -> Stack:
    frames = []
    for text in event.data.get("stack", ()):
        place, _, function = text.rpartition(" ")
        file, _, line = place.rpartition(":")
        frames.append(Frame(file, int(line) if line.isdecimal() else 0, function))
    return tuple(frames) or ((Frame(event.file, event.line or 0, MODULE),) if event.file else ())


class History:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.sources = recorded_sources(recording)
        self.points: list[Point] = []
        self._outline = cache(self._outline_of)
        # For each function, each name's values in order, and when each call of it began.
        self._values: dict[tuple[str, str], dict[str, list[tuple[int, str]]]] = defaultdict(dict)
        self._calls: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._known = 0
        self._stack: Stack = ()
        self._latest = 0
        # The lines that are part of a step's stack, until their own values arrive.
        self._under_way: set[tuple[str, int]] = set()
        self._failures: Counter[tuple[str, int]] = Counter()
        self._also: dict[str | None, int] = {}
        self._read()
        self.by_position = {p.position: n for n, p in enumerate(self.points) if p.position}
        self.by_position |= {name: index for name, index in self._also.items() if name}

    def _outline_of(self, file: str) -> Outline:
        return outline_of(self.sources.get(file, ""))

    def _read(self) -> None:
        events = self.recording.events(kinds.STEP_STARTED, kinds.LINES, kinds.CHECKPOINT)
        passes: Counter[str] = Counter()
        for is_lines, group in groupby(events, lambda event: event.kind == kinds.LINES):
            if is_lines:
                self._read_lines(list(group))
                continue
            for event in group:
                self._stack = stack = parse_stack(event)
                if event.kind == kinds.STEP_STARTED:
                    self._add("step", str(event.step), event.seq)
                    self._latest = max(self._latest, event.step or 0)
                    self._under_way.update(frame[:2] for frame in stack)
                    continue
                self._read_checkpoint(event)
                is_named = event.type != "breakpoint"
                passes[event.name or ""] += is_named
                position = f"{event.name}#{passes[event.name or '']}" if is_named else None
                if event.type == "stop" and self._is_at_last_point(event):
                    earlier = self.points.pop()
                    self._also[earlier.position] = len(self.points)
                    position = earlier.position if earlier.kind == "stop" else position
                    self._also[f"{event.name}#{passes[event.name or '']}"] = len(self.points)
                self._add(event.type or "label", position, event.seq)
        self._stack = self._stack[-1:]
        self._add("end", None, 2**62)

    def _is_at_last_point(self, stop: Event) -> bool:
        """A stop is one point with the breakpoint that caused it, and any label given there."""
        last = self.points[-1] if self.points else None
        if last is None or last.stack[:1] != self._stack[:1]:
            return False
        is_label = "reason" not in stop.data
        return last.kind == "stop" if is_label else last.kind == "breakpoint" or last.is_entry

    def _add(self, kind: str, position: str | None, seq: int, is_entry: bool = False) -> None:
        point = Point(kind, self._stack, position, self._latest, seq, self._known, is_entry)
        self.points.append(point)

    def _read_checkpoint(self, event: Event) -> None:
        found = self.recording.store.value(event)
        for name, value in found.items() if self._stack and isinstance(found, dict) else ():
            whole = event.type == "breakpoint"
            self._learn(self._stack[0], name, json.dumps(value)[:200] if whole else str(value))

    def _learn(self, frame: Frame, name: str, preview: str) -> None:
        self._values[frame.file, frame.function].setdefault(name, []).append((self._known, preview))
        self._known += 1

    def _read_lines(self, events: list[Event]) -> None:
        entries = ((event, value) for event in events for value in event.data["values"])
        ordered = sorted(entries, key=lambda entry: entry[1][4])
        for (file, line, hit), group in groupby(ordered, lambda e: (e[0].file, e[1][0], e[1][2])):
            found = list(group)
            self._read_hit(file or "", line, hit, found[0][0].seq, [value for _, value in found])

    def _read_hit(self, file: str, line: int, hit: int, seq: int, values: list[Any]) -> None:
        about, names = self._outline(file).at(line), [value[1] for value in values]
        frame, raised = Frame(file, line, about.function), "raise" in names
        is_entry = about.is_entry and not raised
        self._stack = self._entering(frame) if is_entry else self._within(frame)
        if is_entry:
            self._calls[file, about.function].append(self._known)
            self._known += 1
        self._failures[file, line] += raised
        place = f"{file}:{line}#{hit + self._failures[file, line]}"

        # A statement that made a step has that step's point, and a stop has its own.
        spanned = {(file, number) for number in range(line, max(about.last, line) + 1)}
        last = self.points[-1] if self.points else None
        stopped_here = last and last.kind == "stop" and last.stack[:1] == (frame,)
        has_point = raised or not (spanned & self._under_way or stopped_here)
        self._under_way -= spanned
        is_after = about.binds_first or raised
        if has_point and not is_after:
            self._add("line", place if about.is_countable else None, seq)
        for _, name, _, preview, _ in values:
            if name:
                self._learn(frame, name, preview)
        if has_point and is_after:
            self._add("raise" if raised else "line", None if raised else place, seq, is_entry)
        if "return" in names:
            self._stack = self._stack[1:]

    def _within(self, frame: Frame) -> Stack:
        for depth, outer in enumerate(self._stack):
            if outer[::2] == frame[::2]:
                return (frame, *self._stack[depth + 1 :])
        return (frame,) if frame.function == MODULE else self._entering(frame)

    def _entering(self, frame: Frame) -> Stack:
        """Returns are not recorded, so the caller is the nearest function that names this one."""
        name, stack = frame.function.rpartition(".")[2], self._stack
        after_step = bool(self.points) and self.points[-1].kind == "step"
        for depth, outer in enumerate(() if after_step else stack):
            if lines := self._outline(outer.file).uses.get(outer.function, {}).get(name):
                line = min((each for each in lines if each >= outer.line), default=min(lines))
                return (frame, outer._replace(line=line), *stack[depth + 1 :])
        return (frame, *(outer for outer in stack if outer[::2] != frame[::2]))

    def variables(self, point: Point, file: str, function: str) -> Iterator[tuple[str, str]]:
        """The latest preview of each, in the latest call of the function."""
        calls = self._calls.get((file, function), [])
        nth = bisect_right(calls, point.known - 1)
        began = calls[nth - 1] if nth else 0
        for name, values in self._values.get((file, function), {}).items():
            nth = bisect_right(values, point.known - 1, key=lambda value: value[0])
            if nth and values[nth - 1][0] >= began:
                yield name, values[nth - 1][1]
