"""Replies that use much of each format, and a stream of each in small pieces."""

import json

from agentdb.providers.registry import dialect_named

CHAT, RESPONSES, ANTHROPIC, GEMINI = DIALECTS = [
    dialect_named(name)
    for name in ("openai.chat", "openai.responses", "anthropic.messages", "gemini")
]
ARGS = {"order": 7, "note": None, "index": [], "to_city": "Zürich"}
SIGNATURE = "+/+/YWJj"  # differs between standard and URL-safe base64


def stream_of(*events):
    return "".join(f"data: {json.dumps(each, ensure_ascii=False)}\n\n" for each in events).encode()


def chat_chunk(finish=None, choice=0, **delta):
    piece = {"index": choice, "delta": delta, "finish_reason": finish}
    return {"id": "c1", "created": 1, "model": "m", "choices": [piece]}


def call_piece(arguments, name=None, **fields):
    return chat_chunk(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def _block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for kind, key, piece in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: piece}}
    yield {"type": "content_block_stop", "index": index}


def _candidate(*parts, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **fields}]}


_TEXT = json.dumps(ARGS)
_CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "total_tokens": 1100,
    "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
    "completion_tokens_details": {"reasoning_tokens": 40, "audio_tokens": 0},
}
_CHAT_BODY = {
    "id": "c1",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [
        {
            "index": 0,
            "finish_reason": "tool_calls",
            "message": {
                "role": "assistant",
                "content": "One möment.",
                "reasoning_content": "Think hard.",
                "refusal": None,
                "annotations": [],
                "tool_calls": [
                    {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
                    for id, name, text in [("a", "refund", _TEXT), ("b", "now", "{}")]
                ],
            },
        }
    ],
    "usage": _CHAT_USAGE,
}
_CHAT_STREAM = stream_of(
    {"id": "", "model": "", "created": 0, "choices": [], "prompt_filter_results": []},
    chat_chunk(role="assistant", content=""),
    chat_chunk(reasoning_content="Think ", content=None),
    chat_chunk(reasoning_content="hard."),
    chat_chunk(role="assistant", content="One mö", reasoning_content=None),
    chat_chunk(content="ment."),
    call_piece(_TEXT[:9], "refund", index=0, id="a", type="function"),
    call_piece("", "now", index=1, id="b", type="function"),
    call_piece(_TEXT[9:], index=0),
    chat_chunk("tool_calls"),
    {"id": "c1", "choices": [], "usage": _CHAT_USAGE},
)

_SAID = {"type": "output_text", "text": "One möment.", "annotations": [], "logprobs": []}
_DONE = {"status": "completed"}
_ITEMS = [
    {
        "id": "rs_1",
        "type": "reasoning",
        "summary": [{"type": "summary_text", "text": "Think hard."}],
        "encrypted_content": SIGNATURE,
    },
    {"id": "msg_1", "type": "message", "role": "assistant", "content": [_SAID], **_DONE},
    *(
        {"id": f"fc_{id}", "type": "function_call", "call_id": id, "name": name, "arguments": text}
        | _DONE
        for id, name, text in [("a", "refund", _TEXT), ("b", "now", "{}")]
    ),
]
_RESPONSES_BODY = {
    "id": "resp_1",
    "object": "response",
    "created_at": 1,
    "status": "completed",
    "model": "m",
    "output": _ITEMS,
    "parallel_tool_calls": True,
    "tool_choice": "auto",
    "tools": [],
    "usage": {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
        "output_tokens": 100,
        "output_tokens_details": {"reasoning_tokens": 40},
        "total_tokens": 1100,
    },
}


def _at(index, kind, **fields):
    return {"type": f"response.{kind}", "output_index": index, **fields}


def _added(index, **blank):
    return _at(index, "output_item.added", item=_ITEMS[index] | blank | {"status": "in_progress"})


_RESPONSES_STREAM = stream_of(
    {
        "type": "response.created",
        "response": _RESPONSES_BODY | {"status": "in_progress", "output": [], "usage": None},
    },
    _added(0, summary=[]),
    _at(0, "reasoning_summary_text.delta", summary_index=0, delta="Think hard."),
    _at(0, "output_item.done", item=_ITEMS[0]),
    _added(1, content=[]),
    _at(1, "content_part.added", content_index=0, part=_SAID | {"text": ""}),
    _at(1, "output_text.delta", content_index=0, delta="One mö"),
    _at(1, "output_text.delta", content_index=0, delta="ment."),
    _added(2, arguments=""),
    _at(2, "function_call_arguments.delta", delta=_TEXT[:9]),
    _added(3, arguments=""),
    _at(2, "function_call_arguments.delta", delta=_TEXT[9:]),
    {"type": "response.completed", "response": _RESPONSES_BODY},
)

_BLOCKS = [
    {"type": "thinking", "thinking": "Think hard.", "signature": SIGNATURE},
    {"type": "text", "text": "One möment."},
    {"type": "tool_use", "id": "a", "name": "refund", "input": ARGS, "caller": {"type": "direct"}},
    {"type": "tool_use", "id": "b", "name": "now", "input": {}},
]
_ANTHROPIC_USAGE = {
    "input_tokens": 100,
    "cache_read_input_tokens": 600,
    "cache_creation_input_tokens": 300,
    "output_tokens": 100,
    "output_tokens_details": {"thinking_tokens": 40},
}
_ANTHROPIC_BODY = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": _BLOCKS,
    "stop_reason": "tool_use",
    "stop_sequence": None,
    "usage": _ANTHROPIC_USAGE,
}
_ANTHROPIC_STREAM = stream_of(
    {
        "type": "message_start",
        "message": _ANTHROPIC_BODY
        | {"content": [], "stop_reason": None, "usage": _ANTHROPIC_USAGE | {"output_tokens": 1}},
    },
    {"type": "ping"},
    *_block(
        0,
        {"type": "thinking", "thinking": ""},
        ("thinking_delta", "thinking", "Think "),
        ("thinking_delta", "thinking", "hard."),
        ("signature_delta", "signature", SIGNATURE),
    ),
    *_block(
        1,
        {"type": "text", "text": ""},
        ("text_delta", "text", "One mö"),
        ("text_delta", "text", "ment."),
    ),
    *_block(
        2,
        _BLOCKS[2] | {"input": {}},
        ("input_json_delta", "partial_json", _TEXT[:9]),
        ("input_json_delta", "partial_json", _TEXT[9:]),
    ),
    *_block(3, _BLOCKS[3], ("input_json_delta", "partial_json", "")),
    {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use", "stop_sequence": None},
        "usage": {"input_tokens": None, "output_tokens": 100},
    },
    {"type": "message_stop"},
)

