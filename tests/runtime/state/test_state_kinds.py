"""A tool is served only when it is known to have changed nothing, wherever state is kept."""

import socketserver
import threading

import pytest

# Outside the project, as an installed package is.
LIBRARY = """
TAKEN, _rates = [], {}

def take(item):
    TAKEN.append(item)

def rate(currency):
    return _rates.setdefault(currency, 1)

def link(graph, a):
    graph._edges[a] = True

class Graph:
    def __init__(self):
        self._edges = {}

class Memory:
    def __init__(self):
        self._said = []
    def remember(self, text):
        self._said.append(text)

class State:
    def __init__(self):
        self._values = {}
    def __setitem__(self, name, value):
        self._values[name] = value

class Context:
    def __init__(self):
        self._state = State()
    @property
    def state(self):
        return self._state
"""
MAILER = """
import socket

class Client:
    def __init__(self, port):
        self._port, self._pool, self._sent = port, [], 0
    def send(self, text):
        self._pool = self._pool or [socket.create_connection(("127.0.0.1", self._port))]
        self._sent += 1
        self._pool[0].sendall(text.encode() + b"\\n")
        self._pool[0].recv(1)
"""

HEAD = """
import agentdb, array, collections, contextvars, dataclasses, functools, hashlib, heapq, io, os
import queue, random, re, sys, threading, pydantic, mailer, shoplib
from heapq import heappush as push

@dataclasses.dataclass
class Order:
    usd: int
    def cancel(self):
        self.usd = 0

class Ticket:
    made = 0
    def __init__(self):
        Ticket.made += 1

class Notes(shoplib.Memory):
    pass

class Shop:
    def __init__(self):
        self.cart = []
    def buy(self):
        self.cart.append(1)

class Model(pydantic.BaseModel):
    items: list = []

def factory(action):
    def run():
        return action()
    return agentdb.tool(run)

def logged(function):
    @functools.wraps(function)
    def wrapper():
        return function()
    return wrapper
"""

# What is set up, what the tool does, and what the program then prints.
CHANGES = [
    ("card = contextvars.ContextVar('card', default=None)", "card.set('visa')", "card.get()"),
    ("here = threading.local()", "setattr(here, 'user', 'Ada')", "vars(here)"),
    ("found = []; report = found.append", "report('leak')", "found"),
    ("sizes = {}; put = functools.partial(sizes.__setitem__, 'a')", "put(1)", "sizes"),
    ("rows = [{'usd': 1} for _ in range(5000)]", "rows[4000].update(usd=0)", "rows[4000]"),
    ("orders = [Order(1) for _ in range(5000)]", "orders[-1].cancel()", "orders[-1]"),
    ("huge = [[n] for n in range(200_000)]", "huge[-1].clear()", "huge[-1]"),
    ("heap = []", "push(heap, 3)", "heap"),
    ("deck = list(range(20))", "random.Random(1).shuffle(deck)", "deck"),
    ("groups = collections.defaultdict(list)", "len(groups['new'])", "dict(groups)"),
    ("ranks = collections.OrderedDict(a=1, b=2)", "ranks.move_to_end('a')", "list(ranks)"),
    ("named = {'a': 1}", "named.update(b=named.pop('a'))", "named"),
    ("pair = ([1], [])", "pair[1].append(pair[0].pop())", "pair"),
    ("pages = iter('abc')", "[page for page in pages]", "list(pages)"),
    ("lines = open('agent.py')", "lines.readline()", "lines.readline()[:9]"),
    ("digest = hashlib.md5()", "digest.update(b'a')", "digest.hexdigest()"),
    ("numbers = array.array('i', [1])", "numbers.reverse() or numbers.append(2)", "numbers"),
    ("text = io.StringIO()", "print('a', file=text)", "text.getvalue()"),
    ("jobs = queue.SimpleQueue()", "jobs.put(1)", "jobs.qsize()"),
    ("shop = Shop()", "getattr(shop, 'b' + 'uy')()", "shop.cart"),
    ("verbs = {'buy': Shop().buy}", "verbs['buy']()", "verbs['buy'].__self__.cart"),
    ("kinds = {'ticket': Ticket}", "bool(kinds['ticket']())", "Ticket.made"),
    ("model = Model()", "model.items.append(1)", "model"),
    ("import decimal", "setattr(decimal.getcontext(), 'prec', 3)", "decimal.Decimal(1) / 3"),
    ("only = functools.cache(Shop)", "only().buy()", "only().cart"),
    ("basket = []", "eval('basket.append(1)')", "basket"),
    ("", "sys.path.append('/nowhere')", "sys.path[-1]"),
    ("", "shoplib.take('tea')", "shoplib.TAKEN"),
    ("graph = shoplib.Graph()", "shoplib.link(graph, 'a')", "graph._edges"),
    ("memory = shoplib.Memory()", "memory.remember('a')", "memory._said"),
    ("notes = Notes()", "notes.remember('a')", "notes._said"),
    ("context = shoplib.Context()", "context.state.__setitem__('a', 1)", "vars(context.state)"),
    ("", "__import__('importlib').import_module('shoplib').take('jam')", "shoplib.TAKEN"),
]


