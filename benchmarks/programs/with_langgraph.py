"""The work as graphs with LangGraph's SQLite saver. With DELTA set, lists are DeltaChannels."""

import os
import time
from itertools import chain
from typing import Annotated, TypedDict

from langchain_core.messages import convert_to_openai_messages
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph, add_messages
from work import ask, pages, questions

DELTA = "DELTA" in os.environ
Log = Annotated[list, DeltaChannel(lambda a, b: list(chain(a, *b))) if DELTA else add_messages]


class Chat(TypedDict):
    messages: Log


class Reading(TypedDict):
    number: int
    # The default saver's best case: the state holds only the latest result.
    results: Log if DELTA else list


def model(state):
    return {"messages": [ask(convert_to_openai_messages(state["messages"]))]}


def read_page(state):
    return {"number": state["number"] + 1, "results": [pages[state["number"]]]}


def more(state):
    return "read_page" if state["number"] < len(pages) else END


config = {"configurable": {"thread_id": "1"}, "recursion_limit": len(pages) + 10}
with SqliteSaver.from_conn_string("kept/graph.db") as saver:
    saver.setup()
    chat = StateGraph(Chat).add_node(model).add_edge(START, "model").compile(saver)
    for question in questions:
        chat.invoke({"messages": [question]}, config)
    if pages:
        graph = StateGraph(Reading).add_node(read_page).add_edge(START, "read_page")
        reading = graph.add_conditional_edges("read_page", more).compile(saver)
        began = time.perf_counter()
        reading.invoke({"number": 0}, config)
        print(time.perf_counter() - began)
