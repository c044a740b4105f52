"""Finding text in what runs said and did."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from agentdb.core import events as kinds
from agentdb.core.compare import join_path
from agentdb.core.errors import BadInput
from agentdb.core.values import TAG
from agentdb.store.store import Store

BEFORE: Final = 16
AFTER: Final = 60
LONGEST_MATCH: Final = 200

_RUNS = """
    SELECT run_id, name FROM events WHERE kind = 'run.started' AND coalesce(run_id = ?, 1)
    ORDER BY position DESC"""
# A reply is searched as its step's result, and a message that an edit replaced was never said.
_CANDIDATES = """
    SELECT kind, step, type, name, coalesce(value, body), data
    FROM events INDEXED BY events_by_run LEFT JOIN content ON hash = events.content
    WHERE run_id = ?1
        AND (kind IN ('step.started', 'step.ended', 'note', 'warning', 'run.ended')
            OR kind = 'message' AND coalesce(status, '') NOT IN ('reply', 'unsent'))
        AND (coalesce(value, body) LIKE ?2 OR data LIKE ?2 OR name LIKE ?2)
    ORDER BY seq"""


@dataclass(frozen=True, slots=True)
class Hit:
    run_id: str
    run_name: str | None
    step: int | None
    field: str
    before: str
    match: str
    after: str

    def to_json(self) -> dict[str, Any]:
        place = {"run_id": self.run_id, "name": self.run_name, "step": self.step}
        excerpt = self.before + self.match + self.after
        return {**place, "field": self.field, "match": self.match, "excerpt": excerpt}


def search(
    store: Store,
    text: str,
    run_id: str | None = None,
    *,
    ignore_case: bool = False,
    regex: bool = False,
) -> Iterator[Hit]:
    """The first match in each field, newest run first."""
    try:
        flags = re.MULTILINE | (re.IGNORECASE if ignore_case else 0)
        pattern = re.compile(text if regex else re.escape(text), flags)
    except (re.error, OverflowError) as error:
        raise BadInput(
            f"{text!r} is not a regular expression: {error}.",
            "Leave out -E to search for the text as it is.",
        ) from None
    # JSON never escapes these characters, so SQLite can rule out most events by itself.
    word = "" if regex else max(re.findall("[A-Za-z0-9]{1,100}", text), key=len, default="")
    # Text such as `"cur": "jpy"` lies in no one field. A backslash would match JSON's escapes.
    across_fields = not regex and "\\" not in text
    for run, name in store.rows(_RUNS, (run_id,)):
        for kind, step, *rest in store.scan(_CANDIDATES, (run, f"%{word}%")):
            for path, value in _fields(kind, *rest):
                found = list(_matches(pattern, value, path))
                if not found and across_fields and isinstance(value, dict | list):
                    found = list(_matches(pattern, json.dumps(value, ensure_ascii=False), path))
                for field, match in found:
                    yield Hit(run, name, step, field, *_excerpt(match))


def _fields(
    kind: str, step_kind: str | None, name: str | None, value: str | None, data: str | None
) -> Iterator[tuple[str, Any]]:
    if kind == kinds.STEP_STARTED:
        yield "name", name or ""
    if value is not None and kind == kinds.MESSAGE:
        yield f"message.{name}", json.loads(value)
    elif value is not None and kind == kinds.STEP_ENDED:
        yield "result", json.loads(value)
    elif value is not None and kind == kinds.STEP_STARTED and step_kind != "model":
        yield "args", json.loads(value)
    key, field = ("text", kind) if kind in (kinds.NOTE, kinds.WARNING) else ("error", "error")
    if data and (text := json.loads(data).get(key)):
        yield field, text


def _matches(
    pattern: re.Pattern[str], value: Any, path: str
) -> Iterator[tuple[str, re.Match[str]]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key != TAG:
                yield from _matches(pattern, item, join_path(path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _matches(pattern, item, join_path(path, index))
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        if text.startswith(("{", "[", '"')) and "\\" in text:  # JSON in a string, escapes and all
            with suppress(ValueError, RecursionError):
                if found := list(_matches(pattern, json.loads(text), path)):
                    yield from found
                    return
        if match := pattern.search(text):
            yield path, match


def _excerpt(match: re.Match[str]) -> tuple[str, str, str]:
    text, start = match.string, match.start()
    end = min(match.end(), start + LONGEST_MATCH)
    before = ("…" if start > BEFORE else "") + text[max(0, start - BEFORE) : start]
    after = text[end : end + AFTER] + ("…" if end + AFTER < len(text) else "")
    return before, text[start:end], after
