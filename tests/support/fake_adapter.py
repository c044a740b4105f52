"""Debug adapters that behave as no installed one does. The first argument says how."""

import os
import socket
import sys
import threading
import time
from pathlib import Path

from agentdb.protocol.dap_wire import Wire


def serve(connection):
    """As js-debug does, it has the program on a second connection. `continue` breaks it."""
    wire = Wire(connection.makefile("rb"), connection.makefile("wb"))
    bodies = {
        "stackTrace": {"stackFrames": [{"id": 1, "name": "in the child", "line": 1}]},
        "scopes": {"scopes": []},
    }
    while message := wire.read():
        command = message["command"]
        if message["type"] == "response":
            with open("answers", "a") as file:
                print(command, message["success"], file=file)
            continue
        wire.respond(message, bodies.get(command))
        if command == "initialize":
            wire.send("event", event="initialized")
        elif command == "launch" and "child" in message["arguments"]:
            wire.send("event", event="stopped", body={"reason": "entry", "threadId": 1})
        elif command == "launch":
            wire.send("request", command="runInTerminal", arguments={"args": ["true"]})
            child = {"request": "launch", "configuration": {"child": 1}}
            wire.send("request", command="startDebugging", arguments=child)
        elif command == "continue":
            connection.sendall(b"Content-Length: 2\r\n\r\n{]")


Path("adapter.pid").write_text(str(os.getpid()))
if sys.argv[1] == "babbles":
    print("Welcome to the debugger!", flush=True)
elif sys.argv[1] == "dies":
    sys.exit("no licence")
elif sys.argv[1] == "nests":
    server = socket.create_server(("127.0.0.1", int(sys.argv[2])))
    while True:
        threading.Thread(target=serve, args=server.accept()[:1], daemon=True).start()
time.sleep(120)
