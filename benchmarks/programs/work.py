"""The work that every recorder is given, read from task.json: pages for a tool, or a chat."""

import json
import os
import signal
from pathlib import Path


class Fatal(list):
    """Asking for the last page is the end, as by `kill -9`."""

    def __getitem__(self, number):
        if number == len(self) - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(number)


task = json.loads(Path("task.json").read_bytes())
pages = (Fatal if task.get("fatal") else list)(task.get("pages", ()))
questions = [{"role": "user", "content": text} for text in task.get("texts", ())]

if questions:
    import httpx2

    client = httpx2.Client(base_url=task["url"], timeout=60)


def ask(messages):
    request = {"model": "gpt-4o-mini", "messages": messages}
    response = client.post("/v1/chat/completions", json=request).raise_for_status()
    return response.json()["choices"][0]["message"]


def chat(ask):
    messages = []
    for question in questions:
        messages.append(question)
        messages.append(ask(messages))
