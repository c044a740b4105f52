"""Calls a tool once for each page given, and prints the seconds that took."""

import json
import sys
import time

import agentdb

pages: list[str] = json.load(sys.stdin)


@agentdb.tool
def read_page(number: int) -> str:
    return pages[number]


began = time.perf_counter()
for number in range(len(pages)):
    read_page(number)
print(time.perf_counter() - began)
