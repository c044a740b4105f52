import json
import re

import pytest

from agentdb.formats.readers import langfuse

CALL = {"id": "c1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
SCORE = {"id": "s", "traceId": "t1", "name": "right", "dataType": "NUMERIC", "source": "API"}
TRACE = {
    "id": "t1",
    "projectId": "p",
    "name": "trip",
    "timestamp": "2025-06-01T10:00:00Z",
    "sessionId": "s1",
    "userId": "ann",
    "tags": ["beta"],
    "metadata": '{"trial": 2, "nested": {"a": 1}}',
    "scores": [SCORE | {"value": 0}],
}


def observation(number, kind, parent=None, **fields):
    return {
        "id": f"o{number}",
        "traceId": "t1",
        "type": kind,
        "parentObservationId": parent and f"o{parent}",
        "startTime": f"2025-06-01T10:00:0{number}Z",
        "endTime": f"2025-06-01T10:00:0{number + 1}Z",
        **fields,
    }


ASKING = observation(
    2,
    "GENERATION",
    1,
    model="gpt-4o",
    input=[{"role": "user", "content": "Hi"}],
    output=json.dumps({"role": "assistant", "tool_calls": [CALL]}),
    usageDetails={"input": 10, "input_cached_tokens": 30, "output": 5, "total": 45},
    costDetails={"total": 0.25},
)
OBSERVATIONS = [
    observation(3, "TOOL", 1, name="weather", level="ERROR", statusMessage="down"),
    ASKING,
    observation(1, "AGENT", name="planner"),
]


def snake_case(record):
    return {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in record.items()}


SHAPES = {
    "download": [{"trace": TRACE | {"observations": OBSERVATIONS}, "observations": OBSERVATIONS}],
    "list": json.dumps([TRACE | {"observations": OBSERVATIONS}]),
    "pages": [{"data": OBSERVATIONS, "meta": {}}, {"data": [TRACE | {"observations": ["o1"]}]}],
    "blob": [snake_case(record) for record in [*OBSERVATIONS, TRACE]],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_run(importer, shape):
    assert importer.take(SHAPES[shape]).formats == {"langfuse": 1}
    assert importer.totals() == (1, 1, 1, 1, 40, 5)
    assert importer.rows("SELECT name FROM runs") == [("trip",)]
    assert importer.rows("SELECT cached_tokens, cost_usd FROM model_calls") == [(30, 0.25)]
    assert importer.rows("SELECT args, error FROM tool_calls") == [('{"city": "Oslo"}', "down")]
    assert dict(importer.rows("SELECT key, value FROM tags")) == {
        "trace_id": "t1",
        "session": "s1",
        "user": "ann",
        "beta": "true",
        "trial": "2",
        "score.right": "0",
    }


def test_a_plain_span_is_a_tool_if_the_model_asked_for_it(importer):
    ran = observation(3, "SPAN", name="weather", input="{'city': 'Oslo'}", output='"rain"')
    summary = importer.take([ASKING, ran, observation(4, "SPAN", name="route")])
    assert importer.rows("SELECT name, args FROM tool_calls") == [("weather", '{"city": "Oslo"}')]
    assert summary.kept == {"span": 1}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"usage": {"input": 7, "output": 2, "unit": "TOKENS"}}, (7, 2)),
        ({"promptTokens": 7, "completionTokens": 2}, (7, 2)),
        ({"usageDetails": {"input": 7, "input_cache_read": 4, "output": 2, "total": 9}}, (7, 2)),
        ({"usageDetails": {}, "inputUsage": 0, "outputUsage": 0}, (None, None)),
    ],
)
def test_usage(importer, fields, expected):
    importer.take([observation(1, "GENERATION", **fields)])
    assert importer.totals()[4:] == expected


def test_a_tool_that_ends_between_imports(importer):
    importer.take([observation(1, "TOOL", name="weather", endTime=None)])
    assert importer.rows("SELECT count(*) FROM tool_calls WHERE status = 'ok'") == [(0,)]
    importer.take([observation(1, "TOOL", name="weather", output={"mm": 3})])
    assert importer.rows("SELECT status, result FROM tool_calls") == [("ok", '{"mm": 3}')]


@pytest.mark.parametrize(
    "value", [None, "{", {"data": 1}, {"id": 1, "type": [], "traceId": 1}, {"id": 1, "name": "x"}]
)
def test_other_json_is_not_claimed(value):
    assert not langfuse.detect([value])