@pytest.fixture
def shop(project, tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "shoplib.py").write_text(LIBRARY)
    (library / "mailer.py").write_text(MAILER)
    project.env["PYTHONPATH"] = str(library)
    return project


@pytest.fixture
def mail(shop):
    """The lines that a server has been sent."""
    received = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            for line in self.rfile:
                received.append(line.decode().strip())
                self.wfile.write(b"+")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        shop.env["PORT"] = str(server.server_address[1])
        yield received
        server.shutdown()


def verdicts(project):
    return project.rows(
        "SELECT step, data ->> 'state', data ->> 'doubt' FROM events WHERE kind = 'step.ended'"
        " AND coalesce(data ->> 'state', data ->> 'doubt') IS NOT NULL"
    )


@pytest.mark.slow_after_first
@pytest.mark.parametrize("wrap", ["factory({})", "agentdb.tool({})", "agentdb.tool(logged({}))"])
def test_a_change_survives_a_replay_wherever_it_is_kept(shop, wrap):
    lines = [HEAD, wrap.format("lambda: 0") + "()"]
    for number, (setup, change, shown) in enumerate(CHANGES):
        tool = wrap.format(f"lambda: {change} and None")
        lines += [setup, f"{tool}()", f"print({number}, repr({shown}))"]
    shop.write("agent.py", "\n".join(lines))
    said = shop.agentdb("run", "--no-lines", "agent.py").stdout
    assert said == shop.python("agent.py").stdout
    assert [CHANGES[step - 2] for step, *_ in verdicts(shop)] == CHANGES
    assert shop.agentdb("replay").stdout == said


# What is set up, and what the tool does beside sending its mail.
NO_CHANGES = [
    ("rows = {n: {'usd': n} for n in range(5000)}", "dict(rows[7], seen=True).pop('usd')"),
    ("orders = {n: Order(n) for n in range(500)}", "orders[7].usd"),
    ("shop = Shop()", "sorted(shop.cart)"),
    ("model = Model(items=[1])", "model.model_dump()"),
    ("import pathlib; home = pathlib.Path('.')", "str(home / 'a') and home.exists()"),
    ("import logging; log = logging.getLogger('shop')", "log.info('sent')"),
    ("word = re.compile('a+'); lock = threading.Lock()", "lock.locked() or word.pattern"),
    ("", "shoplib.rate('JPY')"),
    ("settings = functools.lru_cache(dict)", "len(settings())"),
    ("import json, datetime", "json.dumps(datetime.date(2020, 1, 1).isoformat())"),
    ("import openai; ai = openai.OpenAI(api_key='none')", "bool(ai.chat)"),
    ("import sqlite3; db = sqlite3.connect(':memory:')", "db.execute('SELECT 1').fetchall()"),
    ("db = sqlite3.connect('a.db'); db.execute('CREATE TABLE t (a)')", "db.total_changes"),
    ("import sqlalchemy; engine = sqlalchemy.create_engine('sqlite:///a.db')", "ask(engine)"),
    (
        "from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor()",
        "pool.submit(len, 'a').result()",
    ),
]


def test_a_tool_that_uses_a_client_and_changes_nothing_else_is_served(shop, mail):
    lines = [HEAD, "client = mailer.Client(int(os.environ['PORT']))"]
    lines += [
        "def ask(engine):\n with engine.connect() as c: return c.scalar(sqlalchemy.select(1))"
    ]
    for number, (setup, deed) in enumerate(NO_CHANGES):
        lines += [setup, f"print(agentdb.tool(lambda: [{deed}, client.send('{number}')])())"]
    shop.write("agent.py", "\n".join(lines))
    said = shop.agentdb("run", "--no-lines", "agent.py").stdout
    assert [changed for _, changed, _ in verdicts(shop) if changed] == []
    assert shop.agentdb("replay").stdout == said
    assert len(mail) == len(NO_CHANGES)


