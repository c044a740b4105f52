import json

import pytest

from agentdb.formats.readers import codex
from support.importing import Importer

MESSAGES = "SELECT role, content FROM messages"
START = 1_767_225_600


def uuid(second):
    digits = f"{(START + second) * 1000:012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-000000000000"


def timed(rows, start=0, gap=1):
    return [
        {"timestamp": START + start + nth * gap, "type": kind, "payload": payload}
        for nth, (kind, payload) in enumerate(rows)
    ]


def meta(second, **fields):
    about = {"cwd": "/app", "cli_version": "0.130.0", "git": {"branch": "main"}}
    return "session_meta", {"id": uuid(second), **about, **fields}


def turn(second):
    return "turn_context", {"model": "gpt-5", "turn_id": uuid(second)}


def say(role, text):
    content = [{"type": "input_text", "text": text}]
    return "response_item", {"type": "message", "role": role, "content": content}


def call(call_id):
    fields = {"name": "shell", "arguments": '{"cmd": "make"}', "call_id": call_id}
    return "response_item", {"type": "function_call", **fields}


def output(call_id, text):
    return "response_item", {"type": "function_call_output", "call_id": call_id, "output": text}


def tokens(nth):
    last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 5}
    total = {key: count * nth for key, count in last.items()}
    info = {"last_token_usage": last, "total_token_usage": total}
    return "event_msg", {"type": "token_count", "info": info if nth else None}


OPENING = [meta(0), say("user", "<environment_context/>"), turn(1), say("user", "Build"), tokens(0)]
A, B, DONE = call("a"), call("b"), say("assistant", "Done.")
FAILED, PASSED = output("a", "Exit code: 2\nOutput:\nno rule"), output("b", "Exit code: 0")
ORDERS = {
    "usage after calls": [A, B, tokens(1), FAILED, PASSED, tokens(1), DONE, tokens(2)],
    "usage after results": [A, B, FAILED, PASSED, tokens(1), DONE, tokens(2)],
    "each call with its result": [A, FAILED, B, PASSED, tokens(1), DONE, tokens(2)],
    "usage first": [tokens(1), A, FAILED, B, PASSED, tokens(2), DONE],
}
PARENT = OPENING + ORDERS["usage after calls"]
OWN_TURN = [turn(110), say("user", "Again"), tokens(2), say("assistant", "Yes."), tokens(3)]
FORK = timed([meta(100, forked_from_id=uuid(0)), *PARENT], 100, 0.001) + timed(OWN_TURN, 110)
COMPACTED = timed(
    [
        *PARENT,
        ("compacted", {"message": "", "replacement_history": [say("user", "Summary")[1]]}),
        ("event_msg", {"type": "context_compacted"}),
        ("world_state", {"full": True}),
        *OWN_TURN,
    ]
)


@pytest.mark.parametrize("order", ORDERS)
def test_usage_finds_its_response_wherever_it_is_written(importer, order):
    importer.take(timed(OPENING + ORDERS[order]))
    assert importer.totals() == (1, 2, 2, 1, 200, 10)
    assert importer.rows("SELECT name FROM runs") == [("Build",)]
    assert importer.rows("SELECT DISTINCT model, cached_tokens FROM model_calls") == [("gpt-5", 60)]
    assert importer.rows("SELECT error FROM tool_calls") == [("exit code 2: no rule",), (None,)]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    "rows", [FORK, COMPACTED, *(timed(OPENING + rows) for rows in ORDERS.values())]
)
def test_a_file_cut_anywhere_and_then_whole_is_as_if_imported_once(importer, tmp_path, rows):
    importer.take(rows)
    for cut in range(1, len(rows)):
        (folder := tmp_path / str(cut)).mkdir()
        grown = Importer(folder)
        grown.take(rows[:cut])
        grown.take(rows)
        assert grown.totals() == importer.totals()
        assert sorted(grown.rows(MESSAGES)) == sorted(importer.rows(MESSAGES))


@pytest.mark.parametrize("turn_ids", [True, False])
def test_a_fork_has_its_history_as_context_only(importer, turn_ids):
    fork = json.dumps(FORK) if turn_ids else json.dumps(FORK).replace("turn_id", "other")
    importer.take(json.loads(fork), "fork.jsonl")
    assert importer.totals() == (1, 1, 0, 0, 100, 5)
    assert len(importer.rows(MESSAGES)) == 8
    assert importer.rows("SELECT value FROM tags WHERE key = 'forked_from'") == [(uuid(0),)]
    importer.take(timed(PARENT) + json.loads(fork))
    assert importer.totals() == (2, 3, 2, 1, 300, 15)


def test_a_compaction_replaces_the_context(importer):
    assert importer.take(COMPACTED).kept == {"world_state": 1}
    sizes = "SELECT json_extract(data, '$.context[0][1]') FROM events WHERE type = 'model'"
    assert importer.rows(f"{sizes} AND kind = 'step.started' ORDER BY step") == [(2,), (5,), (2,)]


def test_the_first_versions_have_no_envelope_and_no_usage(importer):
    failed = output("a", json.dumps({"output": "no rule", "metadata": {"exit_code": 2}}))
    items = [payload for _, payload in [say("user", "Build"), A, failed, B, PASSED, DONE]]
    header = {"id": "old", "timestamp": "2025-08-01T00:00:00Z", "instructions": None}
    assert not importer.take([header, {"record_type": "state"}, *items]).kept
    assert importer.totals() == (1, 3, 2, 1, None, None)


def test_an_exit_code_in_a_commands_own_output_is_no_failure(importer):
    printed = output("a", "Process exited with code 0\nOutput:\nExit code: 1")
    importer.take(timed([*OPENING, A, printed]))
    assert importer.totals()[2:4] == (1, 0)


def test_a_session_that_ends_on_an_error_failed(importer):
    importer.take(timed([*OPENING, ("event_msg", {"type": "error", "message": "usage limit"})]))
    assert importer.rows("SELECT status, error FROM runs") == [("error", "usage limit")]


def test_other_formats_are_not_claimed():
    assert not codex.detect([{"id": 1, "timestamp": 2}, None, [], {"type": {}, "payload": {}}])
