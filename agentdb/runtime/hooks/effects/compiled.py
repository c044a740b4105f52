"""Connections that compiled code makes, as gRPC's, Kafka's and ODBC's are.

They raise no audit event, so they are found afterwards, among the process's descriptors. Once a
compiled library is loaded, those are listed at each step's start and end. A new connection is then
an effect of whichever body was running, as it would be if Python had made it.
"""

import os
import stat
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Final

from agentdb.runtime.hooks.effects.sockets import address_text, known_inodes
from agentdb.runtime.journal.call import Call
from agentdb.runtime.scope.scopes import Scope

if TYPE_CHECKING:
    from agentdb.runtime.run.recorder import Recorder

# With one of these loaded, connections are made that are accounted for in other ways: by the
# statements that go over them, as steps, or as telemetry.
_ACCOUNTED_FOR: Final = ("MySQLdb", "opentelemetry.exporter.otlp.proto.grpc", "uvloop", "zmq")


def unknown_connections() -> dict[int, str]:
    """The peer of each connection that no hook has seen, by its inode."""
    found, known = {}, known_inodes()
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):
            status = os.fstat(descriptor)
            is_unknown = stat.S_ISSOCK(status.st_mode) and status.st_ino not in known
            if is_unknown and descriptor > 2 and (peer := _peer_of(descriptor)):
                found[status.st_ino] = peer
    return found


def _peer_of(descriptor: int) -> str:
    """Empty for one of a pair, such as an event loop wakes itself with."""
    import _socket

    was_blocking = os.get_blocking(descriptor)
    borrowed = _socket.socket(fileno=descriptor)
    try:
        return address_text(borrowed.getpeername()).replace("::ffff:", "")
    finally:
        borrowed.detach()
        os.set_blocking(descriptor, was_blocking)  # which a default time-out changes


class Lookout:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._seen = set(unknown_connections())
        recorder.journal.at_boundary.add(self._at_boundary)
        recorder.journal.loose_ends.add(lambda: self._look(None))

    def _at_boundary(self, scope: Scope, call: Call | None) -> None:
        # With other steps in flight it may be theirs, and their ends are still to come.
        others = self._recorder.journal.open_steps.keys() - self._recorder.journal.bodies_around(
            scope.step
        )
        if call is None or not others:
            self._look(scope.step)

    def _look(self, body: int | None) -> None:
        found = unknown_connections()
        new, self._seen = found.keys() - self._seen, set(found)
        if sys.modules.keys().isdisjoint(_ACCOUNTED_FOR):
            for peer in sorted({found[inode] for inode in new}):
                self._recorder.fence.note_connection(body, peer)


def look_out(recorder: "Recorder") -> None:
    """A compiled library is being loaded."""
    if not recorder.fence.has_lookout and recorder.journal.store is not None:
        recorder.fence.has_lookout = True
        Lookout(recorder)
