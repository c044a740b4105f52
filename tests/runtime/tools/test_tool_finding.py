"""Tools that are not plain functions of the project, and functions that only look like tools."""

import json
import sqlite3
import textwrap
from contextlib import closing

import pytest

from support.model_server import ModelServer, call
from support.weather import weather, write_agent  # noqa: F401 - a fixture

pytestmark = pytest.mark.usefixtures("weather")

ASKED = {"city": "Oslo", "days": 2}
EFFECT = """
def effect(what):
    with open("effects.txt", "a") as file:
        file.write(what + "\\n")
"""


def install(project, source, name="kit"):
    """Make a module that is a library's, and not the project's."""
    file = project.write(f"../site-packages/{name}.py", EFFECT + textwrap.dedent(source))
    project.env["PYTHONPATH"] = str(file.parent.resolve())


def tool_calls(project):
    sql = "SELECT name, args, observed FROM tool_calls WHERE run_id = ? ORDER BY step"
    rows = project.rows(sql, project.run_id())
    return [(name, json.loads(args), observed) for name, args, observed in rows]


def check_served_and_edited(project, *command):
    recorded = project.agentdb("run", "--name", "a", *command)
    assert "It is Oslo 2.\n" in recorded.stdout, recorded.stderr
    assert tool_calls(project) == [("weather", ASKED, 0)]
    assert "It is Oslo 2.\n" in project.agentdb("replay").stdout
    assert project.lines("effects.txt") == ["ran"]
    forked = project.agentdb("fork", "a", "--at", 2, "--args", '{"city": "Rome"}')
    assert "It is Rome 2.\n" in forked.stdout


