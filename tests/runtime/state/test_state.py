"""A tool that changed the program's state runs again, if that is safe."""

import pytest

CHANGES = """
    import collections, dataclasses, itertools, os, queue, sqlite3, agentdb, basket
    CART, TOTAL, ids, client = [], 0, itertools.count(), None
    ORDERS = {n: {"lines": [{"state": "open"}]} for n in range(20_000)}
    memory = sqlite3.connect(":memory:")
    memory.execute("CREATE TABLE t (a)")

    @dataclasses.dataclass(slots=True)
    class Shop:
        items: dict = dataclasses.field(default_factory=collections.Counter)
        owner: str = ""
        def count(self, item):
            self.items[item] += 1
        @agentdb.tool
        def through_a_method(self, item):
            self.count(item)
        @agentdb.tool
        def an_attribute(self, owner):
            self.owner = owner

    @agentdb.tool
    def a_global(item):
        CART.append(item)
    @agentdb.tool
    def rebinding(amount):
        global TOTAL
        TOTAL += amount
    @agentdb.tool
    def an_argument(items):
        items += ["more"]
    @agentdb.tool
    def another_module(item):
        basket.put(item)
    @agentdb.tool
    def deep_in_a_large_table(order):
        ORDERS[order]["lines"][0]["state"] = "closed"
    @agentdb.tool
    def a_counter():
        return next(ids)
    @agentdb.tool
    def a_database_in_memory():
        memory.execute("INSERT INTO t VALUES (1)")
    @agentdb.tool
    def the_environment():
        os.environ["MODE"] = "set"
    @agentdb.tool
    def around_one():
        return a_global("inner")
    @agentdb.tool
    def a_database_made_at_first_use():
        global lazy
        lazy = lazy or sqlite3.connect(":memory:")
        lazy.execute("CREATE TABLE made (a)")
    @agentdb.tool
    def its_own_attribute():
        its_own_attribute.calls += 1
    its_own_attribute.calls, lazy = 0, None
    def closure():
        calls = 0
        @agentdb.tool
        def a_cell():
            nonlocal calls
            calls += 1
        a_cell()
        return calls
    @agentdb.tool
    def only_its_own(item, **options):
        global client
        client = client or queue.SimpleQueue()
        options.pop("x")
        found = list(CART)
        found.append(item)
        open("ledger.txt", "a").write("paid\\n")
        return found

    shop, mine = Shop(), []
    shop.through_a_method("a"), shop.an_attribute("Ada"), a_global("b"), rebinding(5)
    an_argument(mine), another_module("c"), deep_in_a_large_table(19_999), a_counter()
    a_database_in_memory(), the_environment(), around_one(), only_its_own("d", x=1)
    a_database_made_at_first_use(), its_own_attribute()
    print(lazy.execute("SELECT * FROM made").fetchall(), its_own_attribute.calls)
    print(shop, CART, TOTAL, mine, basket.ITEMS, ORDERS[19_999], next(ids), closure())
    print(memory.execute("SELECT * FROM t").fetchall(), os.environ.get("MODE"))
"""


def test_every_way_of_changing_state_is_redone(project):
    project.write("basket.py", "ITEMS = set()\ndef put(item): ITEMS.add(item)")
    project.write("agent.py", CHANGES)
    first = project.agentdb("run", "--name", "a", "agent.py").stdout
    assert first == project.python("agent.py").stdout
    assert project.agentdb("replay").stdout == first
    assert project.agentdb("fork", "a", "--at", 16).stdout == first
    assert project.rows("SELECT count(*) FROM steps WHERE inherited") == [(15,)]
    assert project.agentdb("replay").stdout == first
    assert project.lines("ledger.txt") == ["paid"] * 2
    assert project.agentdb("replay", "--allow", "state", code=None).stdout != first


BOTH = """
    import agentdb
    PAID = []
    %s

    @agentdb.tool
    def refund(usd):
        PAID.append(usd)
        %s

    refund(5)
    print(PAID)
"""


@pytest.mark.parametrize(
    ("setup", "body", "cause"),
    [
        ("import os", "os.wait() if os.fork() else os._exit(0)", "agent.py:8 starts the Python"),
        ("import os; log = open(os.pipe()[1], 'w')", "log.write('paid')", "by the open file log"),
    ],
)
def test_a_tool_that_also_has_an_effect_is_refused(project, setup, body, cause):
    project.write("agent.py", BOTH % (setup, body))
    project.agentdb("run", "agent.py")
    refusal = project.agentdb("replay", code=1).stderr
    for part in ("agent.py:10", "change to PAID", cause, "--rerun refund", "--allow state"):
        assert part in refusal
    assert project.agentdb("replay", "--allow", "state").stdout == "[]\n"
    assert project.agentdb("replay", "--rerun", "refund").stdout == "[5]\n"


