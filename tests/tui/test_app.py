"""The terminal UI, on recorded and live runs."""

import os
import pty
import signal

import pytest

from agentdb.debug.session import Session
from agentdb.store.breakpoints import list_breakpoints
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.asking import asking, stopped_with_two_questions
from support.live import eventually
from support.piloting import drive
from support.plugins import install_inspectors
from support.project import AGENTDB
from support.written_runs import WrittenRun, asks, says

AGENT = """
    import os, time, agentdb

    @agentdb.tool
    def pay(amount):
        open("ledger.txt", "a").write(f"{amount}\\n")
        return amount

    def main():
        total = 0
        with agentdb.guard("till", steps=9):
            for price in (1, 20, 300):
                paid = pay(price)
                total += paid
        agentdb.checkpoint("paid")
        print("ready", flush=True)
        while os.path.exists("hold"):
            time.sleep(0.01)
        print(total + BONUS)

    BONUS = 0
    main()
"""
HOSTILE = "[bold]x[/] [/nope] \x1b[31mred\x1b]0;title\x07"


def opening(store, run_id):
    return lambda: Session.open(Recording(store, run_id), "terminal", hold=True)


def test_a_recorded_run_is_stepped_searched_edited_and_forked(project, monkeypatch):
    project.write("agent.py", AGENT)
    project.agentdb("run", "agent.py")
    monkeypatch.chdir(project.path)

    async def script(person):
        await person.press("slash")
        await person.enters("300")
        assert person.where["position"] == "3"
        assert "total = 21" in person.rows("locals")
        await person.press("comma")
        assert "total = 1" in person.rows("locals")
        assert person.rows("source")[8].endswith("total = 0")
        assert person.rows("source")[12].endswith("total += paid  · total = 1")

        await person.press("down", "b", "c")
        assert [each.place for each in list_breakpoints(store)] == ["agent.py:13"]
        assert (person.where["line"], person.where["state"]) == (13, "past")
        assert "paid = 20" in person.rows("locals")
        await person.press("C")
        assert "paid = 1" in person.rows("locals")
        await person.press("b", "c")
        assert (person.where["reason"], list_breakpoints(store)) == ("end", [])
        await person.press("right")
        await person.sees("This is the end of the recording.")

        await person.press("r")
        await person.enters("paid")
        assert person.where["position"] == "paid#1"
        await person.press("5", "home", "down", "enter", "6", "enter")
        await person.enters("5000")
        await person.press("ctrl+k")
        await person.enters("global bonus")
        await person.enters("70000")
        assert "BONUS = 70000 (pending)" in person.rows("globals")
        await person.press("c")
        await person.sees("Edits of the past need a fork")
        await person.press("f")
        await person.sees("really runs")
        await person.press("n")
        assert project.rows("SELECT count(*) FROM runs") == [(1,)]
        await person.press("f", "y")
        await person.until(lambda: person.where["state"] == "ended")
        assert person.where["run_id"] != run_id
        assert person.rows("activity")[-1] == "│ 75301"
        await person.press("left")
        assert person.where["state"] == "past"

    with Store(project.db) as store:
        drive(script, opening(store, run_id := project.run_id()))
    assert project.lines("ledger.txt") == ["1", "20", "300", "300"]


def test_a_live_run_is_paused_changed_shared_and_let_go(project, live):
    project.write("agent.py", AGENT)
    project.write("hold", "")
    process = live.start("agent.py")
    assert process.stdout.readline() == "ready\n"

    async def script(person):
        await person.until(lambda: person.where["state"] == "stopped")
        await person.press("space")
        await person.sees("space pause")
        await person.press("space")
        await person.until(lambda: person.where["state"] == "stopped")
        await person.press("p")
        await person.enters("total * 2")
        await person.sees("642")

        stop = person.where["stop"]
        live("attach", process.pid)
        live.stop("step")
        await person.until(lambda: person.where["stop"] not in (stop, None))
        assert "cli: step" in person.rows("activity")
        assert len(person.app.screen_stack) == 1  # what was open was about the other stop
        live("detach")

        await person.press("g")
        await person.enters("2")
        assert "total = 1" in person.rows("locals")
        await person.press("c")
        assert person.where["state"] == "stopped"
        await person.press("2", *["down"] * person.rows("locals").index("total = 321"), "enter")
        await person.enters("7")
        assert "total = 7 (pending)" in person.rows("locals")
        (project.path / "hold").unlink()
        await person.press("q")

    drive(script, lambda: Session.attach(process.pid, "terminal", hold=True))
    assert live.output(process) == "7\n"


def test_a_menu_answers_only_the_question_that_it_shows(project, live):
    pid = stopped_with_two_questions(live)

    async def script(person):
        await person.until(lambda: person.where["question"])
        await person.press("a")
        await person.sees("approve with a value")
        live("answer", "no")
        await person.until(lambda: person.where["question"]["text"] == "B")
        await person.press("enter")
        await person.sees("has been answered")
        assert [text for text, _, _ in asking(project)] == ["B"]

    drive(script, lambda: Session.attach(pid, "terminal", hold=True))
    live("terminate")


def test_killing_the_real_app_lets_the_program_go(project, live):
    project.write("agent.py", "print('done')")
    process = live.start("--debug", "agent.py")
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "env": {"TERM": "xterm"}}
    with project.start(AGENTDB, "debug", "--attach", process.pid, **terminal) as app:
        os.close(theirs)
        seen = b""
        while b"stopped in" not in seen:
            seen += os.read(ours, 65536)
        app.send_signal(signal.SIGKILL)
    os.close(ours)
    eventually(lambda: process.poll() is not None)
    assert live.output(process) == "done\n"


@pytest.fixture
def written(tmp_path, monkeypatch):
    """A run whose clock and texts are fixed."""
    install_inspectors(tmp_path, monkeypatch)
    with Store(tmp_path / "agent.db", create=True) as store:
        run = WrittenRun(store, "support")
        run.run_id = "c41f0a9be2d7"
        messages = [says("system", "Be brief."), says("user", f"Refund A-1? {HOSTILE}")]
        run.model(messages, [asks("retrieve", query="refunds")])
        found = [{"id": "faq", "score": 0.25, "text": HOSTILE}, {"id": "policy", "score": 0.9}]
        run.tool("retrieve", {"query": "refunds"}, found)
        run.tool(HOSTILE, {"usd": 75}, error="Declined")
        run.end()
        yield opening(store, run.run_id)


def test_a_suspended_run_opens_with_its_question(tmp_path):
    async def script(person):
        await person.sees("Waiting for: Refund [b]$75[/b]?")
        await person.sees(f"agentdb deny {run.run_id} --step 3")

    with Store(tmp_path / "agent.db", create=True) as store:
        run = WrittenRun(store)
        run.tool("look_up")
        run.tool("look_up")
        run.add("question", step=run.start("ask", {}, "input"), data={"text": "Refund [b]$75[/b]?"})
        run.flush()
        drive(script, opening(store, run.run_id))


def test_screens(written):
    async def script(person):
        await person.press("full_stop")
        await person.matches("small")
        await person.press("7", "z")
        await person.matches("zoomed")
        await person.press("z", "full_stop", "ctrl+k")
        await person.matches("palette")
        await person.press("escape", "i")
        await person.matches("inspect")
        await person.press("escape", "f")
        await person.sees("A trace file cannot hold a fork.")
        await person.press("comma", "1")
        await person.pilot.resize_terminal(140, 36)
        await person.sees("0 activity")
        await person.matches("large")

    drive(script, written, is_temporary=True)
