"""A tool that changes nothing is served, and what ties it to the program still holds."""

SHARED = """
    import dataclasses, agentdb
    ORDERS = {7: {"state": "open"}, 8: {"state": "open"}}

    @dataclasses.dataclass
    class Customer:
        name: str
    CUSTOMERS = [Customer("Ada"), Customer("Ada")]

    @agentdb.tool
    def order(number):
        open("ledger.txt", "a").write("read\\n")
        return ORDERS[number]
    @agentdb.tool
    def search():
        return {"count": 1, "found": [CUSTOMERS[1]]}
    @agentdb.tool
    def a_copy(number):
        return dict(ORDERS[number])

    order(8)["state"] = "refunded"
    search()["found"][0].name = "Grace"
    a_copy(7)["state"] = "lost"
    agentdb.tool(str.upper)("last")
    print(ORDERS, CUSTOMERS)
"""


def test_a_result_that_is_the_programs_own_object_is_that_object_again(project):
    project.write("agent.py", SHARED)
    first = project.agentdb("run", "--name", "a", "agent.py").stdout
    assert first == project.python("agent.py").stdout
    assert project.agentdb("replay").stdout == first
    assert project.agentdb("fork", "a", "--at", 4).stdout == first
    assert project.agentdb("replay").stdout == first
    assert project.lines("ledger.txt") == ["read"] * 2


SEEDED = """
    import random, agentdb
    random.seed(1)
    dice = random.Random(2)

    @agentdb.tool
    def roll(times):
        return [random.random() for _ in range(times)][-1], dice.choice(range(10**9))

    print(roll(1), roll(700), roll(3), random.random(), dice.random())
"""


def test_a_seeded_generator_goes_on_from_where_a_served_tool_left_it(project):
    project.write("agent.py", SEEDED)
    first = project.agentdb("run", "--name", "a", "agent.py").stdout
    assert first == project.python("agent.py").stdout
    for step in (2, 3):
        assert project.agentdb("fork", "a", "--at", step).stdout == first


BACKGROUND = """
    import asyncio, threading, agentdb
    from concurrent.futures import ThreadPoolExecutor

    @agentdb.tool
    async def thread(go):
        threading.Thread(target=go.wait).start()
    @agentdb.tool
    async def job(go):
        ThreadPoolExecutor().submit(go.wait)
    @agentdb.tool
    async def task():
        asyncio.create_task(asyncio.sleep(60))
    @agentdb.tool
    async def tidy():
        await asyncio.gather(asyncio.sleep(0), asyncio.to_thread(int))
        asyncio.create_task(asyncio.sleep(60)).cancel()

    async def main():
        await thread(go := threading.Event()), await job(go), await task(), await tidy()
        await asyncio.sleep(0)
        own = [each for each in threading.enumerate() if not each.daemon]
        print(sum("asyncio" not in each.name for each in own), len(asyncio.all_tasks()))
        go.set()

    asyncio.run(main())
"""


def test_work_that_a_tool_left_running_is_started_again(project):
    project.write("agent.py", BACKGROUND)
    said = project.agentdb("run", "agent.py").stdout
    assert said == "3 2\n"
    assert project.agentdb("replay").stdout == said
    assert project.agentdb("replay", "--allow", "state", code=None).stdout == "1 1\n"
