"""Breakpoints in a recording: `run_to_breakpoint` moves a session to the next one, either way.

A condition is evaluated on the recorded previews where they leave no doubt of the values. Otherwise
it takes a replay. If it cannot be decided at all, the session stops and says why, because passing
over a hit would be silently wrong.
"""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Sequence
from copy import copy
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Final

from agentdb.config import project_root
from agentdb.core.errors import AgentdbError, Refused
from agentdb.core.records.looking import LineValues
from agentdb.core.records.repeating import EditMade
from agentdb.core.redaction import PLACEHOLDER
from agentdb.core.templates import parse_template
from agentdb.core.values import JsonObject
from agentdb.debug.history import Point
from agentdb.debug.iterations import Pass, Passes
from agentdb.debug.past import Past
from agentdb.debug.session import Session
from agentdb.protocol.hits import FIRST
from agentdb.source.outline import MODULE
from agentdb.store.breakpoints import Breakpoint, check_breakpoint, hit_test
from agentdb.store.recording import Recording

MOST_REPLAYS: Final = 20  # in one move
_PURE = "abs all any bool float int isinstance len max min repr round sorted str sum tuple"
_BUILTINS: Final = {name: getattr(builtins, name) for name in _PURE.split()}
_INTERLEAVES = re.compile(r"\b(?:async|yield|threading|concurrent)\b")


def run_to_breakpoint(
    session: Session, breakpoints: Sequence[Breakpoint], direction: int
) -> JsonObject:
    """Through the recording, 1 forward or -1 back, and as far as it goes if none is hit.

    Returns `where`, with `hit` (the ids of those that it stopped for), `logs` (the file, line and
    text of each logpoint passed) and `remarks`, which the user must be shown.
    """
    if (recording := session.recording()) is None:
        raise Refused("Nothing of this run has been recorded.")
    matcher = Matcher(session.past or Past(recording, session.options), breakpoints)
    where = session.seek(matcher, direction)
    return where | {"hit": matcher.hit, "logs": matcher.logs, "remarks": list(matcher.remarks)}


def root_of(recording: Recording) -> Path:
    """Where the run's files are today. A project may have been moved with its store."""
    started, folder = recording.started, recording.store.path.absolute().parent
    root = Path(started.root or project_root(Path.cwd()))
    store_was_in_root = started.store and Path(started.store).parent == root / folder.name
    return folder.parent if store_was_in_root else root


def _key(point: Point) -> object:
    return point.kind, point.seq, point.known, point.position, point.stack[:1]


