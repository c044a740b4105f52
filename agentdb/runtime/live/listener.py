"""The process's socket. Until someone connects, it costs one sleeping thread.

A request is one line of JSON, and so is its reply. The threads are not `threading`'s, so the
program neither sees nor waits for them.
"""

import _socket
import _thread
import atexit
import json
import os
import struct
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Final

from agentdb.core.errors import AgentdbError
from agentdb.protocol.address import MAX_MESSAGE, attach_is_off, remove_dead_sockets, socket_of
from agentdb.runtime.live.offers import offer_of, offered
from agentdb.runtime.run.recorder import Recorder
from agentdb.runtime.scope import scopes
from agentdb.runtime.scope.scopes import Lane, Scope

if TYPE_CHECKING:
    from agentdb.runtime.live.verbs import Responder

MAX_CONNECTIONS: Final = 64

# Who answers, in a process that speaks for another.
responder_type: "type[Responder] | None" = None
_listener: "list[_Listener]" = []
_opening = _thread.allocate_lock()


def offer(recorder: Recorder, name: str | None, command: str | None = None) -> str | None:
    """Let a run that has begun be attached to. Returns why it cannot be."""
    made, store = offer_of(recorder), recorder.journal.store
    recorder.journal.after_end.append(made.withdraw)
    if store is not None:
        shown = recorder.redactor.text(command or os.path.basename(sys.argv[0]))
        made.about = {"name": name, "command": shown, "started": time.time()}
        made.about |= {"store": str(store.path), "root": str(recorder.run.project.root)}
        made.why_not = _listen()
    return made.why_not


def _listen() -> str | None:
    """Open the socket, unless it is open. Returns why it cannot be."""
    if attach_is_off():
        return "AGENTDB_NO_ATTACH is set."
    with _opening:
        try:
            if not _listener:
                _listener.append(_Listener())
        except (AgentdbError, OSError, RuntimeError) as error:
            return str(error)
    return None


def close() -> None:
    while _listener:
        with suppress(OSError):
            os.unlink(_listener.pop().path)


class _Listener:
    def __init__(self) -> None:
        self.path = str(socket_of(os.getpid()))
        self.sockets: set[Any] = set()
        remove_dead_sockets()
        with suppress(FileNotFoundError):  # of a dead process that had this number
            os.unlink(self.path)
        self._socket = listening = _socket.socket(_socket.AF_UNIX)
        listening.settimeout(None)
        listening.bind(self.path)
        os.chmod(self.path, 0o600)
        listening.listen(MAX_CONNECTIONS)
        self.sockets.add(listening)
        _thread.start_new_thread(self._accept, ())

    def _accept(self) -> None:
        while True:
            try:
                descriptor, _ = self._socket._accept()  # type: ignore[attr-defined]
            except ConnectionError:
                continue
            except OSError:
                return
            connection = _socket.socket(fileno=descriptor)
            with suppress(OSError, RuntimeError):
                if len(self.sockets) <= MAX_CONNECTIONS and _is_the_owner(connection):
                    _thread.start_new_thread(self._serve, (connection,))
                    continue
            connection.close()

    def _serve(self, connection: Any) -> None:
        self.sockets.add(connection)
        # What this thread does is no part of any run.
        for recorder in offered()[-1:]:
            scopes.active.set(Scope(recorder.run, Lane(), in_transport=True))
        try:
            with suppress(Exception):
                connection.settimeout(None)
                _converse(connection)
        finally:
            self.sockets.discard(connection)
            connection.close()


def _converse(connection: Any) -> None:
    from agentdb.runtime.live.verbs import Responder

    unread = b""
    with (responder_type or Responder)(connection) as responder:
        while True:
            while b"\n" not in unread and len(unread) <= MAX_MESSAGE:
                if not (more := connection.recv(65536)):
                    return
                unread += more
            line, _, unread = unread.partition(b"\n")
            too_long = len(line) > MAX_MESSAGE
            refusal = {"error": f"A request may be at most {MAX_MESSAGE:,} bytes long."}
            reply = refusal if too_long else responder.answer(line)
            connection.sendall(json.dumps(reply).encode() + b"\n")
            if too_long:
                return


def _is_the_owner(connection: Any) -> bool:
    """Where the system cannot say who is calling, the folder's mode has to do."""
    if not hasattr(_socket, "SO_PEERCRED"):
        return True
    credentials = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def _after_fork() -> None:
    # The socket is the parent's, and a child that held it open would make it look alive.
    global _opening
    _opening = _thread.allocate_lock()
    while _listener:
        for each in list(_listener.pop().sockets):
            each.close()


# Before the recorder's own handler is registered, so that it runs after that.
atexit.register(close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
