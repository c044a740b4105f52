"""People in the loop: `agentdb.ask()`, `approve` and `deny`."""

import pytest

from agentdb.analysis.annotations.viewer import Viewer
from agentdb.render import phrases
from agentdb.store.questions import state_of
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.asking import ASYNC, SYNC, asking, stopped_with_two_questions, suspended
from support.live import eventually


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


@pytest.mark.parametrize("looks_at", ["branches", "source", "edit"])
def test_a_stopped_program_takes_an_answer_only_to_the_question_shown(project, live, looks_at):
    stopped_with_two_questions(live)
    assert live("where")["question"]["text"] == "A"
    live("attach", live("where")["pid"], "--as", "sam")
    assert live("answer", "no", "--as", "sam")["answered"]["text"] == "A"
    live(looks_at)
    assert "has been answered" in live("answer", "yes", code=1)["error"]
    assert [text for text, _, _ in asking(project)] == ["B"]
    live("terminate")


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
    refused = project.agentdb("approve", "--step", 1, code=1).stderr
    assert "withdrawn by the program" in refused and "--at 1" in refused