@pytest.mark.parametrize(
    ("setup", "body"),
    [
        ("", "open('ledger.txt', 'a').write('paid\\n')"),
        ("log = open('ledger.txt', 'a')", "log.write('paid\\n')"),
        ("import csv; rows = csv.writer(open('ledger.txt', 'w'))", "rows.writerow(['paid'])"),
    ],
)
def test_a_tool_that_also_writes_a_file_runs_again_in_private(project, setup, body):
    project.write("agent.py", BOTH % (setup, body))
    project.agentdb("run", "agent.py")
    assert project.agentdb("replay").stdout == "[5]\n"
    assert project.lines("ledger.txt") == ["paid"]


def test_a_redone_tool_is_checked_and_keeps_its_edit(project):
    project.write("agent.py", BOTH % ("", "return usd") + "    refund(1)\n")
    project.agentdb("run", "--name", "a", "agent.py")
    assert project.agentdb("fork", "--at", 1, "--args", '{"usd": 7}').stdout == "[7]\n"
    assert project.agentdb("replay").stdout == "[7]\n"
    project.write("agent.py", BOTH % ("", "return usd * 2"))
    found = project.json("replay", "a", code=1)["divergence"]
    assert [found[key] for key in ("step", "path", "recorded", "new")] == [1, "result", 5, 10]


def test_tools_in_threads_make_their_changes_in_the_recorded_order(project):
    source = """
        import select, threading, agentdb
        CART = []

        @agentdb.tool
        def add(item):
            CART.append(item)
            held = list(CART)
            while item == "first" and len(CART) < 2:  # it changes first, and ends last
                select.select([], [], [], 0.01)
            select.select([], [], [], 0.2 * (item == "first"))
            return held

        threading.Thread(target=add, args=("first",)).start()
        while not CART:
            select.select([], [], [], 0.01)
        print(add("second"))
    """
    project.write("agent.py", source)
    first = project.agentdb("run", "agent.py").stdout
    replayed = project.agentdb("replay")
    assert replayed.stdout == first and "out of order" not in replayed.stderr


SERVED = """
    import agentdb
    RATES = {"JPY": %s}

    def convert(amount):
        return amount * RATES["JPY"]

    @agentdb.tool
    def greet():
        return "hello"

    @agentdb.tool
    def price(amount):
        "%s"
        return convert(amount)

    print(greet(), price(100), greet())
"""


def test_a_tool_whose_source_has_changed_runs_again_and_is_checked(project):
    project.write("agent.py", SERVED % (1, "A price."))
    project.agentdb("run", "--name", "a", "agent.py")
    project.agentdb("fork", "a", "--at", 3, "--name", "b")
    project.write("agent.py", SERVED.replace("%s}", "%s}  # a remark") % ("2 - 1", "Other words."))
    assert project.json("replay", "a")["ok"]
    project.write("agent.py", SERVED % (0.5, "A price."))
    for run in "ab":  # the fork only inherited that result
        found = project.json("replay", run, code=1)["divergence"]
        assert [found[key] for key in ("step", "path", "recorded", "new")] == [2, "result", 100, 50]
        assert "whose source has changed" in found["message"]
    assert "--at 2" in project.agentdb("fork", "a", "--at", 3, code=125).stderr
    assert project.agentdb("fork", "a", "--at", 2).stdout == "hello 50.0 hello\n"
    assert project.agentdb("replay", "a", "--allow", "source").stdout == "hello 100 hello\n"


def test_a_changed_tool_that_would_act_again_is_refused(project):
    source = "import agentdb, os\n@agentdb.tool\ndef pay():\n    %s\npay()"
    acts = "os.wait() if os.fork() else os._exit(0)"
    project.write("agent.py", source % acts)
    project.agentdb("run", "agent.py")
    project.write("agent.py", source % f"({acts}); return None")
    refusal = project.agentdb("replay", code=1).stderr
    for part in ("tool pay (agent.py:2) has changed", "--at 1", "--rerun pay", "--allow source"):
        assert part in refusal

    project.write("agent.py", source % "pass")
    project.agentdb("run", "agent.py")
    project.write("agent.py", source % "import pycurl")
    assert "it can act unseen, by pycurl" in project.agentdb("replay", code=1).stderr


