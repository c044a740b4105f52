"""Forking a trace that has no program, with a file of tools."""

import json

import pytest

from agentdb.launch.script import with_calls
from agentdb.launch.toolbox import Toolbox


def asks(*calls):
    functions = [{"name": name, "arguments": json.dumps(args)} for name, args in calls]
    calls = [{"id": f"c{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def gives(n, result):
    return {"role": "tool", "tool_call_id": f"c{n}", "content": json.dumps(result)}


SEATS = [("count_seats", {"city": "OSL", "cabin": cabin}) for cabin in ("economy", "first")]
TRACE = [
    {"role": "user", "content": "OSL"},
    asks(("find_fare", {"city": "OSL"})),
    gives(0, {"fare": 31000}),
    asks(*SEATS),
    gives(0, {"seats": 30}),
    gives(1, {"seats": 10}),
    asks(("book", {"city": "OSL", "fare": 31000})),
    gives(0, {"paid": 31000}),
    {"role": "assistant", "content": "Booked for 31000."},
    {"role": "user", "content": "Thanks."},
    {"role": "assistant", "content": "Goodbye."},
]


@pytest.fixture
def trace(project, model):
    project.write("trace.json", json.dumps({"model": "gpt-4o-mini", "messages": TRACE}))
    return project


def results(project):
    sql = "SELECT step, inherited, result FROM tool_calls WHERE run_id = ? ORDER BY step"
    return [
        (step, kept, json.loads(text)) for step, kept, text in project.rows(sql, project.run_id())
    ]


def test_playback_runs_the_tools_from_the_middle_of_a_parallel_call(trace, model):
    edit = ("--args", '{"cabin": "economy"}', "--strategy", "playback")
    done = trace.agentdb("fork", "trace.json", "--at", 5, "--tools", "shop.py", *edit)
    assert "never sees the change" in done.stderr and "count_seats, book" in done.stderr
    assert results(trace) == [
        (2, 1, {"fare": 31000}),
        (4, 1, {"seats": 30}),
        (5, 0, {"cabin": "economy", "seats": 3}),
        (7, 0, {"paid": 31000}),
    ]
    assert (model.requests, trace.lines("bookings.txt")) == ([], ["OSL 31000"])
    assert "Thanks." in trace.agentdb("show", 9).stdout
    first = trace.json("diff", "last~1", "last", code=1)["first"]
    assert (first["a"], first["path"]) == (5, "args.cabin")
    assert trace.rows("SELECT op, applied FROM edits") == [("set-args", 1)]
    trace.agentdb("verify")


def test_live_through_an_endpoint_and_again_from_the_fork(trace, model):
    trace.agentdb(
        "fork", "trace.json", "--at", 2, "--args", '{"city": "LIS"}', "--tools", "shop.py"
    )
    assert [step for step, *_ in results(trace)] == [2, 4, 5, 7]
    assert (len(model.requests), trace.lines("bookings.txt")) == (3, ["OSL 120"])
    assert trace.json("ls")[0]["billed_usd"] == 0.00063
    done = trace.agentdb("fork", "--at", 6, "--message", "Do not book.", "--tools", "shop.py")
    assert "Not booked." in done.stderr
    trace.agentdb("verify")


def test_live_through_the_files_model_up_to_a_cap(trace):
    trace.write(
        "mine.py",
        """
        TOOLS = {"find_fare": lambda args: 1 / len(args["city"])}
        def MODEL(messages):
            print("asked after", messages[-1]["content"])
            return {"tool": "find_fare", "args": {"city": ""}}
        """,
    )
    command = ("fork", "trace.json", "--at", 2, "--tools", "mine.py", "--max-steps", 4)
    done = trace.agentdb(*command, code=125)
    assert "after 4 steps" in done.stderr and "after Error: ZeroDivisionError" in done.stdout
    assert trace.json(*command, code=125)["inherited"] == 1


def test_what_cannot_work_is_refused_and_stores_nothing(trace):
    trace.write("few.py", "TOOLS = {}")
    trace.write("broken.py", "import nothing_of_that_name")
    for args, code, message in [
        ((), 125, "--tools FILE"),
        (("--tools", "few.py"), 2, "find_fare, which TOOLS"),
        (("--tools", "broken.py"), 2, "ModuleNotFoundError"),
        (("--tools", "plain.py"), 2, "no file"),
        (("--tools", "shop.py", "--set", "a=1"), 2, "needs a program"),
        (("--tools", "shop.py"), 2, "--strategy playback"),
    ]:
        unset = {"OPENAI_BASE_URL": "", "OPENAI_API_KEY": ""} if "playback" in message else {}
        done = trace.agentdb("fork", "trace.json", "--at", 2, *args, code=code, env=unset)
        assert message in done.stderr
    assert [run["source"] for run in trace.json("ls")] == ["chat"]


def test_parallel_calls_that_started_out_of_order_keep_their_ids():
    parts = [{"type": "tool_call", "id": c, "name": "fare", "args": {"city": c}} for c in "ab"]
    made = [("fare", {"city": "b"}), ("fare", {"city": "a", "cabin": "first"})]
    _, calls = with_calls({"role": "assistant", "content": parts}, 1, made)
    assert [(call.id, call.args["city"]) for call in calls] == [("b", "b"), ("a", "a")]


def test_postponed_annotations_give_the_model_types(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)  # undoes what Toolbox adds as well
    code = "from __future__ import annotations\ndef book(seats: int): ...\nTOOLS = [book]"
    (tmp_path / "tools.py").write_text(code)
    parameters = Toolbox(tmp_path / "tools.py").spec("book", {})["function"]["parameters"]
    assert parameters["properties"] == {"seats": {"type": "integer"}}


def test_a_model_with_no_name_is_shown_as_a_model(project):
    project.write("bare.json", json.dumps(TRACE))
    rows = [line.split()[:2] for line in project.agentdb("show", "bare.json").stdout.splitlines()]
    assert ["1", "model"] in rows
