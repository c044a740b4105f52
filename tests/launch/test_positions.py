"""Questions after the fact: eval, --log, --set, and forking at a label or a line."""

import pytest

AGENT = """
    import agentdb, asyncio, os
    RATE = 2

    @agentdb.tool
    def price(item):
        cost = len(item) * RATE
        return cost

    @agentdb.tool
    def charge(total):
        rounded = round(total)
        open("charges.txt", "a").write(f"{rounded}\\n"), os.posix_spawnp("true", ["true"], {})
        return rounded

    def shop(items):
        total = 0
        for item in items:
            total += price(item)
            agentdb.checkpoint("priced")
        paid = charge(total)
        print("paid", paid)

    shop(["tea", "scones", "jam"])
"""


@pytest.fixture
def shop(project):
    project.write("agent.py", AGENT)
    assert project.agentdb("run", "--name", "a", "agent.py").stdout == "paid 24\n"
    return project


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("at", "expression", "value"),
    [
        (2, "[total, item, RATE]", [6, "scones", 2]),
        (4, "[len(each) + total for each in items]", [27, 30, 27]),
        ("priced", "total", 6),
        ("priced#3", "total", 24),
        ("agent.py:17#2", "item", "scones"),
        ("agent.py:21", "paid", 24),
        ("agent.py:7#3", "[cost, total]", [6, 18]),
        ("agent.py:12", "{rounded}", {"$py": "set", "items": [24]}),
    ],
)
def test_eval(shop, at, expression, value):
    assert shop.json("eval", "a", "--at", at, expression) == {"value": value}
    assert (shop.lines("charges.txt"), len(shop.json("ls"))) == (["24"], 1)


def test_eval_repeats_no_effect(shop):
    assert "--rerun charge" in shop.agentdb("eval", "--at", "agent.py:13", "1", code=1).stderr
    assert "--allow" in shop.agentdb("eval", "--at", 1, "os.fork()", code=1).stderr
    shop.agentdb("eval", "--at", 1, "open('new.txt', 'w').write('x')")
    shop.agentdb("eval", "--at", 4, "charge(1)", code=1)
    assert shop.lines("charges.txt") == ["24"] and not (shop.path / "new.txt").exists()


def test_bad_positions_and_expressions(shop):
    for at, expression, message in [
        (5, "1", "has 4 steps"),
        ("paid", "1", "Its labels are: priced"),
        ("priced#4", "1", "only 3 times"),
        ("agent.py:99", "1", "has 23 lines"),
        ("other.py:1", "1", "not a project file"),
        ("agent.py:18#9", "1", "never came to"),
        (1, "total +", "not a Python expression"),
        (1, "nothing", "NameError"),
    ]:
        assert message in shop.agentdb("eval", "--at", at, expression, code=2).stderr


def test_log_adds_a_print_statement(shop):
    logs = (
        "--log",
        "agent.py:7",
        "{item} costs {cost}",
        "--log",
        "agent.py:20",
        "total {total:.1f}",
    )
    expected = "tea costs 6\nscones costs 12\njam costs 6\ntotal 24.0\npaid 24\n"
    assert shop.agentdb("replay", *logs).stdout == expected
    assert "--rerun charge" in shop.agentdb("replay", "--log", "agent.py:12", "x", code=1).stderr
    assert shop.lines("charges.txt") == ["24"]


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("at", "setting", "paid", "forked_at"),
    [
        (4, "total=1", 1, 4),
        (2, "item=a", 14, 2),
        (3, "RATE=10", 48, 3),
        ("priced#2", "shop.total=100", 106, 3),
        ("agent.py:18#3", "total=0", 6, 3),
        ("agent.py:7#2", "cost=0", 12, 3),
        ("agent.py:21", "paid=free", "free", 5),
    ],
)
def test_set_applies_and_applies_again(shop, at, setting, paid, forked_at):
    done = shop.agentdb("fork", "a", "--at", at, "--set", setting, "--name", "b")
    assert done.stdout == f"paid {paid}\n" and " at agent.py:" in done.stderr
    assert shop.json("ls")[0]["forked_at"] == forked_at
    assert len(shop.lines("charges.txt")) == 1 + (forked_at <= 4)
    assert shop.rows("SELECT op, step, applied FROM edits") == [("set-local", forked_at, 1)]
    assert shop.agentdb("replay", "b").stdout == done.stdout
    for again in (1, 4):
        assert shop.agentdb("fork", "b", "--at", again).stdout == done.stdout
        assert shop.agentdb("replay").stdout == done.stdout
    shop.agentdb("verify")


def test_set_follows_the_statement_when_the_source_has_moved(shop):
    shop.write("agent.py", "\n    # One.\n    # Two." + AGENT)
    assert shop.agentdb("fork", "--at", 4, "--set", "total=1").stdout == "paid 1\n"


def test_a_set_that_fits_nothing_or_changes_nothing_says_so(shop):
    assert "no frame" in shop.agentdb("fork", "--at", 4, "--set", "totl=1", code=125).stderr
    assert "step number" in shop.agentdb("fork", "--at", "priced", "--result", "1", code=2).stderr
    assert (shop.lines("charges.txt"), len(shop.json("ls"))) == (["24"], 1)
    assert "nothing changed" in shop.agentdb("fork", "--at", 4, "--set", "item=x").stderr


def test_a_task_sees_and_sets_the_variables_of_the_coroutine_that_waits_for_it(project):
    project.write(
        "agent.py",
        """
        import agentdb, asyncio

        @agentdb.tool
        async def double(n):
            return 2 * n

        async def branch(n):
            return await double(n)

        async def main():
            bonus = 1
            print(sum(await asyncio.gather(branch(1), branch(2))) + bonus)

        asyncio.run(main())
        """,
    )
    project.agentdb("run", "--name", "a", "agent.py")
    assert project.json("eval", "--at", 2, "[n, bonus]") == {"value": [2, 1]}
    forked = project.agentdb("fork", "a", "--at", 2, "--set", "bonus=100", "--set", "n=5")
    assert forked.stdout == project.agentdb("replay").stdout == "112\n"


def test_a_set_in_the_middle_of_a_statement_is_flagged(project):
    project.write("agent.py", "import agentdb\nf, n = agentdb.tool(abs), 1\nprint(f(n), f(n), n)")
    project.agentdb("run", "agent.py")
    forked = project.agentdb("fork", "--at", 2, "--set", "n=5")
    assert forked.stdout == project.agentdb("replay").stdout == "1 1 5\n"
    assert "had already begun" in forked.stderr


def test_rerun_at_a_position_repeats_only_the_call_that_holds_it(project):
    project.write(
        "agent.py",
        """
        import agentdb

        class Till:
            __fee = 0

            @agentdb.tool
            def pay(self, n):
                open("paid.txt", "a").write(f"{n}\\n")
                amount = n * 10 + self.__fee
                return amount

        print(*map(Till().pay, (1, 2, 3)))
        """,
    )
    project.agentdb("run", "--name", "a", "agent.py")
    position = ("a", "--at", "agent.py:9#2", "--rerun", "pay")
    assert project.json("eval", *position, "[n, self.__fee]") == {"value": [2, 0]}
    assert project.agentdb("fork", *position, "--set", "self.__fee=1").stdout == "10 21 31\n"
    assert project.lines("paid.txt") == list("1233")
