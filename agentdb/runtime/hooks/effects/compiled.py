"""Connections that compiled code makes, as gRPC's, Kafka's and ODBC's are.

They raise no audit event, so they are found afterwards, among the process's descriptors. Once a
compiled library is loaded, those are listed at each step's start and end. A new connection is then
an effect of whichever body was running, as it would be if Python had made it.
"""

import sys
from typing import Final

from agentdb.runtime.journal.call import Call
from agentdb.runtime.journal.journal import Journal
from agentdb.runtime.limits.connections import unknown_connections
from agentdb.runtime.limits.fence import Fence
from agentdb.runtime.run.recorder import recorder_of
from agentdb.runtime.scope.scopes import Scope

# With one of these loaded, connections are made that are accounted for in other ways: by the
# statements that go over them, as steps, or as telemetry.
_ACCOUNTED_FOR: Final = ("MySQLdb", "opentelemetry.exporter.otlp.proto.grpc", "uvloop", "zmq")


class Lookout:
    """Tells the fence of each new connection, at the boundary that follows it."""

    def __init__(self, journal: Journal, fence: Fence) -> None:
        self._journal = journal
        self._fence = fence
        self._seen = set(unknown_connections())
        journal.at_boundary.add(self._at_boundary)
        journal.loose_ends.add(lambda: self._look(None))

    def _at_boundary(self, scope: Scope, call: Call | None) -> None:
        # With other steps in flight it may be theirs, and their ends are still to come.
        others = self._journal.open_steps.keys() - self._journal.bodies_around(scope.step)
        if call is None or not others:
            self._look(scope.step)

    def _look(self, body: int | None) -> None:
        found = unknown_connections()
        new = found.keys() - self._seen
        self._seen = set(found)
        if sys.modules.keys().isdisjoint(_ACCOUNTED_FOR):
            for peer in sorted({found[inode] for inode in new}):
                self._fence.note_connection(body, peer)


def look_out(scope: Scope) -> None:
    """Start looking for connections, since a compiled library is being loaded."""
    recorder = recorder_of(scope)
    journal, fence = recorder.journal, recorder.fence
    if not fence.has_lookout and journal.store is not None:
        fence.has_lookout = True
        Lookout(journal, fence)
