"""Unmodified LangChain and LangGraph agents. Imports are slow, so each run checks many things."""

import json
from importlib.util import find_spec

import pytest

from support.model_server import ModelServer, call

pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ["langchain", "langchain_openai", "langgraph"])),
    reason="needs the frameworks extra",
)

AGENT = """
import asyncio
from datetime import date
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, Tool, ToolException, tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

def effect(text):
    with open("effects.txt", "a") as file:
        print(text, file=file)

class State(AgentState):
    booked: int

@tool("find_fare", response_format="content_and_artifact")
def lookup(day: date, state: Annotated[dict, InjectedState], config: RunnableConfig):
    "Finds a fare."
    effect(f"fare {day:%A} {len(state['messages'])} {config['configurable']['user']}")
    return str(day.day * 100), {"day": day}

class Seats(BaseTool):
    name: str = "count_seats"
    description: str = "Counts seats."
    handle_tool_error: bool = True

    def _run(self, city: str, run_manager=None):
        effect(f"seats {city} {run_manager is not None}")
        raise ToolException(f"No flights to {city}")

async def forecast(city: str):
    effect(f"weather {city}")
    return {"sky": "clear"}

@tool("book")
def purchase(fare: int, runtime: ToolRuntime):
    "Books."
    effect(f"book {fare}")
    said = ToolMessage(f"Booked for {fare}", tool_call_id=runtime.tool_call_id)
    return Command(update={"booked": fare, "messages": [said]})

class Counter(BaseCallbackHandler):
    ends = []

    def on_tool_end(self, output, **more):
        self.ends.append(output)

tools = [
    lookup,
    Seats(),
    StructuredTool.from_function(coroutine=forecast, name="weather", description="Weather."),
    Tool("shout", str.upper, "A library's function."),
    purchase,
]
agent = create_agent(
    ChatOpenAI(model="gpt-4o-mini"),
    tools,
    state_schema=State,
    middleware=[HumanInTheLoopMiddleware({"book": True})],
    checkpointer=InMemorySaver(),
)

async def main():
    config = {"configurable": {"thread_id": "1", "user": "ada"}, "callbacks": [Counter()]}
    await agent.ainvoke({"messages": ["Go"]}, config)  # first
    state = await agent.ainvoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    print(state["messages"][-1].content, state["booked"], len(Counter.ends))
    for message in state["messages"]:
        if message.type == "tool":
            print(message.content, message.status, message.artifact)

asyncio.run(main())
"""


def line_of(source, text):
    return next(n for n, line in enumerate(source.lstrip().splitlines(), 1) if text in line)


def travel(seen):
    results = dict(seen.results)
    if not results:
        return [call("find_fare", day="2027-03-05")]
    if "weather" not in results:
        city = {"city": "OSL"}
        return [call("count_seats", **city), call("weather", **city), call("shout", __arg1="hi")]
    return results.get("book") or [call("book", fare=results["find_fare"])]


def test_create_agent(project):
    project.write("agent.py", AGENT)
    with ModelServer(travel) as server:
        project.env |= server.env
        recorded = project.agentdb("run", "--name", "first", "agent.py")
        assert recorded.stdout.splitlines() == [
            "Booked for 500 500 5",
            "500 success {'day': datetime.date(2027, 3, 5)}",
            "No flights to OSL error None",
            '{"sky": "clear"} success None',
            "HI success None",
            "Booked for 500 success None",
        ]
        assert len(recorded.stderr.splitlines()) == 1
        tools = project.rows("SELECT name, args, requested_by, observed FROM tool_calls")
        assert {name: (json.loads(args), *rest) for name, args, *rest in tools} == {
            "find_fare": ({"day": "2027-03-05"}, 1, 0),
            "count_seats": ({"city": "OSL"}, 3, 0),
            "weather": ({"city": "OSL"}, 3, 0),
            "shout": ({"__arg1": "hi"}, 3, 0),
            "book": ({"fare": 500}, 7, 0),
        }
        first = line_of(AGENT, "# first")
        assert project.rows("SELECT file, line FROM steps") == (
            [("agent.py", first)] * 7 + [("agent.py", first + 1)] * 2
        )
        spans = project.rows("SELECT DISTINCT kind, span FROM steps")
        assert spans == [("model", "model"), ("tool", "tools")]
        effects = project.lines("effects.txt")
        assert sorted(effects) == ["book 500", "fare Friday 2 ada", "seats OSL True", "weather OSL"]

        assert project.agentdb("replay").stdout == recorded.stdout
        assert (len(server.requests), project.lines("effects.txt")) == (4, effects)

        # The edited argument is converted to a date, as the model's was.
        forked = project.agentdb("fork", "first", "--at", 2, "--args", '{"day": "2027-03-06"}')
        assert forked.stdout.startswith("Booked for 600 600 5\n")
        assert project.lines("effects.txt")[4::3] == ["fare Saturday 2 ada", "book 600"]


