import base64
import io
import json
import sys

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentdb.core.errors import BadInput
from agentdb.formats.readers import otel

TRACE = 0x0AF7651916CD43DD8448EB211C80319C
EPOCH = 1_750_000_000
OSLO = {"city": "Oslo"}
ASKS = [{"type": "tool_call", "id": "c1", "name": "weather", "args": {"city": "Oslo"}}]
AGENT = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "planner"}


def chat(tokens_in=None, tokens_out=None):
    usage = {"gen_ai.usage.input_tokens": tokens_in, "gen_ai.usage.output_tokens": tokens_out}
    known = {key: value for key, value in usage.items() if value is not None}
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o", **known}


def tool(name="weather"):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}


def span(number, parent, attributes, **more):
    return {
        "trace_id": f"{TRACE:032x}",
        "span_id": f"{number:016x}",
        "parent_span_id": parent and f"{parent:016x}",
        "name": f"span {number}",
        "start_time": (EPOCH + number) * 10**9,
        "end_time": (EPOCH + number + 1) * 10**9,
        "attributes": attributes,
        **more,
    }


def said(importer):
    rows = importer.rows("SELECT role, content FROM messages ORDER BY conversation, position")
    return [(role, json.loads(content)) for role, content in rows]


@pytest.fixture(scope="module")
def sdk():
    """What the SDK's console exporter prints of an agent whose tool fails, and the spans."""
    console, memory = io.StringIO(), InMemorySpanExporter()
    resource = Resource({"service.name": "trips"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=console)))
    provider.add_span_processor(SimpleSpanProcessor(memory))
    start = provider.get_tracer("test").start_as_current_span
    with start("plan", attributes=AGENT | {"session.id": "s1"}):
        with start("chat", attributes=chat(10, 2) | {"gen_ai.request.stop_sequences": ["x"]}):
            pass
        arguments = {"gen_ai.tool.call.arguments": '{"city": "Oslo"}'}
        with pytest.raises(TimeoutError), start("tool", attributes=tool() | arguments):
            raise TimeoutError("no answer")
        with start("chat", attributes=chat(20, 3)):
            pass
    return console.getvalue(), memory.get_finished_spans()


def protobuf(spans):
    return encode_spans(spans).SerializeToString()


def framed(spans):
    return b"".join(len(data := protobuf([each])).to_bytes(4) + data for each in spans)


@pytest.mark.parametrize("encode", [None, protobuf, framed])
def test_a_trace_from_the_sdk(importer, sdk, encode):
    console, spans = sdk
    assert importer.take(encode(spans) if encode else console).kept == {"span": 1}
    assert importer.totals() == (1, 2, 1, 1, 30, 5)
    assert importer.rows("SELECT name, args, error FROM tool_calls") == [
        ("weather", '{"city": "Oslo"}', "TimeoutError: no answer")
    ]
    assert importer.rows("SELECT name, status FROM runs") == [("plan", "ok")]
    tags = dict(importer.rows("SELECT key, value FROM tags"))
    assert (tags["service"], tags["session"]) == ("trips", "s1")
    assert importer.take(console, "again.json").steps == {}


def test_protobuf_that_cannot_be_read(importer, sdk, monkeypatch):
    with pytest.raises(BadInput, match="not valid OTLP protobuf"):
        importer.take(protobuf(sdk[1])[:-9])
    with pytest.raises(BadInput, match="in the middle"):
        importer.take(framed(sdk[1])[:-9])
    monkeypatch.setitem(sys.modules, "opentelemetry.proto.trace.v1.trace_pb2", None)
    with pytest.raises(BadInput, match=r"pip install '\.\[otlp\]'"):
        importer.take(protobuf(sdk[1]))


def test_every_spelling_of_an_id_is_the_same_run(importer):
    spellings = [
        lambda n, size: f"{n:0{2 * size}X}",
        lambda n, size: f"0x{n:x}",
        lambda n, size: base64.b64encode(n.to_bytes(size)).decode(),
        lambda n, size: n,
    ]
    for spell in spellings:
        ids = {"trace_id": spell(TRACE, 16), "span_id": spell(2**63 + 255, 8)}
        importer.take([span(1, None, chat(5, 1), **ids)])
    assert importer.totals() == (1, 1, 0, 0, 5, 1)


