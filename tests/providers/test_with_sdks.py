"""What the real SDKs send is understood, and what the dialects write is accepted by them."""

import json

import httpx2
import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion
from openai.types.responses import Response
from providers.samples import ANTHROPIC, ARGS, BODIES, CHAT, GEMINI, RESPONSES
from providers.sdks import QUESTION, SYSTEM, Tap, connect

from agentdb.core.messages import text_of, tool_requests
from agentdb.providers.registry import dialect_for
from support.model_server import Failure, ModelServer, call

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
CALLS = {
    "role": "assistant",
    "content": [
        {"type": "text", "text": "One möment."},
        {"type": "tool_call", "name": "refund", "args": ARGS},
        {"type": "tool_call", "name": "refund", "args": ARGS},
    ],
}
TEXT = {"role": "assistant", "content": "Done.\n\ndata: ✓"}


def sent(tap):
    body = json.loads(tap.request.content)
    dialect = dialect_for(tap.request.url.path, body)
    request = dialect.read_request(str(tap.request.url), body)
    return dialect, request, [each for turn in request.entries for each in dialect.read_entry(turn)]


def received(tap):
    dialect, request, _ = sent(tap)
    content = tap.response.content
    return dialect.read_reply(dialect.assemble(content) if request.stream else json.loads(content))


def assert_echoes_read_as(message, sdk, tap, reply):
    for echo in sdk.echoes(reply):
        sdk.ask(echo)
        _, request, messages = sent(tap)
        assert len(request.entries) == 3
        assert json.dumps(messages[2:]) == json.dumps([message])


def serving(dialect, body):
    def answer(request):
        if not dialect.read_request(str(request.url), json.loads(request.content)).stream:
            return httpx2.Response(200, json=body)
        headers = {"content-type": "text/event-stream"}
        return httpx2.Response(200, content=dialect.write_stream(body), headers=headers)

    return Tap(answer)


def refunds(seen):
    return "Refunded, in full." if seen.results else [call("refund", **ARGS), call("now")]


@streamed_or_not
@pytest.mark.parametrize("gzip", [False, True], ids=["plain", "gzip"])
def test_a_conversation_with_the_scripted_server(dialect, stream, gzip):
    heard, tap = [], Tap()
    with ModelServer(lambda seen: heard.append(seen) or refunds(seen), gzip=gzip) as server:
        sdk = connect(dialect, tap, server.url)
        first = sdk.ask(stream=stream)
        found, request, messages = sent(tap)
        assert found is dialect
        assert (request.model, request.stream, request.tool_names) == ("m", stream, ["refund"])
        assert messages == [{"role": "system", "content": SYSTEM}, QUESTION]
        assert SYSTEM not in json.dumps(request.settings)

        reply = received(tap)
        requests = tool_requests(reply.message["content"])
        assert [(each.name, each.args) for each in requests] == [("refund", ARGS), ("now", {})]
        assert (reply.finish_reason, reply.model) == ("tool_calls", "m")
        assert (reply.usage.input_tokens, reply.usage.output_tokens) == (1000, 100)
        assert_echoes_read_as(reply.message, sdk, tap, first)

        last = sdk.ask([*next(sdk.echoes(first)), *sdk.results(requests)], stream)
        results = sent(tap)[2][3:]
        assert [(each["role"], each.get("call_id")) for each in results] == [
            ("tool", each.id) for each in requests
        ]
        seen = heard[-1]
        assert (seen.system, seen.user, seen.tools) == (SYSTEM, [QUESTION["content"]], ["refund"])
        assert seen.results == [("refund", {"ok": 1}), ("now", {"ok": 1})]
        reply = received(tap)
        assert reply.message == {"role": "assistant", "content": "Refunded, in full."}
        assert reply.finish_reason == "stop"
        assert_echoes_read_as(reply.message, sdk, tap, last)


@streamed_or_not
def test_a_reply_with_reasoning_reads_the_same_when_echoed(dialect, stream):
    tap = serving(dialect, BODIES[dialect])
    sdk = connect(dialect, tap)
    message = dialect.read_reply(BODIES[dialect]).message
    assert_echoes_read_as(message, sdk, tap, sdk.ask(stream=stream))


@streamed_or_not
@pytest.mark.parametrize("message", [TEXT, CALLS], ids=["text", "calls"])
def test_a_written_reply_is_accepted(dialect, message, stream):
    body = dialect.write_reply(message, "m")
    assert body == dialect.write_reply(message, "m")
    schemas = {
        CHAT: ChatCompletion,
        RESPONSES: Response,
        ANTHROPIC: Message,
        GEMINI: GenerateContentResponse,
    }
    schemas[dialect].model_validate(body)

    reply = dialect.read_reply(body)
    requests = tool_requests(reply.message["content"])
    assert text_of(reply.message["content"]) == text_of(message["content"])
    assert [each.args for each in requests] == [r.args for r in tool_requests(message["content"])]
    assert len({each.id for each in requests} - {None}) == len(requests)
    assert reply.finish_reason == ("tool_calls" if requests else "stop")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (0, 0)

    tap = serving(dialect, body)
    sdk = connect(dialect, tap)
    assert_echoes_read_as(reply.message, sdk, tap, sdk.ask(stream=stream))


def test_a_written_error_is_raised_by_the_sdk(dialect):
    body = dialect.write_error("No such model.", 404)
    assert dialect.read_reply(body).error == "No such model."
    sdk = connect(dialect, Tap(lambda request: httpx2.Response(404, json=body)))
    with pytest.raises(sdk.error, match="No such model"):
        sdk.ask()


def test_a_scripted_failure(dialect):
    tap = Tap()
    with ModelServer(lambda seen: Failure(400, "Too long.")) as server:
        sdk = connect(dialect, tap, server.url)
        with pytest.raises(sdk.error, match="Too long"):
            sdk.ask()
    reply = received(tap)
    assert (reply.message, reply.finish_reason, reply.error) == (None, None, "Too long.")


def test_the_server_counts_other_requests():
    with ModelServer(refunds) as server, httpx2.Client(base_url=server.url) as client:
        assert client.get("/stock?sku=1").json()["count"] == 1
        assert client.post("/pay", content=iter([b"a", b"b"])).json()["body"] == "ab"
    assert server.other == [("GET", "/stock?sku=1"), ("POST", "/pay")]
    assert server.requests == []
