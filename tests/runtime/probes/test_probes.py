"""Values at lines, checkpoints and breakpoints."""

import json
import time

from support.project import AGENTDB


def values(project, *more):
    sql = f"SELECT {', '.join(('line', 'name', 'value', *more))} FROM line_values WHERE run_id = ?"
    return project.rows(f"{sql} ORDER BY ordinal", project.run_id())


def test_each_kind_of_statement(project):
    project.write(
        "agent.py",
        """
        import asyncio, contextlib
        a, (b, *c) = 1, (2, 3)
        class Cart:
            def add(self, item, *, count=1):
                self.__items = {}
                self.__items[item] = count
                return count
        Cart().add("tea")
        def numbers():
            for n in (4, 5):
                c.append((yield n))
        list(numbers())
        async def main():
            async with contextlib.nullcontext("held") as held:
                if (size := len(held)) > 1:
                    size += 1
            try:
                fail()
            except KeyError as error:
                pass
            match held:
                case str(word):
                    pass
        def fail():
            return {}["gone"]
        asyncio.run(main())
        """,
    )
    project.agentdb("run", "agent.py")
    assert values(project) == [
        *[(2, "a", "1"), (2, "b", "2"), (2, "c", "[3]"), (4, "item", "'tea'"), (4, "count", "1")],
        *[(5, "self.__items", "{}"), (6, "self.__items", "{'tea': 1}"), (7, "return", "1")],
        *[(10, "n", "4"), (11, "c", "[3, None]"), (10, "n", "5"), (11, "c", "[3, None, None]")],
        *[(14, "held", "'held'"), (15, "size", "4"), (16, "size", "5")],
        *[(25, "raise", "KeyError('gone')"), (18, "raise", "KeyError('gone')")],
        *[(19, "error", "KeyError('gone')"), (22, "word", "'held'")],
    ]


def test_a_long_loop_keeps_its_ends_and_a_count_for_each_step(project):
    project.write(
        "agent.py",
        """
        import agentdb
        seen = []
        for n in range(100_000):
            seen.append(n)
            if n == 9:
                agentdb.tool(abs)(n)
        """,
    )
    project.agentdb("run", "agent.py")
    rows = values(project, "hit", "step")
    hits = [
        (hit, step) for _, name, value, hit, step in rows if name == "n" and int(value) == hit - 1
    ]
    assert hits == [
        *((hit, 0) for hit in (1, 2, 3, 8, 9, 10)),
        *((hit, 1) for hit in (11, 12, 13, 99_998, 99_999, 100_000)),
    ]
    assert rows[-1] == (4, "seen", "<list of 100,000>", 100_000, 1)


def test_probes_run_no_code_and_keep_no_object_alive(project):
    project.write(
        "agent.py",
        """
        class Loud:
            def __repr__(self): print("repr")
            def __del__(self): print("gone")
            @property
            def items(self):
                print("property")
                return []
        for _ in range(5):
            loud = Loud()
            loud.items.append(1)
            del loud
            print("after")
        """,
    )
    assert project.agentdb("run", "agent.py").stdout == "property\ngone\nafter\n" * 5


def test_an_uncaught_exception_is_placed(project):
    project.write("agent.py", "def divide(n):\n    return 1 / n\ndivide(0)")
    project.agentdb("run", "agent.py", code=1)
    assert [line for line, name, _ in values(project) if name == "raise"] == [2, 3]
    assert project.rows("SELECT file, line FROM events WHERE kind = 'run.ended'") == [
        ("agent.py", 2)
    ]


def test_values_are_committed_while_the_program_waits(project):
    project.write("agent.py", "answer = 42\nprint('set', flush=True)\ninput()")
    with project.start(AGENTDB, "run", "agent.py") as process:
        process.stdout.readline()
        while not values(project):
            time.sleep(0.05)
        process.kill()
    assert values(project) == [(1, "answer", "42")]


def test_no_lines_keeps_tools_and_checkpoints(project, model):
    project.agentdb("run", "--no-lines", "plain_agent.py", "LIS")
    assert values(project) == []
    assert project.rows("SELECT count(*), sum(observed) FROM tool_calls") == [(4, 0)]
    [(stack,)] = project.rows("SELECT stack FROM checkpoints WHERE step = 3")
    assert [frame.split()[1] for frame in json.loads(stack)] == ["ask", "main", "<module>"]
    assert project.json("eval", "--at", "plain_agent.py:31#2", "len(messages)") == {"value": 5}


