"""Answering a question after its process is gone."""

import signal

import pytest

from support.asking import ASYNC, SYNC, asking, suspended
from support.live import eventually
from support.project import AGENTDB


def ended(process, how):
    process.send_signal(how)
    process.wait()


@pytest.mark.slow_after_first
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
    ended(process, end)
    assert project.json("sql", "SELECT status FROM runs") == [{"status": "suspended"}]
    project.write("agent.py", source.replace("look_up()))", "look_up() + 1))"))
    project.agentdb("approve", "a", code=125)  # and so the question is still open
    project.write("agent.py", source)
    assert project.agentdb("approve", "a").stdout == "True\n"
    assert project.lines("ledger.txt") == ["looked", "paid"]
    statuses = project.json("sql", "SELECT status FROM runs ORDER BY started_at")
    assert [each["status"] for each in statuses] in (["crashed", "ok"], ["error", "ok"])
    assert project.agentdb("replay").stdout == "True\n"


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


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_carrying_on_repeats_nothing_that_another_branch_has_done(project, live, end):
    process = suspended(live, FAN_OUT % "[1, 2]")
    eventually(lambda: len(project.rows("SELECT 1 FROM steps WHERE status = 'ok'")) == 2)
    ended(process, end)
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
    ended(process, end)
    del project.env["STUCK"]
    [(around, asked)] = project.rows("SELECT parent_step, step FROM steps WHERE name = 'ask'")
    refused = project.agentdb("fork", "a", "--at", asked, "--branch", f"{around}=0", code=2)
    assert "not a parallel step" in refused.stderr
    assert "--rerun mail" in project.agentdb("approve", "a", code=1).stderr
    assert project.agentdb("approve", "a", "--rerun", "mail").stdout == "[1, None]\n"
    assert sorted(project.lines("ledger.txt")) == ["1", "x", "y", "y"]
    assert project.agentdb("replay").stdout == "[1, None]\n"


PAYS = """
    import asyncio, signal, sys, agentdb

    @agentdb.tool
    def do(what):
        open("ledger.txt", "a").write(f"{what}\\n")

    def pay(to):
        do(f"pay {to}" if agentdb.ask(f"Pay {to}?") else "refuse")
"""


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_an_answer_goes_to_no_question_that_reads_otherwise(project, live, end):
    project.write("payee.txt", "Ann")
    ended(suspended(live, PAYS + "    pay(open('payee.txt').read())"), end)
    project.write("payee.txt", "Eve")
    refused = project.agentdb("approve", "a", code=125).stderr
    assert "Pay Eve?" in refused and "repeating every later step" in refused
    project.write("payee.txt", "Ann")
    project.agentdb("approve", "a")
    assert project.lines("ledger.txt") == ["pay Ann"]


def test_what_followed_an_interruption_is_repeated_only_on_request(project, live):
    flags = ["--rerun", "do"]
    source = PAYS + "    do('first')\n    try: pay('Ann')\n    finally: do('tidy')"
    ended(suspended(live, source), signal.SIGINT)
    assert " ".join(flags) in project.agentdb("approve", "a", code=1).stderr.replace("'", "")
    assert project.lines("ledger.txt") == ["first", "tidy"]
    project.agentdb("approve", "a", *flags)
    assert project.lines("ledger.txt") == ["first", "tidy", "pay Ann", "tidy"]


def test_a_run_carries_on_in_the_real_folder(project, live):
    source = PAYS + "    open('n', 'w').write('1')\n    pay('Ann')\n    open('n', 'r+').write('2')"
    ended(suspended(live, source), signal.SIGKILL)
    project.write("n", "typed by hand")
    assert "No run holds what is now in n" in project.agentdb("approve", "a", code=1).stderr
    (project.path / "n").unlink()
    project.agentdb("approve", "a")
    assert (project.lines("n"), project.lines("ledger.txt")) == (["2"], ["pay Ann"])


def test_a_question_that_ctrl_c_skipped_does_not_take_a_later_ones_answer(project, live):
    source = PAYS + "    try: pay('Ann')\n    except KeyboardInterrupt: do('skip')\n    pay('Bob')"
    process = suspended(live, source)
    process.send_signal(signal.SIGINT)
    eventually(lambda: len(asking(project)) == 2)
    ended(process, signal.SIGKILL)
    project.agentdb("approve", "a", "--step", 3)
    assert project.lines("ledger.txt") == ["skip", "pay Bob"]


@pytest.mark.parametrize(
    "asks", ["pay('Ann')", "do('pay Ann' * asyncio.run(agentdb.ask_async('Pay?')))"]
)
def test_a_question_outlasts_a_graceful_shutdown(project, live, asks):
    source = PAYS + f"    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))\n    {asks}"
    ended(suspended(live, source), signal.SIGTERM)
    project.agentdb("approve", "a")
    assert project.lines("ledger.txt") == ["pay Ann"]


@pytest.mark.parametrize(("verb", "done"), [("approve", "pay Ann"), ("deny", "refuse")])
def test_an_answer_that_was_never_read_can_be_given_again_and_once_only(project, live, verb, done):
    process = suspended(live, PAYS + "    pay('Ann')")
    process.send_signal(signal.SIGSTOP)
    run = project.run_id()
    try:
        assert "has yet to read" in project.agentdb(verb, run).stderr
    finally:
        ended(process, signal.SIGKILL)
    if verb == "deny":
        assert "was denied by" in project.agentdb("approve", run, code=1).stderr
    assert "before:   suspended" in project.agentdb(verb, run).stderr
    assert "not waiting at step 1" in project.agentdb(verb, run, "--step", 1, code=1).stderr
    assert project.lines("ledger.txt") == [done]