def test_changes_behind_other_holders_are_redone(project):
    source = """
        import agentdb, argparse, collections, functools, itertools, pydantic, threading

        class Cart(list):
            def take(self, item):
                self.append(item)

        class Agent:
            @functools.cached_property
            def cart(self):
                return Cart()

        class Notes(pydantic.BaseModel):
            _all: list = pydantic.PrivateAttr(default_factory=list)

        only = functools.cache(Cart)
        agent, cart, notes, done, _ = Agent(), Cart(), Notes(), threading.Event(), only()
        table, args, keys = collections.UserDict(), argparse.Namespace(), itertools.cycle("abc")
        for change in (
            lambda: agent.cart.take(1),
            lambda: cart.take(2),
            lambda: notes._all.append(3),
            lambda: only().take(4),
            lambda: table.update(a=5),
            lambda: setattr(args, "b", 6) or args.b,
            lambda: next(keys),
            lambda: done.set(),
        ):
            agentdb.tool(change)()
        print(agent.cart, cart, notes._all, only(), table, args, next(keys), done.is_set())
    """
    project.write("agent.py", source)
    expected = "[1] [2] [3] [4] {'a': 5} Namespace(b=6) b True\n"
    assert project.agentdb("run", "agent.py").stdout == expected
    assert project.agentdb("replay").stdout == expected


def test_a_change_in_what_a_tool_leads_to_counts_too(project):
    source = """
        import agentdb, rates
        from rates import convert, same
        from taxes import *

        class Shop:
            RATE = 1
            @agentdb.tool
            def constant(self): return self.RATE
        class Helper:
            def go(self): return 1
        @agentdb.tool
        def helper(): return Helper().go()
        @agentdb.tool
        def imported(): return convert()
        @agentdb.tool
        def dotted(): return rates.FEE
        @agentdb.tool
        def starred(): return VAT
        @agentdb.tool
        def given(till): return till.total()
        @agentdb.tool
        def filled(): return LIMITS["day"]
        @agentdb.tool
        def untouched(): return same()
        def make(action):
            return agentdb.tool(name="made")(lambda: action())
        def act(): return 1

        LIMITS = {}
        if __name__ == "__main__":
            LIMITS["day"] = 1
            Shop().constant(), helper(), imported(), dotted(), starred(), given(rates.Till())
            filled(), make(act)(), untouched()
    """
    rates = "FEE = 1\ndef convert(): return 1\ndef same(): return 0\n"
    rates += "class Till:\n    def total(self): return 1\n"
    files = {"agent.py": source, "rates.py": rates, "taxes.py": "VAT = 1"}
    for name, text in files.items():
        project.write(name, text)
    project.agentdb("run", "agent.py")
    for name, text in files.items():
        project.write(name, text.replace("1", "22"))
    allowed = []
    for tool in ("constant", "helper", "imported", "dotted", "starred", "given", "filled", "made"):
        assert f"tool {tool})" in project.agentdb("replay", *allowed, code=1).stderr
        allowed += ["--allow", tool]
    project.agentdb("replay", *allowed)


def test_a_fork_that_has_acted_is_kept_though_it_took_no_step(project):
    source = "import os, agentdb\nagentdb.checkpoint('here')\n"
    project.write("agent.py", source)
    project.agentdb("run", "agent.py")
    project.write("agent.py", source + "open('made', 'w')\nos.kill(os.getpid(), 9)")
    project.agentdb("fork", "--at", "here", code=137)
    assert project.rows("SELECT status FROM runs WHERE source = 'fork'") == [("crashed",)]


SETTINGS = """
    import agentdb, dataclasses

    @dataclasses.dataclass
    class Config:
        vat: int = 11
        tip: int = 0

    class Shop:
        def __init__(self, prompt, post, discount=12):
            self.config = Config(tip=13)
            self.prompt = prompt
            self.fee = 14
            self.extra = post - discount

        @agentdb.tool
        def price(self):
            return self.config.vat + self.config.tip + self.fee + self.extra + RATE

    def set_up():
        global RATE
        RATE = 16

    set_up()
    Shop("Be brief.", 15).price()
"""


def test_an_edit_of_a_value_that_a_tool_reads_counts_and_no_other(project):
    project.write("agent.py", SETTINGS)
    project.agentdb("run", "agent.py")
    for number in range(11, 17):
        project.write("agent.py", SETTINGS.replace(str(number), "99"))
        assert "whose source has changed" in project.agentdb("replay", code=1).stderr, number

    acting = SETTINGS.replace("return self", "import os; os.fork() or os._exit(0); return self")
    project.write("agent.py", acting)
    project.agentdb("run", "agent.py")
    project.write("agent.py", acting.replace("Be brief.", "Be kind."))
    project.agentdb("replay")