class Matcher:
    """What `Session.seek` takes, for one move. A condition that cannot be decided stops it."""

    def __init__(self, past: Past, breakpoints: Sequence[Breakpoint]) -> None:
        self.hit: list[int] = []
        self.logs: list[JsonObject] = []
        self.remarks: dict[str, None] = {}
        self._past, self._replays = past, 0
        self._passes = Passes(past.history, root_of(past.recording))
        self._holds = cache(self._condition_holds)
        self._at: dict[object, list[tuple[Breakpoint, list[Pass], int]]] = {}
        for wanted in breakpoints:
            check_breakpoint(wanted)
            passes, _, remark = self._passes.of(wanted)
            if remark:
                self.remarks[f"{wanted.place}: {remark}"] = None
            if passes and (lost := passes[-1].nth - len(passes)) > 0:
                text = f"{lost:,} of its {passes[-1].nth:,} passes were not kept, and are skipped."
                self.remarks[f"{wanted.place}: {text}"] = None
            for n, each in enumerate(passes):
                key = _key(past.history.points[each.at])
                self._at.setdefault(key, []).append((wanted, passes, n))

    def __call__(self, point: Point) -> bool:
        for wanted, passes, n in self._at.get(_key(point), ()):
            try:
                if not self._is_hit(wanted, passes, n):
                    continue
                if wanted.log is not None:
                    file, line, _ = point.stack[passes[n].frame]
                    text = self._value(_as_expression(wanted.log), passes[n])
                    self.logs.append({"file": file, "line": line, "text": str(text)})
            except AgentdbError as error:
                what = "Stopped, as its condition" if wanted.log is None else "Its text"
                self.remarks[f"{wanted.place}: {what} could not be evaluated. {error}"] = None
            if wanted.log is None:
                self.hit.append(wanted.id)
        return bool(self.hit)

    def _is_hit(self, wanted: Breakpoint, passes: list[Pass], n: int) -> bool:
        condition, counts = wanted.condition, hit_test(wanted.hits)
        if not condition:
            return counts(passes[n].nth)
        if not self._holds(condition, passes[n]):
            return False
        if wanted.hits is None:
            return True
        if passes[n].nth > n + 1:
            raise Refused("How often it had held is not known, as not every pass was kept.")
        return counts(sum(self._holds(condition, each) for each in passes[: n + 1]))

    def _condition_holds(self, condition: str, at: Pass) -> bool:
        return bool(self._value(f"not not ({condition.strip()}\n)", at))

    def _value(self, expression: str, at: Pass) -> Any:
        if self._past.recording.started.adapter:
            raise Refused("A run that was recorded through an adapter cannot be replayed.")
        tree = ast.parse(expression, mode="eval")
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if (known := self._literals(used, at)) is not None:
            try:
                return eval(compile(tree, "<breakpoint>", "eval"), {"__builtins__": {}, **known})
            except Exception as error:
                raise Refused(f"It raised {type(error).__name__}: {error}") from None
        if (replays := self._replays + 1) > MOST_REPLAYS:
            raise Refused(f"It takes a replay each time, and a move makes at most {MOST_REPLAYS}.")
        self._replays, there = replays, copy(self._past)
        there.go(at.at)
        return there.evaluate(expression, at.frame)["value"]

    def _literals(self, names: set[str], at: Pass) -> JsonObject | None:
        """The values of these names, if the previews leave no doubt of them."""
        history = self._past.history
        point = history.points[at.at]
        file, line, function = point.stack[at.frame]
        source, uses = history.sources.get(file, ""), history.outline(file).uses
        # Where calls of a function overlap, which of them a preview belongs to is inferred.
        is_recursive = function.rpartition(".")[2] in uses.get(function, {})
        overlaps = function != MODULE and (is_recursive or _INTERLEAVES.search(source))
        previews = dict(history.variables(point, point.invocations[at.frame]))
        found = {name: _BUILTINS[name] for name in names - previews.keys() if name in _BUILTINS}
        for name in names - found.keys():
            shared = re.search(rf"\b(?:global|nonlocal|del)\b.*\b{name}\b", source)
            if (
                overlaps
                or shared
                or self._is_edited
                or {(file, name), (file, line)} & self._crowded
            ):
                return None
            try:
                found[name] = value = ast.literal_eval(text := previews.get(name, ""))
                hash(value)  # what can change in place may have, under another name
            except (SyntaxError, ValueError, TypeError):
                return None
            if "…" in text or PLACEHOLDER.search(text):
                return None
        return found

    @cached_property
    def _is_edited(self) -> bool:
        return any(edit.op == "set-local" for edit in self._past.recording.records(EditMade))

    @cached_property
    def _crowded(self) -> set[tuple[str | None, str | int]]:
        """The names and lines with so many hits between two steps that some are lost."""
        hits = Counter(
            (record.latest_step, record.file, line, name)
            for record in self._past.recording.records(LineValues)
            for line, name, *_ in record.values
        )
        return {(key[1], each) for key, n in hits.items() if n > FIRST for each in key[2:]}


def _as_expression(template: str) -> str:
    parts = (repr(p) if isinstance(p, str) else p.expression for p in parse_template(template))
    return f"''.join([{', '.join(parts)}])"
