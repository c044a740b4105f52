"""Ulexite's trace log, as it is on disk or as `ulx trace` prints it."""

import json
from collections import Counter
from typing import Any

from agentdb.core.messages import Reply
from agentdb.core.values import JsonObject
from agentdb.formats.fields import as_array, as_count, as_object, as_time
from agentdb.formats.sink import Sink
from agentdb.formats.source import Source
from agentdb.formats.transcript import mark
from agentdb.providers import shape

_MODELS = ("chat", "vision", "judge", "embed", "transcribe", "speak", "generate_image")
_TAGS = ("Text", "Int", "Float", "Bool", "List", "Record", "Verdict", "Unsettled", "Unit")


def _is_ours(record: JsonObject) -> bool:
    return record.keys() >= {"seq", "kind", "cache_hit", "timestamp_ms"}


def detect(head: list[Any]) -> bool:
    return any(_is_ours(as_object(value)) for value in head)


def read(source: Source, sink: Sink) -> None:
    log = None
    # Each stays open, as the records of several runs may be interleaved.
    by_key: dict[str, _Log] = {}
    by_id: dict[str, _Log] = {}
    for document in source:
        record = as_object(document.value) or {"value": document.value}
        if log is None or (_is_ours(record) and not log.is_continued_by(record)):
            run_id, key = str(record.get("run_id")), _key(record)
            earlier = by_id.get(run_id) if as_count(record.get("seq")) else by_key.get(key)
            log = by_id[run_id] = by_key[key] = earlier or _Log(sink, record, source.stem)
        log.add(record)


def _plain(value: Any) -> Any:
    """On disk, each value is wrapped in the name of its type."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if not isinstance(value, dict) or value.keys() - {"value"} != {"kind"}:
        return value
    kind, inner = value["kind"], value.get("value")
    if kind == "Record":
        return {key: _plain(item) for key, item in as_object(inner).items()}
    return _plain(inner) if kind in _TAGS else value


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _request(record: JsonObject) -> str:
    return mark(*(record.get(field) for field in ("kind", "capability", "cache_key", "input")))


def _key(first: JsonObject) -> str:
    # People choose run ids, and the printed form has none, so the time is part of the key.
    return mark(first.get("run_id"), _request(first), first.get("timestamp_ms"))


class _Log:
    def __init__(self, sink: Sink, first: JsonObject, name: str | None) -> None:
        self._id, self._opening = first.get("run_id"), _request(first)
        at = as_time(first.get("timestamp_ms"))
        self.run = sink.run(_key(first), name=self._id or name, at=at)
        self._count = 0
        # The span that each nested conversation opens, by the `seq` of its call.
        self._spans: dict[str, str] = {}
        # A resumed run starts over, and logs again all that it had done, from the cache.
        self._done: Counter[str] = Counter()
        self._to_repeat: Counter[str] = Counter()

    def is_continued_by(self, record: JsonObject) -> bool:
        if record.get("run_id") != self._id:
            return False
        return bool(self._id) or as_count(record["seq"]) != 0 or _request(record) == self._opening

    def add(self, record: JsonObject) -> None:
        at, kind = as_time(record.get("timestamp_ms")), record.get("kind")
        if not _is_ours(record) or kind not in ("effect", "call"):
            self.run.keep(kind or "record", record, at=at)
            return
        if as_count(record["seq"]) == 0:
            self._to_repeat = self._done.copy()
        name, request = str(record.get("capability") or kind), _request(record)
        span = self._spans.get(str(record.get("parent_run_id")).rpartition(":")[2])
        if kind == "call":
            self._spans[str(record["seq"])] = f"{span}/{name}" if span else name
        if self._to_repeat[request] and (record["cache_hit"] or kind == "call"):
            self._to_repeat[request] -= 1
            return
        if not record.get("error"):
            self._done[request] += 1
        if kind == "call":
            self._note_call(name, record, at)
        else:
            self._effect(name, record, span, at)

    def _note_call(self, name: str, record: JsonObject, at: float | None) -> None:
        text = f"Conversation {name} called with {_text(_arguments(record))}"
        if error := record.get("error"):
            text += f" failed: {error}"
        elif (output := _plain(record.get("output"))) is not None:
            text += f" gave: {_text(output)}"
        self.run.note(text, at=at)

    def _effect(self, name: str, record: JsonObject, span: str | None, at: float | None) -> None:
        self._count += 1
        key, given = str(self._count), record.get("output")
        output, error = _plain(given), record.get("error") or None
        if as_object(given).get("kind") == "Unsettled":  # refused, rate-limited or timed out
            output, error = None, error or _text(output)
        if name not in _MODELS and not record.get("model"):
            step = self.run.tool(key, name, _arguments(record), at=at, span=span)
            self.run.finish(step, output, error=error)
            return
        answer = None if output is None else {"role": "assistant", "content": _text(output)}
        self.run.model(
            key,
            record.get("model") or name,
            Reply(answer, None if error else "stop", error=error),
            messages=[_message(role, text) for role, text in _inputs(record)],
            settings={"capability": name},
            provider=record.get("provider"),
            cost_usd=0.0 if record["cache_hit"] else None,
            at=at,
            span=span,
        )


def _inputs(record: JsonObject) -> list[tuple[str, Any]]:
    pairs = map(as_object, as_array(record.get("input")))
    return [(str(pair.get("role")), pair.get("text")) for pair in pairs]


def _arguments(record: JsonObject) -> dict[str, Any]:
    return dict(_inputs(record))


def _message(role: str, text: Any) -> dict[str, Any]:
    """A judge's input has roles such as `subject` and `rubric`, which become names."""
    if role in ("system", "user", "assistant"):
        return shape.message_of(role, shape.plain_parts(text))
    return shape.message_of("user", shape.plain_parts(text), {"name": role})
