"""Finding tools without a decorator, and serving every kind of function."""

import json

import pytest

from support.weather import weather, write_agent  # noqa: F401 - a fixture

pytestmark = pytest.mark.usefixtures("weather")

STYLES = {
    "by name": """
        def weather(city, days, unit="C"):
            effect("ran")
            return f"{city} {days}"
        converse(lambda name, args: weather(**args))
    """,
    "positional, renamed and converted": """
        def weather(place, count):
            effect("ran")
            return f"{place} {count}"
        converse(lambda name, args: weather(args["city"], str(args["days"])))
    """,
    "under another name": """
        def announce(name, args):
            print("calling", name)
        def fetch(city, days):
            effect("ran")
            return f"{city} {days}"
        converse(lambda name, args: announce(name, args) or {"weather": fetch}[name](**args))
    """,
    "from a table, though a function has the name": """
        def weather():
            raise AssertionError
        def fetch(session, city, days):
            effect("ran")
            return f"{city} {days}"
        TOOLS = {"weather": {"run": fetch}}
        converse(lambda name, args: TOOLS[name]["run"](object(), **args))
    """,
    "a dispatcher behind a check": """
        def allowed(name, args):
            return True
        def dispatch(name, args):
            if name == "weather":
                effect("ran")
                return f"{args['city']} {args['days']}"
        converse(lambda name, args: allowed(name, args) and dispatch(name, args))
    """,
    "a method with injected context": """
        class Tools:
            def weather(self, context, *, city, days):
                effect("ran")
                return f"{city} {days}"
        converse(lambda name, args: getattr(Tools(), name)(open(os.devnull), **args))
    """,
    "a coroutine": """
        async def weather(city, days):
            await asyncio.sleep(0)
            effect("ran")
            return f"{city} {days}"
        converse(lambda name, args: weather(**args))
    """,
    "a dispatcher that returns a coroutine": """
        async def fetch(city, days):
            effect("ran")
            return f"{city} {days}"
        def dispatch(name, args):
            return fetch(**args)
        converse(dispatch)
    """,
    "a generator": """
        def weather(city, days):
            effect("ran")
            yield city
            yield from [str(days)]
        converse(lambda name, args: " ".join(weather(**args)))
    """,
    "an async generator": """
        async def weather(city, days):
            effect("ran")
            yield city
            yield str(days)
        async def joined(parts):
            return " ".join([part async for part in parts])
        converse(lambda name, args: joined(weather(**args)))
    """,
    "a model of the arguments": """
        from dataclasses import dataclass
        @dataclass
        class Query:
            city: str
            days: int
        def weather(query):
            effect("ran")
            return f"{query.city} {query.days}"
        converse(lambda name, args: weather(Query(**args)))
    """,
    "decorated": """
        import agentdb
        @agentdb.tool(name="weather")
        def fetch(city, days):
            effect("ran")
            return f"{city} {days}"
        converse(lambda name, args: fetch(**args))
    """,
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("style", STYLES)
def test_a_tool_is_found_served_and_edited(project, style):
    write_agent(project, STYLES[style])
    recorded = project.agentdb("run", "agent.py")
    assert recorded.stdout.endswith("It is Oslo 2.\n")
    step, args, observed = project.rows("SELECT step, args, observed FROM tool_calls")[-1]
    assert (json.loads(args), observed) == ({"city": "Oslo", "days": 2}, 0)

    assert project.agentdb("replay").stdout == recorded.stdout
    assert project.lines("effects.txt") == ["ran"]
    forked = project.agentdb("fork", "--at", step, "--args", '{"city": "Rome"}')
    assert forked.stdout.endswith("It is Rome 2.\n")
    assert project.agentdb("replay").stdout == forked.stdout
    assert project.lines("effects.txt") == ["ran", "ran"]


GUESSED = """
    class Weather:
        def {first}(self, city, days):
            return "fine"
        def run(self, city, days):
            effect("ran")
            return city
    converse(lambda name, args: Weather().{first}(**args) and Weather().run(**args))
"""


def test_a_validator_is_not_taken_for_the_tool(project):
    write_agent(project, GUESSED.format(first="validate"))
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT result FROM tool_calls") == [('"Oslo"',)]


def test_a_wrong_guess_is_reported_and_repeats_nothing(project):
    write_agent(project, GUESSED.format(first="prepare"))
    assert "both prepare() and run()" in project.agentdb("run", "--name", "a", "agent.py").stderr
    project.agentdb("replay")
    assert "--tool" in project.agentdb("fork", "a", "--at", 2, "--result", '"x"', code=125).stderr
    assert project.lines("effects.txt") == ["ran"]
    project.agentdb("run", "--tool", "Weather.run", "agent.py")
    sql = "SELECT result, requested_by FROM tool_calls WHERE run_id = ?"
    assert project.rows(sql, project.run_id()) == [('"Oslo"', 1)]


def test_a_declared_tool_answers_a_request_whatever_it_is_given(project):
    source = (
        "def weather(city, days): return city\nconverse(lambda _, a: weather(a['city'].lower(), 1))"
    )
    write_agent(project, source)
    project.agentdb("run", "--tool", "weather", "agent.py")
    assert project.rows("SELECT args, requested_by FROM tool_calls") == [
        ('{"city": "oslo", "days": 1}', 1)
    ]


def test_an_errors_response_is_rebuilt_and_what_was_not_stored_stops_the_replay(project):
    project.write(
        "agent.py",
        """
        import agentdb, httpx2, sys, threading

        @agentdb.tool
        def fetch():
            request = httpx2.Request("GET", "http://shop.test/a")
            try:
                httpx2.Response(404, json={"why": "gone"}, request=request).raise_for_status()
            except Exception as error:
                error.lock = threading.Lock()
                raise
        try:
            fetch()
        except httpx2.HTTPStatusError as error:
            print(error.response.status_code, error.response.json(), error.request.url)
            print(sys.argv[1:] and error.lock.locked())
        """,
    )
    assert project.agentdb("run", "agent.py").stdout == project.agentdb("replay").stdout
    project.agentdb("run", "agent.py", "touch the lock")
    stderr = project.agentdb("replay", code=1).stderr
    assert "--rerun fetch" in stderr and "Traceback" not in stderr


def test_a_call_with_other_arguments_is_not_the_tool(project):
    write_agent(
        project,
        """
        def weather(city, days):
            return f"{city} {days}"
        converse(lambda name, args: weather("Bergen", 2) and weather(**args))
        """,
    )
    project.agentdb("run", "agent.py")
    assert project.rows("SELECT result FROM tool_calls") == [('"Oslo 2"',)]


def test_a_retried_tool_is_served_each_time(project):
    write_agent(
        project,
        """
        class Busy(Exception):
            def __init__(self, seconds):
                super().__init__(f"wait {seconds}")
                self.seconds = seconds
        def weather(city, days):
            effect("ran")
            if len(open("effects.txt").readlines()) == 1:
                raise Busy(7)
            return city
        def retrying(name, args):
            try:
                return weather(**args)
            except Busy as busy:
                print(busy, busy.seconds)
                return weather(**args)
        converse(retrying)
        """,
    )
    assert project.agentdb("run", "agent.py").stdout == "wait 7 7\nIt is Oslo.\n"
    assert project.rows("SELECT error FROM tool_calls") == [("Busy: wait 7",), (None,)]
    assert project.agentdb("replay").stdout == "wait 7 7\nIt is Oslo.\n"
    assert len(project.lines("effects.txt")) == 2


def test_a_call_seen_only_in_the_conversation_is_observed(project):
    write_agent(project, "converse(lambda name, args: args['city'].upper())")
    assert "replay will execute it" in project.agentdb("run", "--name", "a", "agent.py").stderr
    expected = [(2, "weather", '"OSLO"', 1, 1)]
    columns = "SELECT step, name, result, requested_by, observed FROM tool_calls WHERE run_id = ?"
    assert project.rows(columns, project.run_id()) == expected
    assert project.agentdb("replay").stdout == "It is OSLO.\n"
    for at in (2, 3):
        project.agentdb("fork", "a", "--at", at)
        assert project.rows(columns, project.run_id()) == expected
    assert "--tool" in project.agentdb("fork", "a", "--at", 2, "--result", "1", code=2).stderr


def test_the_tool_flag_names_a_function(project):
    project.write("mail.py", "def send(to, **more):\n    open('sent.txt', 'a').write(to + '\\n')")
    project.write("agent.py", "import mail; mail.send('ada', urgent=True)")
    stderr = project.agentdb("run", "--tool", "mail:send", "--tool", "mail:typo", "agent.py").stderr
    assert "mail:typo names no function" in stderr
    assert project.rows("SELECT args FROM tool_calls") == [('{"to": "ada", "urgent": true}',)]
    project.agentdb("replay")
    assert project.lines("sent.txt") == ["ada"]


def test_a_named_library_function_is_a_step_as_a_pools_job_too(project):
    project.write(
        "agent.py",
        """
        import concurrent.futures, string
        print(concurrent.futures.ThreadPoolExecutor().submit(string.capwords, "ada").result())
        """,
    )
    project.agentdb("run", "--tool", "string:capwords", "agent.py")
    assert project.rows("SELECT name, result FROM tool_calls") == [("capwords", '"Ada"')]


def test_awkward_values_come_back_the_same(project):
    project.write(
        "agent.py",
        r"""
        import agentdb, dataclasses, datetime, hashlib

        @dataclasses.dataclass
        class Order:
            when: datetime.date

        cycle = []
        cycle.append(cycle)
        VALUES = [float("nan"), 2**70, b"\xff\0", "\ud83d", "a\0b", cycle, {1: "a", "1": "b"},
                  "x" * 20_000_000, (1, {2}), Order(datetime.date(2020, 2, 2))]

        @agentdb.tool
        def echo(value):
            open("effects.txt", "a").write("ran\n")
            return value

        for value in VALUES:
            print(hashlib.md5(ascii(echo(value)).encode()).hexdigest())
        """,
    )
    plain = project.python("agent.py").stdout
    assert project.agentdb("run", "agent.py").stdout == plain
    assert project.agentdb("replay").stdout == plain
    assert len(project.lines("effects.txt")) == 20
    project.agentdb("verify")
    assert project.json("sql", "SELECT count(result) AS n FROM tool_calls") == [{"n": 10}]


def test_a_result_that_cannot_be_stored_is_made_by_running_its_tool_again(project):
    project.write(
        "agent.py",
        """
        import agentdb, threading
        @agentdb.tool
        def lock():
            return threading.Lock()
        print(lock().acquire())
        """,
    )
    project.agentdb("run", "agent.py")
    assert project.agentdb("replay").stdout == "True\n"
    assert "--rerun lock" in project.agentdb("replay", "--allow", "state", code=1).stderr


def test_decorated_generators_pass_on_what_is_sent_and_thrown(project):
    project.write(
        "agent.py",
        """
        import agentdb, asyncio

        @agentdb.tool
        def talk():
            try:
                yield (yield "first")
            except KeyError:
                yield "caught"
            return "done"

        @agentdb.tool
        async def endless():
            while True:
                yield (yield "more")

        async def main():
            each = endless()
            print(await anext(each), await each.asend("sent"), await each.aclose())

        each = talk()
        print(next(each), each.send("echo"), each.throw(KeyError()), next(each, "over"))
        asyncio.run(main())
        """,
    )
    expected = "first echo caught over\nmore sent None\n"
    assert (
        project.python("agent.py").stdout == project.agentdb("run", "agent.py").stdout == expected
    )
    assert project.rows("SELECT result, status FROM tool_calls") == [
        ('["first", "echo", "caught"]', "ok"),
        ('["more", "sent"]', "cancelled"),
    ]
