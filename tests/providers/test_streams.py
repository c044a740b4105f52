import json

import pytest
from providers.samples import (
    ANTHROPIC,
    ARGS,
    BODIES,
    CHAT,
    GEMINI,
    RESPONSES,
    STREAMS,
    call_piece,
    chat_chunk,
    stream_of,
)

from agentdb.core.messages import ToolRequest, text_of, tool_requests
from agentdb.providers.sse import read_events


def read(dialect, stream):
    return dialect.read_reply(dialect.assemble(stream))


def up_to(stream, text):
    """The stream as far as the end of the first event that holds `text`."""
    return stream[: stream.index(b"\n\n", stream.index(text.encode())) + 2]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_the_event_reader(newline):
    first = b'\xef\xbb\xbfdata: {"a":\n: ping\nid: 1\ndata:1}\n\n'.replace(b"\n", newline)
    stream = first + b'event: x\ndata: [DONE]\n\n\ndata: {"b": 2}'.replace(b"\n", newline)
    assert list(read_events(stream)) == [({"a": 1}, len(first)), ({"b": 2}, len(stream))]
    assert list(read_events(stream[:-1])) == [({"a": 1}, len(first))]


def test_a_stream_reads_as_the_unstreamed_call(dialect):
    whole, streamed = dialect.read_reply(BODIES[dialect]), read(dialect, STREAMS[dialect])
    assert streamed == whole
    assert json.dumps(streamed.message) == json.dumps(whole.message)
    assert text_of(whole.message["content"]) == "One möment."
    assert "Think hard." in json.dumps(whole.message)
    assert tool_requests(whole.message["content"]) == [
        ToolRequest("refund", ARGS, "a"),
        ToolRequest("now", {}, "b"),
    ]
    usage = whole.usage
    assert (usage.input_tokens, usage.output_tokens, usage.cached_tokens) == (1000, 100, 600)
    written = {} if dialect is GEMINI else {"cache_write_tokens": 300}
    assert usage.details == {"output_reasoning_tokens": 40, **written}


def test_a_written_stream_keeps_the_whole_body(dialect):
    body = dialect.assemble(STREAMS[dialect])
    assert dialect.assemble(dialect.write_stream(body)) == body


def test_a_stream_cut_at_any_byte_is_unfinished_and_is_written_back_so(dialect):
    stream = STREAMS[dialect]
    ending = {
        CHAT: '"finish_reason": "tool_calls"',
        RESPONSES: "response.completed",
        ANTHROPIC: "message_delta",
        GEMINI: "STOP",
    }
    finished_at = len(up_to(stream, ending[dialect]).rstrip())
    checked = None
    for size in range(len(stream) + 1):
        body = dialect.assemble(stream[:size])
        reply = dialect.read_reply(body)
        assert reply.finish_reason == ("tool_calls" if size >= finished_at else None)
        if body != checked:
            checked, rewritten = body, dialect.write_stream(body)
            assert read(dialect, rewritten) == reply
            if size < finished_at:
                assert reply.usage.output_tokens is None
                assert b"[DONE]" not in rewritten
                assert b"message_stop" not in rewritten


@pytest.mark.parametrize("dialect", [CHAT, RESPONSES, ANTHROPIC], ids=lambda each: each.name)
def test_cut_arguments_stay_as_text(dialect):
    content = read(dialect, up_to(STREAMS[dialect], '{\\"order')).message["content"]
    assert text_of(content) == "One möment."
    assert tool_requests(content) == [ToolRequest("refund", '{"order":', "a")]


def test_the_first_token(dialect):
    opening = up_to(STREAMS[dialect], "Think ")
    assert dialect.first_token_end(STREAMS[dialect]) == len(opening)
    assert dialect.first_token_end(opening[:-5]) is None


def test_an_error_in_mid_stream(dialect):
    error = {"message": "Overloaded."}
    tail = {
        CHAT: stream_of({"error": error}),
        RESPONSES: stream_of({"type": "error", "code": "server_error", **error}),
        ANTHROPIC: stream_of({"type": "error", "error": error}),
        GEMINI: json.dumps({"error": error}, indent=2).encode(),
    }
    body = dialect.assemble(up_to(STREAMS[dialect], "One mö") + tail[dialect])
    reply = dialect.read_reply(body)
    assert (reply.error, reply.finish_reason) == ("Overloaded.", None)
    assert text_of(reply.message["content"]) == "One mö"
    assert read(dialect, dialect.write_stream(body)) == reply


@pytest.mark.parametrize(
    "pieces",
    [
        pytest.param(
            [call_piece('{"n"', "f", id="a"), call_piece(":1}"), call_piece("{}", "f", id="b")],
            id="no index",
        ),
        pytest.param(
            [
                call_piece('{"n"', "f", id="a"),
                call_piece("", "f", id="b"),
                call_piece(":1}", id="a"),
            ],
            id="no index, interleaved",
        ),
        pytest.param(
            [call_piece('{"n":1}', "f", index=0, id="a"), call_piece("", "f", index=0, id="b")],
            id="always index 0",
        ),
        pytest.param(
            [
                *(call_piece(text, "f", index=0, id="a") for text in ('{"n"', ":1}", "")),
                call_piece(None, "f", index=1, id="b"),
            ],
            id="repeated id and name",
        ),
        pytest.param(
            [
                call_piece('{"n"', "f", index=1, id="a"),
                call_piece(":1}", "", index=1, id=""),
                call_piece({}, "f", index=2, id="b"),
            ],
            id="blank id and name",
        ),
    ],
)
def test_compatible_servers_tool_calls(pieces):
    reply = read(CHAT, stream_of(*pieces, chat_chunk("stop")))
    assert reply.finish_reason == "tool_calls"
    assert tool_requests(reply.message["content"]) == [
        ToolRequest("f", {"n": 1}, "a"),
        ToolRequest("f", {}, "b"),
    ]


def test_reasoning_in_listed_pieces_is_joined():
    head = {"type": "reasoning.text", "format": "v1", "index": 0}
    pieces = [{"text": "Think "}, {"text": "hard."}, {"signature": "s"}]
    stream = stream_of(*(chat_chunk(reasoning_details=[head | each]) for each in pieces))
    assert read(CHAT, stream).message["reasoning_details"] == [
        {"type": "reasoning.text", "format": "v1", "signature": "s", "text": "Think hard."}
    ]


def test_every_choice_is_kept_and_the_first_is_read():
    body = CHAT.assemble(
        stream_of(
            chat_chunk(choice=1, content="B"),
            chat_chunk("length", content="A"),
            chat_chunk("stop", choice=1, content="b"),
        )
    )
    assert [choice["message"]["content"] for choice in body["choices"]] == ["A", "Bb"]
    reply = CHAT.read_reply(body)
    assert (reply.message["content"], reply.finish_reason) == ("A", "length")
    assert reply.usage.input_tokens is None
    assert CHAT.assemble(CHAT.write_stream(body)) == body


def test_gemini_streamed_as_a_json_array():
    chunks = [event for event, _ in read_events(STREAMS[GEMINI])]
    array = json.dumps(chunks, indent=1, ensure_ascii=False).encode()
    assert read(GEMINI, array) == GEMINI.read_reply(BODIES[GEMINI])
    assert read(GEMINI, array[: GEMINI.first_token_end(array) + 20]).message["content"] == [
        {"text": "Think ", "thought": True}
    ]
