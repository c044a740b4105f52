"""A driver's end of a program's socket. `runtime/live/verbs.py` is the other."""

import json
import socket
from contextlib import suppress
from typing import Any, Final

from agentdb.core.errors import AgentdbError, Refused
from agentdb.core.values import JsonObject
from agentdb.protocol.address import MAX_MESSAGE, process_exists, socket_of, sockets_folder

REPLY_SECONDS: Final = 15.0
_HELLO_SECONDS: Final = 2.0


class Ended(AgentdbError):
    """The program has ended."""


class _EndedMeanwhile(Ended):
    """It was there to be asked, but not to reply."""


def ended(kind: type[Ended] = Ended) -> Ended:
    return kind("The program has ended.", "`back` and `rewind` look at what it did.")


class Link:
    """Threads may share it. Each request has a connection of its own, so none waits for another."""

    def __init__(self, pid: int, driver: str, run_id: str | None = None) -> None:
        self.pid, self.driver, self.run_id = pid, driver, run_id
        self._held: socket.socket | None = None

    def attach(
        self, *, hold: bool = False, pause: bool = True, idle: float | None = None
    ) -> JsonObject:
        """With `hold`, the program is let go as soon as this process is gone."""
        connection = self._connect(REPLY_SECONDS)
        try:
            found: JsonObject = self._exchange(
                connection, "attach", hold=hold, pause=pause, idle=idle
            )
        except BaseException:
            connection.close()
            raise
        self.run_id = found["run_id"]
        if hold:
            self._held = connection
        else:
            connection.close()
        return found

    def ask(self, verb: str, *, patience: float = REPLY_SECONDS, **fields: Any) -> Any:
        with self._connect(patience) as connection:
            return self._exchange(connection, verb, **fields)

    def send_on(self, verb: str, **fields: Any) -> None:
        """Ask what sets the program going, which may then end before its reply is out."""
        with suppress(_EndedMeanwhile):
            self.ask(verb, **fields)

    def close(self) -> None:
        if self._held:
            self._held.close()

    def _connect(self, seconds: float) -> socket.socket:
        path = socket_of(self.pid)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(seconds)
        try:
            connection.connect(str(path))
        except OSError as error:
            connection.close()
            if isinstance(error, ConnectionRefusedError) and not process_exists(self.pid):
                path.unlink(missing_ok=True)
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                raise ended() from None
            raise Refused(f"Cannot reach process {self.pid}: {error}.") from None
        return connection

    def _exchange(self, connection: socket.socket, verb: str, **fields: Any) -> Any:
        request = json.dumps({"verb": verb, "driver": self.driver, "run": self.run_id, **fields})
        if len(request) > MAX_MESSAGE:
            raise Refused(f"A request may be at most {MAX_MESSAGE:,} bytes long.")
        try:
            connection.sendall(request.encode() + b"\n")
            with connection.makefile("rb") as replies:
                line = replies.readline()
        except TimeoutError:
            raise Refused(
                f"Process {self.pid} does not answer.",
                "It may be suspended, or busy in compiled code.",
            ) from None
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            raise ended(_EndedMeanwhile)
        if (reply := json.loads(line)).get("ended"):
            raise ended()
        if "error" in reply:
            raise Refused(reply["error"], reply.get("hint"))
        return reply["result"]


def list_programs() -> list[JsonObject]:
    """Each run of this user's that can be attached to. Dead programs' sockets are cleared away."""
    found: list[JsonObject] = []
    for path in sockets_folder().glob("*.sock"):
        if path.stem.isdigit():
            with suppress(AgentdbError, ValueError):
                found += Link(int(path.stem), "").ask("hello", patience=_HELLO_SECONDS)["runs"]
    return sorted(found, key=lambda each: each["started"])


def why_unreachable(pid: int) -> Refused:
    hint = "`agentdb session list` shows the programs that can be attached to."
    if pid <= 0 or pid >= 2**31 or not process_exists(pid):
        return Refused(f"There is no process {pid}.", hint)
    if socket_of(pid).exists():
        return Refused(f"Process {pid} is not recording a run just now.", hint)
    return Refused(
        f"Process {pid} cannot be attached to: it is not being recorded, is another user's, "
        "or was started with AGENTDB_NO_ATTACH=1.",
        hint,
    )
