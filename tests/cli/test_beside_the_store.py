"""`scan`, `redact` and `prune` on chat logs, the SQL prompt's history and the inbox of `serve`."""

import json
from contextlib import closing

import pytest

from agentdb.formats.spans.span import Span
from agentdb.server.inbox import Inbox

KEY = "sk-proj-" + "Zx81" * 12
PHRASE = "blue giraffe 77"


def holders(project, text):
    files = (file for file in project.db.parent.rglob("*") if file.is_file())
    return sorted(file.name for file in files if text.encode() in file.read_bytes())


@pytest.fixture
def chat(project):
    project.write("agent.py", "while True:\n    print('You said', input('> '))\n")
    project.agentdb("chat", "start", "agent.py", "--", "--password", "Tr0ub4dor77x")
    project.agentdb("chat", "say", f"my key is {KEY}")
    yield
    project.agentdb("chat", "stop", code=None)


def add_a_span(project):
    with closing(Inbox(project.db)) as inbox:
        inbox.add([Span("t", "s", "p", "tool", 1.0, 2.0, None, {"note": PHRASE}, [], {})])


def test_redact_cleans_what_lies_beside_the_store_and_the_chat_goes_on(project, chat):
    history = project.write(".agentdb/agent.db-history", json.dumps(f"SELECT '{PHRASE}';") + "\n")
    add_a_span(project)
    named = {"env": {"PHRASE": PHRASE}}
    found = project.json("scan", "--secret-env", "PHRASE", code=1, **named)
    files = {finding["file"].rpartition("/")[2] for finding in found}
    assert files == {"log", "agent.db-history", "agent.db-inbox"}
    project.agentdb("redact", "--yes", "--secret-env", "PHRASE", **named)
    assert holders(project, KEY) == holders(project, PHRASE) == []
    assert json.loads(history.read_text()) == f"SELECT '{'*' * len(PHRASE)}';"
    assert "You said hello" in project.agentdb("chat", "say", "hello").stdout


def test_a_chat_keeps_no_password_from_its_command_line(project, chat):
    assert holders(project, "Tr0ub4dor77x") == []
    assert "AGENTDB_SECRET_" in project.agentdb("chat", "restart", code=2).stderr
    project.agentdb("chat", "restart", env={"ANY_NAME": "Tr0ub4dor77x"})


def test_prune_takes_a_runs_chat_and_old_spans_with_it(project, chat):
    project.agentdb("chat", "stop")
    run_id = project.run_id()
    project.agentdb("run", project.write("other.py", "pass"))
    entries = [json.dumps(f"SELECT '{each}';") for each in (run_id, "kept")]
    history = project.write(".agentdb/agent.db-history", "\n".join(entries) + "\n")
    add_a_span(project)
    project.agentdb("prune", run_id, "--yes")
    assert holders(project, "You said") == []
    assert history.read_text() == entries[1] + "\n"
    assert holders(project, PHRASE)
    project.agentdb("prune", "--older-than", "0s", "--yes")
    assert holders(project, PHRASE) == [] and not history.exists()
