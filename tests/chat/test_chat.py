import json
import os
import signal
import stat
import subprocess
import time
from pathlib import Path

import pytest

from agentdb.chat.chat import Chat, statuses
from support.model_server import ModelServer, call
from support.project import AGENTDB

SCRIPT = """
    import json, os, sys, urllib.request

    def ask(messages):
        tools = [{"type": "function", "function": {"name": "lookup"}}]
        body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "tools": tools})
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        request = urllib.request.Request(url, body.encode(), {"content-type": "application/json"})
        return json.load(urllib.request.urlopen(request))["choices"][0]["message"]

    def lookup(order):
        print("looking", file=sys.stderr)
        return {"order": order, "paid": 5}

    print("Hello.")
    messages = [{"role": "system", "content": "Be brief.\\nAnd kind."}]
    while True:
        messages.append({"role": "user", "content": (text := input("you: "))})
        messages.append(reply := ask(messages))
        for asked in reply.get("tool_calls") or []:
            result = json.dumps(lookup(**json.loads(asked["function"]["arguments"])))
            messages.append({"role": "tool", "tool_call_id": asked["id"], "content": result})
            messages.append(reply := ask(messages))
        if text != "quiet":
            print(reply["content"])
"""
HANDLERS = """
    import agentdb, asyncio, os, subprocess, time

    heard, loops = [], set()

    async def reply(text):
        heard.append(text)
        loops.add(asyncio.get_running_loop())
        yield f"{len(heard)}.{len(loops)} "
        if text == "fail":
            raise ValueError("no good")
        while text == "slow" and not os.path.exists("go"):
            await asyncio.sleep(0.02)
        yield text

    @agentdb.tool
    def pay():
        return input("Sure? ")

    def plain(text):
        if text == "pay":
            return pay()
        if text == "spend":
            with agentdb.guard("tight", steps=0):
                pay()
        if text == "die":
            os._exit(3)
        if text == "spawn":
            return subprocess.Popen(["sleep", "600"]).pid
        if text == "hang":
            time.sleep(600)
        return None if text == "hush" else text.upper()

    def nothing():
        pass
"""


def script(seen):
    if seen.body["messages"][-1]["role"] == "tool":
        return "It cost 5."
    return [call("lookup", order=7)] if seen.user[-1] == "order" else f"Heard {seen.user}"


@pytest.fixture
def chat(project):
    """Runs `agentdb chat`, and leaves no chat running."""
    yield lambda *args, **options: project.agentdb("chat", *args, **options)
    for status in statuses(str(project.db)):
        with Chat(status["name"], str(project.db)) as each:
            each.stop()


def said(events):
    return [(e["role"], e["text"]) for e in events if e["type"] == "message"]


def await_end(pid):
    while subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip(
        b" \nZs"
    ):
        time.sleep(0.05)


def test_a_script_is_driven_replayed_and_forked(project, chat):
    project.write("agent.py", SCRIPT)
    with ModelServer(script) as server:
        project.env.update(server.env)
        started = project.json("chat", "start", "agent.py")
        assert said(started["events"]) == [("assistant", "Hello.")]
        assert "already running" in chat("start", "agent.py", code=2).stderr
        feed = project.start(AGENTDB, "chat", "events", "--json")

        turn = project.json("chat", "say", "order", "--logs")
        tool, log, message = turn["events"]
        assert (turn["text"], turn["reply"], turn["step"]) == ("order", "It cost 5.", 1)
        assert (tool["name"], json.loads(tool["arguments"])) == ("lookup", {"order": 7})
        assert (json.loads(tool["output"]), tool["is_error"]) == ({"order": 7, "paid": 5}, False)
        assert (log["text"], list(message["metrics"])) == ("looking", ["llm_duration"])
        assert not {"error", "silent"} & set(turn)
        shown = chat("say", "--metrics", stdin="two\nlines\n").stdout
        assert "Heard ['order', 'two\\nlines']" in shown and "model " in shown
        assert project.json("chat", "say", "quiet")["reply"].endswith("'quiet']")

        status = project.json("chat", "status")
        assert (status["state"], status["turns"], status["tools"]) == ("listening", 3, ["lookup"])
        assert status["instructions"] == "Be brief.\nAnd kind."
        assert chat("logs", "-n", "2").stdout.splitlines()[0] == "It cost 5."
        assert "   5  user    two\n" in chat("history").stdout
        folder = Path(status["log"]).parent
        assert {stat.S_IMODE(f.stat().st_mode) for f in (folder, folder.parent)} == {0o700}

        stopped = project.json("chat", "stop")
        assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}
        await_end(status["pid"])
        events = [json.loads(line) for line in feed.communicate()[0].splitlines()]
        assert said(events) == said(stopped["history"]) and events[-1]["to"] == "ended"
        assert project.rows("SELECT status FROM runs") == [("ok",)]
        assert "was stopped" in chat("say", "more", code=2).stderr

        run, requests = status["run_id"], len(server.requests)
        replayed = project.agentdb("replay", run).stdout
        assert replayed.startswith("Hello.\nyou: order\nIt cost 5.\nyou: two\nlines\n")
        assert len(server.requests) == requests
        fork = project.agentdb("fork", run, "--at", 5, "--result", '"other"')
        assert "Heard ['order', 'other']" in fork.stdout

        again = project.json("chat", "start", "--fork", run, "--at", 5)
        assert said(again["events"]) == said(stopped["history"])[:3]
        assert project.json("chat", "say", "new")["reply"] == "Heard ['order', 'new']"
        assert len(server.requests) == requests + 2

        project.write("agent.py", SCRIPT.replace("Hello.", "Welcome."))
        assert "Welcome." in chat("restart").stdout
        assert project.rows("SELECT status FROM runs WHERE run_id = ?", again["run_id"]) == [
            ("ok",)
        ]


