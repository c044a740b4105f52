"""Served steps reach the program in the order in which they first did."""

import pytest

from agentdb.runtime.tape.schedule import Schedule
from agentdb.store.recording import Recording
from agentdb.store.store import Store
from support.model_server import ModelServer, call

TOOL = """
import agentdb, asyncio, itertools, os, select, threading, time
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
tickets = itertools.count()

@agentdb.tool
async def fetch(name, ms):
    await asyncio.sleep(ms / 1000)
    open("effects.txt", "a").write(name + "\\n")
    return name

@agentdb.tool
def block(name, ms):
    time.sleep(ms / 1000)
    open("effects.txt", "a").write(name + "\\n")
    return name

@agentdb.tool
async def ticket():
    mine = next(tickets)
    await asyncio.sleep(0.1 - mine * 0.04)
    return mine

JOBS = [("slow", 240), ("quick", 10), ("middling", 120)]
"""

PROGRAMS = {
    "as_completed": (
        """
        async def main():
            for done in asyncio.as_completed([asyncio.create_task(fetch(*job)) for job in JOBS]):
                print(await done)
        """,
        "quick middling slow",
    ),
    "first wins": (
        """
        async def main():
            tasks = [asyncio.create_task(fetch(*job)) for job in JOBS]
            done, pending = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
            for task in pending:
                task.cancel()
            print(*(task.result() for task in done))
        """,
        "quick",
    ),
    "a time-out": (
        """
        async def main():
            try:
                await asyncio.wait_for(fetch("slow", 5000), 0.1)
            except TimeoutError:
                print("late", await fetch("quick", 1))
        """,
        "late quick",
    ),
    "identical calls": (
        """
        async def main():
            print(*await asyncio.gather(ticket(), ticket(), ticket()))
        """,
        "0 1 2",
    ),
    "a thread pool": (
        """
        async def main():
            with ThreadPoolExecutor() as pool:
                for done in as_completed([pool.submit(block, *job) for job in JOBS]):
                    print(done.result())
        """,
        "quick middling slow",
    ),
    "a thread pool's time-out, and a timer": (
        """
        async def main():
            with ThreadPoolExecutor() as pool:
                jobs = [pool.submit(block, *job) for job in [("slow", 900), ("quick", 1)]]
                try:
                    for done in as_completed(jobs, timeout=0.5):
                        print(done.result())
                except TimeoutError as error:
                    print(error)
            threading.Timer(0.2, print, ["dog"]).start()
            print(block("last", 600))
        """,
        "quick 1 (of 2) futures unfinished dog last",
    ),
    "futures that have all ended": (
        """
        async def main():
            with ThreadPoolExecutor(1) as pool:
                jobs = [pool.submit(block, name, 0) for name in "abcdefgh"]
            print(*(done.result() for done in as_completed(jobs)))
        """,
        "a b c d e f g h",
    ),
    "the sets that wait gives": (
        """
        async def main():
            done, _ = await asyncio.wait([asyncio.create_task(fetch(n, 0)) for n in "abcde"])
            with ThreadPoolExecutor(1) as pool:
                ended, _ = wait([pool.submit(block, name, 0) for name in "fghij"])
            print(done.pop().result(), *(each.result() for each in (*done, *ended)))
        """,
        "a b c d e f g h i j",
    ),
    "to_thread": (
        """
        async def main():
            print(*await asyncio.gather(*(asyncio.to_thread(block, *job) for job in JOBS)))
        """,
        "slow quick middling",
    ),
}


def write_program(project, source):
    file = project.write("agent.py", source)
    file.write_text(f"{TOOL}\n{file.read_text()}\nasyncio.run(main())\n")


@pytest.mark.parametrize("name", PROGRAMS)
def test_replay_and_fork(project, name):
    source, expected = PROGRAMS[name]
    write_program(project, source)
    assert project.agentdb("run", "--name", "a", "agent.py").stdout.split() == expected.split()
    effects = project.lines("effects.txt")
    assert project.rows("SELECT DISTINCT file FROM steps") == [("agent.py",)]

    replayed = project.agentdb("replay")
    assert replayed.stdout.split() == expected.split()
    assert "out of order" not in replayed.stderr
    assert project.lines("effects.txt") == effects

    forked = project.agentdb("fork", "a", "--at", 2)
    assert project.rows("SELECT step FROM steps WHERE inherited") == [(1,)]
    assert project.agentdb("replay").stdout == forked.stdout
    project.agentdb("verify")


