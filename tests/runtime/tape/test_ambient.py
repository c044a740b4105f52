"""The clock, chance and sleeps of project code are taped."""

import json
import sqlite3
from contextlib import closing

import pytest

READS = """
    import collections, dataclasses, datetime, functools, pickle, random, secrets, time, uuid
    from random import shuffle as mix
    from uuid import uuid4
    import agentdb, pydantic

    @agentdb.tool
    def send(what):
        return str(what)

    @dataclasses.dataclass
    class Ticket:
        id: uuid.UUID = dataclasses.field(default_factory=uuid4)

    class Order(pydantic.BaseModel):
        at: datetime.datetime = pydantic.Field(default_factory=datetime.datetime.now)

    class Watch:
        clock = time.perf_counter

    def stamp(now=time.time_ns):
        return now()

    cards, things, own = list(range(30)), [object() for _ in range(30)], random.Random()
    mix(cards)
    for value in (
        time.time(), time.monotonic(), Watch().clock(), stamp(), Ticket(), Order(), cards,
        datetime.datetime.now(datetime.UTC), datetime.date.today(), time.strftime("%H %M %S"),
        time.gmtime(), time.gmtime(0), random.random(), own.randint(1, 10**9),
        things.index(random.choice(things)), random.sample(range(99), 5),
        random.choices("abcdef", k=9), uuid.uuid1(), (None or time.time)(), {"t": time.time}["t"](),
        functools.partial(datetime.datetime.now, datetime.UTC)(),
        collections.defaultdict(uuid4)[0], random.choice(collections.deque(range(9999))),
        random.sample(population=range(9999), k=2),
    ):
        print(send(value))
    assert pickle.loads(pickle.dumps(Watch.clock)) is time.perf_counter
    open("/dev/stderr", "w").write(str(secrets.SystemRandom().random()) + "\\n")
"""


@pytest.mark.parametrize("flags", [[], ["--no-lines"]])
def test_reads_are_served_in_a_replay_and_in_a_forks_prefix(project, flags):
    project.write("agent.py", READS)
    first = project.agentdb("run", "--name", "a", *flags, "agent.py")
    again = project.agentdb("replay", env={"TZ": "Asia/Tokyo"})
    assert again.stdout == first.stdout
    assert again.stderr.splitlines()[0] != first.stderr.splitlines()[0]  # keys are never taped
    assert project.agentdb("fork", "a", "--at", 9).stdout == first.stdout
    assert project.agentdb("replay").stdout == first.stdout


