"""Seeded programs that race their steps in every way that asyncio and threads offer.

The delays and results are drawn when a program runs, from a source that no tape sees. Each step's
input depends on earlier results, and the output holds every result in its order of arrival.
"""

import random

PRELUDE = """
import asyncio, contextlib, json, os, random, time, uuid
from concurrent.futures import ThreadPoolExecutor, as_completed
import agentdb, httpx2

arrivals, cart = [], []
client = httpx2.AsyncClient(verify=False, base_url=os.environ["OPENAI_BASE_URL"])

def chance(most):
    return os.urandom(1)[0] % most

def delay():
    return (0, 0.001, 0.004, 0.004, 0.009, 0.015)[chance(6)]

def effect():
    with open(os.environ["LEDGER"], "a") as ledger:
        ledger.write("effect\\n")

@agentdb.tool
async def fetch(given):
    effect()
    await asyncio.sleep(delay())
    return chance(250)

@agentdb.tool
def block(given):
    effect()
    time.sleep(delay())
    return chance(250)

@agentdb.tool
async def flaky(given):
    effect()
    await asyncio.sleep(delay())
    raise ValueError(chance(250))

@agentdb.tool
async def feed(given):
    effect()
    for _ in range(3):
        await asyncio.sleep(delay())
        yield chance(250)

@agentdb.tool
async def add_to_cart(item):
    cart.append(item)
    return len(cart)

def request(given, **more):
    return {"model": "m", "messages": [{"role": "user", "content": repr(given)}], **more}

async def ask(given):
    reply = await client.post("/chat/completions", json=request(given))
    return reply.json()["choices"][0]["message"]["content"]

def stream(given):
    return client.stream("POST", "/chat/completions", json=request(given, stream=True))

def arrived(value):
    arrivals.append(value)
    return value

async def settled(tasks):
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
"""

LEAVES = [
    "return arrived(await fetch(x))",
    "return arrived(await fetch(x))",
    "return arrived(await fetch(0))",  # the same call in several places at once
    "return await ask(x)",
    "return await ask(0)",
    "return await asyncio.to_thread(block, x)",
    "return arrived(await add_to_cart(x))",
    "return arrived(await fetch([x, random.random(), time.time(), str(uuid.uuid4())]))",
    "await asyncio.sleep(random.choice([0.001, 0.005, 0.01]))\nreturn arrived(x)",
    "try:\n    await flaky(x)\nexcept ValueError as error:\n    return arrived(error.args[0])",
    "return [arrived(item) async for item in feed(x)]",
    "with ThreadPoolExecutor(2) as pool:\n"
    "    jobs = [pool.submit(block, n) for n in (x, x, 1)]\n"
    "    return [job.result() for job in jobs]",
]
# A and B are other parts of the program.
JOINS = [
    "return await B(await A(x))",
    "return await asyncio.gather(A(x), B(x))",
    "return await asyncio.gather(A(x), A(x), B(x))",
    "async with asyncio.TaskGroup() as group:\n"
    "    tasks = [group.create_task(A(x)), group.create_task(B(x))]\n"
    "return [task.result() for task in tasks]",
    "tasks = [asyncio.create_task(A(x)), asyncio.create_task(B(x))]\n"
    "try:\n    return [await done for done in asyncio.as_completed(tasks)]\n"
    "finally:\n    await settled(tasks)",
    "tasks = [asyncio.create_task(A(x)), asyncio.create_task(B(x))]\n"
    "try:\n    done, _ = await asyncio.wait(tasks, return_when='FIRST_COMPLETED')\n"
    "    return [task.result() for task in tasks if task in done]\n"
    "finally:\n    await settled(tasks)",
    "try:\n    return await asyncio.wait_for(A(x), 0.006)\n"
    "except TimeoutError:\n    return await B('late')",
    "try:\n    async with asyncio.timeout(0.012):\n        return await B(await A(x))\n"
    "except TimeoutError:\n    return arrived('late')",
    "task = asyncio.create_task(A(x))\n"
    "try:\n    done, _ = await asyncio.wait([task], timeout=0.005)\n"
    "    return [await B(len(done)), await task]\n"
    "finally:\n    await settled([task])",
    "task = asyncio.create_task(A(x))\n"
    "try:\n    await asyncio.sleep(0.003)\nfinally:\n    await settled([task])\n"
    "return await B(task.cancelled())",
    "async with contextlib.aclosing(feed(x)) as items:\n"
    "    async for item in items:\n        return await A(item)",
    "async with stream(x) as reply:\n"
    "    lines = reply.aiter_lines()\n"
    "    async with contextlib.aclosing(lines):\n"
    "        await anext(lines)\n"
    "        return [await A(x), len([line async for line in lines])]",
    "TOOL\nreturn await B(await A(x))",
]


def program(seed):
    rng, parts = random.Random(seed), []

    def part(depth):
        is_join = depth > 0 and (depth == 2 or rng.random() < 0.6)
        body = rng.choice(JOINS if is_join else LEAVES)
        is_tool = body.startswith("TOOL")
        for slot in "AB":
            if f"{slot}(" in body:
                body = body.replace(f"{slot}(", f"{part(depth - 1)}(")
        name = f"part_{len(parts)}"
        head = "@agentdb.tool\n" * is_tool + f"async def {name}(x):\n"
        lines = body.removeprefix("TOOL\n").splitlines()
        parts.append(head + "".join(f"    {line}\n" for line in lines))
        return name

    main = part(2)
    ending = f"print(json.dumps([asyncio.run({main}(1)), arrivals, cart]))\n"
    return "\n".join([PRELUDE, *parts, ending])
