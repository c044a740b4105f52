"""Calls a tool once for each page given, and prints the seconds that took."""

import time

from work import ask, chat, pages

import agentdb


@agentdb.tool
def read_page(number: int) -> str:
    return pages[number]


chat(ask)
began = time.perf_counter()
for number in range(len(pages)):
    read_page(number)
print(time.perf_counter() - began)
