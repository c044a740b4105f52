import json

import pytest

from agentdb.formats.readers import chat
from support.growing import assert_any_cut_heals


def user(text):
    return {"role": "user", "content": text}


def asks(*calls):
    listed = [
        {"id": "c", "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        for name, args in calls
    ]
    return {"role": "assistant", "content": None, "tool_calls": listed}


def result(text):
    return {"role": "tool", "tool_call_id": "c", "content": text}


SYSTEM = {"role": "system", "content": "Sell tickets."}
DONE = {"role": "assistant", "content": "Booked."}
BOOKING = [
    SYSTEM,
    user("Two seats."),
    asks(("seat", {"row": 1}), ("seat", {"row": 2})),
    result("Error: taken"),
    result('{"seat": "2A"}'),
    asks(("pay", {})),
    result("paid"),
    DONE,
]
CALLS = "SELECT name, status, result, error FROM tool_calls ORDER BY step"


@pytest.mark.parametrize(
    "content",
    [BOOKING, json.dumps(BOOKING, indent=2), [{"traj": BOOKING}], [{"log": json.dumps(BOOKING)}]],
    ids=["lines", "array", "record", "encoded twice"],
)
def test_reused_ids_pair_by_position(importer, content):
    importer.take(content)
    assert importer.totals()[:4] == (1, 3, 3, 1)
    assert importer.rows(CALLS) == [
        ("seat", "error", None, "Error: taken"),
        ("seat", "ok", '{"seat": "2A"}', None),
        ("pay", "ok", '"paid"', None),
    ]


def test_anthropic_request_with_usage(importer):
    uses = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "no", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "yes"}]},
    ]
    usage = {"input_tokens": 5, "cache_read_input_tokens": 10, "output_tokens": 2}
    request = {
        "model": "claude-x",
        "system": "Be brief.",
        "tools": [{"name": "a"}],
        "messages": [user("Go."), {"role": "assistant", "content": uses}, user(results)],
    }
    importer.take([{"request": request, "response": {**DONE, "usage": usage}}])
    assert importer.totals() == (1, 2, 2, 1, 15, 2)
    assert importer.rows(CALLS) == [("a", "ok", '"yes"', None), ("b", "error", None, "no")]
    assert importer.rows("SELECT DISTINCT model FROM model_calls") == [("claude-x",)]
    assert importer.rows("SELECT role FROM messages WHERE position = 1") == [("system",)]


def test_scalars_become_tags_and_the_rest_is_kept(importer):
    summary = importer.take([{"task_id": 7, "reward": 1.0, "info": {"key": 1}, "traj": BOOKING}])
    assert dict(importer.rows("SELECT key, value FROM tags")) == {"task_id": "7", "reward": "1.0"}
    assert summary.kept == {"info": 1}


def test_equal_records_are_separate_runs(importer):
    importer.take([{"messages": BOOKING}] * 2)
    assert importer.totals()[:2] == (2, 6)


def test_conversations_with_one_name_and_opening_do_not_merge(importer):
    importer.take(BOOKING)
    importer.take([SYSTEM, user("One seat."), DONE])
    assert importer.totals()[:2] == (2, 4)


def test_commands_parsed_from_text_are_calls_and_totals_count_once(importer):
    history = [
        {"role": "assistant", "content": "An example.", "is_demo": True},
        user("Fix it."),
        {"role": "assistant", "content": "Look first.", "action": "ls -l\n"},
        user("main.py"),
        DONE,
    ]
    stats = {"tokens_sent": 90, "tokens_received": 9, "instance_cost": 0.5}
    importer.take([{"history": history, "info": {"model_stats": stats}}])
    assert importer.totals() == (1, 2, 1, 0, 90, 9)
    assert importer.rows(CALLS) == [("ls", "ok", '"main.py"', None)]


ITEMS = [
    user("Go."),
    {"type": "reasoning", "summary": []},
    {"type": "function_call", "call_id": "1", "name": "a", "arguments": "{}"},
    {"type": "function_call", "call_id": "2", "name": "b", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "2", "output": "Error"},
    {"type": "function_call_output", "call_id": "1", "output": "fine"},
    DONE,
]


def test_the_items_of_one_response_are_one_model_call(importer):
    importer.take(ITEMS)
    assert importer.totals()[:4] == (1, 2, 2, 1)


@pytest.mark.parametrize(
    "records",
    [BOOKING, ITEMS, [BOOKING, BOOKING, [user("Hi"), DONE]], [{"messages": BOOKING}] * 3],
    ids=["messages", "items", "arrays", "records"],
)
def test_any_cut_heals(tmp_path, records):
    assert_any_cut_heals(tmp_path, records)


def test_a_line_that_is_no_message_is_kept(importer):
    assert importer.take([*BOOKING, {"type": "score", "value": 3}]).kept == {"score": 1}


@pytest.mark.parametrize(
    "value", [None, 3, "text", [], [1], {"role": "admin", "content": ""}, {"role": []}, {"a": [{}]}]
)
def test_other_json_is_not_claimed(value):
    assert not chat.detect([value])


def test_an_answer_that_only_begins_like_an_error_is_no_failure(importer):
    importer.take([user("Lint."), asks(("lint", {})), result("Errors found: 0")])
    assert importer.rows("SELECT status FROM tool_calls") == [("ok",)]


USAGE = {"prompt_tokens": 10, "completion_tokens": 3}
OUTPUT = {
    "output": [{"type": "reasoning", "summary": []}, {"type": "message", **DONE}],
    "usage": {"input_tokens": 10, "output_tokens": 3},
}


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [user("Go."), DONE], "usage": USAGE},
        {"messages": [user("Go."), {**DONE, "usage": USAGE}], "usage": USAGE},
        {"messages": [user("Go."), {**DONE, "extra": {"response": {"usage": USAGE}}}]},
        {"messages": [user("Go.")], "choices": [{"message": DONE}], "usage": USAGE},
        {"input": [user("Go.")], **OUTPUT},
        {"input": [user("Go.")], "response": OUTPUT},
    ],
    ids=["on the record", "on both", "mini-swe-agent", "choices", "output", "response output"],
)
def test_the_reply_and_its_usage_count_once_wherever_they_are_saved(importer, record):
    importer.take([record])
    assert importer.totals() == (1, 1, 0, 0, 10, 3)
    assert importer.rows("SELECT text FROM model_calls") == [("Booked.",)]
