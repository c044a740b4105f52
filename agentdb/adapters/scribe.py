"""What an adapter's program does, as the events that a Python program would have left."""

import re
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from typing import Any, Final

from agentdb.adapters.view import View, as_data
from agentdb.core.errors import Refused
from agentdb.core.events import CHECKPOINT, LINES, LOG, Event
from agentdb.core.frames import stack_text
from agentdb.core.preview import WIDTH
from agentdb.core.text import shorten, storable
from agentdb.core.values import to_json
from agentdb.runtime.probes.breakpoints import MAX_RECORDED
from agentdb.runtime.run.recorder import Recorder
from agentdb.source.lines import split_lines
from agentdb.store.breakpoints import Breakpoint
from agentdb.system.remarks import say

MOST_OUTPUT: Final = 10_000  # lines of it that become events
_LONGEST_LINE: Final = 65_536


class Scribe:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sources: dict[str, list[str]] = {}
        self._arrivals: Counter[object] = Counter()
        self._kept: Counter[object] = Counter()
        self._ordinals = count(1)
        self._unfinished: dict[str, str] = {}

    def _has_room(self, key: object, most: int, what: str) -> bool:
        self._kept[key] += 1
        if self._kept[key] == most + 1:
            self._recorder.journal.warn(f"Only {most:,} {what} are kept.")
        return self._kept[key] <= most

    def arrived(self, view: View) -> None:
        self._arrivals[view.stack[0][:2] if view.stack else None] += 1
        for file in {frame.file for frame in view.stack} - self._sources.keys():
            self._sources[file] = []
            if self._recorder.run.project.name_of(
                str(path := self._recorder.run.project.root / file)
            ):
                with suppress(OSError):
                    self._sources[file] = split_lines(text := path.read_text(errors="replace"))
                    self._recorder.journal.record_source(file, text)

    def locals_of(self, view: View) -> dict[str, str]:
        with suppress(Refused):
            return {each["name"]: each["value"] for each in view.variables()}
        return {}

    def values(self, view: View, found: dict[str, str]) -> None:
        """As they are just before the line runs. Those that it names come first."""
        if not view.stack or not (lines := self._sources[view.stack[0].file]):
            return
        file, line, _ = view.stack[0]
        here = re.findall(r"\w+", text := "".join(lines[line - 1 : line]))
        # Until its declaration has run, a C variable holds whatever was in that memory.
        above = set(re.findall(r"\w+", " ".join(lines[: line - 1])))
        declared = re.findall(r"\b(?!else\b|do\b)\w+[ *]+(\w+)(?:\[\w*\])* *=(?!=)", text)
        names = [name for name in found if name in above and name not in declared]
        hit = self._arrivals[file, line]
        values = [
            [line, name, hit, shorten(found[name], WIDTH), next(self._ordinals)]
            for name in sorted(names, key=lambda name: name not in here)
        ]
        if values:
            self._recorder.journal.record(Event(LINES, step=0, file=file, data={"values": values}))

    def hit(self, view: View, found: dict[str, str], wanted: Breakpoint, hit: int) -> None:
        if not self._has_room(wanted, MAX_RECORDED, f"hits of the breakpoint at {wanted.place}"):
            return
        if wanted.log is None:
            event = self._checkpoint(view, "breakpoint", wanted.place, hit)
            event.value = to_json({name: as_data(shown) for name, shown in found.items()})
        else:
            text = storable(self._recorder.redactor.text(view.fill(wanted.log)))
            event = self._event(view, LOG, text=text, hit=hit)
            say(f"{event.file}:{event.line}: {text}")
        event.number = wanted.id or None
        self._recorder.journal.record(event)

    def stop(self, view: View, found: dict[str, str], label: str, **data: Any) -> None:
        self._recorder.moments.labels[label] += 1
        event = self._checkpoint(view, "stop", label, self._recorder.moments.labels[label], **data)
        event.value = to_json({name: shorten(shown, 200) for name, shown in found.items()})
        self._recorder.journal.record(event)

    def _checkpoint(self, view: View, kind: str, label: str, hit: int, **data: Any) -> Event:
        # A stored frame's function is its last word, and a C++ signature has several.
        stack = [each._replace(function=each.function.replace(" ", "\xa0")) for each in view.stack]
        event = self._event(view, CHECKPOINT, stack=stack_text(stack), hit=hit, **data)
        event.type, event.name = kind, label
        return event

    def _event(self, view: View, kind: str, **data: Any) -> Event:
        event = Event(kind, time.time(), 0, data=data)
        if view.stack:
            event.file, event.line, _ = view.stack[0]
        return event

    def output(self, stream: str, text: str) -> None:
        """A line at a time, so that a secret is seen whole."""
        sys.stderr.write(text)
        sys.stderr.flush()
        *lines, rest = (self._unfinished.pop(stream, "") + text).split("\n")
        self._unfinished[stream] = rest[:_LONGEST_LINE]
        for line in lines:
            self._line(stream, line)

    def _line(self, stream: str, text: str) -> None:
        if self._has_room(None, MOST_OUTPUT, "lines of output"):
            data = {"text": storable(text.rstrip("\r"))}
            self._recorder.journal.record(Event(LOG, time.time(), 0, name=stream, data=data))

    def flush(self) -> None:
        for stream, rest in self._unfinished.items():
            if rest:
                self._line(stream, rest)
