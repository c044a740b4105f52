"""The spans of one trace, as a run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from agentdb.core.messages import Reply, ToolRequest, tool_requests
from agentdb.formats.builder import RunBuilder
from agentdb.formats.sink import Sink
from agentdb.formats.spans import content, conventions, outline
from agentdb.formats.spans.calls import Node, has_tokens, tree_of
from agentdb.formats.spans.span import Span

T = TypeVar("T")

# Requests of earlier replies that no span has answered. Most never will be.
_REMEMBERED = 32


def read_trace(
    sink: Sink,
    trace_id: str,
    spans: Iterable[Span],
    *,
    name: str | None = None,
    at: float | None = None,
    tags: Mapping[str, Any] | None = None,
) -> RunBuilder:
    """The run, which the caller closes.

    `spans` may be in any order, with repeats, and only part of the trace. What is new is added.
    A part should hold whatever else is at hand: parents, agents and prompts are found within it.
    """
    given = {span.id: span for span in spans}
    outlined = outline.recall(sink.store, sink.run_id(trace_id), trace_id)
    earlier = [span for span in outlined if span.id not in given]
    tree = tree_of([*earlier, *given.values()])
    nodes = [node for node in tree if node.span.id in given]
    roots = [node.span for node in nodes if node.span.parent_id not in given]
    root = next((span for span in roots if span.parent_id is None), None)
    top = root or max(roots, key=lambda span: (span.end or 0) - (span.start or 0), default=None)
    began = min((node.span.start for node in nodes if node.span.start), default=at)
    run = sink.run(trace_id, name=name or (top.name if top else None), at=began)
    _Steps(run).write(nodes)
    if earlier or not root:
        outline.remember(run, tree, {span.id for span in outlined})

    found: dict[str, Any] = {}
    for node in sorted(nodes, key=lambda node: not node.is_call):
        found = conventions.tags_of(node.span) | found
    run.tag({"trace_id": trace_id, **found, **(tags or {})})
    if top and (root or not earlier):
        # Without its root, a trace may be no more than a tool's failure that the agent got over.
        error = top.error if root or conventions.role_of(top) != "tool" else None
        ended = max((node.span.end for node in nodes if node.span.end), default=None)
        run.outcome("ok" if error is None else "error", error=error, at=ended)
    return run


def _known(node: Node, read: Callable[[Span], T | None]) -> T | None:
    """What the first report of a call that has it says."""
    values = map(read, (node.span, *node.echoes))
    return next((value for value in values if value not in (None, [], {})), None)


class _Steps:
    def __init__(self, run: RunBuilder) -> None:
        self._run = run
        self._keys: set[str] = set()
        # What models asked for, by the tool's name, with the latest reply first.
        self._asked: defaultdict[str, list[ToolRequest]] = defaultdict(list)
        # Tool spans with no result, by call id. The next prompt may have it.
        self._unanswered: dict[str, tuple[int, float | None]] = {}

    def write(self, nodes: list[Node]) -> None:
        places: dict[Node | None, tuple[int | None, str | None]] = {}
        for node in nodes:
            step, agent = places.get(node.parent, (None, None))
            if node.role == "agent":
                agent = conventions.agent_name(node.span) or node.span.name
            if node.is_call:
                write = self._model if node.role == "model" else self._tool
                step = write(node, step, agent or conventions.agent_name(node.span))
            else:
                self._run.keep("span", node.span.to_json(), at=node.span.start)
            places[node] = step, agent
        for step, ended in self._unanswered.values():
            self._run.finish(step, at=ended)

    def _key(self, node: Node) -> str:
        """A call that was imported under another of its spans, before this one came, stays so."""
        ids = [span.id for span in (node.span, *node.echoes, *node.stands_for)]
        free = [each for each in ids if each not in self._keys]
        key = next((each for each in free if self._run.has_step(each)), node.span.id)
        self._keys.add(key)
        return key

    def _model(self, node: Node, parent: int | None, agent: str | None) -> int:
        span = node.span
        messages = _known(node, content.prompt_of) or []
        for said in messages if self._unanswered else ():
            if waiting := self._unanswered.pop(str(said.get("call_id")), None):
                self._run.finish(waiting[0], said["content"], at=waiting[1])
        replies = [content.reply_of(each) for each in (span, *node.echoes)]
        message, finish = next((reply for reply in replies if reply[0]), replies[0])
        asked: defaultdict[str, list[ToolRequest]] = defaultdict(list)
        for request in tool_requests(message and message["content"]):
            asked[request.name].append(request)
        for name, requests in asked.items():
            self._asked[name] = [*requests, *self._asked[name][:_REMEMBERED]]
        counted = next(filter(has_tokens, (span, *node.echoes)), span)
        return self._run.model(
            self._key(node),
            _known(node, conventions.model_of),
            Reply(message, finish, conventions.usage_in(counted), error=span.error),
            messages=messages,
            settings=_known(node, conventions.settings_of),
            provider=_known(node, conventions.provider_of),
            cost_usd=_known(node, conventions.cost_of),
            at=span.start,
            ended_at=span.end,
            parent=parent,
            span=agent,
        )

    def _tool(self, node: Node, parent: int | None, agent: str | None) -> int:
        span, name = node.span, conventions.tool_name(node.span)
        call_id, args = _known(node, conventions.call_id), _known(node, content.arguments_of)
        if request := self._request(name, call_id, args):
            call_id = call_id or request.id
            # Spans often have no arguments, or only their repr, or a wrapper around them.
            if not isinstance(args, dict) or list(args.values()) == [request.args]:
                args = request.args or args
        step = self._run.tool(
            self._key(node), name, args, call_id=call_id, at=span.start, parent=parent, span=agent
        )
        result, error = _known(node, content.result_of), _known(node, lambda each: each.error)
        if result is None and (result := content.result_of(span)) is None and error is None:
            if span.end is None:
                return step
            if call_id and str(call_id) not in self._unanswered:
                self._unanswered[str(call_id)] = step, span.end
                return step
        self._run.finish(step, result, error=error, at=span.end)
        return step

    def _request(self, name: str, call_id: str | None, args: Any) -> ToolRequest | None:
        """The request that a tool span answers: by id, or else by arguments, or else in order."""
        waiting = self._asked[name]
        fitting = [request for request in waiting if not (call_id and request.id)]
        exact = [request for request in waiting if call_id and request.id == call_id]
        alike = [r for r in fitting if args in (r.args, {"input": r.args})]
        if request := next(iter(exact or alike or fitting), None):
            waiting.remove(request)
        return request