@pytest.mark.parametrize(
    ("setup", "change", "cause"),
    [
        ("memory = shoplib.Memory()", "memory.remember('a')", "leave out its change to memory"),
        ("pages = iter('abc')", "next(pages)", "pages, which agentdb cannot see into"),
        ("", "threading.Timer(0.3, int).start()", "thread or task that it left running"),
    ],
)
def test_one_that_may_have_changed_more_is_refused(shop, mail, setup, change, cause):
    client = "client = mailer.Client(int(os.environ['PORT']))"
    tool = f"@agentdb.tool\ndef send():\n    {change}\n    client.send('hello')"
    shop.write("agent.py", "\n".join([HEAD, client, setup, tool, "send()"]))
    shop.agentdb("run", "agent.py")
    refusal = shop.agentdb("replay", code=1).stderr
    assert cause in refusal and "--rerun send" in refusal and "--allow state" in refusal
    shop.agentdb("replay", "--allow", "state")
    assert mail == ["hello"]


def test_the_programs_own_objects_are_handed_out_from_any_depth(shop):
    source = """
        rows = [{"n": n, "lines": []} for n in range(5000)]
        same = [[], []]

        @dataclasses.dataclass
        class Found:
            row: dict

        agentdb.tool(lambda: rows[4000])()["lines"].append(1)
        agentdb.tool(lambda: same[1])().append(2)
        agentdb.tool(lambda: Found(rows[1]))().row["lines"].append(3)
        agentdb.tool(lambda: rows[:300])()[299]["lines"].append(4)
        print(rows[4000], same, rows[1], rows[299])
    """
    shop.write("agent.py", HEAD + source.replace("\n        ", "\n"))
    said = shop.agentdb("run", "agent.py").stdout
    assert said == shop.python("agent.py").stdout == shop.agentdb("replay").stdout
    assert [step for step, *_ in verdicts(shop)] == [3, 4]


def test_watching_runs_none_of_the_programs_code(shop):
    source = """
        import agentdb, collections

        def told(name):
            return lambda *args: print(name) or 1

        class Touchy(collections.OrderedDict):
            __eq__, __hash__, __len__, __iter__, __bool__ = map(told, "abcde")
            __getattr__, __getitem__, keys, items, __repr__ = map(told, "fghij")
            size = property(told("size"))

        held, table = Touchy(), [Touchy()]

        @agentdb.tool
        def swap():
            global held
            held, table[0] = Touchy(), print
            return table is None and table[0].size

        swap()
    """
    shop.write("agent.py", source)
    assert shop.agentdb("run", "--no-lines", "agent.py").stdout == ""
    assert verdicts(shop) == [(1, "held", None)]


def test_changes_that_a_session_has_not_saved_are_the_programs_state(shop):
    source = """
        import agentdb
        from sqlalchemy import create_engine, orm

        class Base(orm.DeclarativeBase): pass
        class Line(Base):
            __tablename__ = "line"
            id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
            usd: orm.Mapped[int]

        Base.metadata.create_all(engine := create_engine("sqlite:///shop.db"))
        session = orm.Session(engine)
        session.add(Line(id=1, usd=10)), session.commit(), session.close()

        agentdb.tool(lambda: session.get(Line, 1).usd)()
        agentdb.tool(lambda: setattr(session.get(Line, 1), "usd", 7))()
        print(session.get(Line, 1).usd)
    """
    shop.write("agent.py", source)
    assert shop.agentdb("run", "agent.py").stdout == shop.agentdb("replay").stdout == "7\n"
    assert [step for step, changed, _ in verdicts(shop) if changed][-1] == 2


def test_only_what_a_tool_names_of_its_context_is_the_programs_state(shop, mail):
    source = """
        client, context = mailer.Client(int(os.environ["PORT"])), shoplib.Context()
        context.calls = 0
        count = threading.Thread(target=lambda: setattr(context, "calls", 1))

        @agentdb.tool
        def send(given):
            count.start(), count.join()  # as the framework counts another tool's call meanwhile
            client.send(str(bool(given.state)))

        @agentdb.tool
        def remember(given):
            given.state["card"] = "visa"

        send(context), remember(context)
        print(vars(context.state))
    """
    shop.write("agent.py", HEAD + source.replace("\n        ", "\n"))
    said = shop.agentdb("run", "agent.py").stdout
    assert shop.agentdb("replay").stdout == said == "{'_values': {'card': 'visa'}}\n"
    assert mail == ["True"]
