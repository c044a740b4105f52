"""What log handlers sent in the run is not sent again."""

import pytest

from support.model_server import ModelServer

PROGRAM = """
import agentdb, atexit, logging, logging.handlers, os, queue, subprocess, sys, threading
import httpx, requests
url = os.environ["PAGER"]
live = threading.Event()

def fetch(path):
    return [sys.executable, "-IS", "-c", f"import urllib.request as u; u.urlopen('{url}{path}')"]

class Sending(logging.Handler):
    def emit(self, record):
        print("handled", record.msg)
        SEND

def plain():
    host = url.removeprefix("http://").partition("/")[0]
    class Pager(logging.handlers.HTTPHandler):
        def emit(self, record):
            self.url = f"/{record.msg}"
            super().emit(record)
    return Pager(host, "", "POST")

def queued(handler):
    waiting = queue.Queue()
    listener = logging.handlers.QueueListener(waiting, handler)
    atexit.register(lambda: (listener.start(), listener.stop()))
    return logging.handlers.QueueHandler(waiting)

log = logging.getLogger("shop")
log.addHandler(HANDLER)
log.addHandler(logging.StreamHandler(sys.stdout))

@agentdb.tool
def pay(usd):
    return usd

log.error("before")
pay(1), pay(2)
log.error("after")
"""


@pytest.mark.slow_after_first
@pytest.mark.parametrize(
    ("handler", "send"),
    [
        ("plain()", "pass"),
        ("queued(plain())", "pass"),
        ("Sending()", "requests.post(f'{url}/{record.msg}')"),
        ("Sending()", "httpx.get(f'{url}/{record.msg}')"),
        ("Sending()", "subprocess.run(fetch(f'/{record.msg}'))"),
    ],
)
def test_an_alert_is_sent_only_by_what_is_live(project, handler, send):
    project.write("agent.py", PROGRAM.replace("HANDLER", handler).replace("SEND", send))
    with ModelServer(None) as pager:
        project.env["PAGER"] = pager.url

        def alerts(*command):
            pager.other.clear()
            done = project.agentdb(*command)
            assert "before\n" in done.stdout and "Traceback" not in done.stderr
            return [path.rpartition("/")[2] for _, path in pager.other]

        assert alerts("run", "--name", "a", "agent.py") == ["before", "after"]
        assert alerts("replay", "a") == []
        assert alerts("fork", "a", "--at", 2) == ["after"]
        assert alerts("replay", "a", "--allow", "logging") == ["before", "after"]
