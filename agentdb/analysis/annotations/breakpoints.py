"""Stored breakpoints, on the text that is in the editor now."""

from collections import defaultdict
from collections.abc import Iterable

from agentdb.analysis.annotations.hints import Hint
from agentdb.analysis.annotations.history import cut, times
from agentdb.analysis.annotations.sheet import Sheet
from agentdb.analysis.annotations.source import Source
from agentdb.core.records.looking import Checkpoint, Log
from agentdb.core.text import count
from agentdb.source.project import names_function
from agentdb.store.breakpoints import Breakpoint


def placed(stored: Iterable[Breakpoint], name: str, now: Source) -> dict[int, list[Breakpoint]]:
    """Those of the file called `name`, by line."""
    found = defaultdict(list)
    for each in stored:
        if each.function:
            for scope in now.definitions:
                spellings = () if scope.is_class else (scope.name, scope.name.rpartition(".")[2])
                if any(names_function(each.place, name, spelling) for spelling in spellings):
                    found[scope.lines[0]].append(each)
        elif each.file == name and (line := each.line_in(now.text)):
            found[min(line, len(now.lines))].append(each)
    return dict(found)


def hits_of(stored: Breakpoint, sheet: Sheet | None) -> list[Checkpoint | Log]:
    if sheet is None:
        return []
    return [
        hit for line in sheet.marks for hit in sheet.hits_at(line) if hit.breakpoint == stored.id
    ]


def hint_of(stored: Breakpoint, sheet: Sheet | None, width: int) -> Hint:
    """With no hits it claims none, as the run may be older than the breakpoint."""
    hits = hits_of(stored, sheet)
    parts = ["● breakpoint" if stored.log is None else "◆ log"]
    parts += [f"if {cut(stored.condition, width)}"] if stored.condition else []
    parts += [f"on hit {cut(stored.hits, width)}"] if stored.hits else []
    text = " ".join(parts)
    if stored.log is not None:
        logs = [hit.text for hit in hits if isinstance(hit, Log)]
        said = logs[-1] if logs else stored.log
        text += f" · {cut(said, width)}{times(len(hits))}"
    elif hits:
        text += f" · {count(len(hits), 'hit')}"
    return Hint("breakpoints", text)