def test_a_fork_has_the_values_of_the_steps_that_it_inherits_at_todays_lines(project, model):
    project.agentdb("run", "--name", "a", "plain_agent.py", "LIS")
    before = project.rows(
        "SELECT line + 2, name, hit, value FROM line_values WHERE file = 'shop.py'"
    )
    shop = project.path / "shop.py"
    shop.write_text("\n\n" + shop.read_text())
    project.agentdb("fork", "--at", 5)
    sql = "SELECT line, name, hit, value FROM line_values WHERE file = 'shop.py' AND run_id = ?"
    assert project.rows(sql, project.run_id()) == before
    assert project.json("diff", "a", "last")["first_line"] is None


def test_diff_names_the_first_line_that_differs_and_leaves_out_ids(project, model):
    for name in "ab":
        project.agentdb("run", "--name", name, "plain_agent.py", "LIS")
    assert project.json("diff", "a", "b")["first_line"] is None
    shop = project.path / "shop.py"
    shop.write_text("# A comment.\n" + shop.read_text().replace("120", "99"))
    project.agentdb("run", "plain_agent.py", "LIS")
    line = project.json("diff", "a", "last", code=1)["first_line"]
    assert (line["file"], line["line"], line["line_b"], line["name"]) == ("shop.py", 3, 4, "FARES")
    assert "shop.py:3" in project.agentdb("diff", "a", "last", code=1).stdout


LOOP = """
    import agentdb

    def add(total, n):
        return total + n

    total, text = 0, "x" * 500
    for n in range(1, 21):
        total = add(total, n)
        agentdb.breakpoint(when=n == 2)
    agentdb.checkpoint("done")
    print(total)
"""


def hits(project, breakpoint_id):
    sql = "SELECT hit, line, variables FROM checkpoints WHERE kind = 'breakpoint'"
    sql += " AND breakpoint_id IS ?"
    return [(hit, line, json.loads(found)) for hit, line, found in project.rows(sql, breakpoint_id)]


def test_breakpoints(project):
    project.write("agent.py", LOOP)
    for args in [
        ("agent.py:8", "--if", "n % 2", "--hits", ">8"),
        ("add", "--hits", "%10"),
        ("agent.py:7", "--hits", "3", "--log", "turn {n} of {total}"),
        ("agent.py:4", "--if", "1 / 0"),
        ("agent.py:11",),
    ]:
        project.agentdb("break", "add", *args)
    project.agentdb("break", "rm", "5")
    # They follow their lines.
    project.write("agent.py", "\n    # A new line." + LOOP)
    done = project.agentdb("run", "agent.py")
    assert done.stdout == "210\n"
    assert done.stderr.count("ZeroDivisionError") == 1 and "turn 3 of 3" in done.stderr

    whole = {"text": "x" * 500}
    assert hits(project, 1) == [
        (9, 9, {"total": 136, "n": 17, **whole}),
        (10, 9, {"total": 171, "n": 19, **whole}),
    ]
    assert hits(project, 2) == [(10, 4, {"total": 45, "n": 10}), (20, 4, {"total": 190, "n": 20})]
    assert hits(project, None) == [(1, 10, {"total": 3, "n": 2, **whole})]
    assert project.rows("SELECT line, text FROM notes WHERE kind = 'log'") == [(8, "turn 3 of 3")]
    assert project.rows("SELECT line FROM checkpoints WHERE label = 'done'") == [(11,)]
    listed = project.json("break", "ls")
    assert [(each["id"], each["last_run"]) for each in listed] == [(1, 2), (2, 2), (3, 1), (4, 0)]
    assert len(project.json("sql", "SELECT * FROM breakpoints")) == 4
    assert len(project.json("ls")) == 1
    assert "turn" not in project.agentdb("replay").stderr
    project.agentdb("verify")


def test_a_bad_breakpoint_is_refused_and_creates_nothing(project):
    project.write("agent.py", LOOP)
    for args, message in [
        (("agent.py:99",), "has 11 lines"),
        (("other.py:1",), "Cannot read"),
        (("agent.py",), "neither"),
        (("add", "--if", "n >"), "not an expression"),
        (("add", "--hits", "%0"), "not a hit count"),
        (("add", "--log", "{n"), "braces"),
    ]:
        assert message in project.agentdb("break", "add", *args, code=2).stderr
    assert project.json("break", "ls") == []
    assert not project.db.exists()
