"""Messages as tracing libraries write them, in the common shape.

A span does not say whose shape its messages have. Those of the libraries are respelled as a
provider would have them, and that provider's dialect reads them.
"""

from typing import Any

from agentdb.core.messages import Message
from agentdb.formats.documents import decoded
from agentdb.formats.fields import as_array, as_object
from agentdb.formats.spans.span import pick
from agentdb.providers import shape
from agentdb.providers.anthropic import AnthropicMessages
from agentdb.providers.gemini import Gemini
from agentdb.providers.loose import as_dict, as_text, first

_ROLES = {"human": "user", "ai": "assistant", "chatbot": "assistant", "function": "tool"}
_SPEAKERS = ("system", "developer", "user", "assistant", "tool", "model", *_ROLES)
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "function")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_CALL_NAME = ("toolName", "tool.name", "tool_name", "tool_function")
_CALL_ARGS = ("arguments", "args", "input", "tool.args", "tool_arguments")
_CALL_ID = ("call_id", "tool_call_id", "toolCallId", "tool_id", "tool_use_id", "toolUseId", "id")
_SAID = ("content", "contents", "parts", "tool_calls", "toolCalls", "function_call")


def prompt_in(value: Any) -> list[Message]:
    """The messages in a list of them, a whole request or a piece of text."""
    body = as_object(value)
    entries = None if "role" in body else pick(body, "messages", "contents", "input", "prompt")
    if entries is None:
        return messages_in(value, "user")
    system = pick(
        as_dict(body.get("config")) | body, "system", "instructions", "system_instruction"
    )
    return messages_in(system, "system") + messages_in(entries, "user")


def reply_in(value: Any) -> tuple[Message | None, Any]:
    """The message in a whole response, a list of choices or a piece of text, and why it ended."""
    body = as_object(value)
    value = decoded(pick(body, "choices", "candidates", "generations", "output") or value)
    choice = first(value) or as_dict(value)
    if isinstance(value, list) and pick(choice, "finish_reason", "finishReason"):
        value = choice  # the others are alternatives
    said = [m for m in messages_in(value, "assistant") if m["role"] == "assistant"]
    parts = [part for message in said for part in shape.listed(message["content"])]
    finish = pick(choice, "finish_reason", "finishReason", "stop_reason")
    return (shape.message_of("assistant", parts) if parts else None), finish


def messages_in(value: Any, role: str) -> list[Message]:
    """`role` is for what does not have one."""
    inner = decoded(value)
    if inner is None or inner in ("", {}):
        return []
    if isinstance(inner, list) and all(isinstance(decoded(x), dict | list) for x in inner):
        entries = [_entry(x, role) if isinstance(x, dict) else messages_in(x, role) for x in inner]
        if all(entry is not None for entry in entries):
            return _joined([message for entry in entries for message in entry or ()])
    elif isinstance(inner, list) and all(isinstance(x, str) for x in inner) and inner is value:
        return [shape.message_of(role, [shape.text_part(text)]) for text in inner]
    elif isinstance(inner, dict) and (entry := _entry(inner, role)) is not None:
        return entry
    # Text, or structured output.
    return [shape.message_of(role, [shape.text_part(shape.args_text(value))])]


def _joined(messages: list[Message]) -> list[Message]:
    """Parallel calls that are listed one by one were one reply."""
    joined: list[Message] = []
    for message in messages:
        is_call = first(message["content"]).get("type") == "tool_call"
        if is_call and joined and joined[-1]["role"] == "assistant":
            joined[-1]["content"] = [*shape.listed(joined[-1]["content"]), *message["content"]]
        else:
            joined.append(message)
    return joined


def _entry(entry: dict[str, Any], role: str) -> list[Message] | None:
    """None if it is no message."""
    if isinstance(inner := decoded(entry.get("message")), dict):
        return _entry(inner, role)
    if "lc" in entry and isinstance(entry.get("kwargs"), dict):  # LangChain's serialisation
        return _entry(entry["kwargs"], role)
    if "parts" in as_dict(entry.get("content")):  # a candidate of Gemini's
        return _entry(entry["content"], role)
    if len(entry) == 1 and (speaker := next(iter(entry))) in _SPEAKERS:  # Monocle
        return _entry({"role": speaker, "content": entry[speaker]}, role)
    if entry.keys() == {"tools"}:
        return _entry({"role": "assistant", "tool_calls": entry["tools"]}, role)
    if entry.get("role") or entry.get("type") in _SPEAKERS:
        role = str(entry.get("role") or entry["type"]).lower().rpartition(".")[2]
    elif _is_call(entry):
        return _message({"content": [entry]}, "assistant")
    elif _is_result(entry) or _is_block(entry):
        return _message({"content": [entry]}, role)
    elif not any(key in entry for key in _SAID):
        return None
    return _message(entry, _ROLES.get(role, role))


