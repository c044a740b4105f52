"""The commands of the docs that need one another, run in order."""

import itertools
import re

import pytest

from support.model_server import ModelServer
from support.postgres import new_database
from support.stories import STORIES

SHARED = r"postgresql://\w+@db\.example\.com/runs"


@pytest.mark.parametrize(
    "name", [pytest.param(k, marks=[pytest.mark.slow] * v.is_slow) for k, v in STORIES.items()]
)
def test_story(name, shop, request):
    for file, text in STORIES[name].files.items():
        shop.write(file, text)
    remote = new_database(request.getfixturevalue("postgres")) if name == "sharing" else ""
    replies = (f"Reply {number}" for number in itertools.count())
    with ModelServer(lambda seen: next(replies)) as sampling:
        if name == "local model":
            shop.env |= sampling.env
        try:
            for command in STORIES[name].commands():
                source = command.stdin
                stdin = "More.\n" if source == "|" else "\n".join(shop.lines(source or "none"))
                args = [re.sub(SHARED, lambda _: remote, word) for word in command.args]
                assert not re.search(r"://(?!\S*@127\.0\.0\.1:)", " ".join(args)), "not loopback"
                shop.agentdb(*args, stdin=stdin, code=int(args[0] == "diff"))
        finally:
            shop.agentdb("session", "terminate", code=None)
            for chat in shop.json("chat", "ls"):
                shop.agentdb("chat", "stop", "--name", chat["name"], code=None)
