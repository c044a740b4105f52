"""Which spans of a trace are calls. One call is often reported by several layers of a program."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from agentdb.core.messages import tool_requests
from agentdb.formats.spans import content, conventions
from agentdb.formats.spans.span import Span


@dataclass(slots=True, eq=False)
class Node:
    span: Span
    role: conventions.Role | None
    parent: "Node | None" = None
    # The nearest ancestor that is a model, a tool or an agent.
    within: "Node | None" = None
    is_call: bool = False
    # Other reports of this call, which may know what this one does not.
    echoes: list[Span] = field(default_factory=list)
    # Wrappers of several calls, of which this is the first: they were it until it arrived.
    stands_for: list[Span] = field(default_factory=list)


def tree_of(spans: Iterable[Span]) -> list[Node]:
    """The spans by start time, but parents first, with the calls marked."""
    nodes = _ordered({span.id: Node(span, conventions.role_of(span)) for span in spans})
    _find_unlabelled_models(nodes)
    _find_unlabelled_tools(nodes)
    for node in nodes:
        if parent := node.parent:
            node.within = parent if parent.role in ("model", "tool", "agent") else parent.within
    _mark_models(nodes)
    _mark_tools(nodes)
    return nodes


def _ordered(by_id: dict[str, Node]) -> list[Node]:
    placed: dict[str, Node] = {}
    for earliest in sorted(by_id.values(), key=lambda node: node.span.start or 0):
        line: dict[str, Node] = {}
        node: Node | None = earliest
        while node and node.span.id not in placed and node.span.id not in line:
            line[node.span.id] = node
            node = by_id.get(node.span.parent_id or "")
        for each in reversed(line.values()):  # taking only placed parents breaks any cycle
            each.parent = placed.get(each.span.parent_id or "")
            placed[each.span.id] = each
    return list(placed.values())


def _tokens(span: Span) -> Counter[str]:
    usage = conventions.usage_in(span)
    return +Counter(input=usage.input_tokens or 0, output=usage.output_tokens or 0)


def has_tokens(span: Span) -> bool:
    return bool(_tokens(span))


def _find_unlabelled_models(nodes: list[Node]) -> None:
    """Tokens on any span are a sum of the calls below it, or else all there is of a call."""
    above_model: set[Node | None] = set()
    for node in reversed(nodes):
        if node not in above_model and node.role != "tool" and has_tokens(node.span):
            node.role = "model"
        if node.role == "model" or node in above_model:
            above_model.add(node.parent)


def _find_unlabelled_tools(nodes: list[Node]) -> None:
    """A plain span is a tool's if it has the name of one that a model is waiting for."""
    labelled = {conventions.tool_name(node.span) for node in nodes if node.role == "tool"}
    names = {node.span.name for node in nodes if node.role is None} - labelled
    waiting: Counter[str] = Counter()
    for node in nodes if names else ():
        if node.role == "model" and (reply := content.reply_of(node.span)[0]):
            waiting |= Counter(request.name for request in tool_requests(reply["content"]))
        elif node.role is None and node.span.name in names and waiting[node.span.name]:
            waiting[node.span.name] -= 1
            node.role = "tool"


def _mark_models(nodes: list[Node]) -> None:
    """The innermost of nested model spans are the calls, unless a tool or agent lies between."""
    inside: defaultdict[Node | None, list[Node]] = defaultdict(list)
    below: defaultdict[Node | None, Counter[str]] = defaultdict(Counter)
    for node in reversed(nodes):
        calls, tokens = inside.pop(node, []), below.pop(node, Counter())
        # Even with an agent between, a span that repeats the sum of what is below is no call.
        if node.role == "model" and not calls and not (tokens and tokens == _tokens(node.span)):
            node.is_call, calls = True, [node]
            tokens += _tokens(node.span)
        elif calls:
            _wrap(node, calls)
        if node.role == "model" and node.within and node.within.role in ("model", "agent"):
            inside[node.within] += calls
        below[node.parent] += tokens
    _merge_siblings([node for node in nodes if node.is_call])


def _wrap(outer: Node, calls: list[Node]) -> None:
    """`calls` is latest first. Failed ones among them are attempts that were retried."""
    answered = [call for call in calls if call.span.error is None] or calls
    if outer.role == "model" and len(answered) == 1:
        answered[0].echoes.append(outer.span)
        return
    calls[-1].stands_for.append(outer.span)
    counted = any(has_tokens(span) for call in calls for span in (call.span, *call.echoes))
    if not counted and has_tokens(outer.span):
        # Only the sum is known. It goes to the last call, and nothing else of the wrapper does.
        totals = {k: v for k, v in outer.span.attributes.items() if "usage" in k or "token" in k}
        span = outer.span
        answered[0].echoes.append(Span(span.trace_id, span.id, None, "", None, None, None, totals))


def _merge_siblings(calls: list[Node]) -> None:
    """Two instrumentations that know nothing of each other see the same response at once."""
    latest: dict[str, Node] = {}
    for node in calls:
        if response := node.span.text("gen_ai.response.id"):
            other = latest.get(response)
            is_alike = other and conventions.usage_in(other.span) == conventions.usage_in(node.span)
            if other and is_alike and (node.span.start or 0) < (other.span.end or 0):
                node.is_call = False
                other.echoes += [node.span, *node.echoes]
            else:
                latest[response] = node


def _mark_tools(nodes: list[Node]) -> None:
    """The outermost of nested spans of one tool is the call: it has what the agent got."""
    call_of: dict[Node | None, Node] = {}
    for node in nodes:
        if node.role == "tool":
            outer = call_of.get(node.within)
            if outer and _is_same_call(outer.span, node.span):
                outer.echoes.append(node.span)
                call_of[node] = outer
            else:
                node.is_call, call_of[node] = True, node


def _is_same_call(outer: Span, inner: Span) -> bool:
    if all(ids := [conventions.call_id(outer), conventions.call_id(inner)]):
        return ids[0] == ids[1]
    # A client of several MCP servers puts the server's name before the tool's.
    name, inner_name = conventions.tool_name(outer), conventions.tool_name(inner)
    return name == inner_name or name.endswith((f"__{inner_name}", f".{inner_name}"))
