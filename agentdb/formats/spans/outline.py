"""What is remembered of each span of a trace, for the parts of it that are still to come.

A wrapper may lie in another file or request than the call inside it. Without the outline of what
came before, it would be counted as a second call, and a late span would not find its parent.
"""

from collections.abc import Mapping
from typing import Any

from agentdb.core.events import KEPT
from agentdb.core.rebuild import unescape
from agentdb.core.records.runs import Kept
from agentdb.core.values import TAG
from agentdb.formats.builder import RunBuilder
from agentdb.formats.spans import conventions
from agentdb.formats.spans.calls import Node
from agentdb.formats.spans.span import Span
from agentdb.store.store import Store

_NAME = "span outline"
# A row's fields. It stops at the last that has a value, and older rows have five at most.
_FIELDS = (
    *("id", "parent", "role", "llm.token_count.prompt", "llm.token_count.completion"),
    *("key", "start", "end", "name", "error", "gen_ai.tool.call.id", "gen_ai.agent.name"),
    *("gen_ai.request.model", "gen_ai.provider.name", "gen_ai.response.id", "gen_ai.usage.cost"),
    *("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_creation.input_tokens"),
)


class Outline:
    def __init__(self, store: Store, run_id: str, trace_id: str) -> None:
        self.spans: dict[str, Span] = {}
        # The key of the step that a span is or was, by the span's id.
        self.keys: dict[str, str] = {}
        for event in store.events(run_id, KEPT):
            for row in store.value(event) if event.name == _NAME else ():
                self._recall(trace_id, dict(zip(_FIELDS, map(_untagged, row), strict=False)))

    def _recall(self, trace_id: str, row: dict[str, Any]) -> None:
        span_id, role = row["id"], row.get("role")
        attributes = {field: value for field, value in row.items() if "." in field}
        if role:
            kinds = {"model": "llm", "other": "chain"}
            attributes["openinference.span.kind"] = kinds.get(role, role)
        name, times = row.get("name") or span_id, (row.get("start"), row.get("end"))
        self.spans[span_id] = Span(
            trace_id, span_id, row.get("parent"), name, *times, row.get("error"), attributes
        )
        key = span_id if row.get("key") == 1 else row.get("key")  # 1 is short for its own id
        if key and key != self.keys.get(span_id):
            self.keys.pop(span_id, None)  # they are kept in the order in which they were given
            self.keys[span_id] = key

    def has(self, span: Span) -> bool:
        """Whether the span is here, and has not ended or gained tokens since."""
        known = self.spans.get(span.id)
        return known is not None and _state(known) == _state(span)

    def extend(self, run: RunBuilder, nodes: list[Node], keys: Mapping[str, str]) -> None:
        """Add the spans that are new, have changed, or have become calls."""
        rows = [
            _row(node, key)
            for node in nodes
            if (key := keys.get(node.span.id)) != self.keys.get(node.span.id)
            or not self.has(node.span)
        ]
        if rows:
            run.add(Kept(latest_step=run.latest, what=_NAME, value=run.dump(rows)).to_event())


def _untagged(cell: Any) -> Any:
    """Text with a lone surrogate is stored in a tagged form."""
    return unescape(cell["text"]) if isinstance(cell, dict) and cell.get(TAG) == "str" else cell


def _state(span: Span) -> tuple[object, ...]:
    usage = conventions.usage_in(span)
    return span.end, span.error is None, usage.input_tokens, usage.output_tokens


def _row(node: Node, key: str | None) -> list[Any]:
    span, usage = node.span, conventions.usage_in(node.span)
    # A span that is a model call only for its tokens stops being one when the calls in it come.
    role = conventions.role_of(span) if node.role == "model" else node.role
    name = conventions.tool_name(span) if role == "tool" else None if role == "model" else span.name
    error = span.error and (span.error if node.parent is None else "error")
    row: list[Any] = [span.id, span.parent_id, role, usage.input_tokens, usage.output_tokens]
    row += [1 if key == span.id else key, span.start, span.end, name, error]
    row += [conventions.call_id(span), conventions.agent_name(span)]
    if node.role == "model" or usage.input_tokens or usage.output_tokens:
        row += [conventions.model_of(span), conventions.provider_of(span)]
        row += [span.text("gen_ai.response.id"), conventions.cost_of(span)]
        row += [usage.cached_tokens, usage.details.get("cache_write_tokens")]
    while row[-1] is None:
        row.pop()
    return row