def backdate(project, seconds):
    with closing(sqlite3.connect(project.db)) as db, db:
        for (name,) in project.rows("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
            db.execute(f"DROP TRIGGER {name}")
        for at, text in project.rows("SELECT position, data FROM events WHERE kind = 'ambient'"):
            data = json.loads(text)
            for read in data["reads"]:
                read[4] = [value - seconds * (read[3] == "time") for value in read[4]]
            db.execute("UPDATE events SET data = ? WHERE position = ?", (json.dumps(data), at))


def test_a_fork_draws_afresh_and_its_clock_carries_on(project):
    project.write(
        "agent.py",
        """
        import json, random, time, agentdb

        @agentdb.tool
        def stamp(n):
            return time.time()

        seeded, began, seen = random.Random(7), time.time(), []
        for n in range(3):
            seen.append([random.random(), seeded.random(), time.time() - began, stamp(n)])
        print(json.dumps(seen))
        """,
    )
    first = json.loads(project.agentdb("run", "agent.py").stdout)
    backdate(project, 86400)
    forked = json.loads(project.agentdb("fork", "--at", 2).stdout)
    assert [a[0] == b[0] for a, b in zip(first, forked, strict=True)] == [True, True, False]
    assert [row[1] for row in forked] == [row[1] for row in first]
    assert 0 <= forked[2][2] < 3600  # no deadline trips
    assert forked[2][3] > first[2][3]  # and a tool that really runs has the real date


def test_sleeps_are_skipped_and_a_watchdog_does_not_beat_the_model(project):
    source = """
        import asyncio, os, queue, threading, time, agentdb
        LONG = float(os.environ["LONG"])

        @agentdb.tool
        async def model():
            await asyncio.sleep(0.1)
            return "in time"

        @agentdb.tool
        def slow():
            time.sleep(0.3)
            return "done"

        async def main():
            time.sleep(LONG)
            await asyncio.sleep(LONG)
            watchdog = asyncio.create_task(asyncio.sleep(float(os.environ["WATCHDOG"]), "watchdog"))
            done, _ = await asyncio.wait(
                [watchdog, asyncio.create_task(model())], return_when="FIRST_COMPLETED"
            )
            print(*(task.result() for task in done))

        asyncio.run(main())
        results = queue.Queue()
        threading.Thread(target=lambda: results.put(slow())).start()
        try:
            print(results.get(timeout=0.05))
        except queue.Empty:
            print("not yet", results.get(timeout=60))
    """
    project.write("agent.py", source)
    first = project.agentdb("run", "agent.py", env={"LONG": "0.01", "WATCHDOG": "60"})
    assert first.stdout == "in time\nnot yet done\n"
    # Were these sleeps taken, the test would time out. Were the watchdog let, it would win.
    again = project.agentdb("replay", env={"LONG": "1000", "WATCHDOG": "0.000001"})
    assert again.stdout == first.stdout


def test_a_sleep_that_todays_code_has_dropped_or_added_is_no_divergence(project):
    source = "import time, agentdb\nsend = agentdb.tool(str.upper)\n{}\nprint(send('a'))\n{}\n"
    project.write("agent.py", source.format("time.sleep(0.01)", ""))
    project.agentdb("run", "agent.py")
    project.write("agent.py", source.format("", "time.sleep(0.01)"))
    again = project.agentdb("replay")
    assert (again.stdout, "out of order" in again.stderr) == ("A\n", False)


def test_a_seeded_loop_of_draws_is_what_it_is_under_python(project):
    project.write(
        "agent.py",
        "import random\nrandom.seed(1)\nprint(sum(random.random() for _ in range(200_000)))",
    )
    plain = project.python("agent.py").stdout
    assert project.agentdb("run", "agent.py").stdout == project.agentdb("replay").stdout == plain
    [(size,)] = project.rows("SELECT sum(length(data)) FROM events WHERE kind = 'ambient'")
    assert size < 250_000


LOOPS = """
    import collections, random, threading, time
    import agentdb
    import numpy as np

    @agentdb.tool
    def send(what):
        return what

    class Dice(random.Random):
        pass

    def draw(many):
        total = 0
        for n in range(many):
            total += random.random() + random.gauss(0, 1) + random.choice([1, 2, 3])
            if n == 6000:
                getattr(random, "random")()  # as a library would, unseen
        return total

    def everything():
        totals = {}
        def keep(n):
            totals[n] = draw(5000)
        threads = [threading.Thread(target=keep, args=(n,)) for n in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        deck, grid = collections.UserList(range(20)), np.arange(20)
        random.shuffle(deck)
        np.random.shuffle(grid)
        return [
            draw(12_000), totals[0], totals[1], hash(tuple(time.time() for _ in range(3000))),
            Dice().random(), list(deck), grid.tolist(), np.random.rand(), own.normal(),
            time.process_time(), time.clock_gettime_ns(time.CLOCK_MONOTONIC),
        ]

    own = np.random.default_rng()
    print(send(everything()))
    send("the fork point")
    print(random.random(), np.random.rand(), own.random(), sep="\\n")
"""


def test_long_loops_and_other_generators_are_served_and_a_fork_then_draws_afresh(project):
    project.write("agent.py", LOOPS)
    first = project.agentdb("run", "--name", "a", "agent.py").stdout
    assert project.agentdb("replay").stdout == first
    forked = project.agentdb("fork", "a", "--at", 2).stdout
    alike = [a == b for a, b in zip(first.splitlines(), forked.splitlines(), strict=True)]
    assert alike == [True, False, False, False]
    assert project.agentdb("replay").stdout == forked


def test_a_replay_stops_at_a_read_that_was_too_many_to_keep(project):
    project.write(
        "agent.py",
        """
        import time
        from agentdb.runtime.tape import ambient
        from agentdb.runtime.hooks.timing import taped
        ambient.MOST_READS = taped.MOST_READS = 500
        stamps = [time.time() for _ in range(600)]
        """,
    )
    assert "A replay will stop at the next" in project.agentdb("run", "agent.py").stderr
    said = project.agentdb("replay", code=1).stderr
    assert "Only the first 500 calls of time() at agent.py:5" in said and "--allow fresh" in said
    assert "read afresh" in project.agentdb("replay", "--allow", "fresh").stderr


IDS = """
    import os, agentdb, library

    @agentdb.tool
    def send(id):
        return "1234abcd-0000-4000-8000-000000000000"

    one, other = library.new_id(), library.new_id()
    given = send(f"call_{one}")
    send([other, %s])
"""


def test_ids_that_a_library_makes_up_compare_by_first_appearance(project):
    project.write("pyproject.toml", "[tool.agentdb]\nexclude = ['library.py']")
    project.write("library.py", "import uuid\ndef new_id(): return str(uuid.uuid4())")
    project.write("agent.py", IDS % "one, given, os.environ['ORDER']")
    project.env["ORDER"] = "aaaaaaaa-0000-4000-8000-000000000000"
    project.agentdb("run", "agent.py")
    project.agentdb("replay")

    def parting(**options):
        return project.json("replay", code=1, **options)["divergence"]["path"]

    assert parting(env={"ORDER": "bbbbbbbb-0000-4000-8000-000000000000"}) == "args.id[3]"
    project.write("agent.py", IDS % "other, given, os.environ['ORDER']")
    assert parting() == "args.id[1]"
    project.write("agent.py", IDS % "one, library.new_id(), os.environ['ORDER']")
    assert parting() == "args.id[2]"


@pytest.mark.parametrize("quoted", ["format_exc()", "format_exception(error)"])
def test_a_traceback_that_the_program_quotes_is_as_it_was(project, quoted):
    source = f"""
        import traceback, agentdb

        @agentdb.tool
        def divide(by):
            return 1 / by

        try:
            divide(0)
        except ZeroDivisionError as error:
            print(agentdb.tool(str)(traceback.{quoted}))
    """
    project.write("agent.py", source)
    first = project.agentdb("run", "agent.py").stdout
    assert "return 1 / by" in first
    assert project.agentdb("replay").stdout == first