def _is_call(part: dict[str, Any]) -> bool:
    is_named = pick(part, *_CALL_NAME) and not _is_result(part)
    return bool(is_named or part.get("type") in _CALLS or "toolUse" in part)


def _is_result(part: dict[str, Any]) -> bool:
    is_bare = "call_id" in part and "output" in part
    return is_bare or part.get("type") in _RESULTS or "toolResult" in part


def _is_block(part: dict[str, Any]) -> bool:
    kinds = ("text", "input_text", "output_text", "reasoning", "thinking", "image", "image_url")
    return part.get("type") in kinds or part.keys() == {"text"}


def _message(entry: dict[str, Any], role: str) -> list[Message]:
    content = pick(entry, "parts", "content", "contents", "message")
    # Attributes hold only text, so a list of parts is often JSON in a string.
    if (inner := as_array(content)) and all(_is_part(as_dict(part)) for part in inner):
        content = inner
    blocks = shape.listed(content)
    if role == "tool" and not any(_is_result(as_dict(block)) for block in blocks):
        if as_dict(content).get("type") == "function":
            return []  # Langfuse lists the tools on offer among the messages
        said = shape.content_of(shape.plain_parts(content))
        return [
            shape.tool_message(said, {}, call_id=pick(entry, *_CALL_ID), name=entry.get("name"))
        ]
    if any(map(_is_geminis, blocks)):
        return Gemini().read_entry({"role": role, "parts": [_camel(block) for block in blocks]})
    results = [m for b in blocks if _is_result(as_dict(b)) for m in _result(b)]
    parts = [_part(block) for block in blocks if not _is_result(as_dict(block))]
    asked = as_dict(entry.get("additional_kwargs")) | {k: v for k, v in entry.items() if v}
    calls = shape.listed(decoded(pick(asked, "tool_calls", "toolCalls", "function_call")))
    parts += [call for each in calls if (call := _call(as_object(each))) not in parts]
    return shape.results_then_rest(results, shape.message_of(role, parts))


def _is_part(part: dict[str, Any]) -> bool:
    return _is_block(part) or _is_call(part) or _is_result(part)


def _is_geminis(block: Any) -> bool:
    return bool(pick(as_dict(_camel(block)), "functionCall", "functionResponse"))


def _camel(block: Any) -> Any:
    names = {"function_call": "functionCall", "function_response": "functionResponse"}
    return {names.get(k, k): v for k, v in block.items()} if isinstance(block, dict) else block


def _part(block: Any) -> Any:
    part = as_dict(as_dict(block).get("message_content") or block)
    if _is_call(part):
        return _call(part)
    if part.get("type", "text") == "text" and (text := pick(part, "text", "content")) is not None:
        return shape.text_part(shape.args_text(text))
    return shape.plain_part(part or block)


def _call(call: dict[str, Any]) -> shape.Part:
    call = as_dict(pick(call, "tool_call", "toolUse")) or call
    function = as_object(call.get("function")) or call
    name, args = pick(function, "name", *_CALL_NAME), pick(function, *_CALL_ARGS)
    return shape.call_part(pick(call, *_CALL_ID), name, shape.read_args(decoded(args)), {})


def _result(part: dict[str, Any]) -> list[Message]:
    if part.get("type") == "tool_result":
        return AnthropicMessages().read_entry({"role": "user", "content": [part]})
    part = as_dict(part.get("toolResult")) or part
    content = pick(part, "response", "result", "output", "content")
    if as_dict(content).keys() == {"type", "value"}:  # the Vercel AI SDK's wrapping
        content = content["value"]
    name = as_text(pick(part, "name", *_CALL_NAME))
    said = "" if content is None else content
    return [shape.tool_message(said, {}, call_id=pick(part, *_CALL_ID), name=name)]