def test_jaeger(importer):
    def jaeger(number, parent, tags):
        return {
            "traceID": f"{TRACE:x}",
            "spanID": f"{number:x}",
            "operationName": "call",
            "references": [{"refType": "CHILD_OF", "spanID": f"{parent:x}"}],
            "startTime": (EPOCH + number) * 10**6,
            "duration": 2500,
            "tags": [{"key": key, "value": value} for key, value in tags.items()],
            "processID": "p1",
        }

    spans = [jaeger(1, 0, tool() | {"error": True}), jaeger(2, 1, chat(4, 2))]
    importer.take([{"data": [{"spans": spans, "processes": {"p1": {"serviceName": "trips"}}}]}])
    assert importer.totals() == (1, 1, 1, 1, 4, 2)
    assert importer.rows("SELECT parent_step, duration_ms FROM steps") == [(None, 2.5), (1, 2.5)]
    assert importer.rows("SELECT value FROM tags WHERE key = 'service'") == [("trips",)]


FAILED = {"status": {"code": 2, "message": "429"}}
SUM = {"gen_ai.usage.input_tokens": 9, "gen_ai.usage.output_tokens": 3}
SAME = {"gen_ai.response.id": "r1"}


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([(1, None, chat(9, 3)), (2, 1, {}), (3, 2, chat(9, 3))], (1, 0, 9)),
        ([(1, None, chat(9, 3)), (2, 1, chat())], (1, 0, 9)),
        ([(1, None, chat()), (2, 1, chat())], (1, 0, None)),
        ([(1, None, AGENT | SUM), (2, 1, chat(4, 1)), (3, 1, chat(5, 2))], (2, 0, 9)),
        ([(1, None, AGENT | SUM), (2, 1, chat()), (3, 1, chat())], (2, 0, 9)),
        ([(1, None, AGENT | SUM)], (1, 0, 9)),
        ([(1, None, chat(9, 3)), (2, 1, AGENT), (3, 2, chat(9, 3))], (1, 0, 9)),
        ([(1, None, chat(9, 3)), (2, 1, tool()), (3, 2, chat(5, 1))], (2, 1, 14)),
        ([(1, None, tool()), (2, 1, tool()), (3, 2, tool("geocode"))], (0, 2, None)),
        ([(1, 2, chat(9, 3)), (2, 1, {}), (3, 3, tool())], (1, 1, 9)),
    ],
)
def test_each_call_and_token_counts_once(importer, spans, expected):
    importer.take([span(*each) for each in spans * 2])
    _, models, tools, _, tokens, _ = importer.totals()
    assert (models, tools, tokens) == expected


def test_two_instrumentations_side_by_side(importer):
    one = span(1, None, chat(9, 3) | SAME)
    importer.take([one, one | {"span_id": "ff"}, span(5, None, chat(9, 3) | SAME)])
    assert importer.totals() == (1, 2, 0, 0, 18, 6)


def test_a_retried_call(importer):
    importer.take([span(1, None, chat(9, 3)), span(2, 1, chat(), **FAILED), span(3, 1, chat())])
    rows = importer.rows("SELECT error, input_tokens FROM model_calls ORDER BY step")
    assert rows == [("429", None), (None, 9)]


LAYERS = [
    span(4, 3, chat(9, 3)),
    span(3, 2, {}),
    span(2, 1, chat(9, 3)),
    span(5, 1, tool()),
    span(1, None, AGENT | SUM, **FAILED),
]


@pytest.mark.parametrize("order", [LAYERS, LAYERS[::-1]])
def test_a_file_that_grows(importer, order):
    for length in range(1, len(order) + 1):
        importer.take(order[:length])
    assert importer.totals() == (1, 1, 1, 0, 9, 3)
    assert importer.rows("SELECT status, error FROM runs") == [("error", "429")]


def test_a_trace_that_is_spread_over_files(importer):
    for number, each in enumerate(LAYERS):
        importer.take([each], f"{number}.json")
    assert [importer.take([each]).events for each in LAYERS] == [0] * len(LAYERS)
    assert importer.totals() == (1, 1, 1, 0, 9, 3)
    assert importer.rows("SELECT status FROM runs") == [("error",)]


