"""What people type to name a run, a position, an edit, an amount or a condition."""

import json
from contextlib import ExitStack, contextmanager

from agentdb.cli.edit_flags import edits_from
from agentdb.core.limits import describe_amount, guard_limit, limit_of
from agentdb.formats.references import find_recording
from agentdb.launch.positions import find_position
from agentdb.sql.conditions.selecting import likely_slip, select_runs
from agentdb.store.breakpoints import Breakpoint, check_breakpoint
from agentdb.store.recording import Recording
from agentdb.store.runs import resolve
from agentdb.store.sources import Sources
from agentdb.store.store import Store
from support.project import Project

AGENT = """
    import agentdb

    @agentdb.tool
    def double(n):
        twice = n * 2
        return twice

    for n in range(3):
        total = double(n)
        agentdb.checkpoint("paid")
"""
FLAGS = {
    "edit": {"op": "append-message", "text": "Hi", "thread": 1},
    "edits": "edits.json",
    "result": {"cur": "JPY"},
    "error": "down",
    "args": {"n": 1},
    "branch": '4={"rate": 1}',
    "system": "Be brief.",
    "model": "m",
    "message": "Hi",
    "remove_tool": "double",
    "set": "total=[1]",
    "guard": "research=$0.50",
    "disarm": "research",
}
SEEDS = {
    "run": ["last", "last~1", "nightly", "a", "trace.jsonl", "./trace.jsonl#1"],
    "position": ["2", "paid", "paid#2", "agent.py:5", "./agent.py:9#3"],
    "amount": ["$0.50", "1h30m", "5,000tokens", "10 steps", 0.5, 3],
    "condition": ["status = 'ok' AND (steps > 1) -- x", "tag:reward>=0.5e1", "tag:reward"],
    "hits": [">5", "%2", "3"],
    "log": ["n is {n!r:>4} {{}}"],
    "if": ["n > 1 and (total or -n)"],
    **{flag: [value] for flag, value in FLAGS.items()},
}


@contextmanager
def prepared(folder):
    project = Project(folder)
    project.write("agent.py", AGENT)
    project.write("edits.json", json.dumps([FLAGS["edit"]]))
    project.write("trace.jsonl", json.dumps({"messages": [{"role": "user", "content": "Hi"}]}))
    project.agentdb("run", "--name", "nightly", "--tag", "reward=1", "agent.py")
    with Store(project.db, read_only=True) as store:
        recording = Recording(store, resolve(store))
        sources = Sources(recording, folder)

        def check(what, given):
            text = given if isinstance(given, str) else json.dumps(given)
            if what in ("run", "edits") and (text.startswith("/") or ".." in text):
                return  # it would read a file outside the folder
            if what == "run":
                with ExitStack() as cleanup:
                    assert find_recording(text, lambda: store, cleanup, str).run.run_id
            elif what == "position":
                found = find_position(recording, sources, text)
                assert found.number or found.moment
            elif what == "amount":
                check_amount(given)
            elif what == "condition":
                assert select_runs(store, text) in ([], [recording.run_id])
                likely_slip(store, text)
            elif field := {"hits": "hits", "log": "log", "if": "condition"}.get(what):
                check_breakpoint(Breakpoint("agent.py", 5, **{field: text}))
            else:
                flags = {**dict.fromkeys(FLAGS, ()), "thread": None, what: [text]}
                assert all(map(str, edits_from(flags, at_model=False)))

        yield [[what, each] for what, texts in SEEDS.items() for each in texts], check


def check_amount(given):
    detail = guard_limit("research", ["cost", "tokens", "steps", "time"], given)
    assert detail["amount"] == limit_of(detail["dimension"], given) >= 0
    describe_amount(detail["dimension"], detail["amount"])