def test_an_async_handler_outlives_errors_and_time_outs(project, chat):
    project.write("bot.py", HANDLERS)
    project.env["AGENTDB_CHAT"] = "bot"
    chat("start", "bot:reply")
    failed = project.json("chat", "say", "fail", "--logs", code=1)
    assert (failed["error"], failed["reply"]) == ("ValueError: no good", "1.1")
    assert 'bot.py", line' in failed["events"][3]["text"]

    assert "No reply" in project.json("chat", "say", "slow", "--timeout", "0.2s", code=1)["error"]
    assert "not sent" in chat("say", "lost", "--timeout", "0.1s", code=1).stderr
    project.write("go", "")
    turn = project.json("chat", "say", "next")
    late = [(event["text"], event.get("earlier")) for event in turn["events"]]
    assert (late, turn["reply"]) == ([("2.1 slow", True), ("3.1 next", None)], "3.1 next")

    both = {text: project.start(AGENTDB, "chat", "say", text, "--json") for text in "ab"}
    replies = [json.loads(each.communicate()[0])["reply"].split() for each in both.values()]
    assert [text for _, text in replies] == ["a", "b"]
    assert {nth for nth, _ in replies} == {"4.1", "5.1"}
    assert "\\x1b[2J[bold]" in chat("say", "\x1b[2J[bold]").stdout
    assert "6 turns" in chat("stop").stderr
    assert "> slow\n2.1 slow\n> next\n3.1 next\n" in project.agentdb("replay", "bot").stdout


def test_chats_end_in_every_way_and_leave_no_process(project, chat):
    project.write("bot.py", HANDLERS)
    idle = project.json("chat", "start", "bot:plain", "--name", "idle", "--idle-timeout", "1s")
    busy = project.json("chat", "start", "bot:plain", "--name", "busy")
    child = project.json("chat", "say", "spawn", "--name", "busy")["reply"]
    chat("say", "hang", "--name", "busy", "--timeout", "0.1s", code=1)
    chat("--name", "busy", "stop")

    chat("start", "bot:plain")
    assert project.json("chat", "say", "hush")["silent"]
    assert "GuardTripped" in project.json("chat", "say", "spend", code=1)["error"]
    asked, answered = (project.json("chat", "say", text) for text in ("pay", "yes"))
    assert asked["prompt"] == "Sure? " and "output" not in asked["events"][0]
    assert answered["events"][0]["output"] == "yes" and "earlier" not in answered["events"][0]
    died = project.json("chat", "say", "die", code=1)
    assert (died["error"], died["ended"]) == ("The agent's process died.", True)
    stale = project.json("chat", "start", "--fork", "chat")
    os.kill(stale["pid"], signal.SIGKILL)
    for pid in (idle["pid"], busy["pid"], child, stale["pid"]):
        await_end(pid)
    assert "died" in chat("stop", code=1).stderr
    assert {each["name"]: each["ended"] for each in project.json("chat", "ls")} == {
        "busy": "was stopped",
        "chat": "has ended: The agent's process died.",
        "idle": "was idle for 1.0s",
    }
    assert project.rows("SELECT status FROM runs WHERE name = 'idle'") == [("ok",)]


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import click\nclick.prompt('you')", "ok"),
        ("import click\nclick.command('bot')(lambda: click.prompt('you'))()", "ok"),
        ("try:\n    input()\nexcept EOFError:\n    1 / 0", "error"),
    ],
    ids=["prompt", "command", "fault"],
)
def test_the_end_of_its_input_is_no_failure(project, chat, source, status):
    project.write("bot.py", source)
    chat("start", "bot.py")
    chat("stop")
    assert project.rows("SELECT status FROM runs") == [(status,)]


def test_turns_on_stdin_may_be_utf_16(project, chat):
    project.write("bot.py", "while True:\n    print(ascii(input()))")
    chat("start", "bot.py")
    as_powershell = {"stdin": "é\r\n".encode("utf-16").decode("latin-1"), "encoding": "latin-1"}
    assert "'\\xe9'" in project.agentdb("chat", "say", **as_powershell).stdout
    chat("stop")
    forked = project.agentdb("fork", "chat", "--at", 2, **as_powershell)
    assert forked.stdout.count("'\\xe9'") == 2


def test_bad_input(project, chat):
    assert project.json("chat", "status", code=1) == {"name": "chat", "running": False}
    assert "no chat named" in chat("say", "hi", code=2).stderr
    assert "no script" in chat("start", "missing.py", code=2).stderr
    project.write("bot.py", HANDLERS)
    assert "cannot be named" in chat("start", "bot.py", "--name", "../x", code=2).stderr
    assert not project.db.parent.exists()

    assert "without waiting for a turn" in chat("start", "bot.py", code=2).stderr
    assert "is no handler" in chat("start", "bot:nothing", code=2).stderr
    project.write("broken.py", "1 / 0")
    assert "ZeroDivisionError" in chat("start", "broken.py", code=2).stderr


def test_a_question_is_shown_at_once(project, chat):
    project.write("bot.py", "import agentdb\nwhile True:\n    print(agentdb.ask(input()))")
    chat("start", "bot.py")
    approve = f"approve {project.run_id()} --step 2"
    for said in (project.agentdb("chat", "say", text, code=1).stderr for text in ("Pay?", "Well?")):
        assert "waiting for an answer: Pay?" in said and approve in said
    assert approve in project.json("chat", "status")["asks"]
    project.agentdb(*approve.split())
    assert project.json("chat", "status")["asks"] is None
