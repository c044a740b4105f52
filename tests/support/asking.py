"""Agents that ask a person, and waiting until they do."""

from agentdb.store.questions import open_questions
from agentdb.store.store import Store
from support.live import eventually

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


def stopped_with_two_questions(live):
    """A and B are open, and the program is at a breakpoint. Returns its pid."""
    source = """
        import asyncio, agentdb
        async def main():
            asked = asyncio.gather(*map(agentdb.ask_async, "AB"))
            await asyncio.sleep(0.01)
            agentdb.breakpoint()
            print(await asked)
        asyncio.run(main())
    """
    live.project.write("agent.py", source)
    live("launch", "agent.py")
    live("continue")
    eventually(lambda: live("where")["state"] == "stopped")
    return live("where")["pid"]


def asking(project):
    """The text, run and step of each open question."""
    with Store(project.db) as store:
        runs = [run for (run,) in store.rows("SELECT run_id FROM runs")]
        return [(q.text, run, q.step) for run in runs for q in open_questions(store, run)]
