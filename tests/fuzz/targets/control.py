"""Every request on a program's socket is answered, and the program ends as it would have."""

import json
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

from fuzz.mutation import slots, splice

from agentdb.store.store import Store
from agentdb.store.verify import verify
from support.live import eventually
from support.project import AGENTDB, Project

# Its output depends on nothing that an edit can name.
AGENT = """
    import contextlib, os, time
    import agentdb

    @agentdb.tool
    def look(spare):
        time.sleep(0.002)
        return spare

    def turn():
        spare = {"a": [1, 2]}
        with contextlib.suppress(agentdb.GuardTripped), agentdb.guard("research", steps=2):
            look(1)
            look(2)

    open("started", "w").close()
    while not os.path.exists("enough"):
        turn()
    print("All done.")
"""
EDITS = [
    {"op": "set-local", "name": "spare", "value": {"$py": "tuple", "items": [1]}},
    {"op": "set-guard-limit", "guard": "research", "amount": "1steps"},
    {"op": "disarm-guard", "guard": "research"},
    {"op": "set-branch-result", "branch": 1, "value": 2},
    {"op": "append-message", "text": "Hi"},
    {"op": "set-model", "model": "m"},
]
# The program evaluates these fields, so a text in one is always this text.
FIXED = {"expression": "1 + 1", "condition": "1 < 2", "log": "two is {1 + 1}"}
BREAKPOINTS = [
    {"file": "agent.py", "line": 6, "condition": "", "hits": ">1", "text": "time.sleep(0.002)"},
    {"function": "look", "log": "", "id": 1},
]


def ask(verb, **fields):
    return {"verb": verb, "driver": "fuzz", **fields}


WAIT = ask("status", wait=0.05)
SEEDS = [
    [ask("hello"), ask("attach", hold=True, pause=True, idle=9), ask("begin"), ask("pause"), WAIT],
    [ask("stack", branch=None), ask("variables", frame=0, scope="locals", path=["spare", "a"])],
    [ask("eval", expression="", frame=0), ask("checkpoint", label="here"), ask("detach", run=None)],
    [ask("breakpoints", breakpoints=BREAKPOINTS), ask("move", move="continue"), WAIT],
    [ask("move", move="next", stop=None), WAIT, ask("answer", approves=True), ask("drop")],
    *([ask("edit", edit=edit), WAIT, ask("move", move="step"), WAIT] for edit in EDITS),
]


def harmless(line):
    """The line with nothing left in it that would end the program, run code, or wait long."""
    try:
        request = json.loads(line)
    except ValueError:
        return line
    except RecursionError:  # which the program, with its shallower stack, might still read
        return b"[" * 100_000
    for node, key in slots([request]):
        if key == "verb" and "terminate" in str(node[key]):
            node[key] = "hello"
        elif key == "expression" or (key in FIXED and isinstance(node[key], str)):
            node[key] = FIXED[key]
        elif key == "wait" and node[key]:
            node[key] = WAIT["wait"]
    return json.dumps(request).encode()


def converse(path, lines):
    replies = []
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as incoming:
        connection.settimeout(30)
        connection.connect(str(path))
        for line in lines:
            connection.sendall(harmless(line) + b"\n")
            replies.append(reply := json.loads(incoming.readline()))
            assert reply.keys() & {"result", "error", "ended"}
            assert "could not be carried out" not in reply.get("error", ""), reply["error"]
    return replies


@contextmanager
def prepared(folder):
    project = Project(folder)
    project.write("agent.py", AGENT)
    with (
        tempfile.TemporaryDirectory(prefix="fuzz-", dir="/tmp") as sockets,
        (log := folder / "stderr").open("w") as stderr,
        project.start(
            AGENTDB,
            *("run", "--db", project.db, "agent.py"),
            env={"AGENTDB_SOCKETS": sockets, "AGENTDB_NO_ATTACH": ""},
            stderr=stderr,
        ) as process,
    ):
        path = Path(sockets, f"{process.pid}.sock")

        def send(*requests):
            return converse(path, [json.dumps(each).encode() for each in requests])

        def check(_, requests, damage):
            requests = requests if isinstance(requests, list) else [requests]
            data = "\n".join(map(json.dumps, requests)).encode()
            said = log.stat().st_size
            try:
                send(ask("attach"), WAIT)
                converse(path, splice(data, damage).split(b"\n"))
                send(WAIT | {"wait": 0})
            finally:
                [run] = send(ask("hello"))[0]["result"]["runs"]
                send(*(ask("detach", driver=name) for name in run["drivers"]))
            news = log.read_bytes()[said:].decode()
            assert "Traceback" not in news and "incomplete" not in news, news

        try:
            eventually((folder / "started").exists)
            yield [["requests", requests, [0, 0, ""]] for requests in SEEDS], check
            (folder / "enough").touch()
            assert process.communicate(timeout=60)[0] == "All done.\n", log.read_text()
        finally:
            process.kill()
    assert project.rows("SELECT status, incomplete FROM runs") == [("ok", 0)], log.read_text()
    with Store(project.db) as store:
        assert verify(store).problems == []
