"""People in the loop: `agentdb.ask()`, `approve` and `deny`."""

import signal

import pytest

from agentdb.analysis.annotations.viewer import Viewer
from agentdb.cli import phrases
from agentdb.store.questions import open_questions, state_of
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.live import eventually
from support.project import AGENTDB

SYNC = """
    import agentdb

    @agentdb.tool
    def look_up():
        open("ledger.txt", "a").write("looked\\n")
        return 5000

    @agentdb.tool
    def refund(usd):
        answer = agentdb.ask(f"Refund ${usd:,}?")
        if answer:
            open("ledger.txt", "a").write("paid\\n")
        return answer

    def main():
        with agentdb.guard("quick", time="60s"):
            print(refund(look_up()))

    main()
"""
ASYNC = (
    SYNC.replace("def refund", "async def refund")
    .replace("def main", "async def main")
    .replace("agentdb.ask", "await agentdb.ask_async")
    .replace("(refund(", "(await refund(")
    .replace("    main()", "    import asyncio; asyncio.run(main())")
)


def suspended(live, source):
    live.project.write("agent.py", source)
    process = live.start("--name", "a", "agent.py")
    eventually(lambda: live.project.rows("SELECT 1 FROM runs WHERE status = 'suspended'"))
    return process


@pytest.mark.parametrize("source", [SYNC, ASYNC], ids=["sync", "async"])
def test_an_answer_from_another_terminal(project, live, source):
    process = suspended(live, source)
    for command in ("ls", "info"):
        shown = project.agentdb(command).stdout
        assert "Refund $5,000?" in shown and f"agentdb approve {project.run_id()}" in shown
    editor, file = Viewer(project.db), project.path / "agent.py"
    assert " · suspended · " in editor.annotate(file, file.read_text()).heading.summary
    project.agentdb("approve", "a", "--value", '{"most": 50}')
    assert live.output(process) == project.agentdb("replay").stdout == "{'most': 50}\n"
    assert " · ok · " in editor.annotate(file, file.read_text()).heading.summary
    assert "not waiting" in project.agentdb("deny", "a", code=1).stderr
    assert project.rows("SELECT status FROM runs") == [("ok",)]

    process = suspended(live, source)
    assert live("attach", process.pid)["question"]["text"] == "Refund $5,000?"
    live("answer", '{"type": "reject"}')
    live("detach")
    assert live.output(process) == "False\n"


@pytest.mark.parametrize(
    ("source", "end"),
    [
        (SYNC, signal.SIGKILL),
        (SYNC, signal.SIGINT),
        (ASYNC, signal.SIGINT),
        (ASYNC, signal.SIGTERM),
    ],
    ids=["killed", "interrupted", "async interrupted", "async terminated"],
)
def test_an_answer_after_the_process_is_gone(project, live, source, end):
    process = suspended(live, source)
    process.send_signal(end)
    process.wait()
    assert project.json("sql", "SELECT status FROM runs") == [{"status": "suspended"}]
    project.write("agent.py", source.replace("look_up()))", "look_up() + 1))"))
    project.agentdb("approve", "a", code=125)  # and so the question is still open
    project.write("agent.py", source)
    assert project.agentdb("approve", "a").stdout == "True\n"
    assert project.lines("ledger.txt") == ["looked", "paid"]
    statuses = project.json("sql", "SELECT status FROM runs ORDER BY started_at")
    assert [each["status"] for each in statuses] in (["crashed", "ok"], ["error", "ok"])
    assert project.agentdb("replay").stdout == "True\n"


SEVERAL = """
    import asyncio, agentdb

    @agentdb.tool
    async def refund(usd):
        return await agentdb.ask_async(f"Refund ${usd}?")

    @agentdb.tool
    async def other(until):
        await asyncio.wait([until])

    async def main():
        both = asyncio.gather(refund(1), refund(2))
        print((await asyncio.gather(both, other(both)))[0])

    asyncio.run(main())
"""


def test_the_commands_that_are_printed_tell_several_questions_apart(project, live):
    process = suspended(live, SEVERAL)
    eventually(lambda: project.rows("SELECT 1 FROM events WHERE kind = 'question' AND step = 4"))
    approve, deny = (f"{verb} {project.run_id()} --step" for verb in ("approve", "deny"))
    for command in ("ls", "info"):
        shown = project.agentdb(command).stdout
        assert f"agentdb {approve} 2" in shown and f"agentdb {deny} 4" in shown
    eventually(lambda: project.rows("SELECT 1 FROM steps WHERE name = 'other'"))
    with Store(project.db) as store:
        recording = Recording(store, project.run_id())
        for say in (state_of, lambda *of: phrases.outcome_of(*of).pieces[0][0]):
            states = [say(recording, step) for step in recording.steps.values()]
            assert states == ["waiting for an answer"] * 4 + ["running"]
    assert project.rows("SELECT DISTINCT status FROM steps") == [("running",)]
    project.agentdb(*deny.split(), 4)
    project.agentdb(*approve.split(), 2)
    out, err = process.communicate(timeout=60)
    assert out == "[True, False]\n" and f"`agentdb {approve} 2`" in err