def test_a_threads_result_between_two_of_one_pass(project):
    source = """
        @agentdb.tool
        async def quick(name):
            await asyncio.sleep(0)
            if name == "second":  # the loop stands still while the thread's tool ends
                open("go", "w").close()
                time.sleep(0.5)
            return name

        @agentdb.tool
        def between():
            open("begun", "w").close()
            while not os.path.exists("go"):
                time.sleep(0.005)

        async def main():
            threading.Thread(target=between).start()
            while not os.path.exists("begun"):
                os.sched_yield()
            tasks = [asyncio.create_task(quick(name)) for name in ("first", "second")]
            done, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
            print(len(done))
    """
    write_program(project, source)
    assert project.agentdb("run", "agent.py").stdout == "2\n"
    assert project.agentdb("replay").stdout == "2\n"


def test_a_threads_result_reaches_the_loop_in_the_same_pass(project):
    source = """
        def dawdle(who):  # on no tape
            select.select([], [], [], float(os.environ.get(who, 0)))

        async def main():
            job = asyncio.get_running_loop().run_in_executor(None, dawdle, "worker")
            dawdle("program")
            for _ in range(5):
                await asyncio.sleep(0)
            print(job.done())
    """
    write_program(project, source)
    first = project.agentdb("run", "agent.py", env={"program": "0.5"}).stdout
    assert project.agentdb("replay", env={"worker": "0.05"}).stdout == first


