"""Where each vocabulary puts what went into a call, and what came out."""

from collections.abc import Iterator
from typing import Any

from agentdb.core.messages import Message
from agentdb.formats.documents import decoded
from agentdb.formats.fields import as_array, as_object
from agentdb.formats.spans.messages import messages_in, prompt_in, reply_in
from agentdb.formats.spans.span import Span, SpanEvent, pick
from agentdb.providers import shape
from agentdb.providers.loose import as_dict

_INPUT = ("langfuse.observation.input", "input.value", "traceloop.entity.input", "gen_ai.prompt")
_OUTPUT = (
    *("langfuse.observation.output", "output.value", "traceloop.entity.output"),
    *("gen_ai.completion", "gen_ai.output"),
)
_DETAILS = "gen_ai.client.inference.operation.details"
_SPOKEN = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_FINISH = {
    **dict.fromkeys(("tool_call", "tool-calls", "tool_use", "function_call"), "tool_calls"),
    **dict.fromkeys(("end_turn", "stop_sequence", "completed"), "stop"),
    "max_tokens": "length",
}


def prompt_of(span: Span) -> list[Message]:
    messages = next(filter(None, map(prompt_in, _prompts(span))), [])
    if any(message["role"] == "system" for message in messages):
        return messages
    return messages_in(_detail(span, "gen_ai.system_instructions"), "system") + messages


def _prompts(span: Span) -> Iterator[Any]:
    yield _detail(span, "gen_ai.input.messages")
    yield _numbered(span, "llm.input_messages")
    yield _numbered(span, "gen_ai.prompt")
    yield [{"role": _SPOKEN[e.name], **_body(e)} for e in _events(span) if e.name in _SPOKEN]
    yield span.get("ai.prompt.messages", "ai.prompt", "gcp.vertex.agent.llm_request")
    yield span.get("gen_ai.request.messages", "llm.prompts", *_INPUT)
    yield span.in_event("gen_ai.content.prompt", "gen_ai.prompt")
    yield span.in_event("data.input", "input")


def reply_of(span: Span) -> tuple[Message | None, str | None]:
    """The reply, and why it ended."""
    message, finish = next((r for r in map(reply_in, _replies(span)) if r[0]), (None, None))
    keys = ("gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason")
    finish = finish or span.get(*keys)
    word = str(next(iter(as_array(finish)), finish) or "").lower()
    return message, shape.finish_of(word, _FINISH, message)


def _replies(span: Span) -> Iterator[Any]:
    yield _detail(span, "gen_ai.output.messages")
    yield _numbered(span, "llm.output_messages")
    yield _numbered(span, "gen_ai.completion")
    yield [_body(event) for event in _events(span) if event.name == "gen_ai.choice"]
    yield {
        "content": span.get("ai.response.text", "ai.response.object", "gen_ai.response.text"),
        "tool_calls": span.get("ai.response.toolCalls", "gen_ai.response.tool_calls"),
    }
    yield span.get("gcp.vertex.agent.llm_response", *_OUTPUT)
    yield span.in_event("gen_ai.content.completion", "gen_ai.completion")
    yield span.in_event("data.output", "response")


def arguments_of(span: Span) -> Any:
    keys = ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gen_ai.tool.input", "tool_arguments")
    more = ("ai.toolCall.args", "ai.toolCall.input", "gcp.vertex.agent.tool_call_args")
    args = decoded(
        span.get(*keys, *more, *_INPUT)
        or span.in_event("gen_ai.tool.message", "content")
        or span.in_event("data.input", "input")
    )
    if isinstance(args, list) and len(args) == 1:
        args = as_object(args[0]) or args
    # Decorators and callbacks record their own arguments, around the tool's.
    fields = as_dict(args)
    if "kwargs" in fields and fields.keys() <= {"args", "kwargs", "sanitize_inputs_outputs"}:
        return args if fields.get("args") else fields["kwargs"]
    if "input_str" in fields:
        return fields.get("inputs") or fields["input_str"]
    return args


def result_of(span: Span) -> Any:
    keys = ("gen_ai.tool.call.result", "gen_ai.tool.output", "tool_response", "ai.toolCall.result")
    result = span.get(*keys, "ai.toolCall.output", "gcp.vertex.agent.tool_response", *_OUTPUT)
    if result is None:
        result = span.in_event("gen_ai.choice", "message")
    if result is None:
        result = span.in_event("data.output", "response", "output")
    # LangChain records the message that it made of the result.
    return as_object(result).get("content") if "tool_call_id" in as_object(result) else result


def _detail(span: Span, key: str) -> Any:
    return span.get(key) or span.in_event(_DETAILS, key)


def _events(span: Span) -> list[SpanEvent]:
    """Logfire puts them in an attribute."""
    listed = [as_object(each) for each in as_array(span.get("events"))]
    return span.events + [SpanEvent(str(each.get("event.name")), each) for each in listed]


def _body(event: SpanEvent) -> dict[str, Any]:
    body = as_object(pick(event.attributes, "gen_ai.event.content", "body")) or event.attributes
    message = decoded(body.get("message"))
    return body if message is None or isinstance(message, dict) else {**body, "content": message}


def _numbered(span: Span, prefix: str) -> Any:
    """The list that was flattened into `prefix.0.role`, `prefix.0.tool_calls.0.name` and so on."""
    tree: dict[str, Any] = {}
    for key, value in span.attributes.items():
        if key.startswith(f"{prefix}.") and key[len(prefix) + 1 :][:1].isdigit():
            *path, last = key[len(prefix) + 1 :].split(".")
            node = tree
            for name in path:
                if not isinstance(node.get(name), dict):
                    node[name] = {}
                node = node[name]
            node[last] = value
    return _with_lists(tree) or as_array(span.get(prefix))


def _with_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=int)]
    return {key: _with_lists(value) for key, value in node.items()}
