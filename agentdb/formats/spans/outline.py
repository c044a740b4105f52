"""What is remembered of a trace whose root has not come yet.

An exporter sends a span when it ends, so a wrapper may lie in a later file or request than the
call inside it. Without the outline of what came before, it would be counted as a second call.
"""

from agentdb.core.events import KEPT, Event
from agentdb.formats.builder import RunBuilder
from agentdb.formats.spans import conventions
from agentdb.formats.spans.calls import Node
from agentdb.formats.spans.span import Span
from agentdb.store.store import Store

_NAME = "span outline"


def remember(run: RunBuilder, nodes: list[Node], outlined: set[str]) -> None:
    """Add the model spans and their ancestors, but for those that are `outlined` already."""
    needed: set[Node | None] = set()
    rows = []
    for node in reversed(nodes):
        if node.role == "model" or node in needed:
            needed.add(node.parent)
            if (span := node.span).id not in outlined:
                usage = conventions.usage_in(span)
                tokens = [usage.input_tokens, usage.output_tokens]
                rows.append([span.id, span.parent_id, node.role, *tokens])
    if rows:
        run.add(Event(KEPT, step=run.latest, name=_NAME, value=run.dump(rows)))


def recall(store: Store, run_id: str, trace_id: str) -> list[Span]:
    spans = []
    for event in store.events(run_id, KEPT):
        for span_id, parent_id, role, prompt, output in (
            store.value(event) if event.name == _NAME else ()
        ):
            attributes = {
                "openinference.span.kind": "llm" if role == "model" else role or "chain",
                "llm.token_count.prompt": prompt,
                "llm.token_count.completion": output,
            }
            spans.append(Span(trace_id, span_id, parent_id, span_id, None, None, None, attributes))
    return spans