CANCELLING = {
    "cancel": "job = pool.submit(work); linger(); job.cancel()",
    "shutdown": "pool.submit(work); linger(); pool.shutdown(cancel_futures=True)",
    "a task": "job = loop.run_in_executor(pool, work); linger(); job.cancel()",
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("winner", ["worker", "program"])
@pytest.mark.parametrize("how", CANCELLING)
def test_the_race_for_a_job_that_is_cancelled(project, how, winner):
    source = f"""
        def dawdle(who, has_lost):  # on no tape
            for _ in range(int(os.environ.get(who, 0))):
                if not has_lost():
                    select.select([], [], [], 0.01)

        async def main():
            loop, begun = asyncio.get_running_loop(), []
            work = lambda: begun.append(1) or block("job", 0)
            linger = lambda: dawdle("program", lambda: begun)
            start = lambda: dawdle("worker", lambda: pool._shutdown)
            with ThreadPoolExecutor(1, initializer=start) as pool:
                {CANCELLING[how]}
                for _ in range(5):
                    await asyncio.sleep(0)
            block("after", 0)
    """
    write_program(project, source)
    [loser] = {"worker", "program"} - {winner}
    project.agentdb("run", "agent.py", env={loser: "3000"})
    effects = ["job"] * (winner == "worker") + ["after"]
    assert project.lines("effects.txt") == effects

    project.env[winner] = "20"
    project.agentdb("fork", "--at", len(effects))
    assert project.lines("effects.txt") == [*effects, "after"]
    assert "out of order" not in project.agentdb("replay").stderr


def test_a_step_that_the_run_left_behind_never_ends(project):
    source = """
        @agentdb.tool
        def late():
            open("begun", "w").close()
            threading.Event().wait()

        async def main():
            threading.Thread(target=late, daemon=True).start()
            while not os.path.exists("begun"):
                os.sched_yield()
            print(await fetch("first", 1), await fetch("second", 1))
    """
    write_program(project, source)
    project.agentdb("run", "--name", "a", "agent.py")
    assert project.agentdb("replay").stdout == "first second\n"
    forked = project.agentdb("fork", "a", "--at", 3)
    assert forked.stdout == "first second\n" and "ended without waiting for" in forked.stderr
    assert project.lines("effects.txt") == ["first", "second", "second"]


def test_a_branch_in_flight_can_be_given_a_result(project):
    write_program(
        project, "async def main():\n print(*await asyncio.gather(*(fetch(*j) for j in JOBS)))"
    )
    project.agentdb("run", "--name", "a", "agent.py")
    forked = project.agentdb("fork", "a", "--at", 3, "--branch", '1="given"')
    assert forked.stdout == "given quick middling\n"
    assert project.lines("effects.txt")[3:] == ["middling"]
    assert project.agentdb("replay").stdout == forked.stdout


def test_a_mismatch_that_is_swallowed_still_decides(project):
    source = """
        async def main():
            await asyncio.gather(fetch("{}", 1), return_exceptions=True)
            while True:
                try:
                    return await fetch("next", 1)
                except BaseException:
                    await asyncio.sleep(0.05)
    """
    write_program(project, source.format("old"))
    project.agentdb("run", "agent.py")
    write_program(project, source.format("new"))
    divergence = project.json("replay", code=1)["divergence"]
    assert [divergence[key] for key in ("step", "path", "recorded", "new")] == [
        1,
        "args.name",
        "old",
        "new",
    ]
    assert project.lines("effects.txt") == ["old", "next"]


def test_calls_made_in_another_order_are_served_and_reported(project):
    write_program(project, "async def main():\n print(block('a', 1), block('b', 1))")
    project.agentdb("run", "agent.py")
    write_program(project, "async def main():\n print(block('b', 1), block('a', 1))")
    replayed = project.agentdb("replay", "--ignore", "stdout")
    assert replayed.stdout == "b a\n"
    assert "out of order" in replayed.stderr


STREAMING = """
    import json, os, sys, time, httpx2

    def look_up(word):
        open("effects.txt", "a").write(word + "\\n")
        return word

    tools = [{"type": "function", "function": {"name": "look_up"}}]
    request = {"model": "m", "messages": [], "tools": tools, "stream": True}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    arguments = {}
    with httpx2.stream("POST", url, json=request, verify=False) as response:
        for line in response.iter_lines():
            if line.startswith("data: {"):
                for piece in json.loads(line[6:])["choices"][0]["delta"].get("tool_calls") or []:
                    more = piece["function"].get("arguments", "")
                    text = arguments.get(piece["index"], "") + more
                    arguments[piece["index"]] = text
                    if text.endswith("}"):
                        print(look_up(**json.loads(text)), flush=True)
                        if sys.argv[1:]:
                            sys.exit()
"""


@pytest.mark.parametrize("gzip", [False, True])
def test_a_tool_called_in_the_middle_of_a_stream(project, gzip):
    project.write("agent.py", STREAMING)
    calls = [call("look_up", word=word) for word in ("one", "two")]
    with ModelServer(lambda seen: calls, chunk_delay=0.02, gzip=gzip) as server:
        project.env.update(server.env)
        assert project.agentdb("run", "agent.py").stdout == "one\ntwo\n"
    # The tool ran before the stream ended, so chunks were passed on as they came.
    ends = project.rows("SELECT step FROM events WHERE kind = 'step.ended' ORDER BY seq")
    assert ends == [(2,), (3,), (1,)]
    assert project.rows("SELECT input_tokens, cost_usd FROM model_calls") == [(None, None)]
    replayed = project.agentdb("replay")
    assert (replayed.stdout, project.lines("effects.txt")) == ("one\ntwo\n", ["one", "two"])
    assert "out of order" not in replayed.stderr


def test_an_abandoned_stream(project):
    project.write("agent.py", STREAMING)
    calls = [call("look_up", word=word) for word in ("one", "two")]
    with ModelServer(lambda seen: calls, chunk_delay=0.02) as server:
        project.env.update(server.env)
        project.agentdb("run", "agent.py", "stop early")
    assert project.rows("SELECT status FROM steps") == [("cancelled",), ("ok",)]
    assert project.agentdb("replay").stdout == "one\n"


def test_a_stream_that_fails_halfway_inside_a_tool_that_runs_again(project):
    source = """
        import agentdb, httpx2, os
        url, heard = os.environ["OPENAI_BASE_URL"] + "/chat/completions", []

        @agentdb.tool
        def listen():
            request = {"model": "m", "messages": [], "stream": True}
            with httpx2.stream("POST", url, json=request, timeout=1, verify=False) as response:
                for line in response.iter_lines():
                    heard.append(line)

        try:
            listen()
        except httpx2.ReadTimeout as error:
            print(repr(error), heard)
    """
    project.write("agent.py", source)
    with ModelServer(lambda seen: "Never said.", chunk_delay=5) as server:
        project.env.update(server.env)
        first = project.agentdb("run", "agent.py").stdout
    assert first.startswith("ReadTimeout") and "assistant" in first and "Never" not in first
    assert project.rows("SELECT status FROM steps") == [("error",), ("error",)]
    assert project.agentdb("replay").stdout == first
    # The tool's start must not wait for its own stream's first turns, which would be a stall.
    with Store(project.db) as store:
        steps = list(Recording(store, project.run_id()).steps.values())
    assert Schedule(steps, [], 0)._pending[-1].step is steps[0]