FAN_OUT = """
    import asyncio, os, agentdb

    def note(text):
        open("ledger.txt", "a").write(f"{text}\\n")

    @agentdb.tool
    async def refund(usd):
        await asyncio.sleep(0)
        if await agentdb.ask_async(f"Refund ${usd}?"):
            note(usd)
        return usd

    @agentdb.tool
    async def mail(to):
        note(to)
        await asyncio.sleep(600 * (to == os.environ.get("STUCK")))

    async def meanwhile():
        await asyncio.sleep(0.05)
        await mail("x"), await mail("y")

    async def main():
        print(await asyncio.gather(*map(refund, %s), meanwhile()))

    asyncio.run(main())
"""


def asking(project):
    """The text, run and step of each open question."""
    with Store(project.db) as store:
        runs = [run for (run,) in store.rows("SELECT run_id FROM runs")]
        return [(q.text, run, q.step) for run in runs for q in open_questions(store, run)]


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_carrying_on_repeats_nothing_that_another_branch_has_done(project, live, end):
    process = suspended(live, FAN_OUT % "[1, 2]")
    eventually(lambda: len(project.rows("SELECT 1 FROM steps WHERE status = 'ok'")) == 2)
    process.send_signal(end)
    process.wait()
    (_, run, step), _ = asking(project)
    with project.start(AGENTDB, "approve", run, "--step", step) as approving:
        try:
            eventually(lambda: "1" in project.lines("ledger.txt"))
            [(text, fork, step)] = eventually(lambda: asking(project))
            assert text == "Refund $2?" and fork != run
            project.agentdb("deny", fork, "--step", step)
            assert approving.communicate(timeout=60)[0] == "[1, 2, None]\n"
        finally:
            approving.terminate()
    assert project.agentdb("replay").stdout == "[1, 2, None]\n"
    assert project.lines("ledger.txt") == ["x", "y", "1"] and asking(project) == []


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_a_tool_that_was_in_flight_beside_the_question_needs_rerun(project, live, end):
    project.env["STUCK"] = "y"
    process = suspended(live, FAN_OUT % "[1]")
    eventually(lambda: "y" in project.lines("ledger.txt"))
    process.send_signal(end)
    process.wait()
    del project.env["STUCK"]
    [(around, asked)] = project.rows("SELECT parent_step, step FROM steps WHERE name = 'ask'")
    refused = project.agentdb("fork", "a", "--at", asked, "--branch", f"{around}=0", code=2)
    assert "not a parallel step" in refused.stderr
    assert "--rerun mail" in project.agentdb("approve", "a", code=1).stderr
    assert project.agentdb("approve", "a", "--rerun", "mail").stdout == "[1, None]\n"
    assert sorted(project.lines("ledger.txt")) == ["1", "x", "y", "y"]
    assert project.agentdb("replay").stdout == "[1, None]\n"


def test_rules_answer(project):
    project.write("agent.py", SYNC)

    def answer(*flags):
        return project.agentdb("run", *flags, "agent.py").stdout.strip()

    assert answer("--approve") == "True"
    assert answer("--approve", "refund *", "--reject", "*5,000*") == "False"
    assert "Nobody can answer" in project.python("agent.py", code=1).stderr
    project.write("pyproject.toml", "[tool.agentdb.policy]\nreject = ['Refund*']")
    assert (answer(), answer("--approve", "Refund*")) == ("False", "True")
    assert project.python("agent.py").stdout == "False\n"


def test_waiting_for_a_person_is_not_counted_and_a_question_can_be_withdrawn(project):
    project.write(
        "agent.py",
        """
        import asyncio, agentdb
        async def main():
            with agentdb.guard("quick", time="1s"):
                try:
                    await asyncio.wait_for(agentdb.ask_async("Anyone?"), 1.2)
                except TimeoutError:
                    print(agentdb.tool(str.upper)("nobody"))
        asyncio.run(main())
        """,
    )
    assert (
        project.agentdb("run", "agent.py").stdout == project.agentdb("replay").stdout == "NOBODY\n"
    )
    assert project.rows("SELECT status FROM runs") == [("ok",)]
