import json

import pytest

from agentdb.core.errors import BadInput
from agentdb.formats.readers import agency
from support.growing import assert_any_cut_heals


def frame(address, variables, *threads):
    held = {str(number): {"messages": messages} for number, messages in enumerate(threads)}
    data = {"args": {}, "locals": variables, "threads": {"threads": held}}
    return {"type": "chunk", "hash": address, "data": data}


def totals(address, sent, received):
    usage = {"inputTokens": sent, "outputTokens": received}
    return {"type": "chunk", "hash": address, "data": {"__tokenStats": {"usage": usage}}}


def manifest(scope, frames, stats):
    state = {"stack": {"stack": frames}, "globals": {"store": {"__internal": stats}}}
    return {
        "type": "manifest",
        "moduleId": "a.agency",
        "scopeName": scope,
        "stepPath": "0",
        **state,
    }


FIRST = [
    {"role": "user", "content": "Add them."},
    {"role": "assistant", "toolCalls": [{"id": "c", "name": "add", "arguments": {"a": 1}}]},
    {"role": "tool", "tool_call_id": "c", "content": "3"},
    {"role": "assistant", "content": "Three."},
]
BRANCH = [*FIRST, {"role": "user", "content": "Sure?"}, {"role": "assistant", "content": "Yes."}]
TRACE = [
    {"type": "header", "agencyVersion": "0.1", "program": "a.agency", "runId": "r"},
    {"type": "source", "path": "a.agency", "content": "node main() {}"},
    {"type": "static-state", "values": {"limit": 9}},
    frame("f1", {"sum": 3, "__step": 1}, FIRST),
    totals("t1", 30, 5),
    manifest("main", ["f1"], "t1"),
    frame("f2", {"sure": True}, FIRST, BRANCH),
    totals("t2", 70, 6),
    manifest("check", ["f1", "f2"], "t2"),
    {"type": "footer"},
]


def test_snapshots_become_checkpoints(importer):
    importer.take(TRACE)
    rows = importer.rows("SELECT stack, variables FROM checkpoints ORDER BY step")
    assert [tuple(map(json.loads, row)) for row in rows] == [
        (["a.agency:0 main"], {"limit": 9, "sum": 3}),
        (["a.agency:0 check", "a.agency:0 main"], {"limit": 9, "sure": True}),
    ]
    assert importer.rows("SELECT file FROM events WHERE kind = 'source'") == [("a.agency",)]


def test_copied_threads_are_one_conversation_and_the_totals_are_tags(importer):
    importer.take(TRACE)
    roles = [role for (role,) in importer.rows("SELECT role FROM messages ORDER BY position")]
    assert roles == [message["role"] for message in BRANCH]
    tags = dict(importer.rows("SELECT key, value FROM tags"))
    assert (tags["input_tokens"], tags["output_tokens"]) == ("70", "6")


def test_a_missing_chunk_names_the_line(importer):
    with pytest.raises(BadInput, match=r"line 2.*'f1'"):
        importer.take([TRACE[0], TRACE[5]])


def test_any_cut_heals(tmp_path):
    assert_any_cut_heals(tmp_path, TRACE)


def test_other_json_is_not_claimed():
    assert not agency.detect([None, [], {"type": "header", "version": 1}])
