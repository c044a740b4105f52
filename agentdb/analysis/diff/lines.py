"""The first line at which two runs held different values."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from agentdb.core.compare import PathFilter
from agentdb.source.lines import LineMap
from agentdb.store.recording import Recording
from agentdb.store.sources import recorded_sources

# What differs between any two runs: providers' ids, UUIDs, moments and addresses. Each may be cut.
_NOISE = re.compile(
    r"\b(?:call|toolu|srvtoolu|msg|chatcmpl|resp|fc|rs|req)[-_][\w-]*…?"
    r"|\b[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f-]*…?|\b[0-9a-f]{32}\b|\b0x[0-9a-f]{8,}"
    r"|\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z]*…?|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b"
    r"|(?<=_id': ')[^']*…|(?<='id': ')[^']*…"
)
_STOPWATCH = re.compile(
    r"(?:^|[_.])(?:t\d?|now|start|began|end|elapsed|took|latency|duration|deadline)(?:ed)?(?:$|_)"
)
_OUTLINE = re.compile(r"<\w+(?: of [\d,]+)?>")
_VALUES = "SELECT file, line, name, hit, value, step FROM line_values WHERE run_id = ?"


@dataclass(frozen=True)
class LineDifference:
    file: str
    line: int
    # The same line in B's version of the file.
    line_b: int
    name: str
    hit: int
    # Previews.
    a: str
    b: str
    # The latest step that had started in A.
    step: int

    def to_json(self) -> dict[str, Any]:
        fields = dict(vars(self))
        return {"a_value": fields.pop("a"), "b_value": fields.pop("b"), **fields}


def first_line_difference(
    a: Recording, b: Recording, ignore: Iterable[str] = ()
) -> LineDifference | None:
    """Among the hits that both runs kept. `ignore` may hold names of variables."""
    ignored = PathFilter(ignore)
    theirs = {row[:4]: row[4] for row in _rows(b)}
    if not theirs:
        return None
    old, new = recorded_sources(a), recorded_sources(b)
    maps = cache(lambda file: LineMap(old.get(file, ""), new.get(file, "")))
    for file, line, name, hit, value, step in _rows(a):
        # A line that was edited is set against the one in its place, if that sets the same name.
        line_b = maps(file).nearest(line)
        other = theirs.get((file, line_b, name, hit), value)
        if name not in ignored and previews_differ(name, value, other):
            return LineDifference(file, line, line_b, name, hit, value, other, step)
    return None


def _rows(recording: Recording) -> Iterator[tuple[Any, ...]]:
    return recording.store.scan(f"{_VALUES} ORDER BY ordinal", (recording.run_id,))


def previews_differ(name: str, a: str, b: str) -> bool:
    """Whether a variable's values differ by more than any two runs' would."""
    if a == b or "…" in (a, b):  # an export leaves a value out
        return False
    # Late in a long loop, a value is only outlined.
    if "None" not in (a, b) and bool(_OUTLINE.fullmatch(a)) != bool(_OUTLINE.fullmatch(b)):
        return False
    if _STOPWATCH.search(name) and all(
        re.fullmatch(r"[\d.e-]*\.[\d.e-]*", side) for side in (a, b)
    ):
        return False
    return _NOISE.sub("", a) != _NOISE.sub("", b)