GRAPH = """
import operator
from typing import Annotated

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send, interrupt

model = ChatOpenAI(model="gpt-4o-mini")

class State(MessagesState):
    quotes: Annotated[list, operator.add]

@tool("get_quote")
def price(city: str):
    "Quotes."
    with open("effects.txt", "a") as file:
        print("quote", city, file=file)
    return len(city)

@tool("pay")
def transfer(amount: int):
    "Pays."
    answers = [interrupt("Sure?"), interrupt("Which card?")]
    with open("effects.txt", "a") as file:
        print("pay", amount, *answers, file=file)
    return " ".join(answers)

def quote(city):
    return {"quotes": [price.invoke({"city": city})]}

def think(state):
    return {"messages": model.bind_tools([transfer]).invoke(f"Pay {sum(state['quotes'])}")}

def act(state):
    paid = transfer.invoke(state["messages"][-1].tool_calls[0])
    return {"messages": model.invoke(f"{paid.content}, {interrupt('Receipt?')}")}

inner = StateGraph(State).add_sequence([think, act]).add_edge(START, "think").compile()
graph = StateGraph(State).add_node(quote).add_node("checkout", inner)
graph.add_conditional_edges(START, lambda _: [Send("quote", city) for city in ("Oslo", "Paris")])
app = graph.add_edge("quote", "checkout").compile(InMemorySaver())

config = {"configurable": {"thread_id": "1"}}
state = app.invoke({"messages": []}, config)
answers = {"Sure?": "yes", "Which card?": "visa", "Receipt?": "by mail"}
while "__interrupt__" in state:
    [asked] = state["__interrupt__"]
    print(asked.value)
    state = app.invoke(Command(resume={asked.id: answers[asked.value]}), config)
print(state["messages"][-1].content)
"""


def paying(seen):
    return [call("pay", amount=int(seen.user[0].split()[1]))] if seen.tools else seen.user[0]


def test_graph_with_interrupts(project):
    project.write("graph.py", GRAPH)
    with ModelServer(paying) as server:
        project.env |= server.env
        recorded = project.agentdb("run", "--name", "first", "graph.py")
        questions = "Sure?\nWhich card?\nReceipt?\n"
        assert recorded.stdout == questions + "yes visa, by mail\n"
        quoting = ("get_quote", "quote", "ok", line_of(GRAPH, "price.invoke"))
        line = line_of(GRAPH, "transfer.invoke")
        assert project.rows("SELECT name, span, status, line FROM steps") == [
            *[quoting] * 2,
            ("gpt-4o-mini", "checkout/think", "ok", line_of(GRAPH, "bind_tools")),
            *[("pay", "checkout/act", "error", line)] * 2,
            *[("pay", "checkout/act", "ok", line)] * 2,  # a resumed node starts again
            ("gpt-4o-mini", "checkout/act", "ok", line + 1),
        ]
        effects = project.lines("effects.txt")

        assert project.agentdb("replay").stdout == recorded.stdout
        assert (len(server.requests), project.lines("effects.txt")) == (2, effects)

        # The live body finds the answers that were given while it was served.
        assert project.agentdb("fork", "first", "--at", 6).stdout == recorded.stdout
        assert project.lines("effects.txt") == effects + ["pay 9 yes visa"] * 2


NESTED = """
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

def chain(*nodes):
    return StateGraph(dict).add_sequence(nodes).add_edge(START, nodes[0][0])

@tool
def remember():
    "Remembers."
    get_store().put(("notes",), "key", {"kept": True})

@tool
def work():
    "Works."
    with open("effects.txt", "a") as file:
        print("worked", file=file)

inner = chain(("work", lambda _: work.invoke({})), ("ask", lambda _: {"said": interrupt("?")}))

@tool
def delegate():
    "Delegates."
    return inner.compile().invoke({})

outer = chain(("a", lambda _: remember.invoke({})), ("b", lambda _: delegate.invoke({})))
app = outer.compile(InMemorySaver(), store=InMemoryStore())
config = {"configurable": {"thread_id": "1"}}
app.invoke({}, config)
print(app.invoke(Command(resume="yes"), config), app.store.get(("notes",), "key").value)
"""


def test_what_a_tool_leaves_in_the_graphs_memory_survives(project):
    project.write("nested.py", NESTED)
    recorded = project.agentdb("run", "--name", "first", "nested.py")
    assert recorded.stdout == "{'said': 'yes'} {'kept': True}\n"
    assert project.agentdb("fork", "first", "--at", 4).stdout == recorded.stdout
    assert project.lines("effects.txt") == ["worked"]


def test_tools_made_before_recording_and_an_unknown_version(project):
    project.write(
        "early.py",
        """
        import sys, types
        import agentdb
        from langchain_core.tools import tool

        @tool("double")
        def twice(number: int):
            "Doubles."
            return 2 * number

        sys.modules["langgraph.pregel"] = types.ModuleType("langgraph.pregel")
        with agentdb.record():
            print(twice.invoke({"number": 4}))
        """,
    )
    done = project.python("early.py")
    assert done.stdout == "8\n"
    assert "This version of langgraph.pregel is not supported" in done.stderr
    assert project.rows("SELECT name, result FROM tool_calls") == [("double", "8")]
