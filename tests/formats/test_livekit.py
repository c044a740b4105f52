import pytest

from agentdb.formats.readers import livekit
from support.growing import assert_any_cut_heals


def said(role, text):
    return {"type": "message", "role": role, "text": text}


def turn(text, events, **fields):
    return {"text": text, "events": events, "reply": "", "duration_ms": 5, **fields}


STATUS = {"pid": 1, "port": 8775, "turns": 0, "instructions": "Take bookings.", "tools": ["find"]}
OPENING = [{"type": "handoff", "to": "host"}, said("assistant", "Hello.")]
BOOKING = [
    {"type": "tool_call", "name": "find", "arguments": "{}", "output": "full", "is_error": True},
    {"type": "handoff", "from": "host", "to": "manager"},
    {"type": "config", "changes": ["tools added: seat", "tools removed: find"]},
    said("assistant", "I can help."),
]
HISTORY = [*OPENING, said("user", "A table."), *BOOKING]
SESSION = [
    {"events": OPENING, "status": STATUS},
    turn("A table.", BOOKING),
    {"events": HISTORY},
    {**STATUS, "turns": 1, "events": HISTORY},
]


@pytest.mark.parametrize("records", [SESSION, HISTORY, SESSION[2:3], SESSION[3:]])
def test_each_form_gives_each_step_once(importer, records):
    importer.take(records)
    assert importer.rows("SELECT kind, span, error FROM steps ORDER BY step") == [
        ("model", "host", None),
        ("tool", "host", "full"),
        ("model", "manager", None),
    ]
    assert ("Handoff from host to manager",) in importer.rows("SELECT text FROM notes")


def test_configuration_reaches_later_requests(importer):
    importer.take(SESSION)
    assert importer.rows(
        "SELECT content FROM messages WHERE role = 'system' ORDER BY position"
    ) == [
        ('"Take bookings."',),
        ('"[Configuration changed: tools added: seat; tools removed: find]"',),
    ]
    [(request,)] = importer.rows(
        "SELECT value FROM events WHERE kind = 'step.started' AND step = 3"
    )
    assert '"seat"' in request
    assert '"find"' not in request


def test_a_later_history_ends_a_running_call(importer):
    call = {"type": "tool_call", "name": "find", "arguments": "{}"}
    importer.take([{"events": [*OPENING, call]}])
    assert importer.rows("SELECT status FROM tool_calls") == [("running",)]
    importer.take([{"events": [*OPENING, call]}, {"events": [*OPENING, {**call, "output": "7"}]}])
    assert importer.rows("SELECT status, result FROM tool_calls") == [("ok", '"7"')]


def test_a_failed_turn_fails_the_run(importer):
    importer.take([turn("Hi.", [], error="timed out")])
    assert importer.rows("SELECT status FROM runs") == [("error",)]


def test_a_restart_begins_another_run(importer):
    importer.take(SESSION[:2] * 2)
    assert importer.totals()[:3] == (2, 4, 2)


@pytest.mark.parametrize("records", [SESSION, HISTORY])
def test_any_cut_heals(tmp_path, records):
    assert_any_cut_heals(tmp_path, records)


@pytest.mark.parametrize(
    "value", [None, [], {"events": [1]}, {"type": "log", "text": "up"}, {"type": ["state"]}]
)
def test_other_json_is_not_claimed(value):
    assert not livekit.detect([value])
