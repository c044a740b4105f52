"""What an adapter's program does, as the events that a Python program would have left."""

import re
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from typing import Final

from agentdb.adapters.view import View, as_data
from agentdb.core.errors import Refused
from agentdb.core.frames import stack_text
from agentdb.core.preview import WIDTH
from agentdb.core.records.base import BetweenSteps
from agentdb.core.records.looking import Checkpoint, LineValues, Log, Move
from agentdb.core.text import shorten, storable
from agentdb.core.values import to_json
from agentdb.runtime.probes.breakpoints import MAX_RECORDED
from agentdb.runtime.run.recorder import Recorder
from agentdb.source.lines import split_lines
from agentdb.store.breakpoints import Breakpoint
from agentdb.system.remarks import say

MOST_OUTPUT: Final = 10_000  # lines of it that become events
_LONGEST_LINE: Final = 65_536


def _place(record: BetweenSteps, view: View) -> None:
    """Give a record the present time, and the line at which the program stands."""
    record.at = time.time()
    if view.stack:
        record.file, record.line, _ = view.stack[0]


def _checkpoint(view: View, kind: str, label: str, hit: int) -> Checkpoint:
    # A stored frame's function is its last word, and a C++ signature has several.
    stack = [each._replace(function=each.function.replace(" ", "\xa0")) for each in view.stack]
    checkpoint = Checkpoint(kind=kind, label=label, stack=stack_text(stack), hit=hit)
    _place(checkpoint, view)
    return checkpoint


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
        text = "".join(lines[line - 1 : line])
        here = re.findall(r"\w+", text)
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
            self._record(LineValues(file=file, values=values))

    def hit(self, view: View, found: dict[str, str], wanted: Breakpoint, hit: int) -> None:
        if not self._has_room(wanted, MAX_RECORDED, f"hits of the breakpoint at {wanted.place}"):
            return
        record: Checkpoint | Log
        if wanted.log is None:
            record = _checkpoint(view, "breakpoint", wanted.place, hit)
            record.value = to_json({name: as_data(shown) for name, shown in found.items()})
        else:
            text = storable(self._recorder.redactor.text(view.fill(wanted.log)))
            record = Log(text=text, hit=hit)
            _place(record, view)
            say(f"{record.file}:{record.line}: {text}")
        record.breakpoint = wanted.id or None
        self._record(record)

    def stop(
        self, view: View, found: dict[str, str], label: str, reason: str | None = None
    ) -> None:
        """A stop that a person labelled has no `reason`."""
        labels = self._recorder.moments.labels
        labels[label] += 1
        checkpoint = _checkpoint(view, "stop", label, labels[label])
        checkpoint.reason = reason
        checkpoint.value = to_json({name: shorten(shown, 200) for name, shown in found.items()})
        self._record(checkpoint)

    def move(self, verb: str, by: str) -> None:
        self._record(Move(at=time.time(), verb=verb, by=by))

    def _record(self, record: BetweenSteps) -> None:
        record.latest_step = 0  # such a program has no steps
        self._recorder.journal.record(record.to_event())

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
            self._record(Log(at=time.time(), stream=stream, text=storable(text.rstrip("\r"))))

    def flush(self) -> None:
        for stream, rest in self._unfinished.items():
            if rest:
                self._line(stream, rest)
