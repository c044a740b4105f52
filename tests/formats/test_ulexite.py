from agentdb.formats.readers import ulexite
from support.growing import assert_any_cut_heals


def record(seq, capability, output=None, **fields):
    return {
        "run_id": "demo",
        "seq": seq,
        "kind": "effect",
        "capability": capability,
        "cache_hit": False,
        "input": [{"role": "user", "text": f"Please {capability}."}],
        "output": output,
        "error": None,
        "timestamp_ms": 1_780_000_000_000 + seq,
        **fields,
    }


HELLO = {"kind": "Text", "value": "Hello."}
SUSPENDED = [
    record(0, "Greet", kind="call"),
    record(1, "chat", HELLO, model="m", parent_run_id="demo:0"),
    record(2, "escalate", error="suspended"),
]
RESUMED = [
    SUSPENDED[0],
    {**SUSPENDED[1], "cache_hit": True},
    record(2, "escalate", {"kind": "Record", "value": {"say": HELLO}}, cache_hit=True),
    record(3, "chat", {"kind": "Unsettled", "value": "RateLimited"}, model="m"),
]


def test_a_resumed_run_counts_each_call_once(importer):
    importer.take(SUSPENDED + RESUMED)
    assert importer.rows("SELECT kind, name, span, error FROM steps ORDER BY step") == [
        ("model", "m", "Greet", None),
        ("tool", "escalate", None, "suspended"),
        ("tool", "escalate", None, None),
        ("model", "m", None, "RateLimited"),
    ]
    assert importer.rows("SELECT result FROM tool_calls WHERE step = 3") == [('{"say": "Hello."}',)]


def test_the_printed_form_has_no_ids_or_type_names(importer):
    printed = [record(0, "chat", "Hello."), record(0, "judge", "Pass")]
    importer.take([{k: v for k, v in each.items() if k != "run_id"} for each in printed])
    replies = importer.rows("SELECT content FROM messages WHERE role = 'assistant' ORDER BY 1")
    assert replies == [('"Hello."',), ('"Pass"',)]
    assert importer.totals()[:2] == (2, 2)


def test_an_unknown_kind_is_kept(importer):
    assert importer.take([*SUSPENDED, record(3, None, kind="mark")]).kept == {"mark": 1}


def test_any_cut_heals(tmp_path):
    assert_any_cut_heals(tmp_path, SUSPENDED + RESUMED)


def test_other_json_is_not_claimed():
    assert not ulexite.detect([None, [], {"seq": 1, "kind": "effect"}])


def test_interleaved_runs_are_kept_apart(importer):
    importer.take([record(seq, "fetch", HELLO, run_id=run) for seq in range(3) for run in "ab"])
    assert importer.rows("SELECT name, steps FROM runs ORDER BY name") == [("a", 3), ("b", 3)]
