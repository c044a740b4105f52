import json

import pytest

from agentdb.formats.importing import import_traces
from agentdb.formats.readers import claude_code
from support.importing import Importer

MESSAGES = "SELECT role, content FROM messages"
NESTING = """
    SELECT child.name, json_extract(parent.value, '$.prompt') FROM events child
    JOIN events parent ON parent.kind = 'step.started' AND parent.step = child.parent_step
    WHERE child.kind = 'step.started' ORDER BY child.step"""


def row(n, kind, **fields):
    at = f"2026-01-01T00:00:{n:02}Z"
    return {"type": kind, "uuid": f"u{n}", "sessionId": "s1", "timestamp": at, **fields}


def user(n, content, **fields):
    return row(n, "user", message={"role": "user", "content": content}, **fields)


def reply(n, message_id, block, out=5, model="claude-haiku-4-5", **fields):
    usage = {
        "input_tokens": 1,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": 9,
        "output_tokens": out,
    }
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    message = {"id": message_id, "model": model, "content": [block], "usage": usage}
    return row(n, "assistant", message=message, **fields)


def use(call_id, name, **args):
    return {"type": "tool_use", "id": call_id, "name": name, "input": args}


def result(n, call_id, text, is_error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": is_error}
    return user(n, [block], **fields)


SESSION = [
    {"type": "permission-mode", "permissionMode": "plan", "sessionId": "s1"},
    user(1, "Fix the build", cwd="/app", gitBranch="main", version="2.1.0"),
    reply(2, "m1", "Looking.", out=1),
    reply(3, "m1", use("t1", "Bash", command="make"), out=2),
    result(4, "t1", "no rule", is_error=True),
    reply(5, "m1", use("t2", "Read", path="Makefile"), out=30),
    result(6, "t2", "all:"),
    row(7, "novelty"),
    reply(8, "m2", "Fixed."),
    row(9, "system", subtype="compact_boundary"),
    user(10, "So far: fixed.", isCompactSummary=True),
    reply(11, "m3", "Anything else?"),
    {"type": "last-prompt", "lastPrompt": "Fix the build", "sessionId": "s1"},
]
PARENT = [
    user(1, "Survey"),
    reply(2, "m1", use("t1", "Agent", prompt="count")),
    reply(3, "m1", use("t2", "Agent", prompt="list")),
    result(20, "t2", "listed", toolUseResult={"agentId": "b", "usage": {"input_tokens": 100}}),
    result(21, "t1", "interrupted", is_error=True),
    reply(22, "m2", "Done."),
]


def sub_agent(n, prompt, **fields):
    rows = [
        user(n, prompt),
        reply(n + 1, f"{prompt}1", use(f"{prompt}-t", "Glob", pattern="*"), parentUuid=f"u{n}"),
        result(n + 2, f"{prompt}-t", "a.py", parentUuid=f"u{n + 1}"),
        reply(n + 3, f"{prompt}2", "One file.", parentUuid=f"u{n + 2}"),
    ]
    return [each | {"isSidechain": True, **fields} for each in rows]


def write_sub_agents(importer):
    return [
        importer.write(sub_agent(n, prompt, agentId=name), f"p/s1/subagents/agent-{name}.jsonl")
        for n, prompt, name in [(4, "count", "a"), (10, "list", "b")]
    ]


INLINE = [*PARENT[:3], *sub_agent(4, "count"), *sub_agent(10, "list"), *PARENT[3:]]


def test_a_reply_in_several_rows_is_one_call_with_its_last_usage(importer):
    summary = importer.take(SESSION)
    assert importer.totals() == (1, 3, 2, 1, 300, 40)
    assert summary.kept == {"novelty": 1}
    assert importer.rows("SELECT name, status FROM runs") == [("Fix the build", "ok")]
    assert importer.rows("SELECT name, result, error, duration_ms FROM tool_calls") == [
        ("Bash", None, "no rule", 1000),
        ("Read", '"all:"', None, 1000),
    ]
    tags = dict(importer.rows("SELECT key, value FROM tags"))
    assert tags.items() >= {"cwd": "/app", "branch": "main", "permission_mode": "plan"}.items()


@pytest.mark.parametrize("rows", [SESSION, INLINE])
def test_a_file_cut_anywhere_and_then_whole_is_as_if_imported_once(importer, tmp_path, rows):
    importer.take(rows)
    for cut in range(1, len(rows)):
        (folder := tmp_path / str(cut)).mkdir()
        grown = Importer(folder)
        grown.take(rows[:cut])
        grown.take(rows)
        assert grown.totals() == importer.totals()
        assert sorted(grown.rows(MESSAGES)) == sorted(importer.rows(MESSAGES))


def test_an_api_error_is_no_model_call_and_fails_a_session_that_ends_on_it(importer):
    failed = reply(2, "x", "API Error: 500", model="<synthetic>", isApiErrorMessage=True)
    importer.take([user(1, "Hi"), failed])
    assert importer.rows("SELECT status, error, steps FROM runs") == [
        ("error", "API Error: 500", 0)
    ]
    importer.take([user(1, "Hi"), failed, user(3, "Again"), reply(4, "m1", "Hello")])
    assert importer.rows("SELECT status, steps FROM runs") == [("ok", 1)]


@pytest.mark.parametrize("layout", ["folder", "inline"])
def test_sub_agents_are_nested_under_the_calls_that_started_them(importer, layout):
    if layout == "folder":
        write_sub_agents(importer)
    importer.take(PARENT if layout == "folder" else INLINE, "p/s1.jsonl")
    assert importer.totals() == (1, 6, 4, 1, 600, 30)
    nested = importer.rows(NESTING)
    assert sorted(prompt for _, prompt in nested) == ["count"] * 3 + ["list"] * 3


@pytest.mark.parametrize("order", ["a s1", "s1 a b", "a b s1", "folder", "b folder"])
def test_a_sub_agent_counts_once_in_any_order(importer, order):
    a, b = write_sub_agents(importer)
    paths = {"a": a, "b": b, "s1": importer.write(PARENT, "p/s1.jsonl")}
    for name in order.split():
        import_traces(importer.store, [paths.get(name, importer.folder / "p")])
    assert importer.totals() == (1, 6, 4, 1, 600, 30)
    assert len(importer.rows(MESSAGES)) == 13


@pytest.mark.parametrize("copies_say", ["s1", "s2"])
@pytest.mark.parametrize("resumed_first", [False, True])
def test_a_resumed_session_does_not_count_its_copies(importer, copies_say, resumed_first):
    own = [user(30, "More", sessionId="s2"), reply(31, "m9", "Sure.", sessionId="s2")]
    resumed = [each | {"sessionId": copies_say} for each in SESSION] + own
    for nth, rows in enumerate([resumed, SESSION] if resumed_first else [SESSION, resumed]):
        importer.take(rows, f"{nth}.jsonl")
    assert importer.totals() == (2, 4, 2, 1, 400, 45)


def test_rows_written_twice_count_once(importer):
    importer.take(SESSION + SESSION)
    assert importer.totals() == (1, 3, 2, 1, 300, 40)


def test_an_agent_id_cannot_name_a_file_elsewhere(importer):
    importer.write(sub_agent(4, "list", agentId="b"), "b.jsonl")
    (importer.folder / "p/agent-x").mkdir(parents=True)
    rows = json.loads(json.dumps(PARENT).replace('"agentId": "b"', '"agentId": "x/../../b"'))
    importer.take(rows, "p/s1.jsonl")
    assert importer.totals()[1] == 2


def test_other_formats_are_not_claimed():
    others = [None, 3, [], {"type": []}, {"type": "user", "message": "hi"}, {"role": "user"}]
    assert not claude_code.detect(others)
    assert claude_code.detect([*others, {"type": "summary", "summary": "x", "leafUuid": "u"}])
