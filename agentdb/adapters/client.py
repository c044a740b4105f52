"""An adapter's process, and requests to it. Nothing here waits without a limit."""

import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from agentdb.adapters.registry import Adapter
from agentdb.core.errors import Refused
from agentdb.core.values import JsonObject
from agentdb.protocol.dap_wire import Malformed, Wire


class Broken(Refused):
    """The adapter has gone, is silent, or does not speak the protocol."""


class AdapterProcess:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter
        self.port: int | None = None
        if any("{port}" in word for word in adapter.command):
            with socket.create_server(("127.0.0.1", 0)) as free:
                self.port = free.getsockname()[1]
        try:
            self._child = subprocess.Popen(
                [word.replace("{port}", str(self.port)) for word in adapter.command],
                stdin=subprocess.PIPE,
                stdout=2 if self.port else subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise Broken(f"Cannot start {adapter.name}: {error}.", adapter.install) from None

    def connect(self) -> Wire:
        child, deadline = self._child, time.monotonic() + self.adapter.timeout
        if child.stdout and child.stdin:
            return Wire(child.stdout, child.stdin)
        while child.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                connection = socket.create_connection(("127.0.0.1", self.port), 1)
                connection.settimeout(None)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return Wire(connection.makefile("rb"), connection.makefile("wb"))
            time.sleep(0.02)
        raise Broken(f"The adapter {self.adapter.name} did not listen on the port it was given.")

    def end(self, grace: float) -> None:
        with suppress(OSError, subprocess.TimeoutExpired):
            if self._child.stdin and grace:
                self._child.stdin.close()
            self._child.wait(grace)
        with suppress(OSError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()


class Client:
    """One connection. Its events and reverse requests go to `inbox`, and then what broke it."""

    def __init__(self, process: AdapterProcess, inbox: "SimpleQueue[JsonObject]") -> None:
        self.adapter, self.wire = process.adapter, process.connect()
        self.capabilities: JsonObject = {}
        self.broken: Broken | None = None
        self._inbox = inbox
        self._responses: dict[object, JsonObject] = {}
        self._initialized = False
        self._heard = threading.Condition()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        why = "ended unexpectedly."
        try:
            while message := self.wire.read():
                if not isinstance(message.get("body"), dict):
                    message["body"] = {}
                with self._heard:
                    if message["type"] == "response":
                        self._responses[str(message.get("request_seq"))] = message
                    self._initialized |= message.get("event") == "initialized"
                    self._heard.notify_all()
                if message.get("command") == "startDebugging" or message["type"] == "event":
                    self._inbox.put(message | {"client": self})
                elif message["type"] == "request":
                    self.wire.respond(message, error=f"agentdb does not do {message['command']}.")
        except Malformed as error:
            why = f"does not speak the Debug Adapter Protocol. {error.message}"
        except (OSError, ValueError):
            pass
        with self._heard:
            self.broken = Broken(f"The adapter {self.adapter.name} {why}")
            self._heard.notify_all()
        self._inbox.put({"event": "broken", "client": self, "body": {}})

    def _wait(self, done: Callable[[], object], what: str, seconds: float | None = None) -> None:
        seconds = seconds or self.adapter.timeout
        with self._heard:
            self._heard.wait_for(lambda: done() or self.broken, seconds)
            if not done():
                raise self.broken or Broken(
                    f"The adapter {self.adapter.name} did not answer `{what}` in {seconds:g} s.",
                    f"If it is just slow, set tool.agentdb.adapters.{self.adapter.name}.timeout.",
                )

    def _send(self, command: str, arguments: JsonObject) -> str:
        with suppress(OSError, ValueError):  # the listener says why
            return str(self.wire.send("request", command=command, arguments=arguments))
        return ""

    def _result(self, number: str, command: str, seconds: float | None = None) -> JsonObject:
        self._wait(lambda: number in self._responses, command, seconds)
        body: JsonObject = (response := self._responses.pop(number))["body"]
        if response.get("success"):
            return body
        error = body.get("error") or {}
        known = error.get("variables") or {}
        text = re.sub(r"{(\w+)}", lambda m: str(known.get(m[1], m[0])), error.get("format", ""))
        raise Refused(f"{self.adapter.name}: {text or response.get('message') or 'it refused'}")

    def ask(self, command: str, seconds: float | None = None, /, **arguments: Any) -> JsonObject:
        return self._result(self._send(command, arguments), command, seconds)

    def begin(self, request: str, arguments: JsonObject, configure: Callable[[], object]) -> None:
        """Launch or attach. Adapters differ on whether they answer that before or after."""
        self.capabilities = self.ask(
            "initialize",
            clientID="agentdb",
            adapterID=self.adapter.name,
            pathFormat="path",
            linesStartAt1=True,
            columnsStartAt1=True,
            supportsVariableType=True,
            supportsStartDebuggingRequest=True,
        )
        number = self._send(request, arguments)

        def has_failed() -> bool:
            return number in self._responses and not self._responses[number].get("success")

        self._wait(lambda: self._initialized or has_failed(), request)
        try:
            if not has_failed():
                configure()
                if self.capabilities.get("supportsConfigurationDoneRequest"):
                    self.ask("configurationDone")
        except Refused:
            if not has_failed():
                raise
        self._result(number, request)
