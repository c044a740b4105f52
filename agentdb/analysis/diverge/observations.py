"""Everything about one run that could set it apart, read from the store."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations, islice, pairwise
from typing import Any, Final, NamedTuple

from agentdb.analysis.diff.contexts import tools_by_name
from agentdb.core.compare import join_path
from agentdb.core.events import digest
from agentdb.core.values import CLASS, TAG
from agentdb.store.scanning import ActionRow, action_rows, model_rows, source_versions
from agentdb.store.store import Store

MAX_LEAVES: Final = 300  # of one value
MAX_ORDERED: Final = 25  # tools of one run whose order is looked at
LONG: Final = 200  # characters, past which a text is held by its hash

# Where in a step something shows. What was fixed before the first step ties with its request.
REQUEST: Final = 0.0
OUTCOME: Final = 0.5
LINE: Final = 0.75
# A tag has no moment, and often just describes the outcome.
NEVER: Final = 1e9


class Field(NamedTuple):
    # tool, model, http, line, source or tag
    kind: str
    name: str
    path: str


class Long(NamedTuple):
    address: str
    start: str


# A field, a value of it, and the step at which that showed plus where in the step.
Observation = tuple[Field, Any, float]

_PROMPTS = (
    "SELECT step, role, content FROM messages WHERE run_id = ? AND role IN ('system', 'user')"
)
_LINES = "SELECT step, file, line, name, value FROM line_values WHERE run_id = ?"
_NUMBER = re.compile(r"-?(?!0\d)\d{1,15}(?:\.\d+)?(?:e[+-]?\d{1,2})?", re.ASCII)


def held(value: Any) -> Any:
    """A scalar as a key: true must not equal 1, and a long text need not stay in memory."""
    if isinstance(value, str) and len(value) > LONG:
        return Long(digest(value), value[:LONG])
    return (value,) if isinstance(value, bool) else value


def shown(value: Any) -> Any:
    """Return a value that was `held` as people should see it."""
    if isinstance(value, Long):
        return f"{value.start}…"
    if type(value) is tuple:
        return value[0]
    return value


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and TAG in value and CLASS not in value:
        yield from _leaves(value.get("items", value.get("text")), path)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("$") or TAG not in value:
                yield from _leaves(item, _joined(path, key))
    elif isinstance(value, list):
        yield f"len({path})", len(value)
        for item in value:
            yield from _leaves(item, f"{path}[*]")
    else:
        yield path, held(value)


_joined = lru_cache(maxsize=10_000)(join_path)


def leaves(text: str | None, path: str) -> tuple[tuple[str, Any], ...]:
    """The scalars in a JSON value by their paths, in which `[*]` is any item."""
    return _few(text, path) if len(text or "") < 2000 else _few.__wrapped__(text, path)


@lru_cache(maxsize=20_000)
def _few(text: str | None, path: str) -> tuple[tuple[str, Any], ...]:
    return tuple(islice(_leaves(json.loads(text), path), MAX_LEAVES)) if text else ()


def _number_or_text(text: str) -> Any:
    """Read a preview or a tag as a number if it is one. `007` stays text."""
    if _NUMBER.fullmatch(text):
        return json.loads(text)
    return held(text)


def _failure(
    kind: str, name: str, status: str | None, error: str | None, at: float
) -> Iterator[Observation]:
    if status != "ok":
        yield Field(kind, name, "status"), status or "running", at
    if error:
        # The same fault tends to name a different id each time.
        without_ids = re.sub(r"\b(?=\w*\d)\w{4,}|(?<!HTTP )\b\d+", "…", error)
        yield Field(kind, name, "error"), held(without_ids), at


class Observer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._settings = lru_cache(maxsize=1000)(self._read_settings)

    def observe(self, run_id: str) -> Iterator[Observation]:
        rows = self._store.rows
        yield from _of_calls(action_rows(self._store, run_id))
        yield from self._of_models(run_id)
        for file, address in source_versions(self._store, run_id):
            yield Field("source", file, "version"), digest(address)[:8], 1 + REQUEST
        for step, file, line, name, preview in rows(_LINES, (run_id,)):
            yield (
                Field("line", f"{file}:{line}", name),
                _number_or_text(preview),
                max(step + LINE, 1),
            )
        for key, value in rows("SELECT key, value FROM tags WHERE run_id = ?", (run_id,)):
            yield Field("tag", key, "tag"), _number_or_text(value), NEVER

    def _of_models(self, run_id: str) -> Iterator[Observation]:
        names = {}
        for step, name, status, error, address, inline, finish in model_rows(self._store, run_id):
            names[step] = name
            yield Field("model", name, "model"), name, step + REQUEST
            for path, value in self._settings(address, inline):
                yield Field("model", name, path), value, step + REQUEST
            yield from _failure("model", name, status, error, step + OUTCOME)
            if finish not in (None, "stop", "tool_calls"):
                yield Field("model", name, "finish_reason"), finish, step + OUTCOME
        for step, role, content in self._store.rows(_PROMPTS, (run_id,)):
            if step in names:
                said = json.loads(content)
                text = said if isinstance(said, str) else content
                yield Field("model", names[step], role), held(text), step + REQUEST

    def _read_settings(self, address: str | None, inline: str | None) -> list[tuple[str, Any]]:
        sql = "SELECT body FROM content WHERE hash = ?"
        text = self._store.rows(sql, (address,))[0][0] if address else inline
        settings = dict((json.loads(text or "{}") or {}).get("settings") or {})
        tools = tools_by_name(settings.pop("tools", None))
        offered = [
            (join_path("tools", name), digest(json.dumps(tool))[:8]) for name, tool in tools.items()
        ]
        return [*islice(_leaves(settings, ""), MAX_LEAVES), *offered]


def _of_calls(calls: list[ActionRow]) -> Iterator[Observation]:
    firsts: dict[tuple[str, str], int] = {}
    counts, repeats = Counter[tuple[str, str]](), Counter[tuple[str, str, str | None]]()
    for step, kind, name, status, error, args, result in calls:
        firsts.setdefault((kind, name), step)
        counts[kind, name] += 1
        repeats[kind, name, args] += 1
        yield Field(kind, name, "calls"), counts[kind, name], step + REQUEST
        yield Field(kind, name, "identical calls"), repeats[kind, name, args], step + REQUEST
        yield from _failure(kind, name, status, error, step + OUTCOME)
        for side, text, at in (("args", args, step + REQUEST), ("result", result, step + OUTCOME)):
            if side == "args" or status == "ok":
                found = leaves(text, side)
                yield Field(kind, name, side + " fields"), frozenset(path for path, _ in found), at
                yield from ((Field(kind, name, path), value, at) for path, value in found)
    for (early, step), (late, _) in combinations(islice(firsts.items(), MAX_ORDERED), 2):
        yield Field(*early, "before"), late[1], step + REQUEST
    for earlier, call in pairwise(calls):
        yield Field(call.kind, call.name, "after"), earlier.name, call.step + REQUEST