CALL = {"id": "c1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
PART = {"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Oslo"}}
INFERENCE_CALL = "llm.output_messages.0.message.tool_calls.0.tool_call"
VOCABULARIES = {
    "genai": {
        "gen_ai.input.messages": '[{"role":"user","parts":[{"type":"text","content":"Hi"}]}]',
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [PART]}]),
    },
    "genai events": [
        ("gen_ai.user.message", {"content": "Hi"}),
        ("gen_ai.choice", {"message": json.dumps({"tool_calls": [CALL]})}),
    ],
    "early genai events": [
        ("gen_ai.content.prompt", {"gen_ai.prompt": '[{"role": "user", "content": "Hi"}]'}),
        ("gen_ai.content.completion", {"gen_ai.completion": json.dumps({"tool_calls": [CALL]})}),
    ],
    "bedrock blocks": [
        ("gen_ai.user.message", {"content": '[{"text": "Hi"}]'}),
        (
            "gen_ai.choice",
            {
                "message": json.dumps(
                    [{"toolUse": {"toolUseId": "c1", "name": "weather", "input": OSLO}}]
                )
            },
        ),
    ],
    "openinference": {
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.type": "text",
        "llm.input_messages.0.message.contents.0.message_content.text": "Hi",
        f"{INFERENCE_CALL}.id": "c1",
        f"{INFERENCE_CALL}.function.name": "weather",
        f"{INFERENCE_CALL}.function.arguments": '{"city": "Oslo"}',
    },
    "openllmetry": {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Hi",
        "gen_ai.completion.0.tool_calls.0.id": "c1",
        "gen_ai.completion.0.tool_calls.0.name": "weather",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"city": "Oslo"}',
    },
    "vercel": {
        "ai.prompt.messages": '[{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]',
        "ai.response.toolCalls": json.dumps(
            [{"toolCallId": "c1", "toolName": "weather", "args": OSLO}]
        ),
    },
    "gemini": {
        "gcp.vertex.agent.llm_request": '{"contents":[{"role":"user","parts":[{"text":"Hi"}]}]}',
        "gcp.vertex.agent.llm_response": json.dumps(
            {"content": {"parts": [{"function_call": ASKS[0] | {"type": None}}]}}
        ),
    },
    "monocle": [
        ("data.input", {"input": ['{"user": "Hi"}']}),
        ("data.output", {"response": json.dumps({"tools": [CALL]})}),
    ],
    "raw bodies": {
        "input.value": '{"messages": [{"role": "user", "content": "Hi"}]}',
        "output.value": json.dumps({"choices": [{"message": {"tool_calls": [CALL]}}]}),
    },
}


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
def test_messages(importer, vocabulary):
    given = VOCABULARIES[vocabulary]
    if isinstance(given, dict):
        importer.take([span(1, None, chat() | given)])
    else:
        events = [{"name": name, "attributes": attributes} for name, attributes in given]
        importer.take([span(1, None, chat(), events=events)])
    assert said(importer) == [("user", "Hi"), ("assistant", ASKS)]


def test_a_bare_tool_span_is_filled_in_from_the_conversation(importer):
    answer = {"type": "tool_call_response", "id": "c1", "response": "rain"}
    later = {"gen_ai.input.messages": json.dumps([{"role": "tool", "parts": [answer]}])}
    asking = chat() | VOCABULARIES["genai"]
    importer.take([span(1, None, asking), span(2, None, tool()), span(3, None, chat() | later)])
    [(args, result, by)] = importer.rows("SELECT args, result, requested_by FROM tool_calls")
    assert (json.loads(args), result.strip('"'), by) == ({"city": "Oslo"}, "rain", 1)


def test_interleaved_traces_and_other_records(importer):
    other = span(1, None, chat(1, 1), trace_id="b" * 32)
    summary = importer.take([span(1, None, chat(2, 2)), other, {"resourceLogs": []}, LAYERS[3]])
    assert importer.totals() == (2, 2, 1, 0, 3, 3)
    assert summary.kept == {"resourceLogs": 1}


@pytest.mark.parametrize(
    "value", [None, 3, "[", {"spans": 1}, {"data": [{"name": "x", "context": 7}], "processes": 2}]
)
def test_other_json_is_not_claimed(value):
    assert not otel.detect([value])