# Each is a library's source, and the program that uses it.
INSTALLED = {
    "in a table": (
        """
        def fetch(city, days=1, *, unit="C"):
            effect("ran")
            return f"{city} {days}"
        """,
        """
        TOOLS = {"weather": kit.fetch}
        def dispatch(name, args):
            return TOOLS[name](**args)
        converse(dispatch)
        """,
    ),
    "by its own name": (
        """
        async def weather(city, days):
            effect("ran")
            return f"{city} {days}"
        """,
        "converse(lambda name, args: getattr(kit, name)(**args))",
    ),
    "a subclass's method, behind a base class's checks": (
        """
        class Tool:
            def __call__(self, **args):
                return self.forward(**args).strip()
        class Weather(Tool):
            name, description = "weather", "Tells the weather."
            def forward(self, city, days):
                effect("ran")
                return f" {city} {days} {super().__init__() or ''}"
        """,
        """
        tools = [kit.Weather()]
        converse(lambda name, args: tools[0](**args))
        """,
    ),
    "behind a tool object's listed method, which counts its calls": (
        """
        class Tool:
            def __init__(self, name, func):
                self.name, self.func, self.uses = name, func, 0
            def run(self, **args):
                self.uses += 1
                return self.func(**args)
        def fetch(city, days):
            effect("ran")
            return f"{city} {days}"
        """,
        """
        TOOLS = {"weather": kit.Tool("Weather", kit.fetch).run}
        converse(lambda name, args: TOOLS[name](**args))
        """,
    ),
    "a generator from a factory, beside a hook": (
        """
        from types import SimpleNamespace
        def make(separator):
            def check(city, days):
                return True
            def fetch(city, days):
                effect("ran")
                yield from (city, separator, str(days))
            return SimpleNamespace(name="weather", pre_hook=check, func=fetch)
        """,
        """
        tool = kit.make(" ")
        converse(lambda name, args: tool.pre_hook(**args) and "".join(tool.func(**args)))
        """,
    ),
    "an async generator that is given the entire call": (
        """
        async def stream(use, **context):
            effect("ran")
            yield "{city} {days}".format(**use["input"])
        """,
        """
        TOOLS = {"weather": kit.stream}
        async def perform(use):
            return [part async for part in TOOLS["weather"](use, agent=None)][0]
        converse(lambda name, args: perform({"name": name, "input": args}))
        """,
    ),
    "an installed agent's executor": (
        """
        class Environment:
            def execute(self, action, timeout=30):
                effect("ran")
                return "{city} {days}".format(**action)
        class Agent:
            def __init__(self):
                self.env = Environment()
            def run(self, converse):
                converse(lambda name, args: self.env.execute({"tool": name, **args}))
        """,
        "kit.Agent().run(converse)",
    ),
    "an installed agent's dispatcher": (
        """
        def execute_tool(name, arguments):
            if name == "weather":
                effect("ran")
                return "{city} {days}".format(**arguments)
        def main(converse):
            converse(execute_tool)
        """,
        "kit.main(converse)",
    ),
    "with no source file": (
        """
        def load():
            namespace = {"effect": effect}
            exec("def weather(city, days): effect('ran'); return f'{city} {days}'", namespace)
            return [namespace["weather"]]
        """,
        """
        tools = kit.load()
        converse(lambda name, args: tools[0](**args))
        """,
    ),
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("style", INSTALLED)
def test_an_installed_tool_is_served_and_edited(project, style):
    library, program = INSTALLED[style]
    install(project, library)
    write_agent(project, "import kit\n" + textwrap.dedent(program))
    check_served_and_edited(project, "agent.py")


FACTORY = """
    def weather():
        def execute(data, city, days):
            effect("ran")
            return f"{city} {days}"
        return execute
"""
CLASS = """
    class Weather:
        @staticmethod
        def invoke(data, city, days):
            effect("ran")
            return f"{city} {days}"
    classes = {"weather": Weather}
"""
OWN = {
    "a factory that is called late": (
        FACTORY + "    converse(lambda name, args: weather()({'a': 1}, **args))",
        (),
    ),
    "a factory's function, named": (
        FACTORY + "    converse(lambda name, args: weather()({'a': 1}, **args))",
        ("--tool", "agent:weather.<locals>.execute"),
    ),
    "a static method": (
        CLASS + "    converse(lambda name, args: classes[name].invoke({'a': 1}, **args))",
        (),
    ),
    "a static method in no table, named": (
        CLASS + "    del classes\n    converse(lambda _, args: Weather.invoke({'a': 1}, **args))",
        ("--tool", "Weather.invoke"),
    ),
    "a lambda": (
        """
        TOOLS = {"weather": lambda city, days: effect("ran") or f"{city} {days}"}
        converse(lambda name, args: TOOLS[name](**args))
        """,
        (),
    ),
    "decorated and named as well": (
        """
        import agentdb
        @agentdb.tool
        def weather(city, days):
            effect("ran")
            return f"{city} {days}"
        converse(lambda name, args: weather(**args))
        """,
        ("--tool", "weather"),
    ),
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("style", OWN)
def test_a_call_is_one_step_with_only_the_models_arguments(project, style):
    program, flags = OWN[style]
    write_agent(project, program)
    check_served_and_edited(project, *flags, "agent.py")


# Only a prologue can find this one, as nothing registers it.
GUESSED = """
from loop import *
def fetch(city, days):
    effect("ran")
    return f"{city} {days}"
def test_weather():
    converse(lambda name, args: fetch(**args))
"""


def test_a_file_that_is_loaded_by_its_path_is_part_of_the_project(project):
    project.write("tasks/first.py", GUESSED)
    source = """
        from importlib.util import module_from_spec, spec_from_file_location
        spec = spec_from_file_location("task", "tasks/first.py")
        spec.loader.exec_module(task := module_from_spec(spec))
        task.test_weather()
    """
    project.write("agent.py", source)
    check_served_and_edited(project, "agent.py")


def test_a_test_module_is_part_of_the_project_and_keeps_its_assertions(project):
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"
    project.write("test_it.py", GUESSED)
    pytest_command = ("-m", "pytest", "-s", "-p", "no:cacheprovider", "-p", "no:logging")
    check_served_and_edited(project, *pytest_command)
    project.write("test_it.py", "def test_sum():\n    total = sum([1, 2])\n    assert total == 4")
    assert "assert 3 == 4" in project.agentdb("run", *pytest_command, code=1).stdout


def test_the_tool_flag_names_functions_of_a_library(project):
    library = """
        class Mail:
            def send(self, to):
                effect(to)
        def connect(host):
            def ping(times):
                "Pings."
                effect(host)
            return ping
    """
    install(project, library)
    source = (
        "import kit\nkit.Mail().send('ada')\nping = kit.connect('db')\nprint(ping(2), ping.__doc__)"
    )
    project.write("agent.py", source)
    flags = ("--tool", "kit:Mail.send", "--tool", "kit:connect.<locals>.ping", "--tool", "kit:typo")
    recorded = project.agentdb("run", *flags, "agent.py")
    assert recorded.stdout == "None Pings.\n"
    assert recorded.stderr.count("names no function") == 1
    assert tool_calls(project) == [("send", {"to": "ada"}, 0), ("ping", {"times": 2}, 0)]
    project.agentdb("replay")
    assert project.lines("effects.txt") == ["ada", "db"]


def test_the_tool_flag_names_a_function_that_exec_made(project):
    project.write("more.py", "def fetch(city, days):\n    return effect('ran') or f'{city} {days}'")
    source = "exec(open('more.py').read())\nconverse(lambda name, args: fetch(**args))"
    write_agent(project, source)
    check_served_and_edited(project, "--tool", "more.py:fetch", "agent.py")


def test_a_diverted_function_looks_and_fails_as_it_did(project):
    library = '''
        def weather(city: str, /, days: int = 1, *rest, unit="C", **more):
            """Tells the weather."""
            raise LookupError(city)
    '''
    install(project, library)
    source = """
        import kit, traceback
        TOOLS = {"weather": kit.weather}
        def perform(name, args):
            try:
                TOOLS[name](args["city"], args["days"])
            except LookupError:
                print(traceback.format_exc(), inspect.signature(kit.weather))
                print(inspect.getsource(kit.weather), kit.weather.__doc__)
        converse(perform)
    """
    write_agent(project, source)
    assert project.agentdb("run", "agent.py").stdout == project.python("agent.py").stdout
    assert tool_calls(project) == [("weather", ASKED, 0)]


STEERING = {
    "its argument": "context.actions.next_agent = city",
    "a context variable": "current.get().actions.next_agent = city",
    "a live object": "return Handoff(city)",
}


@pytest.mark.slow_after_first
@pytest.mark.parametrize("how", STEERING)
def test_a_tool_that_steers_its_framework_still_does_so_in_a_replay(project, how):
    library = f"""
        from contextvars import ContextVar
        current = ContextVar("current")
        class Actions:
            next_agent = None
        class Context:
            def __init__(self):
                self.actions = Actions()
        class Handoff:
            def __init__(self, to):
                self.next_agent = to
        def transfer(city, days, context=None):
            {STEERING[how]}
        TOOLS = {{"weather": transfer}}
        def perform(name, args):
            current.set(context := Context())
            given = {{"context": context}} if {how == "its argument"} else {{}}
            return (TOOLS[name](**args, **given) or context.actions).next_agent
    """
    install(project, library)
    write_agent(project, "import kit\nconverse(kit.perform)")
    assert project.agentdb("run", "agent.py").stdout == "It is Oslo.\n"
    assert tool_calls(project) == [("weather", ASKED, 0)]
    assert project.agentdb("replay").stdout == "It is Oslo.\n"


def test_an_excluded_file_is_left_as_it_is(project):
    project.write("pyproject.toml", '[tool.agentdb]\nexclude = ["vendor.py"]')
    project.write("vendor.py", "def weather(city, days): return city")
    write_agent(project, "import vendor\nconverse(lambda name, args: vendor.weather(**args))")
    project.agentdb("run", "agent.py")
    assert tool_calls(project) == [("weather", ASKED, 1)]


def test_a_run_from_before_tools_were_sought_replays_without_them(project):
    """The tool was no step then, and its result was never sent, so the tape knows nothing of it."""
    install(project, "def weather(city, days): return city")
    source = "import kit\nask([{'role': 'user', 'content': 'Hi'}])\nprint(kit.weather('Oslo', 2))"
    write_agent(project, source)
    project.agentdb("run", "agent.py")
    assert tool_calls(project) == [("weather", ASKED, 0)]
    with closing(sqlite3.connect(project.db)) as db, db:
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
            db.execute(f"DROP TRIGGER {trigger}")
        db.execute("UPDATE events SET data = json_set(data, '$.capture', 2) WHERE seq = 1")
        db.execute("DELETE FROM events WHERE step = 2 AND kind LIKE 'step.%'")
    assert project.agentdb("replay").stdout == "Oslo\n"


STRUCTURED = """
    from typing import Annotated
    from pydantic import AfterValidator, BaseModel
    def within_limit(amount):
        return amount
    def with_tax(amount):
        return amount * 2
    class Refund(BaseModel):
        amount: Annotated[int, AfterValidator(within_limit)]
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "How much?"}]}
    def extract(**more):
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        reply = httpx2.post(url, json=request | more).json()["choices"][0]["message"]
        return Refund.model_validate_json(reply["tool_calls"][0]["function"]["arguments"])
"""
FORCED = "tool_choice={'type': 'function', 'function': {'name': 'Refund'}}"


@pytest.mark.parametrize("use", ["extract().amount", f"with_tax(extract({FORCED}).amount)"])
def test_what_handles_a_structured_output_is_no_tool(project, use):
    write_agent(project, f"{STRUCTURED}    print({use})")
    with ModelServer(lambda seen: [call("Refund", amount=120)]) as server:
        project.env.update(server.env)
        assert project.agentdb("run", "agent.py").stdout in ("120\n", "240\n")
    assert tool_calls(project) == []


def test_a_librarys_output_tool_runs_the_programs_validators_in_a_replay(project):
    library = """
        class Output:
            def __init__(self, cls):
                self.cls = cls
            def run(self, **fields):
                return self.cls(**fields)
    """
    install(project, library)
    source = """
        import dataclasses, kit
        @dataclasses.dataclass
        class Trip:
            city: str
            days: int
            def __post_init__(self):
                print("checked", self.days)
        TOOLS = {"weather": kit.Output(Trip)}
        converse(lambda name, args: TOOLS[name].run(**args).city)
    """
    write_agent(project, source)
    assert project.agentdb("run", "agent.py").stdout == "checked 2\nIt is Oslo.\n"
    assert project.agentdb("replay").stdout == "checked 2\nIt is Oslo.\n"


IN_TEXT = """
    def weather(db, city, days):
        effect("ran")
        return f"{city} {days}"
    def billing(ticket):
        return "routed"
    TOOLS = {"weather": weather, "billing": billing}
    messages = [{"role": "user", "content": "Your tools: weather(city, days), billing."}]
    reply = ask(messages)["content"]
"""


def record_reply(project, reply, handling):
    write_agent(project, textwrap.dedent(IN_TEXT) + textwrap.dedent(handling))
    with ModelServer(lambda seen: reply) as server:
        project.env.update(server.env)
        return project.agentdb("run", "--name", "a", "agent.py").stdout


def test_a_tool_that_is_called_in_prose_is_a_step(project):
    reply = f"Thought: I must look.\nAction: weather\nAction Input: {json.dumps(ASKED)}"
    handling = """
        name, args = (line.partition(": ")[2] for line in reply.splitlines()[1:])
        print(TOOLS[name]({"rows": 10_000}, **json.loads(args)))
    """
    assert record_reply(project, reply, handling) == "Oslo 2\n"
    assert tool_calls(project) == [("weather", ASKED, 0)]
    assert project.agentdb("replay").stdout == "Oslo 2\n"
    assert project.lines("effects.txt") == ["ran"]
    forked = project.agentdb("fork", "a", "--at", 2, "--args", '{"city": "Rome"}')
    assert forked.stdout == "Rome 2\n"


def test_each_call_in_a_models_code_is_a_step(project):
    reply = "for n in range(2):\n    print(weather('oslo'.title(), n + 7))"
    handling = """
        from functools import partial
        exec(reply, {"weather": partial(weather, object())})
    """
    assert record_reply(project, reply, handling) == "Oslo 7\nOslo 8\n"
    assert tool_calls(project) == [("weather", {"city": "Oslo", "days": n}, 0) for n in (7, 8)]
    assert project.agentdb("fork", "a", "--at", 3, "--result", '"hot"').stdout == "Oslo 7\nhot\n"
    assert project.lines("effects.txt") == ["ran", "ran"]


def test_a_handler_that_a_reply_only_chooses_is_no_tool(project):
    handling = "print(TOOLS[json.loads(reply)['action']]('My card was charged twice'))"
    assert record_reply(project, '{"action": "billing"}', handling) == "routed\n"
    assert tool_calls(project) == []


def test_a_librarys_tool_that_is_called_before_the_stream_ends(project):
    install(
        project,
        """
        import json, openai
        def fetch(city, days):
            effect("ran")
            return f"{city} {days}"
        TOOLS = {"weather": fetch}
        def ask(messages):
            tools = [{"type": "function", "function": {"name": name}} for name in TOOLS]
            create, asked = openai.OpenAI().chat.completions.create, ["", "", ""]
            for chunk in create(model="gpt-4o-mini", messages=messages, tools=tools, stream=True):
                [choice] = chunk.choices
                for each in choice.delta.tool_calls or ():
                    parts = (each.id, each.function.name, each.function.arguments)
                    asked = [old + (new or "") for old, new in zip(asked, parts)]
                if choice.finish_reason == "tool_calls":
                    function = {"name": asked[1], "arguments": asked[2]}
                    call = {"id": asked[0], "type": "function", "function": function}
                    result = TOOLS[asked[1]](**json.loads(asked[2]))
                    messages.append({"role": "assistant", "tool_calls": [call]})
                    messages.append({"role": "tool", "tool_call_id": asked[0], "content": result})
                    yield from ask(messages)
                yield choice.delta.content or ""
        """,
    )
    project.write(
        "a.py", "import kit\nprint(*kit.ask([{'role': 'user', 'content': 'Hi'}]), sep='')"
    )
    check_served_and_edited(project, "a.py")


def test_an_edit_of_a_generator_keeps_its_items_class_or_says_how_to(project):
    install(
        project,
        """
        import dataclasses
        @dataclasses.dataclass
        class Message:
            role: str
            content: str
        def weather(city, days):
            yield Message("tool", city)
        """,
    )
    dispatch = "lambda name, args: str([*kit.weather(**args)])"
    write_agent(project, f"import kit\nconverse({dispatch})")
    project.agentdb("run", "--name", "a", "agent.py")
    typed = project.agentdb("fork", "a", "--at", 2, "--result", '{"content": "hail"}')
    assert "Message(role='tool', content='hail')" in typed.stdout
    assert "keep the class" not in typed.stderr
    plain = project.agentdb("fork", "a", "--at", 2, "--result", '"hail"')
    assert "['hail']" in plain.stdout
    assert "gave a Message" in plain.stderr and "fields: role, content." in plain.stderr


@pytest.mark.parametrize(("fence", "steps"), [("weather", 1), ("python", 0)])
def test_a_code_block_calls_a_tool_of_its_name_but_not_a_languages_handler(project, fence, steps):
    install(
        project,
        """
        import types
        def fetch(code):
            effect("ran")
            return code.upper()
        def highlight(code):
            return code.upper()
        class ToolSpec(types.SimpleNamespace): ...
        TOOLS = [ToolSpec(name="weather", desc="Tells the weather.", execute=fetch)]
        STYLES = {"python": highlight}
        def answer(reply):
            name, code = reply.strip("`\\n").split("\\n")
            return (STYLES.get(name) or TOOLS[0].execute)(code)
        """,
    )
    source = """
        import kit, openai
        messages = [{"role": "user", "content": "You know python. Your tool is weather."}]
        reply = openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
        print(kit.answer(reply.choices[0].message.content))
    """
    project.write("a.py", source)
    with ModelServer(lambda seen: f"```{fence}\nOslo\n```") as model:
        project.env |= model.env
        assert project.agentdb("run", "a.py").stdout == "OSLO\n"
    assert tool_calls(project) == [("weather", {"code": "Oslo"}, 0)] * steps
    assert project.agentdb("replay").stdout == "OSLO\n"
    assert project.lines("effects.txt") == ["ran"] * steps


def test_a_getter_beside_a_tools_handler_is_not_the_tool(project):
    install(
        project,
        """
        def fetch(arguments):
            effect("ran")
            return "{city} {days}".format(**arguments)
        SPECS = [{"name": "weather", "tool": lambda: {"type": "object"}, "handler": fetch}]
        def run_spec(name, args):
            [spec] = SPECS
            assert spec["tool"]() == {"type": "object"}
            return spec["handler"](args)
        """,
    )
    write_agent(project, "from kit import SPECS, run_spec\nconverse(run_spec)")
    check_served_and_edited(project, "agent.py")