_CALLS = [
    {"functionCall": {"id": "a", "name": "refund", "args": ARGS}, "thoughtSignature": SIGNATURE},
    {"functionCall": {"id": "b", "name": "now"}},
]
_GEMINI_END = {
    "usageMetadata": {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 600,
        "candidatesTokenCount": 60,
        "thoughtsTokenCount": 40,
        "totalTokenCount": 1100,
    },
    "modelVersion": "m",
    "responseId": "r1",
}
_GEMINI_BODY = _GEMINI_END | _candidate(
    {"text": "Think hard.", "thought": True}, {"text": "One möment."}, *_CALLS, finishReason="STOP"
)
_GEMINI_STREAM = stream_of(
    _candidate({"text": "Think ", "thought": True}),
    _candidate({"text": "hard.", "thought": True}, {"text": "One mö"}),
    _candidate({"text": "ment."}),
    *map(_candidate, _CALLS),
    _candidate({"text": ""}, finishReason="STOP") | _GEMINI_END,
)

BODIES = dict(
    zip(DIALECTS, [_CHAT_BODY, _RESPONSES_BODY, _ANTHROPIC_BODY, _GEMINI_BODY], strict=True)
)
STREAMS = dict(
    zip(DIALECTS, [_CHAT_STREAM, _RESPONSES_STREAM, _ANTHROPIC_STREAM, _GEMINI_STREAM], strict=True)
)
