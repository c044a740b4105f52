"""The few words that stand beside a line."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

from agentdb.analysis.annotations.history import History, cut, times, where_they_part
from agentdb.analysis.annotations.sheet import Sheet
from agentdb.analysis.annotations.spend import budgets_of, cost_of, names_of, totals_of
from agentdb.analysis.annotations.trace import Mark
from agentdb.core.records.looking import Checkpoint, GuardSpend, GuardTrip
from agentdb.core.text import count

Kind = Literal["position", "breakpoints", "guards", "calls", "values"]

WIDTH: Final = 60  # that the values of one line try to stay within
_NARROWEST: Final = 18
_MOST_NAMES: Final = 6
_VERBS = {"return": "returned", "raise": "raised"}


class Hint(NamedTuple):
    kind: Kind
    text: str


def hints_of(sheet: Sheet, width: int = WIDTH) -> dict[int, list[Hint]]:
    """By line. Values come last, as they are long and the editor's edge may cut them off."""
    found = defaultdict(list)
    cutoff = sheet.trace.cutoff
    if cutoff and cutoff.file == sheet.name and cutoff.line:
        found[cutoff.line].append(Hint("position", f"▶ {cut(cutoff.label, width)}"))
    for line, marks in sheet.marks.items():
        found[line] += [Hint("breakpoints", text) for text in _checkpoints(marks)]
    for line, guards in sheet.guards.items():
        found[line].append(Hint("guards", _guards(sheet, line, guards)))
    for line in sheet.steps:
        found[line].append(Hint("calls", _calls(sheet, line)))
    theirs = sheet.other.values if sheet.other else {}
    for line in {*sheet.values, *(sheet.from_other[n] for n in theirs if n in sheet.from_other)}:
        if text := _values(sheet, line, width):
            found[line].append(Hint("values", text))
    return {line: hints for line, hints in found.items() if hints}


def _checkpoints(marks: list[Mark]) -> Iterator[str]:
    """Those that the code itself asks for. Stored breakpoints belong to no run."""
    own = [mark for mark in marks if isinstance(mark, Checkpoint) and mark.breakpoint is None]
    if labels := [mark for mark in own if mark.kind == "label"]:
        yield f"⚑ {cut(labels[-1].label or 'checkpoint', 30)}{times(len(labels))}"
    if hits := sum(mark.kind == "breakpoint" for mark in own):
        yield f"● {count(hits, 'hit')}"


def _guards(sheet: Sheet, line: int, guards: list[GuardSpend]) -> str:
    text = _worst_budget(guards) + times(len(guards))
    theirs = sheet.other and sheet.other.guards.get(sheet.to_other.get(line, 0))
    return _versus(sheet, text, _worst_budget(theirs)) if theirs else text


def _worst_budget(guards: list[GuardSpend]) -> str:
    trips = [guard for guard in guards if isinstance(guard, GuardTrip)]
    return budgets_of((trips or guards)[-1])


def _calls(sheet: Sheet, line: int) -> str:
    calls, trace = sheet.steps[line], sheet.trace
    unfinished = "running" if trace.status == "running" or trace.cutoff else "unfinished"
    text = " · ".join([names_of(calls), *totals_of(calls, unfinished=unfinished)])
    if sheet.other is None or line not in sheet.to_other:
        return text
    theirs = sheet.other.steps.get(sheet.to_other[line], [])
    # Time always differs, so it is no reason to show both.
    parts = [show(theirs) for show in (names_of, cost_of) if show(theirs) != show(calls)]
    return _versus(sheet, text, " · ".join(parts) if theirs else "no calls") if parts else text


def _versus(sheet: Sheet, ours: str, theirs: str) -> str:
    return ours if ours == theirs else f"{ours} ≠ {cut(sheet.other_label, 20)}: {theirs}"


def _values(sheet: Sheet, line: int, width: int) -> str:
    ours, theirs = sheet.values.get(line, {}), None
    if sheet.other and line in sheet.to_other:
        theirs = sheet.other.values.get(sheet.to_other[line], {})
    names = [name for name in {**ours, **(theirs or {})} if name not in ("self", "cls")]
    shown, parts = names[:_MOST_NAMES], []
    room = max(width // (len(shown) or 1), _NARROWEST)
    for name in shown:
        if theirs is None:
            text = ours[name].summary(room)
        else:
            text = _compared(sheet, ours.get(name), theirs.get(name), room)
        verb = _VERBS.get(name) if name in ours else None
        parts.append(f"{verb} {text}" if verb else f"{cut(name, 40)} = {text}")
    if len(names) > len(shown):
        parts.append(f"+{len(names) - len(shown)} more")
    return ", ".join(parts)


def _compared(sheet: Sheet, a: History | None, b: History | None, width: int) -> str:
    parting = a and b and a.parting(b)
    if a and b and not parting and a.count == b.count:
        return a.summary(width)
    half = max(width * 2 // 3, _NARROWEST)
    ours, theirs = (side.summary(half) if side else "(never)" for side in (a, b))
    if parting and (
        parting[0].preview not in ours or parting[1].preview not in theirs or ours == theirs
    ):
        # The summaries hide where the runs part, so show that hit alone.
        ours, theirs = where_they_part(parting[0].preview, parting[1].preview, half)
        if a and a.count > 1:
            ours += f" (hit {parting[0].hit:,})"
    return _versus(sheet, ours, theirs)
