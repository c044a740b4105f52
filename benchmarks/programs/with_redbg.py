"""The work under redbg, which is told each prompt and reply, and never sees a request."""

import time

from redbg import Recorder
from work import ask, chat, pages

with Recorder("kept/session.jsonl") as recorder:

    @recorder.wrap
    def read_page(number):
        return pages[number]

    def recorded(messages):
        recorder.prompt("user", messages[-1]["content"])
        recorder.response((reply := ask(messages))["content"])
        return reply

    chat(recorded)
    began = time.perf_counter()
    for number in range(len(pages)):
        read_page(number)
    print(time.perf_counter() - began)
